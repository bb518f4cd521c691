"""Mel cepstra and their deltas, by the definitions of python_speech_features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

FRAMES_PER_FFT_CALL = 512  # keeps the spectra in the processor's cache
ENERGY_FLOOR = np.finfo(np.float64).eps


def mel_filters(count: int, fft_size: int, rate: int, band: tuple[float, float]) -> np.ndarray:
    """Triangles (FFT bin, filter), evenly spaced in mels, with their corners rounded down to bins."""
    low, high = 2595 * np.log10(1 + np.array(band) / 700)
    corners = np.floor((fft_size + 1) * 700 * (10 ** (np.linspace(low, high, count + 2) / 2595) - 1) / rate)
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(fft_size // 2 + 1)[:, None]
    rising = (bins - left) / np.maximum(centre - left, 1)
    falling = (right - bins) / np.maximum(right - centre, 1)
    return np.where(bins < centre, rising, falling).clip(min=0)


def cepstral_basis(filters: int, orders: np.ndarray, lifter: int) -> np.ndarray:
    """The liftered, orthonormal DCT-II as a matrix (filter, coefficient)."""
    basis = np.cos(np.pi * (np.arange(filters)[:, None] + 0.5) * orders / filters)
    basis *= np.sqrt(np.where(orders == 0, 1, 2) / filters)
    return basis * (1 + lifter / 2 * np.sin(np.pi * orders / lifter)) if lifter else basis


def for_squares(filters: np.ndarray) -> np.ndarray:
    """Each row of (FFT bin, filter) twice, for the squared real and imaginary parts of its bin."""
    return np.repeat(filters, 2, axis=0).astype(np.float32)


def filter_energies(
    frames: np.ndarray, filters: np.ndarray, taper: Callable[[np.ndarray, np.ndarray], object]
) -> np.ndarray:
    """Power spectra through `filters` made `for_squares`. `taper(frames, out)` writes what goes into the FFT."""
    from scipy.fft import rfft

    padded = np.zeros((min(len(frames), FRAMES_PER_FFT_CALL), len(filters) - 2), np.float32)
    energies = np.empty((len(frames), filters.shape[1]), np.float32)
    for start in range(0, len(frames), FRAMES_PER_FFT_CALL):
        block = frames[start : start + FRAMES_PER_FFT_CALL]
        taper(block, padded[: len(block), : block.shape[1]])
        parts = rfft(padded[: len(block)]).view(np.float32)
        np.matmul(np.square(parts, out=parts), filters, out=energies[start : start + len(block)])
    return energies


def band_level(energies: np.ndarray, to_mean_square: float) -> np.ndarray:
    """Each frame's power in all filters together, in dB of full scale."""
    return 10 * np.log10(energies @ np.full(energies.shape[1], to_mean_square, np.float32))


@dataclass(frozen=True)
class Analyser:
    """Short-time analysis with its matrices built once."""

    window: np.ndarray
    step: int
    fft_size: int
    preemphasis: float
    filters: np.ndarray
    basis: np.ndarray

    @cached_property
    def _prepared(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        window, basis = self.window.astype(np.float32), self.basis.astype(np.float32)
        return window, for_squares(self.filters / self.fft_size), basis, 2 / np.square(self.window).sum()

    def analyse(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Cepstra (frame, coefficient), and each frame's power within the band in dB of full scale.

        Only whole frames count: there are 1 + (samples - window) // step.
        """
        emphasized = np.empty(len(samples), np.float32)
        emphasized[0] = samples[0]
        np.multiply(samples[:-1], -self.preemphasis, out=emphasized[1:])
        emphasized[1:] += samples[1:]
        window, filters, basis, to_mean_square = self._prepared
        shape = 1 + (len(samples) - len(window)) // self.step, len(window)
        frames = np.ndarray(shape, np.float32, emphasized, strides=(4 * self.step, 4))
        energies = filter_energies(frames, filters, lambda block, out: np.multiply(block, window, out=out))
        np.maximum(energies, ENERGY_FLOOR, out=energies)
        level = band_level(energies, to_mean_square)
        return np.log(energies, out=energies) @ basis, level


def deltas(frames: np.ndarray, reach: int) -> np.ndarray:
    """The regression slope over `reach` frames on each side, with the edge frames repeated."""
    count = len(frames)
    padded = frames.take(np.arange(-reach, count + reach), axis=0, mode="clip")
    denominator = 2 * sum(offset**2 for offset in range(1, reach + 1))
    slope = np.zeros(frames.shape, frames.dtype)
    for offset in range(1, reach + 1):
        difference = padded[reach + offset :][:count] - padded[reach - offset :][:count]
        difference *= offset / denominator
        slope += difference
    return slope


def shifted_deltas(frames: np.ndarray, reach: int, shift: int, blocks: int) -> list[np.ndarray]:
    """Block i at frame t is c(t + i shift + reach) - c(t + i shift - reach), with the edge frames repeated."""
    count = len(frames)
    padded = frames.take(np.arange(-reach, count + (blocks - 1) * shift + reach), axis=0, mode="clip")
    differences = padded[2 * reach :] - padded[: -2 * reach]
    return [differences[block * shift :][:count] for block in range(blocks)]
