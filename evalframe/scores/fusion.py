"""Combining several systems' scores of the same trials, and calibrating one system's."""

from abc import abstractmethod
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from evalframe.metrics.costs import Probability
from evalframe.stage import Stage, register


class Fusion(Stage):
    slot = "fusions"
    systems: tuple[str, ...] = Field(min_length=2)


class FixedFusion(Fusion):
    """A fusion that learns nothing."""

    @abstractmethod
    def fuse(self, scores: np.ndarray) -> np.ndarray:
        """One score per trial from scores (system, trial)."""


def _kind_alone(norm: Any) -> Any:
    """A system's norm may be written { kind = "t" }, so a fusion's may be too."""
    return norm["kind"] if isinstance(norm, dict) and norm.keys() == {"kind"} else norm


@register
class Sum(FixedFusion):
    """For languages, `norm` then sets each sum against those of the others."""

    kind = "sum"
    weights: tuple[float, ...] | None = None
    norm: Annotated[Literal["t"] | None, BeforeValidator(_kind_alone)] = None

    @model_validator(mode="after")
    def _one_weight_each(self) -> Self:
        if self.weights is not None and len(self.weights) != len(self.systems):
            raise ValueError(f"{len(self.weights)} weights for {len(self.systems)} systems")
        return self

    def fuse(self, scores: np.ndarray) -> np.ndarray:
        return (scores if self.weights is None else scores * np.array(self.weights)[:, None]).sum(0, np.float64)


@register
class Logistic(Fusion):
    """Weights and an offset that make log-likelihood ratios, learnt `on` a set or in speaker-disjoint `folds`.

    For languages it is multiclass, with an offset for each.
    """

    kind = "logistic"
    systems: tuple[str, ...] = Field(min_length=1)
    on: str | None = None
    folds: int | None = Field(None, ge=3, le=20)
    prior: Probability | None = None
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _says_where_it_learns(self) -> Self:
        if (self.on is None) == (self.folds is None):
            raise ValueError('say where it learns: either on = "a development set", or folds = 5 over speakers')
        return self
