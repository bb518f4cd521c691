"""A bootstrap over speakers: each draw gives every speaker one multiplicity, on both sides of a trial.

Scores are counted in narrow bands, so that many draws of a block are one sparse product, and blocks add up.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evalframe.metrics.costs import Prior
from evalframe.metrics.roc import EerDefinition, Roc

LEVEL = 0.95
RESAMPLED = ("eer", "min_dcf", "act_dcf")
TRIALS_AT_ONCE = 8192  # so that their products stay in the processor's cache


@dataclass(frozen=True)
class Units:
    """The number of each model's and each test's speaker. `count` stands for a test whose speaker is unknown."""

    model: np.ndarray
    test: np.ndarray
    count: int

    def of_trials(self, model: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The units of both sides. One that a trial has on both sides counts once."""
        first, second = self.model[model], self.test[test]
        return first, np.where(first == second, self.count, second)


def multiplicities(units: int, draws: range, seed: int) -> np.ndarray:
    """(unit, draw), with a last row of ones for the side that is not resampled."""
    drawn = np.ones((units + 1, len(draws)), np.float32)
    for column, draw in zip(drawn[:units].T, draws, strict=True):
        column[:] = np.bincount(np.random.default_rng([seed, draw]).integers(units, size=units), minlength=units)
    return drawn


def add_counts(
    counts: np.ndarray,
    slot: np.ndarray,
    sides: tuple[np.ndarray, np.ndarray],
    drawn: np.ndarray,
    weights: tuple[np.ndarray, np.ndarray] | None = None,
) -> None:
    """Add trials to `counts` (slot, draw), each as often as its two units were `drawn`.

    `weights` is a table (row, draw) and each trial's row in it.
    """
    from scipy.sparse import csc_array

    for start in range(0, len(slot), TRIALS_AT_ONCE):
        here = slice(start, start + TRIALS_AT_ONCE)
        times = drawn.take(sides[0][here], axis=0)
        times *= drawn.take(sides[1][here], axis=0)
        if weights:
            times *= weights[0].take(weights[1][here], axis=0)
        used, row = np.unique(slot[here], return_inverse=True)
        counts[used] += csc_array((np.ones(len(row), np.float32), row, np.arange(len(row) + 1))) @ times


def band_edges(corner_scores: np.ndarray, priors: Sequence[Prior]) -> np.ndarray:
    """Each corner's score is a band of its own, and so is each stretch between two."""
    scores = corner_scores.astype(np.float64)
    return np.unique(np.r_[scores, np.nextafter(scores, np.inf), [prior.bayes_threshold for prior in priors]])


def resampled(
    counts: np.ndarray, edges: np.ndarray, priors: Sequence[Prior], definition: EerDefinition
) -> dict[str, np.ndarray]:
    """Each draw's figures from its counts (class, band, draw); NaN for a draw that lacks a class."""
    figures = {name: np.full(counts.shape[2], np.nan) for name in RESAMPLED}
    thresholds = edges.searchsorted([prior.bayes_threshold for prior in priors])
    if not len(defined := np.flatnonzero(counts.any(axis=1).all(axis=0))):
        return figures
    others, own = masses = np.ascontiguousarray(counts.transpose(0, 2, 1)[:, defined])
    cleared, missed = masses.cumsum(axis=2)
    nontargets, targets = cleared[:, -1], missed[:, -1]
    corner = np.flatnonzero(own)
    draw = corner // own.shape[1]
    through, above = missed.take(corner), nontargets[draw] - cleared.take(corner)
    corners = through - own.take(corner), through, above + others.take(corner), above
    roc = Roc(corner, *corners, targets, nontargets, draw.searchsorted(np.arange(len(defined))))
    rates = missed[:, thresholds].T / targets, 1 - cleared[:, thresholds].T / nontargets
    guessing = np.array([[prior.cost_of_guessing] for prior in priors])
    figures["eer"][defined] = roc.eers(definition)
    figures["min_dcf"][defined] = np.mean(list(map(roc.min_costs, priors)) / guessing, axis=0)
    figures["act_dcf"][defined] = np.mean(list(map(Prior.cost, priors, *rates, strict=True)) / guessing, axis=0)
    return figures


def _percentiles(draws: np.ndarray) -> list[float] | None:
    defined = draws[~np.isnan(draws)]
    return np.quantile(defined, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist() if len(defined) else None


def corrected_interval(draws: np.ndarray, estimate: float, units: int) -> list[float] | None:
    """Efron's bias correction, since a minimum cost and its draws both fall low. Student's t allows for few units."""
    from scipy.special import ndtr, ndtri, stdtrit

    if not len(defined := draws[~np.isnan(draws)]):
        return None
    equal = np.isclose(defined, estimate, rtol=1e-6, atol=0)
    lower = np.count_nonzero((defined < estimate) & ~equal) + np.count_nonzero(equal) / 2
    bias = ndtri((lower + 0.5) / (len(defined) + 1))
    width = stdtrit(units - 1, (1 + LEVEL) / 2) * np.sqrt(units / (units - 1))
    return np.quantile(defined, ndtr([2 * bias - width, 2 * bias + width])).tolist()


def compare(figures: Sequence[Mapping[str, Any]], draws: Sequence[Mapping[str, np.ndarray]]) -> dict[str, Any]:
    """The first system's figures less the second's on the same draws, and the two-sided p of no difference."""
    compared = {}
    for name in RESAMPLED:
        differences = draws[0][name] - draws[1][name]
        rarer_sign = min(np.count_nonzero(differences <= 0), np.count_nonzero(differences >= 0))
        compared[name] = {
            "difference": figures[0][name] - figures[1][name],
            "interval": _percentiles(differences),
            "p": min(2 * (rarer_sign + 1) / (np.count_nonzero(~np.isnan(differences)) + 1), 1.0),
        }
    return compared
