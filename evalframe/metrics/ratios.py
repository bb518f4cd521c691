"""The EER of random parts of a list that have a given ratio of non-targets to targets.

A part is never formed. Its counts at a point of the ROC are hypergeometric, given those at two points around it, so
bisection finds where its rates cross.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evalframe.metrics.intervals import LEVEL

FEWEST_OF_A_CLASS = 20
LARGEST_CLASS = 999_999_999  # NumPy's limit for such draws. A larger class is taken at this size, with its own rates


def eers_by_ratio(
    rocs: Sequence[np.ndarray], counts: Sequence[int], ratios: Sequence[float], draws: int, seed: int
) -> list[dict[str, Any]]:
    """`rocs` are each system's miss and false-alarm rates, and `counts` the list's non-targets and targets."""
    rows = []
    for ratio in sorted(set(ratios)):
        sizes = min(counts[0], round(counts[1] * ratio)), min(counts[1], round(counts[0] / ratio))
        if all(size >= min(FEWEST_OF_A_CLASS, count) for size, count in zip(sizes, counts, strict=True)):
            eers = np.array([_drawn_eers(roc, counts, sizes, draws, np.random.default_rng(seed)) for roc in rocs])
            low, high = np.quantile(eers, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=1).tolist()
            about = {"ratio": ratio, "targets": sizes[1], "nontargets": sizes[0]}
            rows.append(about | {"eer": eers.mean(axis=1).tolist(), "low": low, "high": high})
    return rows


def _drawn_eers(
    roc: np.ndarray, counts: Sequence[int], sizes: Sequence[int], draws: int, random: np.random.Generator
) -> np.ndarray:
    whole, part = (np.minimum(one, LARGEST_CLASS)[:, None] for one in (counts, sizes))
    rejected = np.rint(np.array([1 - roc[1], roc[0]]) * whole).astype(np.int64)  # (class, point), rising
    low, high = np.zeros(draws, np.intp), np.full(draws, roc.shape[1] - 1)
    at_low, at_high = np.zeros((2, draws), np.int64), part.repeat(draws, axis=1)
    while (high - low > 1).any():
        middle = (low + high) // 2
        before, after = rejected[:, middle] - rejected[:, low], rejected[:, high] - rejected[:, middle]
        at_middle = at_low + random.hypergeometric(before, after, at_high - at_low)
        crossed = (at_middle / part).sum(axis=0) >= 1
        low, at_low = np.where(crossed, low, middle), np.where(crossed, at_low, at_middle)
        high, at_high = np.where(crossed, middle, high), np.where(crossed, at_middle, at_high)
    start, step = at_low / part, (at_high - at_low) / part
    return start[1] + step[1] * (1 - start.sum(axis=0)) / step.sum(axis=0)
