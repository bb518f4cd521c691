"""The ROC as exact counts at its corners, and the figures that follow. Tied scores always move together.

A ROC only turns at target scores. Each corner carries its own cumulative counts, so a figure can be read from any
subset of corners that holds the deciding ones. That lets ranges of scores be ranked apart and joined afterwards.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from evalframe.metrics.costs import Prior
from evalframe.support.sorting import as_ranks, search_rising

EerDefinition = Literal["interpolated", "hull", "kaldi"]
CORNER_ARRAYS = ("score", "below", "through", "reached", "above")
ROUNDING = 1e-11  # of a weighted rate
GROUP_BITS = 32  # a key's lower bits order its scores, and the upper ones are its group


def remainder(mass: np.ndarray, total: np.ndarray) -> np.ndarray:
    """What is left of a total, without the crumb that rounded weights leave where nothing is."""
    return np.where(mass > ROUNDING * total, mass, 0)


def rounded_up(thresholds: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Thresholds that part scores of this type alike. NumPy would otherwise convert every score."""
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(dtype)
        return np.where(rounded < thresholds, np.nextafter(rounded, np.inf), rounded)


def group_keys(group: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Integers that sort by group and then by score. Only those of float32 scores compare with another call's."""
    keys = np.left_shift(group, GROUP_BITS, dtype=np.int64)
    keys |= as_ranks(scores)
    return keys


@dataclass(frozen=True)
class Ranked:
    """One class's scores in rising order. `cumulative` is the weight before each, and at the end; None counts them."""

    score: np.ndarray
    cumulative: np.ndarray | None = None

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray | None = None) -> Self:
        if weights is None:
            return cls(np.sort(scores))
        order = scores.argsort()
        # A million equal weights would round the same way at every step.
        exact = np.cumsum(weights[order], dtype=np.longdouble if weights.dtype.kind == "f" else None)
        return cls(scores[order], np.r_[0, exact.astype(weights.dtype)])

    def mass(self, places: np.ndarray) -> np.ndarray:
        return places if self.cumulative is None else self.cumulative[places]

    def under(self, thresholds: np.ndarray) -> np.ndarray:
        """The mass strictly below each float64 threshold."""
        return self.mass(self.score.searchsorted(rounded_up(thresholds, self.score.dtype)))


@dataclass(frozen=True)
class Roc:
    """The ROCs of groups that have both classes. `starts` gives each group's first corner.

    At each corner's `score`: the targets `below` it and `through` it, and the non-targets that have `reached` it and
    that lie `above` it. Methods that return one number want one group.
    """

    score: np.ndarray
    below: np.ndarray
    through: np.ndarray
    reached: np.ndarray
    above: np.ndarray
    targets: np.ndarray
    nontargets: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(
        cls, targets: Ranked, nontargets: Ranked, totals: np.ndarray | None = None, lower: np.ndarray | None = None
    ) -> Self:
        """For one range of scores, `totals` has the whole list's (non-targets, targets) and `lower` those below it."""
        ordered, others = targets.score, nontargets.score
        new = np.ones(len(ordered) + 1, bool)
        np.not_equal(ordered[1:], ordered[:-1], out=new[1:-1])
        edges = np.flatnonzero(new)
        score = ordered if len(edges) > len(ordered) else ordered[edges[:-1]]
        if totals is None:
            totals = np.array([len(others), len(ordered)])
        passed, left = targets.mass(edges), totals[0]
        if lower is not None:
            passed, left = passed + lower[1], left - lower[0]
        places = search_rising(others, score)
        tied = np.flatnonzero(others.take(places, mode="clip") == score) if len(others) else places[:0]
        reached = above = left - nontargets.mass(places)
        if len(tied):
            above = reached.copy()
            above[tied] = left - nontargets.mass(others.searchsorted(score[tied], side="right"))
        if reached.dtype.kind == "f":
            reached, above = (remainder(one, totals[0]) for one in (reached, above))
        return cls(score, passed[:-1], passed[1:], reached, above, totals[1:], totals[:1], np.zeros(1, np.int64))

    @classmethod
    def of_groups(cls, scores: np.ndarray, is_target: np.ndarray, group: np.ndarray, counts: np.ndarray) -> Self:
        """One ROC for each group that has both classes. `counts` is (group, class). Its scores are only ranks."""
        both = counts.all(axis=1)
        lowest = np.full(len(counts), np.inf, scores.dtype)
        own = np.flatnonzero(is_target)
        np.minimum.at(lowest, group.take(own), scores.take(own))
        lowest[~both] = np.inf
        # Most non-targets lie below every target of their group, and count at no corner.
        relevant = np.flatnonzero(scores >= lowest.take(group))
        keys = group_keys((np.cumsum(both) - 1).take(group.take(relevant)), scores.take(relevant))
        is_target = is_target.take(relevant)
        targets, others = Ranked.of(keys.compress(is_target)), Ranked.of(keys.compress(~is_target))
        whole = cls.of(targets, others)
        ends = others.score.searchsorted(np.arange(1, np.count_nonzero(both) + 1) << GROUP_BITS)
        later = (len(others.score) - ends)[whole.score >> GROUP_BITS]
        return replace(whole, reached=whole.reached - later, above=whole.above - later).in_groups(targets, counts[both])

    def in_groups(self, targets: Ranked, counts: np.ndarray) -> Self:
        """This ROC of keys whose upper bits are a group, as one for each group. Its non-targets are so already."""
        bounds = np.arange(len(counts)) << GROUP_BITS
        earlier = targets.score.searchsorted(bounds)[self.score >> GROUP_BITS]
        masses = self.below - earlier, self.through - earlier, self.reached, self.above
        return type(self)(self.score, *masses, counts[:, 1], counts[:, 0], self.score.searchsorted(bounds))

    @classmethod
    def joined(cls, ranges: Sequence[Self]) -> Self:
        arrays = {name: np.concatenate([getattr(one, name) for one in ranges]) for name in CORNER_ARRAYS}
        return replace(ranges[0], **arrays)

    def only(self, corners: np.ndarray) -> Self:
        arrays = {name: getattr(self, name)[corners] for name in CORNER_ARRAYS}
        return replace(self, starts=corners.searchsorted(self.starts), **arrays)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.score))

    def _first(self, holds: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """By bisection, each group's first corner from which on a condition holds, or else its last."""
        low, high = self.starts, self.starts + self._sizes - 1
        while (low < high).any():
            middle = (low + high) // 2
            there = holds(middle) | (low == high)
            low, high = np.where(there, low, middle + 1), np.where(there, middle, high)
        return low

    def _crossing(self) -> np.ndarray:
        return self._first(lambda at: self.through[at] * self.nontargets >= self.above[at] * self.targets)

    def _kaldi_stop(self) -> np.ndarray:
        return self._first(lambda at: self.reached[at] * self.targets <= self.nontargets * (self.through[at] - 1))

    def eers(self, definition: EerDefinition = "interpolated") -> np.ndarray:
        if definition == "hull":
            return self.hull.eers()
        if definition == "kaldi":
            at = self._kaldi_stop()
            enough = -(-self.reached[at] * self.targets // self.nontargets)
            return np.clip(enough, self.below[at], self.targets - 1) / self.targets
        at = self._crossing()
        miss, miss_step = self.below[at] / self.targets, (self.through[at] - self.below[at]) / self.targets
        alarm, alarm_step = self.reached[at] / self.nontargets, (self.reached[at] - self.above[at]) / self.nontargets
        # If the rates met before this corner, they did so where only false alarms were falling.
        return miss + miss_step * np.maximum(alarm - miss, 0) / (miss_step + alarm_step)

    def threshold(self) -> np.floating:
        """The target score that Kaldi's compute-eer reports."""
        return self.score[self._kaldi_stop()[0]]

    @cached_property
    def _vertices(self) -> np.ndarray:
        """The corners on the convex hull: adjacent violators are pooled, all at once, until none is left."""
        first = np.zeros(len(self.score), bool)
        first[self.starts] = True
        # A corner with no non-target since the last one is no turn at all.
        kept = np.flatnonzero(first | np.r_[True, self.reached[1:] < self.reached[:-1]])
        while True:
            edges = self._edges(kept)
            missed, cleared = edges.through - edges.below, edges.reached - edges.above
            convex = first[kept]
            convex[1:] |= missed[1:] * cleared[:-1] > missed[:-1] * cleared[1:]
            if convex.all():
                return kept
            kept = kept[convex]

    def _edges(self, corners: np.ndarray) -> Self:
        """The ROC that joins these corners by straight lines, as if the scores between them were tied."""
        starts, below, reached = corners.searchsorted(self.starts), self.below[corners], self.reached[corners]
        through, above = np.roll(below, -1), np.roll(reached, -1)
        last = np.r_[starts, len(corners)][1:] - 1
        through[last], above[last] = self.targets, 0
        return type(self)(self.score[corners], below, through, reached, above, self.targets, self.nontargets, starts)

    @cached_property
    def hull(self) -> Self:
        return self._edges(self._vertices)

    def _costs(self, prior: Prior) -> np.ndarray:
        per_miss, per_alarm = prior.cost(1 / self.targets, 0), prior.cost(0, 1 / self.nontargets)
        if len(self.starts) > 1:
            per_miss, per_alarm = per_miss.repeat(self._sizes), per_alarm.repeat(self._sizes)
        costs = self.below * per_miss
        costs += self.reached * per_alarm
        return costs

    def min_costs(self, prior: Prior) -> np.ndarray:
        """The lowest cost of any threshold, not normalized."""
        return np.minimum(np.minimum.reduceat(self._costs(prior), self.starts), prior.cost(1, 0))

    def cheapest_rates(self, prior: Prior) -> tuple[float, float]:
        miss, alarm = self.hull.points()
        at = prior.cost(miss, alarm).argmin()
        return float(miss[at]), float(alarm[at])

    def cheapest_threshold(self, prior: Prior) -> float:
        """The lowest score accepted at the `cheapest_rates`: infinity if all are rejected."""
        return float(np.r_[self.hull.score, np.inf][np.r_[self.hull._costs(prior), prior.cost(1, 0)].argmin()])

    def target_quantiles(self, shares: np.ndarray) -> np.ndarray:
        """The highest target scores with no more than these shares of the targets below them."""
        return self.score[self._within_misses(shares)]

    def min_cllr(self) -> float:
        """Cllr after the best monotonic calibration, in bits."""
        hull = self.hull
        shares = np.array([(hull.through - hull.below) / self.targets, (hull.reached - hull.above) / self.nontargets])
        shares = shares[:, (shares > 0).all(axis=0)]
        return float((shares * np.log2(shares.sum(axis=0) / shares)).sum() / 2)

    def _within_alarms(self, rates: np.ndarray) -> np.ndarray:
        """The first corner with no more false alarms than each rate; one past the last if there is none."""
        return (-self.reached).searchsorted(-(rates + ROUNDING) * self.nontargets)

    def _within_misses(self, rates: np.ndarray) -> np.ndarray:
        return self.below.searchsorted((rates + ROUNDING) * self.targets, side="right") - 1

    def miss_at(self, false_alarm_rates: np.ndarray) -> np.ndarray:
        """The lowest miss rate of any threshold that keeps to each false-alarm rate."""
        return np.r_[self.below / self.targets, 1][self._within_alarms(false_alarm_rates)]

    def false_alarm_at(self, miss_rates: np.ndarray) -> np.ndarray:
        rates = (self.reached / self.nontargets)[self._within_misses(miss_rates)]
        return np.where(miss_rates < 1, rates, 0)

    def landmarks(self, rates: np.ndarray) -> Self:
        """Only the corners that can decide a figure, or the other rate at one of these miss or false-alarm rates."""
        if not len(self.score):
            return self
        near = np.r_[self._within_alarms(rates), self._within_misses(rates) + 1]
        corners = np.r_[self._crossing(), self._kaldi_stop(), self._vertices, near - 1, near]
        return self.only(np.unique(corners.clip(0, len(self.score) - 1)))

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Miss and false-alarm rates on both sides of every corner, from accepting all trials to accepting none."""
        misses = np.column_stack([self.below, self.through]).ravel() / self.targets
        alarms = np.column_stack([self.reached, self.above]).ravel() / self.nontargets
        return np.r_[0, misses, 1].clip(0, 1), np.r_[1, alarms, 0].clip(0, 1)
