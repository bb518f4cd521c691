"""Log mel filter bank energies, by the definitions of Kaldi's compute-fbank-feats."""

from collections.abc import Callable
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, model_validator

from evalframe.errors import UnusableUtterance
from evalframe.frontend.cepstra import band_level, filter_energies
from evalframe.stage import FrontEnd, register

FULL_SCALE = 1 << 15  # Kaldi takes samples as 16-bit integers
ENERGY_FLOOR = np.finfo(np.float32).eps
WINDOWS: dict[str, Callable[[int], np.ndarray]] = {
    "hamming": np.hamming,
    "povey": lambda length: np.hanning(length) ** 0.85,
    "hanning": np.hanning,
    "blackman": np.blackman,
    "rectangular": np.ones,
}


@register
class Fbank(FrontEnd):
    kind = "fbank"
    rate: int = Field(16_000, ge=8000, le=192_000)
    filters: int = Field(80, ge=3, le=256)
    band: tuple[float, float] | None = None
    window: Literal["hamming", "povey", "hanning", "blackman", "rectangular"] = "hamming"
    window_ms: float = Field(25, ge=5, le=200)
    step_ms: float = Field(10, ge=1, le=200)
    preemphasis: float = Field(0.97, ge=0, le=1)
    subtract_mean: bool = True
    silence_db: float = Field(-85, lt=0)

    @model_validator(mode="after")
    def _fits_the_spectrum(self) -> Self:
        low, high = self.analysed_band
        if not 0 <= low < high <= self.rate / 2:
            raise ValueError(f"band must rise and lie between 0 and half the rate, {self.rate / 2:g} Hz")
        if not _window_and_filters(self)[1].any(axis=0).all():
            raise ValueError("some mel filters cover no FFT bin; lower filters or raise window_ms")
        return self

    @property
    def analysed_band(self) -> tuple[float, float]:
        return self.band or (20.0, self.rate / 2)

    @property
    def highest_frequency(self) -> float:
        return self.analysed_band[1]

    @property
    def dimension(self) -> int:
        return self.filters

    def samples_in(self, milliseconds: float) -> int:
        return int(self.rate * milliseconds / 1000)

    def frames(self, samples: np.ndarray) -> np.ndarray:
        window, filters = _window_and_filters(self)
        if samples.ndim != 1:
            raise UnusableUtterance("the audio has several channels; choose one")
        if len(samples) < len(window):
            raise UnusableUtterance(f"{len(samples)} samples are less than one {self.window_ms:g} ms frame")

        def taper(block: np.ndarray, out: np.ndarray) -> None:
            centred = block - block.mean(axis=1, keepdims=True)
            # Pre-emphasis stays within the frame: the first sample stands in for the one before it.
            centred[:, 1:] -= self.preemphasis * centred[:, :-1]
            centred[:, 0] *= 1 - self.preemphasis
            np.multiply(centred, window, out=out)

        frames = sliding_window_view(samples.astype(np.float32, copy=False), len(window))
        with np.errstate(all="ignore"):
            energies = filter_energies(frames[:: self.samples_in(self.step_ms)], filters, taper)
            np.maximum(energies, ENERGY_FLOOR, out=energies)
            level = band_level(energies, 1 / ((len(filters) - 1) * np.square(window, dtype=np.float64).sum()))
        if not np.isfinite(level).all():
            raise UnusableUtterance("the audio has non-finite samples")
        if level.max() <= self.silence_db:
            raise UnusableUtterance(f"the audio is silent: no speech above {self.silence_db:g} dB")
        np.log(energies, out=energies)
        if self.subtract_mean:
            energies -= energies.mean(axis=0, dtype=np.float64).astype(np.float32)
        return energies


@lru_cache(maxsize=16)
def _window_and_filters(settings: Fbank) -> tuple[np.ndarray, np.ndarray]:
    """The window, which also scales the samples, and triangles (FFT bin, filter) whose sides are straight in mels."""
    length = settings.samples_in(settings.window_ms)
    bins = _mels(np.fft.rfftfreq(1 << (length - 1).bit_length(), 1 / settings.rate))
    low, high = _mels(np.array(settings.analysed_band))
    corners, spacing = np.linspace(low, high, settings.filters + 2, retstep=True)
    triangles = (1 - np.abs(bins[:, None] - corners[1:-1]) / spacing).clip(min=0)
    return (FULL_SCALE * WINDOWS[settings.window](length)).astype(np.float32), triangles


def _mels(hertz: np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)
