"""Simulated vectors whose scores differ only in float32's last digits."""

import numpy as np
import pytest
from sklearn.svm import SVC

import evalframe
from evalframe import InputError
from tests.protocols import VectorProtocol, write_table


def of_single_utterances(folder, **shape):
    protocol = VectorProtocol(folder, dimension=200, **{"models": 20, **shape})
    protocol.enroll = list(dict(protocol.enroll).items())
    return protocol


@pytest.mark.parametrize("gamma", [0.01, 0.1, 0.15, 0.2, 0.25, 0.3, 1])
def test_an_rbf_svm_has_the_error_rate_of_float64_scores_or_is_refused(tmp_path, gamma):
    protocol, system = (
        of_single_utterances(tmp_path),
        {"s": {"model": {"kind": "svc", "kernel": "rbf", "gamma": gamma}}},
    )
    if gamma > 0.15:  # at 0.3, float32 would turn an EER of 5% into 40%
        with pytest.raises(InputError, match=r"System s: Half of the scores lie within .* Change gamma"):
            protocol.run(system)
        return
    background, scores, labels = [utt for utt, _ in protocol.background], [], []
    for model, utt in protocol.enroll:
        fitted = SVC(C=10, gamma=gamma).fit(protocol.matrix([utt, *background]), [1] + [0] * len(background))
        trials = [trial for trial in protocol.trials if trial[0] == model]
        scores += list(fitted.decision_function(protocol.matrix([trial[1] for trial in trials])))
        labels += [trial[2] for trial in trials]
    assert protocol.run(system).results["systems"][0]["eer"] == pytest.approx(evalframe.evaluate(scores, labels).eer)


@pytest.mark.parametrize("shape", [{}, {"models": 60, "density": 0.001}], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("system", "scale", "offset", "remedy"),
    [
        ({"model": "svc"}, 1e-4, 0, "Raise C"),
        ({"model": "svc", "norm": "t"}, 1e-4, 0, "Raise C|cohort scores"),
        ({"model": {"kind": "one-class", "kernel": "rbf"}}, 20, 0, "Change gamma"),
        ({"model": "cosine"}, 1, 500, 'add the transform "center"'),
    ],
)
def test_any_scores_that_rounding_would_tie_are_refused_and_the_remedy_helps(
    tmp_path, shape, system, scale, offset, remedy
):
    protocol = of_single_utterances(tmp_path, **shape)
    protocol.vectors = {utt: scale * one + np.float32(offset) for utt, one in protocol.vectors.items()}
    with pytest.raises(InputError, match=remedy):
        protocol.run({"s": system})
    mended = protocol.run({"s": system | {"transforms": ["center" if offset else "minmax"]}})
    assert mended.results["systems"][0]["eer_per_model"] < 0.2


def test_a_full_matrix_is_refused_too(tmp_path):
    protocol = of_single_utterances(tmp_path)
    protocol.vectors = {utt: one + np.float32(500) for utt, one in protocol.vectors.items()}
    experiment = protocol.experiment({"s": {"model": "cosine"}})
    write_table(tmp_path / "enroll.tsv", "model utt speaker", [(model, utt, model) for model, utt in protocol.enroll])
    write_table(tmp_path / "tests.tsv", "utt speaker", {(test, test[:5]) for _, test, *_ in protocol.trials})
    experiment["protocol"] |= {"trials": "all", "tests": str(tmp_path / "tests.tsv")}
    with pytest.raises(InputError, match='add the transform "center"'):
        evalframe.run(experiment, out=tmp_path / "out", progress=False)
