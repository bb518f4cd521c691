"""A linear SVM on each trial's standardized scores, trained in a few passes over blocks.

The first pass draws a sample, whose SVM is the start. Each later one sums up the hinge at one point, and brings back
the trials nearest the margin. With those held in memory and the sums standing for the rest, the next point is found.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from evalframe.metrics.hard_svm_hinge import (
    GROUPS,
    HELD,
    LEAST_WIDTH,
    SIGNS,
    Held,
    Problem,
    Scores,
    chunks,
    dual_bound,
    gradient,
    hinge_sums,
    merge_measures,
    no_sums,
    objective,
)
from evalframe.stage import Arrays

Reduce = Callable[[Callable[[Scores, np.ndarray, int], Arrays], Callable[[Arrays, Arrays], Arrays]], Arrays]

SAMPLE = 8192  # trials of each class
MAX_PASSES = 100
FIRST_WIDTH = 1 / 32  # about the error of the sample's margins
FINER = 1e-3  # of the tolerance, for work in memory: it costs no pass, and settles the trials at the boundaries
RESIDUE = 1e-8
NO_WEIGHT = 1e-5


@dataclass(frozen=True)
class Separator:
    """The weights apply to standardized scores. A trial has a dual weight if its margin is below 1 + `width`."""

    means: list[float]
    deviations: list[float]
    weights: list[float]
    bias: float
    width: float
    objective: float
    gap: float
    passes: int

    def margins(self, scores: Scores, is_target: np.ndarray) -> np.ndarray:
        """Decision values, positive on a trial's own side. Those that only the solver's residue keeps from 0 are 0."""
        margins = np.full(len(is_target), self.bias)
        for part, inputs in chunks(scores, np.array(self.means), np.array(self.deviations)):
            values = margins[part]
            for weight, row in zip(self.weights, inputs[:-1], strict=True):  # BLAS would round by a trial's place
                values += weight * row
            values *= SIGNS.take(is_target[part]) * (np.abs(values) > RESIDUE)
        return margins

    def selected(self, margins: np.ndarray, select: str) -> np.ndarray:
        """The "support" vectors, or else the misclassified trials. One on the boundary is on neither side."""
        return margins < (1 + self.width + RESIDUE if select == "support" else 0)

    @property
    def has_no_boundary(self) -> bool:
        return bool(np.abs(self.weights).max() < NO_WEIGHT)


def train_svm(reduce: Reduce, counts: tuple[int, int], C: float, balanced: bool, tolerance: float) -> Separator:
    """`counts` are those of non-targets and targets, both above 0. `tolerance` is the relative duality gap to reach."""
    sizes = np.array(counts)
    first = reduce(partial(_survey, SAMPLE / sizes), _merge_surveys)
    means, deviations = first["means"], np.where(first["deviations"] > 0, first["deviations"], 1)
    problem = Problem(means, deviations, sizes, C * (sizes.sum() / (2 * sizes) if balanced else np.ones(2)))
    labels = first["labels"]
    inputs = np.vstack([(first["sample"] - means[:, None]) * (1 / deviations[:, None]), np.ones(len(labels))])
    trials = inputs, SIGNS[labels], (problem.costs * (sizes / np.bincount(labels)))[labels]
    sample = Held(*trials, np.ones(len(labels)), np.zeros(len(inputs)), 2.0, no_sums(len(inputs)))
    if len(labels) == sizes.sum():
        bound = sample.solve(FINER * tolerance)
        sample.centre_bias()
        point, width, passes = sample.point, sample.width, 1
        value = objective(point, hinge_sums(*trials, 1 - sample.signs * (point @ inputs), width))
    else:
        sample.solve(0, FIRST_WIDTH)
        value, point, width, bound, passes = _descend(reduce, problem, sample, tolerance)
    *weights, bias = point.tolist()
    gap = max(1 - bound / value, 0.0)
    return Separator(means.tolist(), deviations.tolist(), weights, bias, float(width), value, gap, passes)


def _survey(rates: np.ndarray, scores: Scores, is_target: np.ndarray, number: int) -> Arrays:
    """A block's moments, and a sample of its trials that takes each class at its rate."""
    # Not the number alone: simulated labels drawn from that same seed would keep a whole class out of the sample.
    random, zeros = np.random.default_rng([number, 0x5A3C9E17]), np.zeros(len(scores))
    moments, drawn = {"count": np.array(0), "means": zeros, "deviations": zeros}, [np.zeros(0, int)]
    for part, inputs in chunks(scores, zeros, zeros + 1):
        own, count = inputs[:-1], inputs.shape[1]
        # In units of the largest score, no square overflows and a constant system has no deviation at all.
        peaks = np.maximum(own.max(axis=1), -own.min(axis=1)).clip(1e-300)
        own /= peaks[:, None]
        own -= (means := own.mean(axis=1))[:, None]
        deviations = np.sqrt(np.vecdot(own, own) / count)
        moments = _pooled(moments, {"count": np.array(count), "means": means * peaks, "deviations": deviations * peaks})
        drawn.append(part.start + np.flatnonzero(random.random(count) < rates.take(is_target[part])))
    at = np.concatenate(drawn)
    return moments | {"sample": np.array([own[at] for own in scores], float), "labels": is_target[at].astype(int)}


def _merge_surveys(first: Arrays, second: Arrays) -> Arrays:
    return _pooled(first, second) | {name: np.hstack([first[name], second[name]]) for name in ("sample", "labels")}


def _pooled(first: Arrays, second: Arrays) -> Arrays:
    count, shift = first["count"] + second["count"], second["means"] - first["means"]
    one, other = first["count"] / max(count, 1), second["count"] / max(count, 1)
    within = np.hypot(one**0.5 * first["deviations"], other**0.5 * second["deviations"])
    deviations = np.hypot(within, (one * other) ** 0.5 * shift)
    return {"count": count, "means": first["means"] + other * shift, "deviations": deviations}


class _Pass:
    """One pass at a point and width, and what follows from it."""

    def __init__(self, reduce: Reduce, problem: Problem, sample: Held, point: np.ndarray, width: float) -> None:
        labels = (sample.signs > 0).astype(int)
        placed = problem.place(point, sample.inputs, labels)
        # The sample tells how far to look, so that a block returns little more than its share.
        ranks = (1.2 * HELD * np.bincount(labels) / problem.counts).astype(int).repeat(2) + 10
        ordered = [np.sort(placed["distances"][placed["groups"] == group]) for group in GROUPS]
        limits = np.array([own[at] if at < len(own) else np.inf for own, at in zip(ordered, ranks, strict=True)])
        self.found = found = reduce(partial(problem.measure, point, width, limits), merge_measures)

        self.point, self.width, self.value = point, width, objective(point, found)
        self.rounded = self.value + float(found["rounding"])
        self.bound = dual_bound(found["pull"], found["mass"])
        groups = found["groups"]
        self.near = found["inputs"], SIGNS[groups >> 1], problem.costs[groups >> 1], found["shortfalls"]
        ends = np.array([found["distances"][groups == group].max(initial=0) for group in GROUPS])
        far = (placed["distances"] > ends[placed["groups"]]) & (np.abs(placed["shortfalls"]) >= width)
        self.far = sample.inputs[:, far], sample.signs[far], sample.costs[far], placed["shortfalls"][far]

    def advance(self, tolerance: float) -> tuple[np.ndarray, float, float]:
        """The next point and width, and a lower bound of the objective."""
        # The sample's far trials warn of what a long step would meet.
        held = self._holding([np.hstack(both) for both in zip(self.near, self.far, strict=True)], frozen=False)
        held.minimize(FINER * tolerance * self.value)
        groups, shortfalls = self.found["groups"], self.found["shortfalls"]
        rises = np.abs(held.shortfalls[: len(groups)] - shortfalls)
        # In the groups that are cut short: how far from the margin trials are held, and how far the step moves them.
        cut = [own for group in GROUPS if np.count_nonzero(own := groups == group) > HELD / 2]
        reach = min((np.median(np.abs(shortfalls[own])) for own in cut), default=np.inf)
        move, bound = max((np.median(rises[own]) for own in cut), default=0), 0.0
        if max(move, self.width) <= reach:  # all trials that matter may be held
            exact = self._holding(self.near, frozen=True)
            bound = exact.solve(FINER * tolerance)
            exact.centre_bias()
            inputs, signs, _, before = self.far
            if np.array_equal(signs * (exact.point @ inputs) < 1, before > 0):
                return exact.point, exact.width, bound
        if self.found["slack"] <= tolerance * self.value / 2 and move < self.width:
            # The band is narrow enough, and the held trials' dual weights can make up for what is left of the gradient.
            bound = max(bound, self._holding(self.near, frozen=True).solve(FINER * tolerance, self.width))
        elif 6 * move < self.width:  # the next band must still cover the next step
            held.solve(0, max(3 * move, self.width / 30, LEAST_WIDTH))
        share = 1 / max(move / max(1, 2 * reach), 1)  # nothing is known of the objective much farther away
        return *self._towards(held.point, held.width, share), bound

    def retreat(self, failed: "_Pass") -> tuple[np.ndarray, float]:
        """The lowest point of a parabola along the step that failed, which changed the width too."""
        by_width = (self.found["rounding"] + self.found["slack"]) / self.width
        slopes = gradient(self.point, self.found["pull"])
        fall = abs(slopes @ (self.point - failed.point) + by_width * (self.width - failed.width))
        share = fall / (2 * (failed.rounded - self.rounded + fall))
        return self._towards(failed.point, failed.width, max(0.1, share))

    def _towards(self, point: np.ndarray, width: float, share: float) -> tuple[np.ndarray, float]:
        return (1 - share) * self.point + share * point, (1 - share) * self.width + share * width

    def _holding(self, trials: Sequence[np.ndarray], frozen: bool) -> Held:
        inputs, signs, costs, shortfalls = trials
        own = hinge_sums(inputs, signs, costs, shortfalls, self.width)
        rest = {name: self.found[name] - one for name, one in own.items()}
        rest["gram"] += 1e-13 * np.diag(self.found["gram"].diagonal())  # rounding must not leave it indefinite
        if frozen:
            rest["gram"][:] = rest["lean"][:] = 0
        return Held(inputs, signs, costs, shortfalls, self.point, self.width, rest)


def _descend(
    reduce: Reduce, problem: Problem, sample: Held, tolerance: float
) -> tuple[float, np.ndarray, float, float, int]:
    """The lowest objective with its point and width, the highest lower bound, and the number of passes."""
    best = base = last = _Pass(reduce, problem, sample, sample.point, sample.width)
    bound, passes = last.bound, 2
    while bound < best.value * (1 - tolerance) and passes < MAX_PASSES:
        if last.rounded <= base.rounded * (1 + 1e-12):
            base = last
            point, width, new_bound = base.advance(tolerance)
            bound = max(bound, new_bound)
            # A wide band would pass for support vectors, so then the next point is worth its pass.
            if max(best.value - bound, float(best.found["slack"])) <= tolerance * best.value:
                break
        else:
            point, width = base.retreat(last)
        last, passes = _Pass(reduce, problem, sample, point, width), passes + 1
        best, bound = last if last.value <= best.value else best, max(bound, last.bound)
    return best.value, best.point, best.width, bound, passes
