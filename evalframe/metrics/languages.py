"""Cavg, accuracy and the confusion matrix, from counts by a test's language and a model.

Such counts are arrays (language, model), with one more row for the tests whose language has no model.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import log
from statistics import fmean
from typing import Any, Literal, get_args

import numpy as np

CavgForm = Literal["lre07-closed", "lre07-open", "lre17-beta1", "lre17-beta9", "lre17"]
LANGUAGE_FIGURES = ("cavg", "accuracy")
BETAS = (1, 9)
THRESHOLDS = tuple(map(log, BETAS))
P_TARGET, P_OUT_OF_SET = 0.5, 0.2  # of LRE07


@dataclass(frozen=True)
class PairCounts:
    """The `trials`; those `accepted` at each of the THRESHOLDS; those `decided` for, if all have a submitted decision;
    and the tests for which a model scores highest, a tie being shared."""

    trials: np.ndarray
    accepted: np.ndarray
    decided: np.ndarray | None
    chosen: np.ndarray

    @property
    def tested(self) -> np.ndarray:
        """The models that have a target trial."""
        return np.flatnonzero(self.trials.diagonal())


def cavg_forms(counts: PairCounts) -> dict[CavgForm, float | None]:
    """Over the languages that have both a model and a test. Each pair of them needs a trial."""
    tested = counts.tested
    pairs, outside = np.ix_(tested, tested), counts.trials[-1, tested]
    forms: dict[CavgForm, float | None] = dict.fromkeys(get_args(CavgForm))
    if len(tested) < 2 or not counts.trials[pairs].all():
        return forms

    def errors(accepted: np.ndarray) -> tuple[float, float]:
        """The mean miss rate of the languages, and the mean false-alarm rate of their pairs."""
        rates, own = accepted[pairs] / counts.trials[pairs], np.eye(len(tested), dtype=bool)
        return float(1 - rates[own].mean()), float(rates[~own].mean())

    decided = counts.accepted[0] if counts.decided is None else counts.decided
    miss, alarm = errors(decided)
    forms["lre07-closed"] = P_TARGET * miss + (1 - P_TARGET) * alarm
    if outside.all():
        unknown_alarm = float((decided[-1, tested] / outside).mean())
        forms["lre07-open"] = P_TARGET * miss + (1 - P_TARGET - P_OUT_OF_SET) * alarm + P_OUT_OF_SET * unknown_alarm
    costs = [miss + beta * alarm for beta, (miss, alarm) in zip(BETAS, map(errors, counts.accepted), strict=True)]
    return forms | {"lre17-beta1": costs[0], "lre17-beta9": costs[1], "lre17": fmean(costs)}


def language_figures(counts: PairCounts, form: CavgForm) -> dict[str, Any]:
    """Accuracy is that of the tests whose language has a model."""
    forms, tests = cavg_forms(counts), int(counts.trials.trace())
    return {
        "cavg": forms[form],
        "cavg_form": form,
        "cavg_forms": forms,
        "cavg_languages": len(counts.tested),
        "accuracy": float(counts.chosen.trace()) / tests if tests else None,
    }


def confusion_rows(confusion: Mapping[str, Any]) -> dict[str, list[float]]:
    """From an entry of the results, with the row of tests that are out of set if there are any."""
    rows = dict(zip(confusion["languages"], confusion["tests"], strict=True))
    return rows | ({"(out of set)": confusion["out_of_set"]} if any(confusion["out_of_set"]) else {})
