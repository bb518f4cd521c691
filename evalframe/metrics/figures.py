"""One system's figures, from two passes over blocks of trials: gather the targets, then count."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evalframe.errors import InputError, counted, some
from evalframe.metrics.costs import Cost
from evalframe.metrics.counts import Corners
from evalframe.metrics.roc import Roc
from evalframe.settings import validate
from evalframe.stage import Arrays


@dataclass(frozen=True)
class Figures:
    """Rates are fractions, costs are normalized unless called raw, and an undefined figure is None."""

    trials: int
    targets: int | None = None
    eer: float | None = None
    threshold: float | None = None
    eer_per_model: float | None = None
    eer_per_test: float | None = None
    models_with_eer: int | None = None
    tests_with_eer: int | None = None
    min_dcf: float | None = None
    min_dcf_raw: float | None = None
    act_dcf: float | None = None
    cllr: float | None = None
    min_cllr: float | None = None


class Tally:
    """Counts blocks of non-targets against all target trials.

    Trials are arrays of `score` and of a number for each grouping in `groups` (`model`, `test`),
    which gives how many groups there are.
    """

    def __init__(self, targets: Arrays, groups: dict[str, int], cost: Cost) -> None:
        self._scores, self._cost = targets["score"], cost
        self._corners = {"pooled": Corners.pooled(self._scores)}
        self._corners |= {by: Corners.grouped(self._scores, targets[by], size) for by, size in groups.items()}

    def count(self, nontargets: Arrays) -> Arrays:
        """One block's counts. Those of several blocks add up, array by array."""
        scores = nontargets["score"]
        counts = {
            f"{by}_{name}": values
            for by, corners in self._corners.items()
            for name, values in corners.count(scores, nontargets.get(by)).items()
        }
        return counts | {"accepted": np.array([self._accepted(scores)]), "loss": np.array([_log_loss(scores)])}

    def _accepted(self, scores: np.ndarray) -> int:
        return int(np.count_nonzero(scores >= np.float64(self._cost.bayes_threshold)))

    def roc(self, counts: Arrays, by: str = "pooled") -> Roc:
        return Roc(self._corners[by], counts[f"{by}_above"], counts[f"{by}_equal"], counts[f"{by}_total"])

    def figures(self, counts: Arrays) -> Figures:
        roc, cost = self.roc(counts), self._cost
        targets, nontargets = len(self._scores), int(roc.total[0])
        grouped: dict[str, Any] = {}
        for by in self._corners.keys() - {"pooled"}:
            eers = self.roc(counts, by).group_eers()
            defined = eers[~np.isnan(eers)]
            grouped[f"eer_per_{by}"] = float(defined.mean()) if len(defined) else None
            grouped[f"{by}s_with_eer"] = len(defined)
        miss = np.array([1 - self._accepted(self._scores) / targets])
        min_cost = roc.min_cost(cost)
        return Figures(
            trials=targets + nontargets,
            targets=targets,
            eer=float(roc.group_eers()[0]),
            threshold=float(str(roc.threshold())),  # the digits that an exported score file shows
            min_dcf=min_cost / cost.of_guessing,
            min_dcf_raw=min_cost,
            act_dcf=float(cost.of(miss, counts["accepted"] / nontargets)[0] / cost.of_guessing),
            cllr=float((_log_loss(-self._scores) / targets + counts["loss"][0] / nontargets) / (2 * np.log(2))),
            min_cllr=roc.min_cllr(),
            **grouped,
        )


def _log_loss(scores: np.ndarray) -> float:
    """The sum of log(1 + exp(score)), without overflow."""
    tails = np.negative(np.abs(scores), dtype=np.float64)
    np.log1p(np.exp(tails, out=tails), out=tails)
    return float(tails.sum() + np.maximum(scores, 0).sum(dtype=np.float64))


def evaluate(scores: Any, labels: Any, *, cost: str | dict[str, float] | None = None) -> Figures:
    """The pooled figures of plain arrays. A label is true or 1 for a target, and false, 0 or -1 otherwise."""
    scores, labels = np.asarray(scores), np.asarray(labels)
    if scores.shape != labels.shape:
        raise InputError(f"The scores have shape {scores.shape} and the labels {labels.shape}.")
    if scores.dtype != np.float32:
        scores = scores.astype(np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(scores))):
        raise InputError(f"{counted(len(bad), 'score')} not finite, at: {some(bad[:99].tolist(), len(bad))}.")
    is_target = labels == 1
    if not ((is_target | (labels == 0)).all() or (is_target | (labels == -1)).all()):
        raise InputError("Labels must be true and false, 1 and 0, or 1 and -1.")
    if is_target.all() or not is_target.any():
        raise InputError("Figures need both target and non-target trials.")
    tally = Tally({"score": scores[is_target]}, {}, validate(Cost, cost or {}))
    return tally.figures(tally.count({"score": scores[~is_target]}))
