import sys

import numpy as np
import pytest
import python_speech_features as psf
from scipy.signal import lfilter

from evalframe.errors import UnusableUtterance
from evalframe.frontend.compensation import rasta
from evalframe.frontend.mfcc import Mfcc
from evalframe.frontend.vad import detect_speech


def noise(samples, seed=0):
    coloured = lfilter([1], [1, -0.8], np.random.default_rng(seed).normal(size=samples))
    return (0.05 * coloured).astype(np.float32)


@pytest.mark.parametrize(
    ("rate", "window_ms", "fft_size", "band", "lifter", "c0"),
    [
        (8000, 20, 256, (300, 3300), 22, False),
        (16000, 25, 512, (20, 7600), 0, True),
        (48000, 25, 2048, (0, 24000), 22, True),
    ],
)
def test_cepstra_and_deltas_match_python_speech_features(rate, window_ms, fft_size, band, lifter, c0):
    samples = noise(7 * rate + 13)
    settings = {"rate": rate, "window_ms": window_ms, "band": band, "lifter": lifter, "c0": c0}
    frames = Mfcc(**settings, compensate=[], vad=False, deltas=2).frames(samples)
    statics = psf.mfcc(
        samples.astype(float), rate, window_ms / 1000, 0.01, 20, 26, fft_size, *band, 0.97, lifter, False, np.hamming
    )
    statics = statics[: len(frames), :19] if c0 else statics[: len(frames), 1:]
    expected = np.hstack([statics, psf.delta(statics, 2), psf.delta(psf.delta(statics, 2), 2)])
    np.testing.assert_allclose(frames, expected, atol=5e-4)


def test_only_whole_frames_count():
    assert len(Mfcc(rate=16000, window_ms=25, vad=False).frames(noise(1760))) == 9


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (noise(10), "less than one 20 ms frame"),
        (noise(0), "less than one"),
        (noise(8000).reshape(-1, 2), "several channels"),
        (np.zeros(8000, "f4"), "silent"),
        (np.full(8000, 0.01, "f4"), "silent"),
        (np.random.default_rng(0).integers(-1, 2, 8000).astype("f4") / 32768, "silent"),
        (np.r_[noise(4000), np.nan, noise(4000)], "non-finite"),
    ],
)
@pytest.mark.parametrize("vad", [True, False])
def test_unusable_samples_are_named(samples, message, vad):
    with pytest.raises(UnusableUtterance, match=message):
        Mfcc(vad=vad).frames(samples)


def test_compensations_follow_their_formulas():
    samples = noise(16000)
    raw, cmn, cmvn, filtered = (
        Mfcc(compensate=steps, deltas=0, vad=False).frames(samples)
        for steps in ([], ["cmn"], ["cmn", "variance"], ["cmn", "rasta"])
    )
    np.testing.assert_allclose(cmn, raw - raw.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(cmvn, cmn / cmn.std(axis=0), atol=1e-4)
    padded, expected = np.r_[np.zeros((4, 19)), cmn], [0]
    for at in range(4, len(padded)):
        expected.append(
            0.98 * expected[-1] + 0.1 * (2 * padded[at] + padded[at - 1] - padded[at - 3] - 2 * padded[at - 4])
        )
    np.testing.assert_allclose(filtered, expected[1:], atol=1e-4)


@pytest.mark.parametrize("length", [1, 2, 3, 5, 64, 65, 1025, 20_000])
def test_rasta_is_the_recursive_filter_at_any_length(length):
    cepstra = np.random.default_rng(length).normal(20, 5, (length, 3)).astype(np.float32)
    speech = np.arange(length) % 3 == 0
    centred = cepstra - cepstra[speech].mean(axis=0, dtype=np.float64)
    filtered = rasta(cepstra, speech)
    assert filtered.dtype == np.float32
    np.testing.assert_allclose(filtered, lfilter([0.2, 0.1, 0, -0.1, -0.2], [1, -0.98], centred, axis=0), atol=1e-4)


def test_the_default_front_end_does_without_scipy_signal(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.signal", None)  # importing it now fails
    assert Mfcc().frames(noise(8000)).shape == (99, 38)


def test_pauses_are_dropped_and_do_not_move_the_mean():
    frames = Mfcc(compensate=["cmn"], deltas=0).frames(np.r_[noise(8000), 1e-3 * noise(24000, 1), noise(8000, 2)])
    assert 198 <= len(frames) <= 202
    np.testing.assert_allclose(frames.mean(axis=0), 0, atol=1e-4)


def test_short_pauses_are_bridged_and_short_bursts_dropped():
    level = np.array([0.0 if mark == "#" else -50 for mark in "..###..##...#...####."])
    speech = detect_speech(level, range_db=30, floor_db=-80, min_speech=2, min_silence=3)
    assert "".join("#" if frame else "." for frame in speech) == "..#######.......####."
