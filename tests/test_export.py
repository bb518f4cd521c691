import random

import numpy as np
import pytest
from libsvm import svmutil

import evalframe
from evalframe import InputError
from tests.oracles import libsvm_decisions


@pytest.mark.parametrize(
    ("format", "order", "skipped"), [("kaldi", (0, 1, 2), 0), ("voxsrc", (1, 2, 0), 0), ("nist", (0, 1, 2), 1)]
)
def test_scores_leave_exactly_and_in_the_lists_order(protocol, monkeypatch, format, order, skipped):
    monkeypatch.setattr("evalframe.engine.lists.views.LISTED_AT_ONCE", 7)
    random.Random(0).shuffle(protocol.trials)
    run = protocol.run()
    path = evalframe.export(run.folder, system="svm", format=format, out=protocol.folder / "scores.txt")
    models, tests, scores = np.array([line.split() for line in path.read_text().splitlines()[skipped:]])[:, order].T
    assert list(zip(models, tests, strict=True)) == [trial[:2] for trial in protocol.trials]
    np.testing.assert_array_equal(scores.astype(np.float32), run.scores("svm"))
    assert run.figures("svm")["threshold"] in scores.astype(float)


@pytest.mark.parametrize("kernel", ["linear", "polynomial", "rbf", "sigmoid"])
def test_libsvm_loads_the_models_and_gives_the_same_scores(protocol, kernel):
    kinds = ["svc", "nu-svc", "one-class", "epsilon-svr", "nu-svr"]
    systems = {kind: {"model": {"kind": kind, "kernel": kernel, "coef0": 0.1}} for kind in kinds}
    run = protocol.run(systems | {"platt": {"model": {"kind": "svc", "kernel": kernel, "probability": True}}})
    for system in [*kinds, "platt"]:
        folder = evalframe.export(run, system=system, format="libsvm", out=protocol.folder / system)
        model, scores = svmutil.svm_load_model(str(folder / "e0005.model")), run.scores(system).sel(model="e0005")
        tests = protocol.matrix(scores.test.values)
        if system == "platt":
            # LIBSVM finds even two classes' probabilities by an iteration that stops at 0.0025.
            np.testing.assert_allclose(
                np.array(svmutil.svm_predict([], tests, model, "-q -b 1")[2])[:, 0], scores, atol=5e-3
            )
        else:
            np.testing.assert_allclose(libsvm_decisions(model, tests), scores, atol=2e-4)


def test_ids_stay_text(protocol):
    rename = {"e0000": "../up one"}
    protocol.enroll, protocol.trials = (
        [(rename.get(model, model), *rest) for model, *rest in rows] for rows in (protocol.enroll, protocol.trials)
    )
    run = protocol.run()
    assert (
        evalframe.export(run, system="svm", format="libsvm", out=protocol.folder / "m") / "..%2Fup%20one.model"
    ).exists()
    with pytest.raises(InputError, match="ids with white space"):
        evalframe.export(run, system="svm", format="kaldi", out=protocol.folder / "scores.txt")
    assert not (protocol.folder / "scores.txt").exists()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"system": "svn"}, "Did you mean 'svm'"), ({"format": "kald"}, "'kaldi'"), ({"set": "dev"}, "no set 'dev'")],
)
def test_wrong_names_are_refused(protocol, wrong, message):
    with pytest.raises(InputError, match=message):
        evalframe.export(protocol.run(), **{"system": "svm", "format": "kaldi", "out": protocol.folder / "x", **wrong})
