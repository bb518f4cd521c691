"""A language's score set against the other languages' scores of the same test.

Scores are (test, language), with NaN where there is no trial. Each function takes one score out of a sum over the
row. Where that score dominates, the difference would cancel, so there the others are summed anew.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from evalframe.scores.normalization import Moments


def likelihood_ratios(likelihoods: np.ndarray) -> np.ndarray:
    """Each log-likelihood less the logarithm of the mean of the others' likelihoods."""
    absent = np.isnan(likelihoods)
    logs = np.where(absent, -np.inf, likelihoods.astype(np.float64))
    top = np.arange(len(logs)), logs.argmax(axis=1)
    logs -= logs[top][:, None]
    shares = np.exp(logs)
    ratios = logs - np.log(shares.sum(axis=1, keepdims=True) - shares)
    logs[top] = -np.inf
    second = logs.max(axis=1)
    ratios[top] = -second - np.log(np.exp(logs - second[:, None]).sum(axis=1))
    ratios[absent] = np.nan
    return ratios + np.log((~absent).sum(axis=1, keepdims=True) - 1)


def t_normalized(scores: np.ndarray) -> np.ndarray:
    """Each score standardized by the mean and the population deviation of the others."""
    counted = ~np.isnan(scores)
    everyone = Moments.of_rows(scores, counted)
    centred, count = scores - everyone.mean[:, None], everyone.count[:, None]
    distances = centred * (count / (count - 1))
    standard = distances / np.sqrt((everyone.squares[:, None] - centred * distances) / (count - 1))
    farthest = np.arange(len(scores)), np.where(counted, np.abs(centred), -1).argmax(axis=1)
    counted[farthest] = False
    others = Moments.of_rows(scores, counted)
    standard[farthest] = (scores[farthest] - others.mean) / others.deviation
    return standard


class Contrast(NamedTuple):
    title: str
    apply: Callable[[np.ndarray], np.ndarray]
    fewest_languages: int


ContrastName = Literal["t", "ratios"]
CONTRASTS: dict[ContrastName, Contrast] = {
    "t": Contrast("T-norm", t_normalized, 3),
    "ratios": Contrast("A likelihood ratio", likelihood_ratios, 2),
}
