"""Feature warping and feature mapping, on simulated frames and audio."""

import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter
from scipy.stats import norm

import evalframe
from benchmarks.gmm_peers import sklearn_mixture
from evalframe.api.simulation import simulate_corpus
from evalframe.errors import InputError
from evalframe.frontend import mapping
from evalframe.frontend.cepstra import deltas
from evalframe.frontend.compensation import warp
from evalframe.frontend.mapping import marked
from evalframe.frontend.mfcc import Mfcc
from tests.mixtures import draw, random_mixture, run_systems, trained
from tests.protocols import write_table


@pytest.mark.parametrize(("count", "window"), [(1, 300), (40, 300), (500, 7), (900, 300)])
def test_warping_matches_brute_force(count, window):
    random = np.random.default_rng(count)
    cepstra, speech = random.normal(size=(count, 3)).astype("f4"), random.random(count) < 0.7
    cepstra[:, 1], cepstra[:, 2], speech[count // 2] = cepstra[:, 1].round(), 5, True
    spoken, expected = cepstra[speech], []
    size = min(window, len(spoken))
    for at, frame in enumerate(cepstra):
        start = min(max(speech[:at].sum() - size // 2, 0), len(spoken) - size)
        near = spoken[start : start + size]
        rank = (near < frame).sum(axis=0) + (near == frame).sum(axis=0) / 2
        expected.append(norm.ppf(rank.clip(0.5, size - 0.5) / size))
    np.testing.assert_allclose(warp(cepstra, speech, window), expected, atol=1e-6)


def test_a_short_utterance_is_warped_to_normal_quantiles_before_its_deltas():
    samples = np.random.default_rng(0).normal(0, 0.05, 16000).astype("f4")
    frames = Mfcc(compensate=["cmn", "warp"]).frames(samples)
    quantiles = norm.ppf((np.arange(len(frames)) + 0.5) / len(frames))
    np.testing.assert_allclose(np.sort(frames[:, :19], axis=0).T, np.tile(quantiles, (19, 1)), atol=1e-6)
    np.testing.assert_array_equal(frames[:, 19:], deltas(frames[:, :19], 2))
    assert len(np.unique(Mfcc(compensate=["warp"], warp_ms=100, deltas=0).frames(samples))) == 10


SOURCE = random_mixture(4, 3, seed=3, spread=8)
CHANNELS = [(1, 0), (1.03, [0.8, -0.6, 0]), (0.95, [-0.5, 0, 0.9])]
SPEECH = np.arange(400) % 5 > 0


def through(channel, seed):
    """Marked frames whose pauses are far from any speech."""
    gain, offset = CHANNELS[channel]
    return marked(np.where(SPEECH[:, None], gain * draw(SOURCE, 400, seed) + offset, 99).astype("f4"), SPEECH)


def trained_mapping(**settings):
    stage = Mfcc(ceps=3, mapping={"components": 4, **settings}).steps[1]
    classes = np.arange(30) // 10
    items = [through(channel, seed) for seed, channel in enumerate(classes)]
    batches = [(items[at : at + 6], classes[at : at + 6] if stage.by else None) for at in range(0, 30, 6)]
    return stage, trained(stage, batches), items


def test_mapping_follows_its_formulas():
    stage, state, items = trained_mapping(by="channel", relevance=50)
    root, frames = state["mixture"], np.concatenate([one[SPEECH, :3] for one in items[10:20]]).astype(float)
    posteriors = sklearn_mixture(root).predict_proba(frames)
    counts = posteriors.sum(axis=0)[:, None] + 50
    means = (posteriors.T @ frames + 50 * root.means) / counts
    variances = (posteriors.T @ frames**2 + 50 * (root.variances + root.means**2)) / counts - means**2
    variances = np.maximum(variances, state["floor"])
    np.testing.assert_allclose(state["channel_means"][1], means, atol=1e-4)
    np.testing.assert_allclose(state["channel_variances"][1], variances, rtol=1e-3)

    cepstra = (test := through(1, 99))[:, :3]
    top = sklearn_mixture(state["channels"][1]).predict(cepstra.astype(float))
    moved = (cepstra - means[top]) * np.sqrt(root.variances / variances)[top] + root.means[top]
    np.testing.assert_allclose(stage.apply(state, test), np.c_[moved, deltas(moved, 2)][SPEECH], rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("settings", [{"by": "channel"}, {"channels": 3}])
def test_mapping_makes_the_same_frames_agree_across_channels(monkeypatch, settings):
    monkeypatch.setattr(mapping, "SAMPLED_UTTERANCES", 20)
    stage, state, _ = trained_mapping(**settings)
    heard = [through(channel, 99) for channel in range(3)]
    before = np.std([one[SPEECH, :3] for one in heard], axis=0).mean()
    assert np.std([stage.apply(state, one)[:, :3] for one in heard], axis=0).mean() < 0.15 * before


def test_a_run_with_mapping_removes_a_simulated_channel(tmp_path):
    simulate_corpus(tmp_path / "audio", speakers=24, sessions=2, files=2, seconds=2)
    experiment = evalframe.init(tmp_path / "audio", out=tmp_path)
    header, *rows = (line.split("\t") for line in (tmp_path / "manifest.tsv").read_text().splitlines())
    for row in rows:
        path = tmp_path / row[header.index("path")]
        row += [path.parent.name, "one"]
        if path.parent.name == "session1":
            soundfile.write(path, 0.2 * lfilter([1, 0, 0, 0, 0, 0.5, 0, 0, -0.3], 1, soundfile.read(path)[0]), 8000)
    write_table(tmp_path / "manifest.tsv", " ".join([*header, "handset", "room"]), rows)

    def system(settings):
        features = {"kind": "mfcc", "compensate": [], "mapping": settings and {"components": 4, **settings}}
        return {"features": features, "vectors": {"kind": "glds", "degree": 2}}

    mappings = {"plain": None, "named": {"by": "handset"}, "found": {"channels": 2}}
    run = run_systems(experiment, {name: system(settings) for name, settings in mappings.items()})
    gaps = {}
    for name in mappings:
        vectors = run.vectors(name, "background")
        second = np.array(["session1" in utt for utt in vectors.utt.values])
        cepstra = vectors.values[:, 1:20]
        gaps[name] = np.linalg.norm(cepstra[second].mean(axis=0) - cepstra[~second].mean(axis=0))
    assert max(gaps["named"], gaps["found"]) < 0.2 * gaps["plain"]

    for settings, message in [
        ({"by": "room"}, "needs two channels, and all of its list has the same room"),
        ({"by": "microphone"}, "has a column 'microphone'"),
        ({"channels": 100}, "cannot find 100 channels"),
    ]:
        with pytest.raises(InputError, match=message):
            run_systems(experiment, {"bad": system(settings)})
