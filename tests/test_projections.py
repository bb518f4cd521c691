"""Centring, whitening, WCCN, LDA, length normalization and the cosine, mostly on simulated vectors."""

from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import evalframe
from evalframe.engine.systems import pools
from evalframe.errors import InputError
from evalframe.stage import Batch
from evalframe.vectors.projections import Lda
from tests.back_ends import Embeddings, needs_kaldi
from tests.protocols import vectors_of, write_table


def cosine_systems(**transforms):
    return {name: {"transforms": steps, "model": "cosine"} for name, steps in transforms.items()}


def transformed(protocol, *steps):
    """The test vectors before and after some transforms."""
    tests = protocol.run(cosine_systems(s=steps)).vectors("s")
    return protocol.matrix(tests.utt.values), tests.values


def assert_equal_but_for_signs(found, expected):
    np.testing.assert_allclose(found * np.sign((found * expected).sum(axis=0)), expected, atol=1e-4)


def scikit_lda(protocol):
    return LinearDiscriminantAnalysis(solver="eigen").fit(*protocol.training())


@pytest.mark.parametrize("density", [1, 0.005])
def test_cosine_is_between_the_mean_and_the_test(tmp_path, density):
    protocol = Embeddings(tmp_path, models=10 if density == 1 else 60, density=density)
    before = {"transforms": ["centre", "length"], "model": {"kind": "cosine", "average": "before"}}
    run = protocol.run(cosine_systems(raw=[], after=["center", "length"]) | {"before": before})
    mean = protocol.training()[0].mean(axis=0)
    for name, offset in (("raw", 0), ("after", mean), ("before", mean)):
        expected = []
        for model, test, *_ in protocol.trials:
            own = protocol.enrolment_of(model) - offset
            own /= np.linalg.norm(own, axis=1, keepdims=True) if name == "after" else 1
            expected.append(1 - cdist([own.mean(axis=0)], protocol.matrix([test]) - offset, "cosine")[0, 0])
        np.testing.assert_allclose(run.scores(name), expected, atol=1e-6)


def test_adapted_centring_moves_the_trials_and_not_the_training_lists(tmp_path):
    protocol = Embeddings(tmp_path, shift=2)
    raw, found = transformed(protocol, {"kind": "center", "adapt": protocol.adapt}, "center")
    np.testing.assert_allclose(found, raw - protocol.matrix(protocol.unlabelled).mean(axis=0), atol=1e-5)


def test_length_is_the_root_of_the_dimension(tmp_path):
    raw, found = transformed(Embeddings(tmp_path), "length")
    np.testing.assert_allclose(found, raw * np.sqrt(12) / np.linalg.norm(raw, axis=1, keepdims=True), rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 1e5])
def test_whitening_over_many_batches_matches_scikit_learn(tmp_path, monkeypatch, offset):
    monkeypatch.setattr(pools, "BLOCK_ROWS", 50)
    protocol = Embeddings(tmp_path)
    protocol.change(lambda vector: vector + offset)
    raw, found = transformed(protocol, "whiten")
    training = protocol.training()[0]
    expected = PCA(whiten=True, svd_solver="full").fit(training).transform(raw)
    expected *= np.sqrt(len(training) / (len(training) - 1))
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-4)


@pytest.mark.parametrize("shrinkage", [None, 0.25])
def test_wccn_gives_the_inner_product_of_the_inverse_within_covariance(tmp_path, shrinkage):
    protocol = Embeddings(tmp_path, takes=(2, 3, 7))
    raw, found = transformed(protocol, {"kind": "wccn", "shrinkage": shrinkage})
    within = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage).fit(*protocol.training()).covariance_
    np.testing.assert_allclose(found @ found.T, raw @ np.linalg.solve(within, raw.T), rtol=1e-5, atol=1e-3)


@pytest.mark.filterwarnings("ignore:Only one sample")
def test_lda_over_many_batches_matches_scikit_learn(tmp_path, monkeypatch):
    monkeypatch.setattr(pools, "BLOCK_ROWS", 50)
    protocol = Embeddings(tmp_path)
    raw, found = transformed(protocol, {"kind": "lda", "dimension": 7})
    expected = (raw - protocol.training()[0].mean(axis=0)) @ scikit_lda(protocol).scalings_[:, :7]
    assert_equal_but_for_signs(found, expected)


@needs_kaldi
def test_lda_matches_kaldi(tmp_path):
    protocol = Embeddings(tmp_path)
    text = protocol.kaldi(
        "ivector-compute-lda --dim=7 ark:train.ark ark:utt2spk lda.mat; transform-vec lda.mat ark:test.ark ark,t:-"
    )
    expected = np.array([line.split()[2:-1] for line in text.splitlines()], float)
    assert_equal_but_for_signs(transformed(protocol, {"kind": "lda", "dimension": 7})[1], expected)


@pytest.mark.parametrize(("speakers", "dimension", "kept"), [(5, 12, 4), (60, 12, 12), (230, 210, 200)])
def test_lda_keeps_the_most_allowed_up_to_200(tmp_path, speakers, dimension, kept):
    protocol = Embeddings(tmp_path, background=speakers, dimension=dimension)
    assert transformed(protocol, "lda")[1].shape[1] == kept


@pytest.mark.parametrize("kind", ["whiten", "wccn", "lda"])
def test_units_and_null_directions_change_nothing(tmp_path, kind):
    protocol = Embeddings(tmp_path)
    expected = pdist(transformed(protocol, kind)[1])
    protocol.change(lambda vector: np.r_[vector * np.geomspace(0.01, 100, 12), 0.1, vector[:3].sum(), 0])
    for _, test, *_ in protocol.trials:
        protocol.vectors[test][-1] = protocol.vectors[test][0]  # what never varied in training now does
    np.testing.assert_allclose(pdist(transformed(protocol, kind)[1]), expected, atol=1e-4)


def test_a_vector_does_not_depend_on_its_place_in_the_block():
    vectors = np.random.default_rng(0).normal(size=(301, 67)).astype("f4")
    lda = Lda(dimension=21)
    state = lda.update({}, lda.accumulate({}, Batch(vectors, np.arange(301) % 40)))[0]
    alone = np.concatenate([lda.apply(state, row[None]) for row in vectors])
    np.testing.assert_array_equal(lda.apply(state, vectors).astype("f4"), alone.astype("f4"))


def test_zero_vectors_are_named(tmp_path):
    protocol = Embeddings(tmp_path)
    (tmp_path / "mean.vec").write_text(" [ " + "1 " * 12 + "]\n")
    center = {"kind": "center", "kaldi": str(tmp_path / "mean.vec")}
    protocol.vectors["e0002-1"] = np.ones(12)
    with pytest.raises(InputError, match="'length' gave non-finite vectors for: e0002-1"):
        transformed(protocol, center, "length")
    with pytest.raises(InputError, match=r"non-finite scores for: e0000 e0002-1"):
        transformed(protocol, center)
    protocol.vectors["e0001-3"] = -protocol.vectors["e0001-4"]
    with pytest.raises(InputError, match="is zero, which has no cosine: e0001"):
        transformed(protocol)


@pytest.mark.parametrize(
    ("sizes", "step", "message"),
    [
        ({"takes": [1]}, "lda", "cannot estimate the within-class variance"),
        ({"takes": [1]}, "wccn", "cannot estimate the within-class variance"),
        ({"takes": [5], "background": 1}, "lda", "from one speaker"),
        ({"takes": [1], "background": 1}, "whiten", "from one utterance"),
        (
            {"background": 8},
            {"kind": "lda", "dimension": 8},
            "needs more speakers or languages than that, and its list has 8",
        ),
        ({}, {"kind": "lda", "dimension": 8, "kaldi": "transform.mat"}, "leave out either kaldi or dimension"),
        ({}, {"kind": "center", "kaldi": "missing.vec"}, "missing.vec: No such file"),
    ],
)
def test_check_refuses_what_cannot_be_trained(tmp_path, sizes, step, message):
    with pytest.raises(InputError, match=message):
        evalframe.check(Embeddings(tmp_path, **sizes).experiment(cosine_systems(s=[step])))


def test_lda_cannot_add_dimensions(tmp_path):
    with pytest.raises(InputError, match="at most 12 dimensions"):
        transformed(Embeddings(tmp_path), {"kind": "lda", "dimension": 13})


@pytest.mark.parametrize("kind", ["whiten", "wccn", "lda"])
def test_equal_training_vectors_are_refused(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(pools, "BLOCK_ROWS", 50)
    protocol = Embeddings(tmp_path)
    protocol.vectors |= {utt: protocol.vectors["b0-0"] for utt, _ in protocol.background}
    with pytest.raises(InputError, match="vectors are all equal"):
        transformed(protocol, kind)


def test_supervectors_can_be_centred_but_have_no_covariance(tmp_path):
    protocol = Embeddings(tmp_path, models=2, background=4, dimension=16)
    protocol.change(lambda vector: np.tile(vector, 2432))
    raw, found = transformed(protocol, "center")
    np.testing.assert_allclose(found, raw - protocol.training()[0].mean(axis=0), atol=1e-5)
    for system in (*cosine_systems(a=["whiten"], b=["lda"]).values(), {"model": "plda"}):
        with pytest.raises(InputError, match=r"at most 4,096 dimensions.* have 38,912.*'nap'"):
            protocol.run({"s": system})


def test_centred_cosine_on_real_x_vectors(tmp_path, real_data):
    listing = real_data / "lists/vivos-xvectors/xvector.scp"
    speakers = {utt: utt.split("-")[0] for utt in vectors_of(listing)}
    pairs = ((one, other, int(speakers[one] == speakers[other])) for one, other in combinations(speakers, 2))
    write_table(tmp_path / "trials", "model test label", pairs)
    write_table(tmp_path / "utts", "utt speaker", speakers.items())
    experiment = {
        "protocol": {"background": tmp_path / "utts"},
        "sets": {"list": {"trials": tmp_path / "trials"}, "all": {"trials": "all", "tests": tmp_path / "utts"}},
        "systems": {"s": {"vectors": {"kind": "file", "path": listing}, "transforms": ["center"], "model": "cosine"}},
    }
    run = evalframe.run(experiment, out=tmp_path / "out", report=False, progress=False)
    for name, trials in (("list", 288_420), ("all", 2 * 288_420)):
        assert run.figures("s", name)["trials"] == trials
        assert run.figures("s", name)["eer"] == pytest.approx(0.116038, abs=1e-6)  # from a plain NumPy and SciPy script
