"""Simulated vectors whose scores differ only in float32's last digits."""

import numpy as np
import pytest
from sklearn.svm import SVC

import evalframe
from evalframe import InputError
from evalframe.models.cosine import Cosine
from tests.protocols import VectorProtocol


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
        with pytest.raises(InputError, match=r"System s: Half of a model's scores lie within .* change gamma"):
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
        ({"model": {"kind": "one-class", "kernel": "rbf"}}, 20, 0, "change gamma"),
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


def test_vectors_against_themselves_are_not_taken_for_ties():
    vectors = Cosine().prepare(np.random.default_rng(0).normal(size=(512, 20)), None)
    for count in range(1, 513):
        scores = Cosine().score({"weights": vectors[:count]}, vectors[:count], None)
        np.testing.assert_allclose(scores.diagonal(), 1, atol=1e-6)
