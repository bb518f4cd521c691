"""Transforms that treat each component apart: rank normalization and min-max scaling."""

from typing import Self

import numpy as np
from pydantic import model_validator

from evalframe.stage import Arrays, Batch, Transform, register


@register
class Rank(Transform):
    """Each component becomes the share of training values below it, equal ones counting half."""

    kind = "rank"
    keeps_length = True
    rows_at_once = 4096

    def gathered_bytes(self, utterances: int, dimension: int) -> int:
        return 8 * utterances * dimension  # the values, and their sorted copy

    def accumulate(self, state: Arrays, batch: Batch) -> Arrays:
        return {"values": np.asarray(batch.items)}

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        return {"values": np.concatenate([first["values"], second["values"]])}

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        by_component = statistics["values"].T.copy()
        by_component.sort(axis=1)
        return {"sorted": by_component}, True

    def apply(self, state: Arrays, vectors: np.ndarray) -> np.ndarray:
        known = state["sorted"]
        components = np.ascontiguousarray(vectors.T)
        doubled = np.empty(components.shape, np.int32)
        for row, values, order, ranks in zip(known, components, components.argsort(axis=1), doubled, strict=True):
            below = row.searchsorted(rising := values[order])  # in this order, the searches take the same branches
            not_above, tied = below.copy(), row.take(below, mode="clip") == rising
            not_above[tied] = row.searchsorted(rising[tied], side="right")
            ranks[order] = below + not_above
        return doubled.T / (2 * known.shape[1])


@register
class MinMax(Transform):
    """Map each component's training range to [low, high]. A constant one becomes 0, as in svm-scale."""

    kind = "minmax"
    keeps_length = True
    low: float = -1.0
    high: float = 1.0

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self

    def accumulate(self, state: Arrays, batch: Batch) -> Arrays:
        return {"min": np.min(batch.items, axis=0), "max": np.max(batch.items, axis=0)}

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        return {"min": np.minimum(first["min"], second["min"]), "max": np.maximum(first["max"], second["max"])}

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        lowest = statistics["min"].astype(np.float64)
        span = statistics["max"] - lowest
        scale = np.divide(self.high - self.low, span, out=np.zeros_like(span), where=span > 0)
        return {"scale": scale, "offset": np.where(span > 0, self.low - lowest * scale, 0)}, True

    def apply(self, state: Arrays, vectors: np.ndarray) -> np.ndarray:
        return vectors * state["scale"] + state["offset"]
