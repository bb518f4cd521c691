"""Combining several systems' scores of the same trials."""

from abc import abstractmethod

import numpy as np
from pydantic import Field

from evalframe.stage import Stage, register


class Fusion(Stage):
    slot = "fusions"
    systems: tuple[str, ...] = Field(min_length=2)

    @abstractmethod
    def fuse(self, scores: np.ndarray) -> np.ndarray:
        """One score per trial from scores (system, trial)."""


@register
class Sum(Fusion):
    kind = "sum"

    def fuse(self, scores: np.ndarray) -> np.ndarray:
        return scores.sum(axis=0, dtype=np.float64)
