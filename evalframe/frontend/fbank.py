"""Log mel filter bank energies, by the definitions of Kaldi's compute-fbank-feats."""

from collections.abc import Callable
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from evalframe.frontend.cepstra import band_level, filter_energies, for_squares
from evalframe.frontend.spectral import Spectral
from evalframe.stage import register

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
class Fbank(Spectral):
    kind = "fbank"
    rate: int = Field(16_000, ge=8000, le=192_000)
    filters: int = Field(80, ge=3, le=256)
    window: Literal["hamming", "povey", "hanning", "blackman", "rectangular"] = "hamming"
    window_ms: float = Field(25, ge=5, le=200)
    subtract_mean: bool = True

    @property
    def analysed_band(self) -> tuple[float, float]:
        return self.band or (20.0, self.rate / 2)

    @property
    def filter_bank(self) -> np.ndarray:
        return _window_and_filters(self)[1]

    @property
    def dimension(self) -> int:
        return self.filters

    def samples_in(self, milliseconds: float) -> int:
        return int(self.rate * milliseconds / 1000)

    def frames(self, samples: np.ndarray) -> np.ndarray:
        window, filters = _window_and_filters(self)
        self.check_samples(samples, len(window))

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
            level = band_level(energies, 1 / ((len(filters) // 2 - 1) * np.square(window, dtype=np.float64).sum()))
        self.check_level(level)
        np.log(energies, out=energies)
        if self.subtract_mean:
            energies -= energies.mean(axis=0, dtype=np.float64).astype(np.float32)
        return energies


@lru_cache(maxsize=16)
def _window_and_filters(settings: Fbank) -> tuple[np.ndarray, np.ndarray]:
    """The window, which also scales the samples, and triangles `for_squares` whose sides are straight in mels."""
    length = settings.samples_in(settings.window_ms)
    bins = _mels(np.fft.rfftfreq(1 << (length - 1).bit_length(), 1 / settings.rate))
    low, high = _mels(np.array(settings.analysed_band))
    corners, spacing = np.linspace(low, high, settings.filters + 2, retstep=True)
    triangles = (1 - np.abs(bins[:, None] - corners[1:-1]) / spacing).clip(min=0)
    return (FULL_SCALE * WINDOWS[settings.window](length)).astype(np.float32), for_squares(triangles)


def _mels(hertz: np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)
