"""Figures that follow from the counts. Tied scores always move together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evalframe.metrics.costs import Cost
from evalframe.metrics.counts import Corners


@dataclass(frozen=True)
class Roc:
    """The ROC of every group of `corners`. All but `group_eers` want a single group."""

    corners: Corners
    above: np.ndarray
    equal: np.ndarray
    total: np.ndarray

    @cached_property
    def _targets(self) -> np.ndarray:
        return np.bincount(self.corners.group, self.corners.targets, self.corners.groups).astype(np.int64)

    @cached_property
    def _below(self) -> np.ndarray:
        """The group's targets below each corner."""
        earlier_groups = np.cumsum(self._targets) - self._targets
        return np.cumsum(self.corners.targets) - self.corners.targets - earlier_groups[self.corners.group]

    def group_eers(self) -> np.ndarray:
        """Where each ROC, its points joined by lines, has equal rates. NaN for a group that lacks a class."""
        group = self.corners.group
        targets, nontargets = self._targets[group], self.total[group]
        # The first corner past which misses are no rarer than false alarms.
        crossed = (self._below + self.corners.targets) * nontargets >= self.above * targets
        candidates = np.flatnonzero(crossed & (nontargets > 0))
        groups, first = np.unique(group[candidates], return_index=True)
        at = candidates[first]
        miss, miss_step = self._below[at] / targets[at], self.corners.targets[at] / targets[at]
        alarm, alarm_step = ((self.above[at] + self.equal[at]) / nontargets[at], self.equal[at] / nontargets[at])
        eers = np.full(self.corners.groups, np.nan)
        # If the rates met before this corner, they did so where only false alarms were falling.
        eers[groups] = miss + miss_step * np.maximum(alarm - miss, 0) / (miss_step + alarm_step)
        return eers

    def threshold(self) -> np.floating:
        """The target score that Kaldi's compute-eer reports."""
        last_target = self._below + self.corners.targets - 1
        stops = self.above + self.equal <= self.total[0] * last_target // self._targets[0]
        return self.corners.score[stops.argmax() if stops.any() else -1]

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Miss and false-alarm rates at every turn, from accepting all trials to accepting none."""
        misses = np.column_stack([self._below, self._below + self.corners.targets]).ravel()
        alarms = np.column_stack([self.above + self.equal, self.above]).ravel()
        return np.r_[0, misses / self._targets[0], 1], np.r_[1, alarms / self.total[0], 0]

    def min_cost(self, cost: Cost) -> float:
        """The lowest cost of any threshold, not normalized."""
        return float(cost.of(*self.points()).min())

    def min_cllr(self) -> float:
        """Cllr after the best monotonic calibration, in bits."""
        from scipy.optimize import isotonic_regression
        from scipy.special import xlogy

        misses, alarms = self.points()
        targets, nontargets = np.diff(misses), -np.diff(alarms)
        mass = targets + nontargets
        targets, nontargets, mass = targets[mass > 0], nontargets[mass > 0], mass[mass > 0]
        posterior = isotonic_regression(targets / mass, weights=mass).x.clip(0, 1)
        loss = xlogy(targets, posterior).sum() + xlogy(nontargets, 1 - posterior).sum()
        return float(abs(loss) / (2 * np.log(2)))
