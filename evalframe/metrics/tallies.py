"""The ROC from counts. It only turns at target scores, so non-targets need only be counted against those.

Counts of any parts of the non-targets add up, and no score has to be kept.
"""

from dataclasses import replace

import numpy as np

from evalframe.metrics.roc import GROUP_BITS, Ranked, Roc, remainder
from evalframe.metrics.views import Summary, View
from evalframe.support.sorting import run_starts, search_rising

CORNERS_AT_ONCE = 1 << 20


def add_tally(tally: np.ndarray, corners: np.ndarray, ordered: np.ndarray, weight: float | None = None) -> None:
    """Add to a tally (2, corner) how many of the sorted values have reached each corner, and how many equal it."""
    last = int(corners.searchsorted(ordered[-1], side="right")) if len(ordered) else 0  # none reaches a later one
    for start in range(0, last, CORNERS_AT_ONCE):
        stretch = slice(start, min(start + CORNERS_AT_ONCE, last))
        some, own = corners[stretch], tally[:, stretch]
        places = search_rising(ordered, some)
        tied = np.flatnonzero(ordered.take(places, mode="clip") == some)
        counts = len(ordered) - places, ordered.searchsorted(some[tied], side="right") - places[tied]
        reached, equal = (one.astype(tally.dtype, copy=False) if weight is None else weight * one for one in counts)
        own[0] += reached
        own[1, tied] += equal


def tallied_summary(view: View, targets: Ranked, tally: np.ndarray, reached: np.ndarray, totals: np.ndarray) -> Summary:
    """`tally` is at the distinct target scores, and so many non-targets `reached` each of the view's thresholds."""
    roc = _with_tally(Roc.of(targets, Ranked(targets.score[:0]), totals), tally)
    if tally.dtype.kind == "f":
        roc = replace(roc, reached=remainder(roc.reached, totals[0]), above=remainder(roc.above, totals[0]))
    stretches = np.array_split(np.arange(len(roc.score)), -(-len(roc.score) // CORNERS_AT_ONCE))
    deciding = Roc.joined([roc.only(corners).landmarks(view.rates) for corners in stretches])
    return Summary(deciding, np.array([totals[0] - reached, targets.under(view.thresholds)]))


def _with_tally(roc: Roc, tally: np.ndarray) -> Roc:
    reached, tied = tally if tally.dtype.kind == "f" else tally.astype(np.int64)
    return replace(roc, reached=reached, above=reached - tied)


def group_corners(target_keys: np.ndarray, groups: int) -> np.ndarray:
    """The distinct keys, and one past each group that no score has, at which to count the later groups."""
    keys = np.sort(np.r_[target_keys, (np.arange(1, groups + 1) << GROUP_BITS) - 1])
    return keys[run_starts(keys)]


def tallied_groups(target_keys: np.ndarray, tally: np.ndarray, counts: np.ndarray) -> Roc:
    """The ROCs of groups that all have both classes, from an unsigned tally at their `group_corners` that may wrap."""
    corners = group_corners(target_keys, len(counts))
    is_end = (corners + 1) & (1 << GROUP_BITS) - 1 == 0
    own = tally[:, ~is_end]
    own[0] -= tally[0, is_end][corners[~is_end] >> GROUP_BITS]
    targets = Ranked.of(target_keys)
    return _with_tally(Roc.of(targets, Ranked(target_keys[:0])), own).in_groups(targets, counts)
