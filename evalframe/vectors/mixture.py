"""Mixtures of diagonal Gaussians: likelihoods, Baum-Welch moments, re-estimation and splitting.

Parameters are float64. Frames are handled in float32, standardized by the whole mixture's mean and deviation so
that neither their offset nor their scale costs precision.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from evalframe.stage import Arrays

CHUNK_VALUES = 1 << 18  # frames times components: stays in the processor's cache
MOST_FRAMES_PER_CHUNK = 1024  # a float32 sum of more would lose digits
LOWEST_EXPONENT = -40  # 2 ** -40 adds nothing to 1, and products of such values are not denormal, which is slow
BITS_PER_NAT = 1 / float(np.log(2))  # exp2 takes half the time of exp


def exponentiate(exponents: np.ndarray) -> np.ndarray:
    """Replace base-2 logarithms by their powers relative to the largest along the first axis, and return that one."""
    largest = exponents.max(axis=0)
    exponents -= largest
    np.exp2(exponents.clip(LOWEST_EXPONENT, 0, out=exponents), out=exponents)
    return largest


def log2_sum(exponents: np.ndarray) -> np.ndarray:
    """The logarithm of the sum of the powers along the first axis. Overwrites its input."""
    largest = exponentiate(exponents)
    return largest + np.log2(exponents.sum(axis=0))


@dataclass(frozen=True, eq=False)
class Mixture:
    """`weights` (component), `means` and `variances` (component, dimension)."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, state: Arrays) -> Self:
        return cls(state["weights"], state["means"], state["variances"])

    def arrays(self) -> Arrays:
        return {"weights": self.weights, "means": self.means, "variances": self.variances}

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def deviations(self) -> np.ndarray:
        return np.sqrt(self.variances)

    @cached_property
    def _standard(self) -> tuple[np.ndarray, np.ndarray]:
        """The whole mixture's mean and deviation."""
        centre = self.weights @ self.means
        spread = np.sqrt(self.weights @ (self.variances + np.square(self.means - centre)))
        return centre.astype(np.float32), spread.astype(np.float32)

    @cached_property
    def _whitening(self) -> tuple[np.ndarray, np.ndarray]:
        """For a standardized frame z, (frame - mean) / deviation is gain * z - shift."""
        centre, spread = self._standard
        return spread / self.deviations, (self.means - centre) / self.deviations

    @cached_property
    def _coefficients(self) -> np.ndarray:
        """Times [1, z, z²], each component's base-2 logarithm of weight times density."""
        gain, shift = self._whitening
        constant = np.log(self.weights) - (np.log(2 * np.pi * self.variances) + shift**2).sum(axis=1) / 2
        return (BITS_PER_NAT * np.column_stack([constant, gain * shift, -(gain**2) / 2])).astype(np.float32)

    def _powers(self, frames: np.ndarray) -> Iterator[np.ndarray]:
        """[1, z, z²] for each chunk of frames, in one buffer."""
        (centre, spread), dimension = self._standard, frames.shape[1]
        step = min(CHUNK_VALUES // len(self), MOST_FRAMES_PER_CHUNK)
        buffer = np.ones((min(step, len(frames)), 1 + 2 * dimension), np.float32)
        for start in range(0, len(frames), step):
            standardized = (frames[start : start + step] - centre) / spread
            powers = buffer[: len(standardized)]
            powers[:, 1 : 1 + dimension] = standardized
            np.square(standardized, out=powers[:, 1 + dimension :])
            yield powers

    def log_likelihood(self, frames: np.ndarray) -> float:
        """Summed over frames (time, dimension)."""
        bits = (log2_sum(self._coefficients @ powers.T).sum(dtype=np.float64) for powers in self._powers(frames))
        return float(sum(bits)) / BITS_PER_NAT

    def moments(self, frames: np.ndarray, order: int) -> np.ndarray:
        """Each component's posterior-weighted sums of 1, y and, at order 2, y², for y = (frame - mean) / deviation."""
        dimension = frames.shape[1]
        sums, ones = np.zeros((len(self), 1 + order * dimension)), np.ones(len(self), np.float32)
        for powers in self._powers(frames):
            likelihoods = self._coefficients @ powers.T
            exponentiate(likelihoods)
            # Dividing the frames by their total likelihood is less work than dividing the likelihoods.
            sums += likelihoods @ (powers[:, : sums.shape[1]] / (ones @ likelihoods)[:, None])
        (gain, shift), (counts, first, second) = self._whitening, np.split(sums, [1, 1 + dimension], axis=1)
        first *= gain
        if order == 2:
            second[:] = gain**2 * second - 2 * shift * first + shift**2 * counts
        first -= shift * counts
        return sums

    def likeliest(self, frames: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each frame's likeliest components (place, frame), and their base-2 logarithms of weight times density."""
        components, exponents = np.empty((count, len(frames)), np.int16), np.empty((count, len(frames)), np.float32)
        start = 0
        for powers in self._powers(frames):
            joint, rows = powers @ self._coefficients.T, np.arange(len(powers))
            here = slice(start, start := start + len(powers))
            # For the usual few places, this is several times faster than a partition.
            for place in range(count):
                components[place, here] = best = joint.argmax(axis=1)
                exponents[place, here] = joint[rows, best]
                joint[rows, best] = -np.inf
        return components, exponents

    def whitened(self, frames: np.ndarray, components: np.ndarray) -> np.ndarray:
        """(frame - mean) / deviation in float32, each frame by its own component."""
        centre, (offsets, deviations) = self._standard[0], self._about_the_centre
        return (frames - centre - offsets.take(components, axis=0)) / deviations.take(components, axis=0)

    @cached_property
    def _about_the_centre(self) -> tuple[np.ndarray, np.ndarray]:
        return (self.means - self._standard[0]).astype(np.float32), self.deviations.astype(np.float32)

    def reestimated(self, moments: np.ndarray, floor: np.ndarray, relevance: float = 0) -> "Mixture":
        """From moments of order 2: the step of EM or, given a relevance, MAP means and variances at these weights."""
        counts, first, second = np.split(moments, [1, 1 + self.means.shape[1]], axis=1)
        offsets = first / (counts + relevance)
        variances = self.variances * ((second + relevance) / (counts + relevance) - offsets**2)
        weights = self.weights if relevance else counts[:, 0] / counts.sum()
        return Mixture(weights, self.means + self.deviations * offsets, np.maximum(variances, floor))

    def only(self, kept: np.ndarray) -> "Mixture":
        return Mixture(self.weights[kept] / self.weights[kept].sum(), self.means[kept], self.variances[kept])

    def split(self, size: int, floor: np.ndarray) -> "Mixture":
        """Grown to this size by cutting the heaviest components in half, each where it is widest against the floor."""
        if len(self) >= size:
            return self
        cut = np.argsort(-self.weights, kind="stable")[: size - len(self)]
        widths = self.variances[cut] / floor
        # Those of the first Gaussian are all equal, and rounding must not choose among them.
        axis = (widths >= widths.max(axis=1, keepdims=True) * (1 - 1e-6)).argmax(axis=1)
        weights, step = self.weights.copy(), np.zeros_like(self.means)
        step[cut, axis] = np.sqrt(2 / np.pi) * self.deviations[cut, axis]  # the mean of half a Gaussian
        weights[cut] /= 2
        variances = np.maximum(self.variances - step**2, floor)
        means = np.r_[self.means - step, (self.means + step)[cut]]
        return Mixture(np.r_[weights, weights[cut]], means, np.r_[variances, variances[cut]]).split(size, floor)
