"""What the plots of one system need, in arrays whose size does not grow with the list."""

from collections.abc import Sequence

import numpy as np

from evalframe.metrics.views import Summary

LOG_ODDS = np.linspace(-10, 10, 201)
HISTOGRAM_BINS = 80
LARGEST_DRAWN = 1e300  # so that the width of an axis is finite
# Rates in steps of 1% of their odds, which no picture resolves.
CURVE_RATES = 1 / (1 + np.exp(-np.arange(-16, 8, 0.01)))
QUARTILES = np.array([0.25, 0.75])


def plot_thresholds(samples: Sequence[np.ndarray]) -> np.ndarray:
    """The Bayes thresholds of LOG_ODDS, and then the edges of a histogram that covers each class's sampled scores."""
    ends = [np.sort(one)[[len(one) // 1000, -1 - len(one) // 1000]] for one in samples]
    low, high = np.array([np.min(ends), np.max(ends)], float).clip(-LARGEST_DRAWN, LARGEST_DRAWN).tolist()
    margin = (high - low) / 20 or max(abs(low), 1) / 2
    return np.r_[-LOG_ODDS, np.linspace(low - margin, high + margin, HISTOGRAM_BINS + 1)]


def curves_of(summary: Summary, thresholds: np.ndarray) -> dict[str, np.ndarray]:
    """From a view whose last thresholds are `plot_thresholds`."""
    edges, bayes = slice(-HISTOGRAM_BINS - 1, None), slice(-HISTOGRAM_BINS - 1 - len(LOG_ODDS), -HISTOGRAM_BINS - 1)
    miss, alarm = summary.errors()
    per_miss, per_alarm = np.exp(np.maximum(LOG_ODDS, 0)), np.exp(np.maximum(-LOG_ODDS, 0))
    hull_miss, hull_alarm = summary.roc.hull.points()
    return {
        **dict(zip(("miss", "false_alarm"), summary.roc.points(), strict=True)),
        "edges": thresholds[edges],
        "target_shares": np.diff(miss[edges]),
        "nontarget_shares": -np.diff(alarm[edges]),
        "log_odds": LOG_ODDS,
        "actual_error": per_miss * miss[bayes] + per_alarm * alarm[bayes],
        "minimum_error": (np.outer(per_miss, hull_miss) + np.outer(per_alarm, hull_alarm)).min(axis=1),
    }
