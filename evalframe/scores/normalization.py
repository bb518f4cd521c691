"""Score normalization: the settings, and the mergeable moments that they rest on."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from evalframe.stage import Stage, register

SCORES_PER_SELECTION = 8192

Statistics = tuple[np.ndarray, np.ndarray]  # means and deviations, shaped to broadcast against the scores


class Norm(Stage):
    slot = "norm"
    per_model: ClassVar[bool] = False
    per_test: ClassVar[bool] = False

    @property
    def highest(self) -> int | None:
        """How many of the highest cohort scores count, unless all do."""
        return None

    def normalize(self, scores: np.ndarray, sides: Iterable[Statistics]) -> np.ndarray:
        """By the model's statistics, the test's, or both in that order."""
        for mean, deviation in sides:
            scores = (scores - mean) / deviation
        return scores


@register
class ZNorm(Norm):
    """Standardize by each model's scores on the cohort's utterances."""

    kind = "z"
    per_model = True


@register
class TNorm(Norm):
    """Standardize by the cohort models' scores on each test."""

    kind = "t"
    per_test = True
    cohort_by: Literal["utterance", "speaker"] = "utterance"


@register
class ZtNorm(TNorm):
    """Z-norm, then T-norm by cohort models that are Z-normalized themselves."""

    kind = "zt"
    per_model = True


@register
class SNorm(TNorm):
    """The mean of Z-norm and T-norm. A cohort member of several utterances is their mean vector, on both sides."""

    kind = "s"
    per_model = True

    def normalize(self, scores: np.ndarray, sides: Iterable[Statistics]) -> np.ndarray:
        halves = []
        for mean, deviation in sides:
            halves.append(scores - mean.astype(scores.dtype))
            halves[-1] *= (0.5 / deviation).astype(scores.dtype)
        return np.add(halves[0], halves[1], out=halves[0])


@register
class AsNorm(SNorm):
    """S-norm on each side's own `top` highest cohort scores."""

    kind = "as"
    top: int = Field(300, ge=2, le=100_000)

    @property
    def highest(self) -> int:
        return self.top


@dataclass(frozen=True)
class Moments:
    """Count, mean and summed squared deviation of each row's scores."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def of_rows(cls, scores: np.ndarray, counted: np.ndarray | None = None) -> Self:
        count = np.full(len(scores), scores.shape[1]) if counted is None else counted.sum(axis=1)
        values = (scores if counted is None else np.where(counted, scores, 0)).astype(np.float64)
        mean = values.sum(axis=1) / np.maximum(count, 1)
        values -= mean[:, None]
        if counted is not None:
            values *= counted
        return cls(count, mean, np.einsum("ij,ij->i", values, values))

    @classmethod
    def of_tiles(cls, tiles: Iterable[np.ndarray], highest: int | None) -> Self:
        """Of the rows of tiles that stand side by side, or of so many of each row's highest scores."""
        if not highest:
            return reduce(cls.merge, map(cls.of_rows, tiles))
        held: list[np.ndarray] = []
        for tile in tiles:
            if sum(one.shape[1] for one in held) >= highest + max(highest, SCORES_PER_SELECTION):
                held = [_highest(held, highest)]
            held.append(tile)
        return cls.of_rows(np.sort(_highest(held, highest), axis=1))

    def merge(self, other: Self) -> Self:
        count = self.count + other.count
        shift, share = other.mean - self.mean, other.count / np.maximum(count, 1)
        squares = self.squares + other.squares + shift**2 * self.count * share
        return type(self)(count, self.mean + shift * share, squares)

    @property
    def deviation(self) -> np.ndarray:
        """The population deviation; 0 where the scores differ by no more than float32 rounding."""
        deviation = np.sqrt(self.squares / np.maximum(self.count, 1))
        return np.where(deviation > 4 * np.finfo(np.float32).eps * np.abs(self.mean), deviation, 0)


def _highest(tiles: list[np.ndarray], count: int) -> np.ndarray:
    joined = np.empty((len(tiles[0]), sum(tile.shape[1] for tile in tiles)), tiles[0].dtype)
    np.concatenate(tiles, axis=1, out=joined).partition(-count, axis=1)
    return joined[:, -count:]
