"""Exact counts of non-targets against the target scores.

The ROC only turns at target scores. So once those are known, each block of trials counts its
non-targets above and equal to each, and the counts of all blocks add up. Counting within a
model or a test gives that model's or test's own ROC.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Corners:
    """The distinct target scores of each group, by rising group and score, and the targets at each."""

    group: np.ndarray
    score: np.ndarray
    targets: np.ndarray
    groups: int

    @classmethod
    def pooled(cls, scores: np.ndarray) -> "Corners":
        distinct, targets = np.unique(scores, return_counts=True)
        return cls(np.zeros(len(distinct), np.int64), distinct, targets, 1)

    @classmethod
    def grouped(cls, scores: np.ndarray, group: np.ndarray, groups: int) -> "Corners":
        distinct, rank = np.unique(scores, return_inverse=True)
        keys, targets = np.unique(group.astype(np.int64) * len(distinct) + rank, return_counts=True)
        return cls(keys // len(distinct), distinct[keys % len(distinct)], targets, groups)

    @cached_property
    def _distinct(self) -> np.ndarray:
        return np.unique(self.score)

    @cached_property
    def _lowest(self) -> np.ndarray:
        lowest = np.full(self.groups, np.inf, self.score.dtype)
        np.minimum.at(lowest, self.group, self.score)
        return lowest

    def _keys(self, scores: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Integers that order (group, score) pairs as exactly as a comparison with any target needs."""
        below = self._distinct.searchsorted(scores)
        place = 2 * below + (self._distinct.take(below, mode="clip") == scores)
        return group.astype(np.int64) * (2 * len(self._distinct) + 1) + place

    @cached_property
    def _own_keys(self) -> np.ndarray:
        return self._keys(self.score, self.group)

    def count(self, nontargets: np.ndarray, group: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Non-targets `above` and `equal` to each corner within its group, and each group's `total`."""
        if group is None:
            total = np.array([len(nontargets)])
            ordered, corners, ends = np.sort(nontargets), self.score, total
        else:
            total = np.bincount(group, minlength=self.groups)
            # Most non-targets lie below every target of their group, and count nowhere.
            relevant = np.flatnonzero(nontargets >= self._lowest[group])
            ordered, corners = np.sort(self._keys(nontargets[relevant], group[relevant])), self._own_keys
            ends = np.cumsum(np.bincount(group[relevant], minlength=self.groups))[self.group]
        not_above = ordered.searchsorted(corners, side="right")
        return {"above": ends - not_above, "equal": not_above - ordered.searchsorted(corners), "total": total}
