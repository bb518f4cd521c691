"""The pooled figures of plain arrays."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, get_args

import numpy as np

from evalframe.errors import InputError, counted, some, suggestion
from evalframe.formats.declarations import LABELS, LEFT_OUT
from evalframe.metrics.costs import Cost, Prior
from evalframe.metrics.figures import cllr, log_loss, shortest
from evalframe.metrics.roc import EerDefinition, Ranked, Roc
from evalframe.metrics.views import Summary
from evalframe.settings import validate

SAMPLE_SIZE = 20_000
LEAST_SHARE_SORTED = 0.115  # NumPy picks from a mask three times slower just below a tenth than above it


@dataclass(frozen=True, repr=False)
class Figures:
    """Each figure is computed when it is first read. Rates are fractions, and costs normalized unless called raw."""

    _scores: np.ndarray
    _is_target: np.ndarray
    _priors: list[Prior]
    eer_definition: EerDefinition

    @cached_property
    def _targets(self) -> Ranked:
        return _ranked(self._scores, self._is_target)

    @cached_property
    def _nontargets(self) -> Ranked:
        return _ranked(self._scores, ~self._is_target)

    @cached_property
    def _roc(self) -> Roc:
        return Roc.of(self._targets, self._nontargets)

    @cached_property
    def _upper_roc(self) -> Roc:
        """The ROC from safely below the EER on, for which most non-targets need no sorting; or else all of it."""
        step = self.trials // SAMPLE_SIZE | 1
        sample, is_target = self._scores[::step], self._is_target[::step]
        if step == 1 or is_target.all() or not is_target.any():
            return self._roc
        others = _ranked(sample, ~is_target)
        alarm = np.clip(1.3 * Roc.of(_ranked(sample, is_target), others).eers()[0] + 0.02, LEAST_SHARE_SORTED, 1)
        cutoff = others.score[int((1 - alarm) * len(others.score))]
        high = self._scores >= cutoff
        upper = _ranked(self._scores, np.greater(high, self._is_target, out=high))
        missed = self._targets.score.searchsorted(cutoff)
        totals = np.array([self.trials - self.targets, self.targets])
        if missed / totals[1] >= len(upper.score) / totals[0]:  # the sample misled
            return self._roc
        return Roc.of(
            Ranked(self._targets.score[missed:]), upper, totals, np.array([totals[0] - len(upper.score), missed])
        )

    @property
    def targets(self) -> int:
        return len(self._targets.score)

    @property
    def trials(self) -> int:
        return len(self._scores)

    @cached_property
    def eer(self) -> float:
        return float((self._roc if self.eer_definition == "hull" else self._upper_roc).eers(self.eer_definition)[0])

    @cached_property
    def threshold(self) -> float:
        return shortest(self._upper_roc.threshold())

    @cached_property
    def _lowest(self) -> list[float]:
        upper, costs = self._upper_roc, []
        for prior in self._priors:
            cost = upper.min_costs(prior)[0]
            # No lower threshold has fewer false alarms than the first corner here.
            is_settled = cost <= prior.cost(0, upper.reached[0] / upper.nontargets[0]) or not upper.below[0]
            costs.append(float(cost if is_settled else self._roc.min_costs(prior)[0]))
        return costs

    def _normalized(self, costs: list[float]) -> float:
        return fmean(cost / prior.cost_of_guessing for cost, prior in zip(costs, self._priors, strict=True))

    @property
    def min_dcf(self) -> float:
        return self._normalized(self._lowest)

    @property
    def min_dcf_raw(self) -> float:
        return fmean(self._lowest)

    @cached_property
    def act_dcf(self) -> float:
        thresholds = np.array([prior.bayes_threshold for prior in self._priors])
        summary = Summary(self._roc, np.array([self._nontargets.under(thresholds), self._targets.under(thresholds)]))
        return self._normalized(list(map(Prior.cost, self._priors, *summary.errors(), strict=True)))

    @cached_property
    def cllr(self) -> float:
        return cllr([log_loss(self._nontargets.score).mean(), log_loss(-self._targets.score).mean()])

    @cached_property
    def min_cllr(self) -> float:
        return self._roc.min_cllr()

    def miss_at(self, false_alarm: float) -> float:
        return float(self._roc.miss_at(_rate(false_alarm))[0])

    def false_alarm_at(self, miss: float) -> float:
        return float(self._roc.false_alarm_at(_rate(miss))[0])

    def __repr__(self) -> str:
        names = ("trials", "targets", "eer", "eer_definition", "threshold", "min_dcf", "act_dcf", "cllr", "min_cllr")
        return f"Figures({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


def _rate(rate: float) -> np.ndarray:
    if not 0 <= rate <= 1:
        raise InputError(f"A rate is a fraction from 0 to 1, not {rate}.")
    return np.array([rate])


def evaluate(
    scores: Any, labels: Any, *, cost: str | dict[str, Any] | None = None, eer: EerDefinition = "interpolated"
) -> Figures:
    """A label is true, 1 or 'target', or else false, 0, -1 or 'nontarget'. Arrays have no partitions to equalize."""
    if (settings := validate(Cost, cost or {})).equalize and not settings.equalizes_by_preset:
        raise InputError("Arrays have no columns to equalize over. Write a key, and use evalframe.eval.")
    if eer not in (known := get_args(EerDefinition)):
        raise InputError(f"Unknown EER definition '{eer}'. {suggestion(eer, known)}")
    scores, labels = np.asarray(scores), np.asarray(labels)
    if scores.shape != labels.shape:
        raise InputError(f"The scores have shape {scores.shape} and the labels {labels.shape}.")
    try:  # a copy, since figures are computed later
        scores = scores.astype(np.float32 if scores.dtype == np.float32 else np.float64).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"Scores must be numbers: {error}.") from error
    if labels.dtype.kind in "OTU":
        words, codes = np.unique(labels.astype(str), return_inverse=True)
        meanings = np.array([LABELS.get(word.lower(), LEFT_OUT) for word in words.tolist()])
        labels = np.where(meanings == LEFT_OUT, np.nan, meanings)[codes]
    is_target = (labels.copy() if labels.dtype == bool else labels == 1).ravel()
    targets = np.count_nonzero(is_target)
    if labels.dtype != bool and all(np.count_nonzero(labels == word) != labels.size - targets for word in (0, -1)):
        raise InputError("Labels come second, and must be true and false, 1 and 0, 1 and -1, or target and nontarget.")
    if not (finite := np.isfinite(scores)).all():
        bad = np.flatnonzero(~finite)
        raise InputError(f"{counted(len(bad), 'score')} not finite, at: {some(bad[:99].tolist(), len(bad))}.")
    if targets in (0, len(scores)):
        raise InputError("Figures need both target and non-target trials.")
    return Figures(scores, is_target, settings.priors, eer)


def _ranked(scores: np.ndarray, chosen: np.ndarray) -> Ranked:
    own = scores.compress(chosen)
    own.sort()
    return Ranked(own)
