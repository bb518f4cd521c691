"""PLDA on simulated vectors, against joint Gaussian densities and Kaldi."""

import re
import struct

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import evalframe
from evalframe.engine.systems import pools, scoring
from evalframe.errors import InputError
from evalframe.formats import kaldi_models
from evalframe.models.plda import Plda
from tests.back_ends import Embeddings, needs_kaldi

TOLERANCE = {"rtol": 1e-5, "atol": 2e-4}
SCORING = "ivector-plda-scoring --num-utts=ark:counts {options} {plda} {models} {tests} pairs - | cut -d' ' -f3"


def text(array):
    return " [\n" + "\n".join(" ".join(map(repr, row)) for row in np.atleast_2d(array).tolist()) + " ]\n"


def binary(array):
    sizes = b"".join(struct.pack("<bi", 4, size) for size in array.shape)
    return (b"DV " if array.ndim == 1 else b"DM ") + sizes + array.tobytes()


def plda_file(*parts, as_text=False):
    if as_text:
        return f"<Plda> {''.join(map(text, parts))}</Plda> ".encode()
    return b"\0B<Plda> " + b"".join(map(binary, parts)) + b"</Plda> "


def joint_density_ratios(protocol, mean, within, between):
    """log p(enrolment and test are of one speaker) - log p(enrolment) - log p(test), for every trial."""
    densities = {
        n: multivariate_normal(np.tile(mean, n), np.kron(np.eye(n), within) + np.kron(np.ones((n, n)), between))
        for n in range(1, 12)
    }

    def density(rows):
        return densities[len(rows)].logpdf(rows.ravel())

    enrolled = {model: protocol.enrolment_of(model) for model in dict(protocol.enroll)}
    pairs = ((enrolled[model], protocol.matrix([test])) for model, test, *_ in protocol.trials)
    return [density(np.r_[own, test]) - density(own) - density(test) for own, test in pairs]


def kaldi_scores(protocol, plda="plda", options="", transforms="copy-vector ark:- ark:-"):
    """The scoring step of Kaldi's SRE16 recipe, which averages the raw vectors."""
    protocol.kaldi("ivector-mean ark:model2utt ark:enroll.ark ark:models.ark ark,t:counts")
    models, tests = (f"'ark:cat {name}.ark | {transforms} |'" for name in ("models", "test"))
    return np.array(protocol.kaldi(SCORING.format(options=options, plda=plda, models=models, tests=tests)).split(), "f")


@pytest.mark.parametrize(("models", "density", "unused"), [(10, 1, "score_pairs"), (70, 0.01, "score")])
def test_scores_are_ratios_of_joint_densities(tmp_path, monkeypatch, models, density, unused):
    monkeypatch.setattr(Plda, unused, None)
    monkeypatch.setattr(Plda, "models_per_block", 32)
    protocol = Embeddings(tmp_path, models=models, density=density, dimension=6)
    random = np.random.default_rng(0)
    mean, transform = protocol.training()[0].mean(axis=0), np.eye(6) + 0.3 * random.normal(size=(6, 6))
    variances, inverse = np.array([30, 4, 1, 0.5, 0.01, 0]), np.linalg.inv(transform)
    (tmp_path / "plda").write_bytes(plda_file(mean, transform, variances))
    run = protocol.run({"s": {"model": {"kind": "plda", "kaldi": str(tmp_path / "plda"), "normalize_length": False}}})
    expected = joint_density_ratios(protocol, mean, inverse @ inverse.T, inverse * variances @ inverse.T)
    np.testing.assert_allclose(run.scores("s"), expected, **TOLERANCE)


def test_tiles_and_gathers_agree_over_many_panels(tmp_path, monkeypatch):
    protocol = Embeddings(tmp_path, models=530, density=0.002, dimension=4)
    monkeypatch.setattr(scoring, "PANEL_BYTES", 1)
    gathered = protocol.run({"s": {"model": "plda"}}).scores("s")
    monkeypatch.setattr("evalframe.engine.systems.parts.DENSE_SHARE", 0)
    np.testing.assert_allclose(protocol.run({"s": {"model": "plda"}}).scores("s"), gathered, **TOLERANCE)


def test_em_reaches_the_closed_form_of_equal_counts(tmp_path):
    protocol = Embeddings(tmp_path, background=200, takes=[6], dimension=4)
    vectors = protocol.training()[0].reshape(200, 6, 4)
    within = np.mean([np.cov(own.T) for own in vectors], axis=0)
    between = np.cov(vectors.mean(axis=1).T, bias=True) - within / 6
    run = protocol.run({"s": {"model": {"kind": "plda", "iterations": 300}}})
    expected = joint_density_ratios(protocol, vectors.mean(axis=(0, 1)), within, between)
    np.testing.assert_allclose(run.scores("s"), expected, **TOLERANCE)


@needs_kaldi
@pytest.mark.parametrize(("iterations", "normalize"), [(10, False), (2, True)])
def test_training_over_many_batches_matches_kaldi(tmp_path, monkeypatch, iterations, normalize):
    monkeypatch.setattr(pools, "BLOCK_ROWS", 50)
    protocol = Embeddings(tmp_path)
    protocol.kaldi(f"ivector-compute-plda --num-em-iters={iterations} ark:spk2utt ark:train.ark plda")
    model = {"kind": "plda", "iterations": iterations, "normalize_length": True} if normalize else "plda"
    expected = kaldi_scores(protocol, options=f"--normalize-length={str(normalize).lower()}")
    np.testing.assert_allclose(protocol.run({"s": {"model": model}}).scores("s"), expected, **TOLERANCE)


@needs_kaldi
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, ""),
        (
            {"within_scale": 0.6, "between_scale": 0.1, "mean_difference_scale": 0.4},
            "--within-covar-scale=0.6 --between-covar-scale=0.1 --mean-diff-scale=0.4",
        ),
    ],
)
def test_adaptation_matches_kaldi(tmp_path, settings, options):
    protocol = Embeddings(tmp_path, shift=1)
    protocol.kaldi(
        "ivector-compute-plda ark:spk2utt ark:train.ark plda\n"
        f"ivector-adapt-plda {options} plda ark:unlabelled.ark adapted"
    )
    model = {"kind": "plda", "adapt": protocol.adapt, "normalize_length": True, **settings}
    run = protocol.run({"s": {"model": model}})
    np.testing.assert_allclose(run.scores("s"), kaldi_scores(protocol, "adapted"), **TOLERANCE)


@needs_kaldi
@pytest.mark.parametrize("written", ["--binary=true", "--binary=false"])
def test_the_sre16_recipe_trained_here_or_imported_matches_kaldi(tmp_path, written):
    protocol = Embeddings(tmp_path, shift=1)
    later = "transform-vec transform.mat ark:- ark:- | ivector-normalize-length ark:- ark:-"
    training, unlabelled = (f"ivector-subtract-global-mean ark:{name}.ark ark:-" for name in ("train", "unlabelled"))
    protocol.kaldi(f"""
        ivector-mean {written} ark:unlabelled.ark mean.vec
        ivector-compute-lda {written} --dim=8 'ark:{training} |' ark:utt2spk transform.mat
        ivector-compute-plda {written} ark:spk2utt 'ark:{training} | {later} |' plda
        ivector-adapt-plda {written} --within-covar-scale=0.75 --between-covar-scale=0.25 \
            plda 'ark:{unlabelled} | {later} |' adapted
    """)
    expected = kaldi_scores(protocol, "adapted", "", f"ivector-subtract-global-mean mean.vec ark:- ark:- | {later}")

    def imported(kind, name):
        return {"kind": kind, "kaldi": str(tmp_path / name)}

    adapting = {"adapt": protocol.adapt, "within_scale": 0.75, "between_scale": 0.25, "average": "before"}
    files = [imported("center", "mean.vec"), imported("lda", "transform.mat"), "length"]
    systems = {
        "trained": {
            "transforms": [{"kind": "center", "adapt": protocol.adapt}, {"kind": "lda", "dimension": 8}, "length"],
            "model": {"kind": "plda", "normalize_length": True, **adapting},
        },
        "imported": {"transforms": files, "model": imported("plda", "adapted") | {"average": "before"}},
        "adapted_here": {"transforms": files, "model": imported("plda", "plda") | adapting},
    }
    run = protocol.run(systems)
    for name in systems:
        np.testing.assert_allclose(run.scores(name), expected, **TOLERANCE)


def test_an_imported_matrix_is_linear_or_affine_and_is_read_again_when_it_changes(tmp_path):
    protocol = Embeddings(tmp_path)
    matrix = np.random.default_rng(0).normal(size=(5, 13))
    system = {"transforms": [{"kind": "lda", "kaldi": str(tmp_path / "lda.mat")}], "model": "cosine"}
    for columns, offset in ((12, 0), (13, matrix[:, 12])):
        (tmp_path / "lda.mat").write_text(text(matrix[:, :columns]))
        tests = protocol.run({"s": system}).vectors("s")
        np.testing.assert_allclose(tests, protocol.matrix(tests.utt.values) @ matrix[:, :12].T + offset, atol=1e-5)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_file_cut_anywhere_is_refused(tmp_path, as_text):
    path, parts = tmp_path / "plda", (np.arange(2.0), np.eye(2) / 3, np.array([2.5, 0]))
    path.write_bytes(whole := plda_file(*parts, as_text=as_text))
    for found, expected in zip(kaldi_models.read_plda(path), parts, strict=True):
        np.testing.assert_array_equal(found, expected)
    for length in range(len(whole.rstrip())):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=re.escape(f"{path} is not a usable Kaldi PLDA model")):
            kaldi_models.read_plda(path)


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("center", text(np.ones(5)).encode(), "is for vectors of 5 dimensions.* have 12"),
        ("center", text(np.eye(12)).encode(), "matrix in place of a vector"),
        ("center", b"utt1 [ 1 2 ]", "expected a vector in brackets at byte 0"),
        ("center", b"[ 1 2 ]\n[ 3 4 ]", "expected the end of the file"),
        ("center", b"[ 1 nan ]", "not finite"),
        ("center", b"[ ]", "empty"),
        ("lda", text(np.eye(5)).encode(), "is for vectors of 4 or 5 dimensions"),
        ("lda", b"[\n 1 2\n 3 ]", "unequal length"),
        ("lda", b"\0B" + binary(np.ones(12)), "expected a matrix"),
        ("lda", b"\0BCM 0123456789", "compressed"),
        ("lda", b"\0BFM \4\xff\xff\xff\xff\4\xff\xff\xff\xff", "cut short"),
        ("plda", b"\0B" + binary(np.eye(12)), "expected <Plda>"),
        ("plda", plda_file(np.ones(5), np.eye(5), np.ones(5)), "is for vectors of 5 dimensions"),
        ("plda", plda_file(np.ones(12), np.eye(12), np.ones(5)), "do not fit together"),
        ("plda", plda_file(np.ones(12), np.eye(12), -np.ones(12)), "negative variance"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_files_are_named(tmp_path, kind, content, message):
    (tmp_path / "given").write_bytes(content)
    stage = {"kind": kind, "kaldi": str(tmp_path / "given")}
    with pytest.raises(InputError, match=f"given .*{message}"):
        Embeddings(tmp_path).run({"s": {"model": stage} if kind == "plda" else {"transforms": [stage]}})


def test_speakers_with_one_utterance(tmp_path):
    systems = {"s": {"model": "plda", "norm": "zt"}}
    some = Embeddings(tmp_path, background=10, takes=[1] * 3 + [4] * 7)
    assert some.run(systems).figures("s")["eer"] < 0.25
    with pytest.raises(InputError, match="cannot estimate the within-class variance"):
        evalframe.check(Embeddings(tmp_path, background=10, takes=[1]).experiment(systems))


@pytest.mark.parametrize(
    ("speakers", "takes", "copies"),
    [(20, [2], 0), (30, [3], 0), (30, [3], 5), (70, [1] * 9 + [2], 0)],
    ids=["fewer utterances than dimensions", "as many degrees of freedom", "copies", "mostly single"],
)
def test_small_lists_give_sensible_scores(tmp_path, speakers, takes, copies):
    protocol = Embeddings(tmp_path, models=20, background=speakers, takes=takes, dimension=60)
    for utt, speaker in list(protocol.background):
        for copy in range(copies):
            protocol.vectors[f"{utt}-{copy}"] = protocol.vectors[utt]
            protocol.background.append((f"{utt}-{copy}", speaker))
    systems = {kind: {"transforms": ["center", kind], "model": "cosine"} for kind in ("whiten", "wccn", "lda")}
    systems |= {"plda": {"model": "plda"}, "both": {"transforms": ["lda", "length"], "model": "plda"}}
    eers = {entry["name"]: entry["eer"] for entry in protocol.run(systems).results["systems"]}
    assert max(eers.values()) < 0.08, eers


def test_without_shrinkage_such_a_list_is_dominated_by_noise(tmp_path):
    protocol = Embeddings(tmp_path, models=20, background=30, takes=[3], dimension=60)
    run = protocol.run({"usual": {"model": "plda"}, "plain": {"model": {"kind": "plda", "shrinkage": 0}}})
    assert run.figures("plain")["eer"] > run.figures("usual")["eer"] + 0.15


def test_null_directions_and_tiny_units_change_nothing(tmp_path):
    protocol, systems = Embeddings(tmp_path, takes=(4, 8)), {"s": {"model": {"kind": "plda", "iterations": 200}}}
    expected = protocol.run(systems).scores("s")
    protocol.change(lambda vector: 1e-6 * np.r_[vector, 7, vector[0] - vector[1]])
    np.testing.assert_allclose(protocol.run(systems).scores("s"), expected, atol=0.05)
    usual = protocol.run({"s": {"model": "plda"}}).scores("s")
    assert np.corrcoef(usual, expected)[0, 1] > 0.99
