"""Intervals for an accuracy whose answers share listeners and pairs.

They are Clopper and Pearson's, at the number of independent answers that would be as uncertain.
"""

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from evalframe.metrics.intervals import LEVEL

UPPER = (1 + LEVEL) / 2


def accuracy_interval(correct: np.ndarray, listeners: np.ndarray, pairs: np.ndarray) -> list[float]:
    """`listeners` and `pairs` have a number for each answer."""
    size = effective_answers(correct, listeners, pairs)
    right, wrong = size * correct.mean(), size * (1 - correct.mean())
    return [
        float(betaincinv(right, wrong + 1, 1 - UPPER)) if right else 0.0,
        float(betaincinv(right + 1, wrong, UPPER)) if wrong else 1.0,
    ]


def effective_answers(correct: np.ndarray, listeners: np.ndarray, pairs: np.ndarray) -> float:
    """With one listener it speaks of that listener alone, and with one pair of that pair."""
    listeners, pairs = (np.unique(one, return_inverse=True)[1] for one in (listeners, pairs))
    varying = [groups for groups in (pairs, listeners) if groups.any()]
    if not varying:
        return 1.0
    accuracy = float(correct.mean())
    if accuracy in (0, 1):  # nothing shows how alike the answers to one pair are, so they count as one
        return _even_groups(varying[0])
    residuals = (correct - accuracy) / len(correct)
    spread = _variance(residuals, varying[0]) * _widening(varying[0])
    if len(varying) == 2:
        # The variance by listeners has the answers' own noise in it, so the pairs add only what lies beyond that.
        cells = np.unique(listeners * len(correct) + pairs, return_inverse=True)[1]
        beyond = max(_variance(residuals, pairs) - _variance(residuals, cells), 0)
        spread = max(spread, _variance(residuals, listeners) * _widening(listeners) + beyond * _widening(pairs))
    size = accuracy * (1 - accuracy) / spread if spread else np.inf
    # At worst a whole group says as much as one answer, and at best every answer is news.
    return float(np.clip(size, min(map(_even_groups, varying)), len(correct)))


def _even_groups(groups: np.ndarray) -> float:
    """Kish's count, which is less than the number of groups if a few hold most answers."""
    return len(groups) ** 2 / float((np.bincount(groups) ** 2).sum())


def _variance(residuals: np.ndarray, groups: np.ndarray) -> float:
    """Of the mean, from the groups' sums. A large group pulls the mean towards itself, which `rest` undoes."""
    rest = 1 - np.bincount(groups) / len(groups)
    return float((np.bincount(groups, residuals) ** 2 / rest).sum())


def _widening(groups: np.ndarray) -> float:
    """Student's allowance for a variance that comes from few groups."""
    return float(stdtrit(max(_even_groups(groups) - 1, 1), UPPER) / ndtri(UPPER)) ** 2
