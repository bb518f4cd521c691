"""Log mel filter banks against Kaldi's program."""

import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from evalframe.errors import InputError, UnusableUtterance
from evalframe.formats.audio import Recording, read
from evalframe.frontend.fbank import Fbank
from evalframe.settings import validate


def simulated_sound(rate, seconds=5.3):
    """A tone in swelling noise, with an offset and a stretch of digital silence."""
    time = np.arange(int(rate * seconds)) / rate
    noise = np.random.default_rng(0).normal(size=len(time))
    samples = 0.1 * np.sin(2 * np.pi * 440 * time) + 0.03 * noise * (1.1 + np.sin(7 * time)) + 0.05
    samples[rate : rate + rate // 10] = 0
    return samples.astype(np.float32)


@pytest.mark.skipif(not shutil.which("compute-fbank-feats"), reason="Kaldi is not on PATH")
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, ""),
        ({"subtract_mean": False}, "--subtract-mean=false"),
        ({"window": "povey", "rate": 8000, "filters": 40}, "--window-type=povey --num-mel-bins=40"),
        ({"window": "hanning", "band": (100, 7600)}, "--window-type=hanning --low-freq=100 --high-freq=7600"),
        ({"window": "blackman", "rate": 22_050}, "--window-type=blackman"),
        ({"window": "rectangular", "preemphasis": 0.5}, "--window-type=rectangular --preemphasis-coefficient=0.5"),
        ({"window_ms": 32, "step_ms": 12.5}, "--frame-length=32 --frame-shift=12.5"),
    ],
)
def test_frames_are_those_of_kaldi(tmp_path, settings, options):
    front_end = Fbank(**settings)
    soundfile.write(path := tmp_path / "a.wav", simulated_sound(front_end.rate), front_end.rate, "PCM_16")
    usual = f"--dither=0 --window-type=hamming --num-mel-bins=80 --subtract-mean --sample-frequency={front_end.rate}"
    call = ["compute-fbank-feats", *usual.split(), *options.split(), "scp:-", "ark,t:-"]
    text = subprocess.run(call, input=f"a {path}\n", capture_output=True, text=True, check=True).stdout
    expected = np.loadtxt(text.replace("]", "").splitlines()[1:])
    frames = front_end.frames(read(Recording(str(path)), front_end.rate))
    assert frames.dtype == np.float32 and frames.shape[1] == front_end.dimension
    np.testing.assert_allclose(frames, expected, atol=5e-3)
    assert np.abs(frames - expected).mean() < 5e-5


def test_every_whole_frame_is_kept_and_gain_is_removed():
    samples = simulated_sound(16_000, seconds=0.999)
    frames = Fbank().frames(samples)
    assert frames.shape == (98, 80)
    np.testing.assert_allclose(frames.mean(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(Fbank().frames(samples / 8), frames, atol=1e-4)


def test_silence_is_measured_in_decibels_of_full_scale():
    tone = np.sqrt(2) * 10 ** (-60 / 20) * np.sin(np.arange(4000, dtype=np.float32))
    assert len(Fbank(preemphasis=0, silence_db=-60.2).frames(tone)) == 23
    with pytest.raises(UnusableUtterance, match="silent"):
        Fbank(preemphasis=0, silence_db=-59.8).frames(tone)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.zeros(4000), "silent"),
        (np.full(4000, 0.25), "silent"),
        (np.r_[np.ones(2000), np.nan, np.ones(2000)], "non-finite"),
        (np.r_[np.ones(2000), np.inf, np.ones(2000)], "non-finite"),
        (np.ones(399), "less than one 25 ms frame"),
        (np.ones((4000, 2)), "several channels"),
    ],
)
def test_unusable_audio_is_named(samples, message):
    with pytest.raises(UnusableUtterance, match=message):
        Fbank().frames(samples.astype(np.float32))


@pytest.mark.parametrize(
    ("settings", "message"), [({"band": [20, 9000]}, "half the rate"), ({"filters": 200}, "cover no FFT bin")]
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        validate(Fbank, settings)
