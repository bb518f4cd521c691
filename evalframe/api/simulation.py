"""A small simulated corpus, and the demo that runs on it.

A voice is a buzz through three formant resonators. Speakers differ in pitch, tract length and how they
say each vowel; sessions add a drift of the voice, a channel and noise.
"""

from functools import cache, reduce
from pathlib import Path

import numpy as np
import soundfile
from scipy.linalg.lapack import dtbtrs

from evalframe.api.running import run
from evalframe.corpus import init
from evalframe.formats.files import replacing
from evalframe.runs.results import Run

RATE = 8000
VOWELS_HZ = np.array(
    [[300, 2200, 2850], [420, 1900, 2600], [560, 1750, 2450], [720, 1200, 2450], [520, 900, 2400], [330, 850, 2300]]
)
BANDWIDTHS_HZ = np.array([80, 110, 160])


def simulate_corpus(
    folder: Path, *, speakers: int = 60, sessions: int = 3, files: int = 4, seconds: float = 4, seed: int = 0
) -> None:
    """Write speaker/session/file WAV audio. Files that are already there stay, so a second demo reuses them."""
    for speaker in range(speakers):
        random = np.random.default_rng([seed, speaker])
        pitch = random.uniform(95, 220)
        vowels = VOWELS_HZ * random.normal(1, 0.03) * random.normal(1, 0.03, VOWELS_HZ.shape)
        for session in range(sessions):
            drifted = vowels * random.normal(1, 0.02, vowels.shape)
            channel = np.r_[1, random.normal(0, 0.25, 4)]
            for number in range(files):
                spoken = _speak(random, pitch * random.normal(1, 0.1), drifted, seconds)
                voice = np.convolve(spoken, channel)[: len(spoken)]
                samples = 0.3 * voice / np.abs(voice).max() + random.normal(0, 0.001, len(voice))
                path = folder / f"speaker{speaker:02}" / f"session{session}" / f"{number}.wav"
                if not path.exists():
                    with replacing(path) as temporary:
                        soundfile.write(temporary, samples, RATE)


def _resonated(samples: np.ndarray, poles: list[complex]) -> np.ndarray:
    """An all-pole filter is a banded triangular solve. For its lfilter, scipy.signal would load most of SciPy."""
    taps = reduce(np.convolve, (np.array([1, -2 * pole.real, abs(pole) ** 2]) for pole in poles))
    return dtbtrs(taps[None].repeat(len(samples), axis=0).T, samples, uplo="L", diag="U")[0]


@cache
def _fade(size: int) -> np.ndarray:
    return np.hanning(size) ** 0.5


def _speak(random: np.random.Generator, pitch: float, vowels: np.ndarray, seconds: float) -> np.ndarray:
    sounds, length = [], 0
    while length < seconds * RATE:
        size = int(random.uniform(0.08, 0.2) * RATE)
        first, last = pitch * random.normal(1, 0.08, 2)
        cycles = (first + np.arange(size) * ((last - first) / (size - 1))).cumsum() / RATE
        pulses = np.floor(cycles)
        pulses[1:] -= pulses[:-1].copy()
        buzz = pulses + random.normal(0, 0.02, size)
        formants = vowels[random.integers(len(vowels))] * random.normal(1, 0.03, len(BANDWIDTHS_HZ))
        poles = np.exp((2j * formants - BANDWIDTHS_HZ) * np.pi / RATE)
        sound = _resonated(buzz, poles.tolist())
        is_pause = random.random() < 0.15 and length > 0
        sounds.append(np.zeros(size) if is_pause else sound / sound.std() * _fade(size))
        length += size
    return np.concatenate(sounds)


def demo(out: str | Path = "evalframe-demo") -> Run:
    """Simulate a corpus, make a protocol for it and run it."""
    out = Path(out).expanduser()
    simulate_corpus(out / "simulated-audio")
    experiment = init(out / "simulated-audio", out=out)
    return run(experiment, out=out / "run", title="Simulated speech")
