"""A linear SVM on each trial's standardized scores, trained in a few passes over blocks.

The first pass draws a sample, whose SVM is the start. Each later one sums up the hinge at one point, and brings back
the trials nearest the margin. With those held in memory and the sums standing for the rest, the next point is found.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from evalframe.metrics.hard_svm_hinge import LEAST_WIDTH, Arrays, Held, dual_bound, gradient, hinge_sums, objective

Scores = Sequence[np.ndarray]
Reduce = Callable[[Callable[[Scores, np.ndarray, int], Arrays], Callable[[Arrays, Arrays], Arrays]], Arrays]

HELD = 8192  # trials of each class, in the sample and near the margin
CHUNK = 8192
MAX_PASSES = 100
FIRST_WIDTH = 1 / 32  # about the error of the sample's margins
SIGNS = np.array([-1.0, 1.0])
TRACE = False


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

    def misclassified(self, scores: Scores, is_target: np.ndarray) -> np.ndarray:
        return self._marked(scores, lambda values, part: (values > 0) != is_target[part])

    def supporting(self, scores: Scores, is_target: np.ndarray) -> np.ndarray:
        limit = 1 + self.width + 1e-10  # rounding must not drop a trial that lies on the margin
        return self._marked(scores, lambda values, part: np.where(is_target[part], values, -values) < limit)

    def _marked(self, scores: Scores, test: Callable[[np.ndarray, slice], np.ndarray]) -> np.ndarray:
        marks = np.empty(len(scores[0]), bool)
        for part, inputs in _chunks(scores, np.array(self.means), np.array(self.deviations)):
            values = np.full(inputs.shape[1], self.bias)
            for weight, row in zip(self.weights, inputs[:-1], strict=True):  # BLAS would round by a trial's place
                values += weight * row
            marks[part] = test(values, part)
        return marks


def train_svm(reduce: Reduce, counts: tuple[int, int], C: float, balanced: bool, tolerance: float) -> Separator:
    """`counts` are those of non-targets and targets, both above 0. `tolerance` is the relative duality gap to reach."""
    sizes = np.array(counts)
    costs = C * (sizes.sum() / (2 * sizes) if balanced else np.ones(2))
    first = reduce(partial(_survey, HELD / sizes), _merge_surveys)
    means, deviations = first["means"], np.where(first["deviations"] > 0, first["deviations"], 1)
    labels = first["labels"]
    inputs = np.vstack([(first["sample"] - means[:, None]) * (1 / deviations[:, None]), np.ones(len(labels))])
    stands_for = sizes / np.bincount(labels)
    signs, zero = SIGNS[labels], np.zeros(len(inputs))
    nothing = hinge_sums(inputs[:, :0], zero[:0], zero[:0], zero[:0], 1)
    sample = Held(inputs, signs, (costs * stands_for)[labels], np.ones(len(labels)), zero, 2.0, nothing)
    fine = tolerance / 1000  # costs no pass, and settles the trials at the boundaries

    if len(labels) == sizes.sum():
        bound = sample.solve(fine)
        sample.centre_bias()
        point, width, passes = sample.point, sample.width, 1
        value = objective(point, hinge_sums(inputs, signs, sample.costs, 1 - signs * (point @ inputs), width))
    else:
        sample.solve(0, FIRST_WIDTH)

        def measure(point: np.ndarray, width: float) -> Arrays:
            # The sample tells how far to look, so that a block returns little more than its share.
            distances = _distances(inputs, 1 - signs * (point @ inputs))
            ranks = (1.2 * HELD / stands_for).astype(int) + 10
            own = [np.sort(distances[labels == label]) for label in (0, 1)]
            limits = np.array([one[at] if at < len(one) else np.inf for one, at in zip(own, ranks, strict=True)])
            return reduce(partial(_measure, means, deviations, costs, limits, point, width), _merge_measures)

        value, point, width, bound, passes = _descend(measure, sample.point, sample.width, sizes, costs, tolerance)
    gap = max(1 - bound / value, 0.0)
    return Separator(
        means.tolist(), deviations.tolist(), point[:-1].tolist(), float(point[-1]), float(width), value, gap, passes
    )


def _descend(measure, point, width, sizes, costs, tolerance):
    best, bound, anchor = (np.inf, point, width), 0.0, None
    fine = tolerance / 1000
    for passes in range(2, MAX_PASSES + 1):
        found = measure(point, width)
        value = objective(point, found)
        if value <= best[0]:
            best = (value, point, width)
        bound = max(bound, dual_bound(found["pull"], found["mass"]))
        rounded = value + found["rounding"]
        if TRACE:
            print(
                f"{passes} h={width:.2e} val={value:.10g} round={rounded:.10g} gap={1 - bound / best[0]:.1e} slack={found['slack'] / value:.1e} |w|={np.linalg.norm(point):.3g}"
            )
        if bound >= best[0] * (1 - tolerance):
            break
        if anchor and rounded > anchor[2] * (1 + 1e-12):
            p0, h0, f0, g0, gh0 = anchor
            fall = -(g0 @ (point - p0) + gh0 * (width - h0))
            share = np.clip(fall / (2 * (rounded - f0 + fall)), 0.1, 0.5)
            point, width = p0 + share * (point - p0), h0 + share * (width - h0)
            if TRACE:
                print("   back", share)
            continue
        anchor = point, width, rounded, gradient(point, found["pull"]), (found["rounding"] + found["slack"]) / width
        labels = found["labels"]
        trials = found["inputs"], SIGNS[labels], costs[labels], found["shortfalls"]
        rest = {name: found[name] - own for name, own in hinge_sums(*trials, width).items()}
        frozen = rest | {name: np.zeros_like(rest[name]) for name in ("gram", "lean")}
        held = Held(*trials, point, width, rest)
        held.minimize(fine * value)
        rises = np.abs(held.shortfalls - found["shortfalls"])
        partly = [labels == label for label in (0, 1) if 0 < np.count_nonzero(labels == label) < sizes[label]]
        reach = min((np.median(np.abs(found["shortfalls"][own])) for own in partly), default=0)
        move = max((np.median(rises[own]) for own in partly), default=np.inf)
        if TRACE:
            print(f"   move={move:.1e} reach={reach:.1e} held={np.bincount(labels)}")
        if max(2 * move, width) <= reach:
            held = Held(*trials, point, width, frozen)
            bound = max(bound, held.solve(fine))
            held.centre_bias()
        elif found["slack"] <= tolerance * value / 2:
            bound = max(bound, Held(*trials, point, width, frozen).solve(fine, width))
        elif 6 * move < width:
            held.solve(0, max(3 * move, width / 30, LEAST_WIDTH))
        if bound >= best[0] * (1 - tolerance):
            break
        share = min(1, 1 / max(move, 1e-300))
        point, width = point + share * (held.point - point), width + share * (held.width - width)
    return (*best, bound, passes)


def _chunks(scores: Scores, means: np.ndarray, deviations: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Standardized scores above a row of ones, in one buffer that stays in the cache."""
    buffer = np.ones((len(scores) + 1, min(CHUNK, len(scores[0]))))
    for start in range(0, len(scores[0]), CHUNK):
        part, inputs = slice(start, start + CHUNK), buffer[:, : len(scores[0]) - start]
        for row, own in zip(inputs, scores, strict=False):
            row[:] = own[part]
        inputs[:-1] -= means[:, None]
        inputs[:-1] *= 1 / deviations[:, None]
        yield part, inputs


def _survey(rates: np.ndarray, scores: Scores, is_target: np.ndarray, number: int) -> Arrays:
    """A block's moments, and a sample of its trials that takes each class at its rate."""
    random, zeros = np.random.default_rng(number), np.zeros(len(scores))
    moments, drawn = {"count": np.array(0), "means": zeros, "deviations": zeros}, [np.zeros(0, int)]
    for part, inputs in _chunks(scores, zeros, zeros + 1):
        own, count = inputs[:-1], inputs.shape[1]
        # In units of the largest, no square overflows and a constant system has no deviation at all.
        peaks = np.maximum(own.max(axis=1), -own.min(axis=1)).clip(1e-300)
        own /= peaks[:, None]
        own -= (means := own.mean(axis=1))[:, None]
        deviations = np.sqrt(np.vecdot(own, own) / count)
        moments = _pooled(moments, {"count": np.array(count), "means": means * peaks, "deviations": deviations * peaks})
        drawn.append(part.start + np.flatnonzero(random.random(count) < rates.take(is_target[part])))
    at = np.concatenate(drawn)
    return moments | {"sample": np.array([own[at] for own in scores], float), "labels": is_target[at].astype(np.uint8)}


def _pooled(first: Arrays, second: Arrays) -> Arrays:
    count = first["count"] + second["count"]
    one, other, shift = (
        first["count"] / max(count, 1),
        second["count"] / max(count, 1),
        second["means"] - first["means"],
    )
    within = np.hypot(one**0.5 * first["deviations"], other**0.5 * second["deviations"])
    deviations = np.hypot(within, (one * other) ** 0.5 * shift)
    return {"count": count, "means": first["means"] + other * shift, "deviations": deviations}


def _merge_surveys(first: Arrays, second: Arrays) -> Arrays:
    return _pooled(first, second) | {name: np.hstack([first[name], second[name]]) for name in ("sample", "labels")}


def _distances(inputs: np.ndarray, shortfalls: np.ndarray) -> np.ndarray:
    """The square of the shortest step that puts a trial on the margin. A trial with a wild score is always near."""
    return shortfalls**2 / np.einsum("ij,ij->j", inputs, inputs)


def _measure(means, deviations, costs, limits, point, width, scores, is_target, number):
    none = np.zeros(0)
    sums = hinge_sums(np.zeros((len(point), 0)), none, none, none, width)
    near = [
        {"inputs": np.zeros((len(point), 0)), "labels": np.zeros(0, np.uint8), "shortfalls": none, "distances": none}
    ]
    waiting = 0
    for part, inputs in _chunks(scores, means, deviations):
        labels = is_target[part].astype(np.intp)
        signs = SIGNS.take(labels)
        shortfalls = 1 - signs * (point @ inputs)
        for name, own in hinge_sums(inputs, signs, costs.take(labels), shortfalls, width).items():
            sums[name] = sums[name] + own
        distances = _distances(inputs, shortfalls)
        at = np.flatnonzero(distances <= limits.take(labels))
        near.append(
            {
                "inputs": inputs.take(at, axis=1),
                "labels": labels[at],
                "shortfalls": shortfalls[at],
                "distances": distances[at],
            }
        )
        waiting += len(at)
        if waiting > 4 * HELD:
            near, waiting = [_nearest(near)], 0
    return sums | _nearest(near)


NEAR = ("inputs", "labels", "shortfalls", "distances")


def _nearest(parts):
    near = {name: np.concatenate([part[name] for part in parts], axis=-1) for name in NEAR}
    kept = np.ones(len(near["labels"]), bool)
    for label in (0, 1):
        if len(own := np.flatnonzero(near["labels"] == label)) > HELD:
            kept[own[near["distances"][own].argpartition(HELD)[HELD:]]] = False
    return near if kept.all() else {name: one.compress(kept, axis=-1) for name, one in near.items()}


def _merge_measures(first: Arrays, second: Arrays) -> Arrays:
    return {name: one + second[name] for name, one in first.items() if name not in NEAR} | _nearest([first, second])
