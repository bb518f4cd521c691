"""Simulated vectors that lie far from the origin, where float32 inner products lose their differences."""

import numpy as np
import pytest
from libsvm import svmutil

import evalframe
from evalframe.engine.storage.store import fingerprint
from evalframe.engine.systems import enrolment
from tests.oracles import libsvm_decisions, libsvm_scores
from tests.protocols import VectorProtocol, write_table

RBF = {"kernel": "rbf", "gamma": 0.1}
MODELS = {
    "svc": ({"kind": "svc"}, "-s 0 -t 0 -c 10"),
    "nu-svc": ({"kind": "nu-svc", "nu": 0.01}, "-s 1 -t 0 -n 0.01"),
    "svr": ({"kind": "epsilon-svr"}, "-s 3 -t 0 -c 10"),
    "nu-svr": ({"kind": "nu-svr"}, "-s 4 -t 0 -c 10"),
    "rbf-svc": ({"kind": "svc", **RBF}, "-s 0 -t 2 -g 0.1 -c 10"),
    "rbf-svr": ({"kind": "epsilon-svr", **RBF}, "-s 3 -t 2 -g 0.1 -c 10"),
}
EXACT = {"tolerance": 1e-5}
SYSTEMS = {name: {"model": model | EXACT} for name, (model, _) in MODELS.items()}


def shifted(folder, spreads=1000):
    folder.mkdir(exist_ok=True)
    protocol = VectorProtocol(folder, models=3, background=12, dimension=80)
    offset = np.random.default_rng(0).normal(0, spreads * np.std(list(protocol.vectors.values())), 80)
    protocol.vectors = {utt: (one + offset).astype("f4") for utt, one in protocol.vectors.items()}
    return protocol


def assert_matches_libsvm(run, system, protocol, negatives):
    """LIBSVM gets float64 vectors around their own mean."""
    for model in dict(protocol.enroll):
        scores = run.scores(system).sel(model=model)
        own, others, tests = protocol.enrolment_of(model), *map(protocol.matrix, (negatives(model), scores.test.values))
        expected = libsvm_scores(MODELS[system][1], *(one - own.mean(axis=0) for one in (own, others, tests)))
        np.testing.assert_allclose(scores, expected, atol=5e-4, err_msg=system)


@pytest.mark.parametrize("most_gram_rows", [1000, 0])
def test_scores_exports_and_vectors_are_right(tmp_path, monkeypatch, most_gram_rows):
    monkeypatch.setattr(enrolment, "MAX_GRAM_ROWS", most_gram_rows)
    protocol = shifted(tmp_path)
    run, background = protocol.run(SYSTEMS), sorted(dict(protocol.background))
    for system in SYSTEMS:
        assert_matches_libsvm(run, system, protocol, lambda _: background)
        np.testing.assert_array_equal(run.vectors(system, "background"), protocol.matrix(background))
        folder = evalframe.export(run, system=system, format="libsvm", out=tmp_path / system)
        model, scores = svmutil.svm_load_model(str(folder / "e0001.model")), run.scores(system).sel(model="e0001")
        np.testing.assert_allclose(libsvm_decisions(model, protocol.matrix(scores.test.values)), scores, atol=5e-4)


def test_one_class_is_right_and_a_kernel_that_cannot_be_centred_is_refused(tmp_path):
    system = {"svm": {"model": {"kind": "one-class", **RBF, **EXACT}}}
    near, far = (shifted(tmp_path / str(spreads), spreads).run(system).scores("svm") for spreads in (0, 1000))
    np.testing.assert_allclose(far, near, atol=5e-4)
    with pytest.raises(evalframe.InputError, match='transform "center"'):
        shifted(tmp_path).run({"svm": {"model": {"kind": "svc", "kernel": "polynomial"}}})


def test_a_stray_vector_does_not_hide_the_offset(tmp_path):
    protocol = shifted(tmp_path)
    protocol.vectors["b0-0"] /= 2
    run = protocol.run({"rbf-svc": SYSTEMS["rbf-svc"]})
    assert_matches_libsvm(run, "rbf-svc", protocol, lambda _: dict(protocol.background))


def test_languages_whose_vectors_are_the_background_are_right(tmp_path):
    protocol, systems = shifted(tmp_path), {name: SYSTEMS[name] for name in ("svc", "svr", "rbf-svc")}
    experiment = protocol.experiment(systems)
    write_table(tmp_path / "trials.tsv", "model test label", [trial[:3] for trial in protocol.trials])
    experiment["protocol"] = {"task": "language"} | {
        role: experiment["protocol"][role] for role in ("enroll", "trials")
    }
    run = evalframe.run(experiment, out=tmp_path / "out", report=False, progress=False)
    for system in systems:
        assert_matches_libsvm(run, system, protocol, lambda own: [utt for one, utt in protocol.enroll if one != own])


def test_probabilities_codebooks_and_cohorts_do_not_depend_on_the_offset(tmp_path):
    systems = {
        "platt": {"model": {"kind": "svc", "probability": True} | EXACT},
        "rbf-platt": {"model": {"kind": "svc", "probability": True} | RBF | EXACT},
        "codebook": {"model": {"kind": "svc", "targets": "codebook", "codebook_size": 2} | EXACT},
        "mean": {"model": {"kind": "svc", "targets": "mean"} | RBF | EXACT},
        "zt": SYSTEMS["svr"] | {"norm": "zt"},
    }
    far, near = (shifted(tmp_path / str(spreads), spreads).run(systems) for spreads in (1000, 0))
    for system in systems:
        expected = near.scores(system).values
        np.testing.assert_allclose(far.scores(system), expected, atol=2e-3 * expected.std(), err_msg=system)


def test_kernels_that_depend_on_the_origin_keep_it(tmp_path):
    protocol = shifted(tmp_path, 50)
    model = {"kind": "svc", "kernel": "polynomial", "degree": 2, "C": 1e-4} | EXACT
    run = protocol.run({"svc": {}, "poly": {"model": model}})
    scores = run.scores("poly").sel(model="e0000")
    others, tests = map(protocol.matrix, (dict(protocol.background), scores.test.values))
    expected = libsvm_scores("-s 0 -t 1 -d 2 -c 1e-4", protocol.enrolment_of("e0000"), others, tests)
    np.testing.assert_allclose(scores, expected, atol=0.02 * expected.std())


@pytest.mark.parametrize(("spreads", "redone"), [(25, 0), (40, 1)])
def test_only_results_on_distant_vectors_are_made_again_and_check_foresees_it(tmp_path, monkeypatch, spreads, redone):
    protocol, out = shifted(tmp_path, spreads), tmp_path / "out"

    def to_compute():
        return {row["stage"]: row["computed"] for row in evalframe.check(protocol.experiment(), out=out).stages}

    assert to_compute()["models"] == 1
    with monkeypatch.context() as before:
        before.setattr(enrolment, "_distant_centre", lambda *_: None)
        protocol.run()
    protocol.run()
    for kind in ("gram", "models", "scores"):
        assert len(list((out / "store").glob(f"{kind}-*"))) == 1 + redone
    assert not any(to_compute().values())


def test_an_uncentred_background_has_the_key_that_stores_hold():
    assert fingerprint(enrolment.StoredBackground()) == fingerprint(dict.fromkeys(["vectors", "gram", "state"]))
