"""Z-, T- and ZT-norm: the settings, and the mergeable moments that they rest on."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from evalframe.stage import Stage, register


class Norm(Stage):
    slot = "norm"
    per_model: ClassVar[bool] = False
    per_test: ClassVar[bool] = False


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


@dataclass(frozen=True)
class Moments:
    """Count, mean and summed squared deviation of each row's scores."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def of_rows(cls, scores: np.ndarray, counted: np.ndarray | bool = True) -> Self:
        count = np.broadcast_to(counted, scores.shape).sum(axis=1)
        mean = scores.sum(axis=1, where=counted, dtype=np.float64) / np.maximum(count, 1)
        return cls(count, mean, np.square(scores - mean[:, None]).sum(axis=1, where=counted))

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
