"""Prior-weighted logistic regression by Newton's method, in passes whose statistics add up over blocks.

Trials fall into parts. Each regression scores one part, and learns from the parts that `learns_from` allows it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import log
from typing import ClassVar

import numpy as np

from evalframe.errors import InputError
from evalframe.metrics.figures import log_loss
from evalframe.stage import Arrays, Batch, added

RIDGE = 1e-9  # on standardized scores: it only keeps separable or duplicated systems finite
TOLERANCE = 1e-13
MAX_PASSES = 200
FIRST_LIMIT = 100.0  # wilder standardized scores would stall the first steps, so they are clipped until those are done
SEPARABLE_LOSS = 1e-5


def fold_parts(folds: int) -> tuple[np.ndarray, np.ndarray]:
    """The part of a trial by its two speakers' folds, and which parts share no fold: (regression, part)."""
    first, second = np.triu_indices(folds)
    part = np.empty((folds, folds), np.int64)
    part[first, second] = part[second, first] = np.arange(len(first))
    touches = np.eye(folds, dtype=int)[first] + np.eye(folds, dtype=int)[second]
    return part, touches @ touches.T == 0


@dataclass(frozen=True)
class Newton(ABC):
    """The first pass gives `counts` (part, class) and `spreads`, which standardize the scores.

    Later ones give each regression's `loss`, `gradient` and `hessian`.
    """

    learns_from: np.ndarray

    @property
    def _loss_scale(self) -> float:
        return 1

    @abstractmethod
    def _shares(self, counts: np.ndarray) -> np.ndarray:
        """The weight of one example, from the counts (regression, class) to learn from."""

    def _offsets(self, counts: np.ndarray) -> int:
        return 1

    def start(self) -> Arrays:
        return {}

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        return added(first, second)

    def _clipped(self, state: Arrays, standard: np.ndarray) -> tuple[np.ndarray, Arrays]:
        """The standardized scores within the present limit, and sums to fill in."""
        inputs = standard.clip(-state["limit"], state["limit"])
        sums = {name: np.zeros_like(state[name]) for name in ("loss", "gradient", "hessian")}
        return inputs, sums | {"clipped": np.array([np.count_nonzero(inputs != standard)])}

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        if not state:
            return self._first_state(statistics), False
        weights, ridge = state["weights"], RIDGE * self._loss_scale
        loss = statistics["loss"] + ridge / 2 * np.square(weights).sum(axis=1)
        gradient = statistics["gradient"] + ridge * weights
        hessian = statistics["hessian"] + ridge * np.eye(weights.shape[1])
        newton = -np.linalg.solve(hessian, gradient[..., None])[..., 0]
        # A step that did not lower the loss is taken again at half its length.
        better = (loss <= state["loss"] * (1 + TOLERANCE)) | (state["passes"] == 0)
        best = np.where(better[:, None], weights, state["best"])
        step = np.where(better[:, None], newton, (weights - best) / 2)
        done = bool((better & (-(gradient * newton).sum(axis=1) <= TOLERANCE * loss)).all())
        if not done and state["passes"][0] >= MAX_PASSES:
            raise InputError(f"The logistic regression did not converge in {MAX_PASSES} passes. Look for wild scores.")
        changes = {"weights": best + step, "best": best, "loss": np.where(better, loss, state["loss"])}
        if done and statistics["clipped"][0]:
            return state | changes | {"passes": np.zeros(1, np.int64), "limit": np.array([np.finfo(float).max])}, False
        return state | changes | {"passes": state["passes"] + 1}, done

    def separates(self, state: Arrays) -> bool:
        return bool(state["loss"].min() < SEPARABLE_LOSS * self._loss_scale)

    def _first_state(self, statistics: Arrays) -> Arrays:
        counts = self.learns_from @ statistics["counts"]
        shares = self._shares(counts)
        mean, deviation = statistics["spreads"].T / statistics["counts"].sum()
        weights = np.zeros((len(counts), len(mean) + self._offsets(counts)))
        return {
            "mean": mean,
            "scale": np.where(deviation > 0, deviation, 1),
            "shares": shares,
            **dict.fromkeys(("weights", "best", "gradient"), weights),
            "hessian": np.zeros((*weights.shape, weights.shape[1])),
            "loss": np.zeros(len(counts)),
            "passes": np.zeros(1, np.int64),
            "limit": np.array([FIRST_LIMIT]),
        }


@dataclass(frozen=True)
class Regressions(Newton):
    """A batch's items are scores (system, trial), and its classes 2 × part + label."""

    kind: ClassVar[str] = "logistic"
    prior: float

    @property
    def _loss_scale(self) -> float:
        return min(self.prior, 1 - self.prior)

    def _shares(self, counts: np.ndarray) -> np.ndarray:
        if not counts.all():
            raise InputError("A fold is left without target or non-target trials to learn from. Use more folds.")
        return np.array([1 - self.prior, self.prior]) / counts

    def accumulate(self, state: Arrays, batch: Batch) -> Arrays:
        scores, classes = np.asarray(batch.items, np.float64), np.asarray(batch.classes)
        if not state:
            counts = np.bincount(classes, minlength=2 * self.learns_from.shape[1]).reshape(-1, 2)
            return {"counts": counts, "spreads": np.array([centre_and_spread(own) for own in scores]) * len(classes)}
        inputs, sums = self._clipped(state, (scores - state["mean"][:, None]) / state["scale"][:, None])
        inputs = np.vstack([inputs, np.ones(len(classes))])
        for number, weights in enumerate(state["weights"]):
            used = np.flatnonzero(self.learns_from[number][classes >> 1])
            own, label = inputs.take(used, axis=1), classes[used] & 1
            share, sign = state["shares"][number][label], 1 - 2 * label
            loss = log_loss(sign * (weights @ own + log(self.prior / (1 - self.prior))))
            wrong = -np.expm1(-loss)
            sums["loss"][number] = share @ loss
            sums["gradient"][number] = own @ (share * sign * wrong)
            sums["hessian"][number] = own * (share * wrong * (1 - wrong)) @ own.T
        return sums


def centre_and_spread(scores: np.ndarray) -> tuple[float, float]:
    """The median and the median distance from it, which a floored score does not move."""
    if not len(scores):
        return 0, 0
    distances = np.abs(scores - (centre := float(np.median(scores))))
    return centre, float(np.median(distances[distances > 0])) if distances.any() else 0


def coefficients(state: Arrays) -> np.ndarray:
    """(regression, system + 1): the weights of the scores as they are, and the offset last."""
    weights = state["weights"][:, :-1] / state["scale"]
    return np.column_stack([weights, state["weights"][:, -1] - weights @ state["mean"]])
