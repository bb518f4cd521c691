"""The UBM, supervectors and GMM scoring, against scikit-learn and explicit formulas, on simulated data."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.mixture import GaussianMixture

import evalframe
from benchmarks.gmm_peers import sklearn_mixture
from evalframe.api.simulation import simulate_corpus
from evalframe.errors import InputError
from evalframe.experiment.loading import load_experiment
from evalframe.formats.audio import Recording, read
from evalframe.formats.lists import read_enrolment, read_manifest
from evalframe.frontend.mfcc import Mfcc
from evalframe.models import frame_ratios
from evalframe.models.background import Background
from evalframe.models.gmm import Gmm
from evalframe.vectors.mixture import Mixture
from evalframe.vectors.supervector import Supervector
from evalframe.vectors.ubm import Ubm
from tests.mixtures import draw, random_mixture, run_systems, states, trained
from tests.protocols import as_targets

UBM = random_mixture(12, 5)


def statistics(mixture, utterances):
    return Ubm(components=len(mixture)).extract_all({"mixture": mixture}, utterances)


def map_means(mixture, frames, relevance):
    posteriors = sklearn_mixture(mixture).predict_proba(frames.astype(float))
    counts = posteriors.sum(axis=0)[:, None]
    share = counts / (counts + relevance)
    return share * (posteriors.T @ frames) / counts.clip(min=1e-300) + (1 - share) * mixture.means


def mean_ratio(mixture, means, frames, top):
    background, target = (
        np.log(mixture.weights) + norm.logpdf(frames[:, None], own, mixture.deviations).sum(axis=2)
        for own in (mixture.means, means)
    )
    best = np.argsort(-background, axis=1)[:, :top]
    background, target = (logsumexp(np.take_along_axis(one, best, 1), axis=1) for one in (background, target))
    return (target - background).mean()


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (3e4, 1), (0, np.logspace(-6, 6, 5))])
def test_statistics_and_likelihood_match_scikit_learn(offset, scale):
    mixture = Mixture(UBM.weights, UBM.means * scale + offset, UBM.variances * scale**2)
    frames = draw(mixture, 2500)
    peer, centred = sklearn_mixture(replace(mixture, means=UBM.means * scale)), frames.astype(float) - offset
    posteriors = peer.predict_proba(centred)
    sums = np.einsum("tc,tcd->cd", posteriors, (centred[:, None] - peer.means_) / mixture.deviations)
    expected = np.r_[posteriors.sum(axis=0), sums.ravel()]
    np.testing.assert_allclose(statistics(mixture, [frames])[0], expected, atol=1e-3)
    assert mixture.log_likelihood(frames) / len(frames) == pytest.approx(peer.score(centred), abs=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_passes_at_full_size_are_em_steps_of_scikit_learn():
    frames = draw(UBM, 9000)
    history = list(states(Ubm(components=6, ubm_iterations=3), [([part],) for part in np.split(frames, 3)]))
    first, last = history[-4], history[-1]
    start = {"weights_init": first["weights"], "means_init": first["means"], "precisions_init": 1 / first["variances"]}
    peer = GaussianMixture(6, covariance_type="diag", max_iter=3, tol=0, reg_covar=0, **start).fit(frames.astype(float))
    for name, expected in {"weights": peer.weights_, "means": peer.means_, "variances": peer.covariances_}.items():
        np.testing.assert_allclose(last[name], expected, rtol=1e-4, atol=2e-5)  # three passes of float32 sums


@pytest.mark.parametrize("components", [1, 5, 16])
def test_training_reaches_the_likelihood_of_scikit_learn(components):
    frames = draw(random_mixture(40, 4), 6000)
    mixture = trained(Ubm(components=components), [([frames],)])["mixture"]
    peer = GaussianMixture(components, covariance_type="diag", random_state=0).fit(frames)
    assert len(mixture) == components
    assert sklearn_mixture(mixture).score(frames) > peer.score(frames) - 0.05


def test_training_does_not_depend_on_the_offset_or_scale_of_features():
    frames, scale = (draw(UBM, 4000) * 64).round() / 64, np.float32(2) ** [-20, 0, 0, 10, 20]
    plain = trained(Ubm(components=7), [([frames],)])
    moved = trained(Ubm(components=7), [([((frames + 2**14) * scale).astype("f4")],)])
    np.testing.assert_allclose(moved["means"] / scale - 2**14, plain["means"], atol=1e-3)
    np.testing.assert_allclose(moved["variances"] / scale**2, plain["variances"], rtol=1e-3)


def test_repeated_frames_meet_the_floor_and_a_starved_component_is_replaced():
    frames = np.r_[draw(UBM, 600), np.full((200, 5), 9, "f4")]
    ubm = Ubm(components=4, variance_floor=0.05)
    state = trained(ubm, [([frames],)])
    np.testing.assert_allclose(state["variances"].min(axis=0), 0.05 * frames.var(axis=0), rtol=1e-5)
    state["means"][0] = 1000
    state = next(states(ubm, [([frames],)], state))
    assert len(state["means"]) == 4 and np.abs(state["means"]).max() < 12
    assert state["weights"].sum() == pytest.approx(1) and state["weights"].min() > 0.01


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (draw(UBM, 79), "8 components needs at least 80 speech frames, and its training list has 79"),
        (np.c_[draw(UBM, 500), np.full(500, 0.1, "f4")], "Feature 5, counted from 0, is the same"),
    ],
)
def test_frames_that_cannot_train_a_mixture_are_refused(frames, message):
    with pytest.raises(InputError, match=message):
        trained(Ubm(components=8), [([frames],)])


def test_a_supervector_is_the_scaled_map_means():
    utterances = [draw(UBM, count, count) + 0.3 for count in (1, 40, 900)]
    vectors = Supervector(components=12, relevance=4).extract_all(UBM.arrays(), statistics(UBM, utterances))
    expected = [map_means(UBM, frames, 4) * np.sqrt(UBM.weights[:, None] / UBM.variances) for frames in utterances]
    np.testing.assert_allclose(vectors, np.reshape(expected, (3, -1)), atol=1e-5)


class Recorded(list):
    def __init__(self, items):
        super().__init__(items)
        self.visits = []

    def __getitem__(self, place):
        self.visits.append(place)
        return super().__getitem__(place)


def enrolled(model):
    """Seven models of one to three utterances, their means by the formula, and the model's background."""
    spoken = [[draw(UBM, 60, 10 * at + take) + 0.2 * (at - 3) for take in range(1 + at % 3)] for at in range(7)]
    background = Background(list, state=model.derive(UBM.arrays()))
    models = model.enroll(as_targets([statistics(UBM, own) for own in spoken]), background)
    return models, [map_means(UBM, np.concatenate(own), model.relevance) for own in spoken], background


TESTS = [draw(UBM, 1, 1), draw(UBM, 333, 2) + 0.5, draw(UBM, 50, 3), 30 * draw(UBM, 20, 4)]
PAIRS = np.array([6, 0, 3, 2, 1, 5, 4, 2, 0]), np.array([3, 1, 1, 0, 1, 1, 1, 3, 3])


@pytest.mark.parametrize("top", [1, 3, 12, 100])
@pytest.mark.parametrize("small_buffers", [False, True])
def test_frame_scores_are_mean_log_likelihood_ratios(monkeypatch, top, small_buffers):
    if small_buffers:
        for name, size in {"ROWS_AT_ONCE": 200, "PRODUCT_VALUES": 600, "CACHED_VALUES": 100}.items():
            monkeypatch.setattr(frame_ratios, name, size)
    model = Gmm(components=12, relevance=3, top=top)
    models, means, background = enrolled(model)
    expected = np.array([[mean_ratio(UBM, own, frames, top) for frames in TESTS] for own in means])
    tile, pairs = Recorded(TESTS), Recorded(TESTS)
    np.testing.assert_allclose(model.score(models, tile, background), expected, rtol=2e-5, atol=2e-5)
    scores = model.score_pairs(models, pairs, background, *PAIRS)
    np.testing.assert_allclose(scores, expected[PAIRS], rtol=2e-5, atol=2e-5)
    assert (tile.visits, pairs.visits) == ([0, 1, 2, 3], [0, 1, 3])


def test_linear_scores_are_the_slope_of_the_log_likelihood_towards_the_model():
    model = Gmm(components=12, scoring="linear")
    models, means, background = enrolled(model)
    nudged = [UBM.means + 1e-6 * (own - UBM.means) for own in means]
    expected = np.array([[1e6 * mean_ratio(UBM, own, frames, 12) for frames in TESTS] for own in nudged])
    tests = model.prepare(statistics(UBM, TESTS), background)
    np.testing.assert_allclose(model.score(models, tests, background), expected, rtol=1e-4, atol=1e-5)
    scores = model.score_pairs(models, tests, background, *PAIRS)
    np.testing.assert_allclose(scores, expected[PAIRS], rtol=1e-4, atol=1e-5)


def test_systems_share_one_ubm_and_its_statistics_and_score_as_defined(audio_experiment):
    shared = {"components": 6, "ubm_iterations": 2}
    systems = {
        "frames": {"model": {"kind": "gmm", "top": 3, **shared}},
        "normalized": {"model": {"kind": "gmm", "top": 3, **shared}, "norm": "zt"},
        "linear": {"model": {"kind": "gmm", "scoring": "linear", "relevance": 2, **shared}},
        "supervector": {"vectors": {"kind": "supervector", **shared}},
        "ivector": {"vectors": {"kind": "ivector", "rank": 4, "iterations": 2, **shared}, "model": "svc"},
    }
    first = run_systems(audio_experiment, {"first": systems["normalized"]})
    store = Path(first.artifacts("first")["scores"].folder).parent
    before = sorted(store.glob("statistics-*"))
    run = run_systems(audio_experiment, systems)
    assert before and sorted(store.glob("statistics-*")) == before
    assert all("statistics-training" in one["cpu_seconds"] for one in run.results["systems"])

    folder = audio_experiment.parent
    paths = dict(read_manifest(folder / "manifest.tsv").select("utt", "path").iter_rows())
    frames = {utt: Mfcc().frames(read(Recording(str(folder / path)), 8000)) for utt, path in paths.items()}
    background = [frames[utt] for utt in run.vectors("supervector", "background").utt.values]
    mixture, enrolment = trained(Ubm(**shared), [(background,)])["mixture"], read_enrolment(folder / "enroll.tsv")
    scores = run.scores("frames")
    for (name, test), score in zip(scores.indexes["trial"], scores.values, strict=True):
        own = np.concatenate([frames[utt] for utt in enrolment.filter(model=name)["utt"]])
        assert score == pytest.approx(mean_ratio(mixture, map_means(mixture, own, 16), frames[test], 3), abs=1e-3)


def test_the_longest_usual_supervectors_pass_through_nap_and_every_svm(tmp_path):
    simulate_corpus(tmp_path / "audio", speakers=12, sessions=2, files=2, seconds=8)
    vectors = {"kind": "supervector", "components": 1024, "ubm_iterations": 1, "relevance": 1}
    systems = {
        kind: {"vectors": vectors, "transforms": [{"kind": "nap", "rank": 2}], "model": kind}
        for kind in ("svc", "nu-svc", "epsilon-svr", "nu-svr", "one-class")
    }
    run = run_systems(evalframe.init(tmp_path / "audio", out=tmp_path), systems)
    assert run.vectors("svc").shape[1] == 38_912
    assert all(np.isfinite(run.scores(kind)).all() and run.scores(kind).std() > 0 for kind in systems)
    assert all(run.figures(kind)["eer"] < 0.4 for kind in systems if kind != "one-class")


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ({"model": {"kind": "gmm", "components": 4096}}, "components: Input should be less than or equal to 2048"),
        ({"model": {"kind": "gmm", "scoring": "fast"}}, "'frames' or 'linear'"),
        ({"model": {"kind": "gmm", "relevance": 0}}, "relevance: Input should be greater"),
        ({"model": "gmm", "vectors": "glds"}, "takes no vectors"),
        ({"vectors": "statistics"}, "unknown kind 'statistics'"),
        (
            {
                "features": {"kind": "mfcc", "filters": 50, "ceps": 45, "deltas": 2, "window_ms": 50},
                "vectors": {"kind": "supervector", "components": 2048},
            },
            "276,480 dimensions, and the limit is 250,000",
        ),
        ({"vectors": {"kind": "ivector", "components": 2, "rank": 77}, "model": "svc"}, "longer than the 76 means"),
        ({"features": {"kind": "mfcc", "mapping": {}}}, "give either by"),
        ({"features": {"kind": "mfcc", "mapping": {"by": "channel", "channels": 2}}}, "give either by"),
        ({"features": {"kind": "mfcc", "mapping": {"chanels": 2}}}, "Did you mean 'channels'"),
        ({"features": {"kind": "mfcc", "compensate": ["warp"], "warp_ms": 3}}, "at least 3 frames of 10 ms"),
    ],
)
def test_bad_settings_are_explained(system, message):
    with pytest.raises(InputError, match=message):
        load_experiment({"systems": {"one": system}})
