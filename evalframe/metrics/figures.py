"""One system's figures on one condition, from the summaries of its views."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from evalframe.metrics.costs import Prior
from evalframe.metrics.roc import EerDefinition
from evalframe.metrics.views import Summary, View

PRIMARY = ("min_dcf", "min_dcf_raw", "act_dcf", "act_dcf_raw", "act_dcf_decisions")
FIGURES = ("trials", "targets", "eer", "eer_pooled", "threshold", *PRIMARY, "cllr", "min_cllr")
GROUPED_FIGURES = ("eer_per_model", "eer_per_test", "models_with_eer", "tests_with_eer")


@dataclass(frozen=True)
class Track:
    """Trials that a cost is taken on. The view's first thresholds are the priors' Bayes thresholds.

    If it is `equalized` over some columns, `partition` numbers the view's (class, cell) by their values.
    """

    name: str | None
    priors: Sequence[Prior]
    view: View
    equalized: Sequence[str] = ()
    partition: np.ndarray | None = None


@dataclass(frozen=True)
class Condition:
    """`heading` says which trials these are. With no tracks they lack a class, and have no figures."""

    heading: Mapping[str, str | None]
    pooled: View
    tracks: Sequence[Track]

    @property
    def primary(self) -> View:
        """The view that the EER and the curves show."""
        return self.tracks[0].view if len(self.tracks) == 1 else self.pooled

    @property
    def views(self) -> list[View]:
        return list(dict.fromkeys([self.pooled, *(track.view for track in self.tracks)])) if self.tracks else []


@dataclass(frozen=True)
class Wanted:
    eer: EerDefinition = "interpolated"
    miss_at: Sequence[float] = ()
    false_alarm_at: Sequence[float] = ()


@dataclass(frozen=True)
class Sums:
    """By (class, cell): trials, any log loss, and those `accepted` by a submitted decision, if all have one."""

    counts: np.ndarray
    loss: np.ndarray | None
    accepted: np.ndarray | None


@dataclass(frozen=True)
class Findings:
    """What passes over the scores find. `per_id` has, for models and for tests, the trials (id, class) and the EERs."""

    sums: Sums
    plot_thresholds: np.ndarray
    conditions: Sequence[Condition]
    summaries: Mapping[View, Summary]
    per_id: Mapping[str, tuple[np.ndarray, np.ndarray]]
    is_constant: bool


def log_loss(margins: np.ndarray) -> np.ndarray:
    """log(1 + exp(margin)), without overflow."""
    loss = np.negative(np.abs(margins), dtype=np.float64)
    np.log1p(np.exp(loss, out=loss), out=loss)
    loss += np.maximum(margins, 0)
    return loss


def cllr(mean_losses: Any) -> float:
    return float(sum(mean_losses) / (2 * np.log(2)))


def shortest(score: np.floating) -> float:
    """With the digits that an exported score file shows."""
    return float(str(score))


def figures_of(condition: Condition, summaries: Mapping[View, Summary], sums: Sums, wanted: Wanted) -> dict[str, Any]:
    """Rates are fractions, costs are normalized unless called raw, and an undefined figure is None."""
    counts = condition.pooled.total(sums.counts)
    figures = unmeasured(int(counts.sum())) | {"targets": int(counts[1])}
    if not condition.tracks:
        return figures
    pooled, primary = summaries[condition.pooled].roc, summaries[condition.primary].roc
    costs = [_costs(track, summaries[track.view], sums, wanted) for track in condition.tracks]
    for name in PRIMARY:
        if costs[0][0][name] is not None:
            figures[name] = fmean(fmean(cost[name] for cost in track) for track in costs)
    misses = zip(wanted.miss_at, primary.miss_at(np.array(wanted.miss_at)).tolist(), strict=True)
    alarms = zip(wanted.false_alarm_at, primary.false_alarm_at(np.array(wanted.false_alarm_at)).tolist(), strict=True)
    loss = np.inf if sums.loss is None else cllr(condition.pooled.total(sums.loss) / counts)
    return figures | {
        "eer": float(primary.eers(wanted.eer)[0]),
        "eer_pooled": float(pooled.eers(wanted.eer)[0]),
        "threshold": shortest(pooled.threshold()),
        "cllr": loss if np.isfinite(loss) else None,  # scores floored at the lowest float overflow it
        "min_cllr": pooled.min_cllr(),
        "costs": [cost for track in costs for cost in track],
        "miss_at": [{"false_alarm": given, "miss": rate} for given, rate in misses],
        "false_alarm_at": [{"miss": given, "false_alarm": rate} for given, rate in alarms],
    }


def unmeasured(trials: int) -> dict[str, Any]:
    return dict.fromkeys(FIGURES) | {"trials": trials, "costs": [], "miss_at": [], "false_alarm_at": []}


def _costs(track: Track, summary: Summary, sums: Sums, wanted: Wanted) -> list[dict[str, Any]]:
    roc, decided = summary.roc, None
    if sums.accepted is not None:
        alarm, hit = (track.view.total(sums.accepted) / track.view.total(sums.counts)).tolist()
        decided = [1 - hit, alarm]
    about = {"track": track.name, "equalized": list(track.equalized), "eer": float(roc.eers(wanted.eer)[0])}
    costs = []
    for prior, miss, alarm in zip(track.priors, *summary.errors(), strict=False):
        lowest, actual = float(roc.min_costs(prior)[0]), float(prior.cost(miss, alarm))
        figures = {
            "min_dcf": lowest / prior.cost_of_guessing,
            "min_dcf_raw": lowest,
            "act_dcf": actual / prior.cost_of_guessing,
            "act_dcf_raw": actual,
            "act_dcf_decisions": prior.cost(*decided) / prior.cost_of_guessing if decided else None,
        }
        rates = {"minimum": roc.cheapest_rates(prior), "actual": (float(miss), float(alarm)), "decisions": decided}
        points = {kind: pair and {"miss": pair[0], "false_alarm": pair[1]} for kind, pair in rates.items()}
        costs.append(asdict(prior) | about | figures | {"points": points})
    return costs
