"""The mathematics of the SVM on scores, for a block in a pass and for trials held in memory.

A trial's `inputs` are its standardized scores and a 1, and a `point` is the weights and the bias. Its `shortfall` is
1 − margin. The hinge is rounded off in the band |shortfall| < `width`, across which a trial's dual weight rises
evenly from 0 to its cost. The rounded objective is convex in the point and the width together.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evalframe.stage import Arrays

Scores = Sequence[np.ndarray]

CHUNK = 8192
HELD = 4096  # trials of each group: 2 × label + whether they lie inside the margin
GROUPS = range(4)
SIGNS = np.array([-1.0, 1.0])
OF_NEAR = ("inputs", "groups", "shortfalls", "distances")
LEAST_WIDTH = 1e-12
NARROWING = 8
MAX_STEPS = 300  # at one width
EPSILON = float(np.finfo(float).eps)


def dual_shares(shortfalls: np.ndarray, width: float) -> np.ndarray:
    return ((shortfalls + width) * (0.5 / width)).clip(0, 1)


def hinge_sums(
    inputs: np.ndarray, signs: np.ndarray, costs: np.ndarray, shortfalls: np.ndarray, width: float
) -> Arrays:
    """Sums that add up over trials. `slack` is the band's part of the duality gap."""
    duals = costs * dual_shares(shortfalls, width)
    band = np.flatnonzero(np.abs(shortfalls) < width)
    own, cost, short = inputs.take(band, axis=1), costs[band], shortfalls[band]
    weighted, depth = own * cost, width - np.abs(short)
    return {
        "loss": costs @ np.maximum(shortfalls, 0),
        "rounding": cost @ depth**2 / (4 * width),
        "slack": cost @ (depth * np.abs(short)) / (2 * width),
        "pull": inputs @ (duals * signs),
        "mass": inputs @ duals,
        "gram": weighted @ own.T,
        "lean": weighted @ (short * signs[band]),
    }


def no_sums(size: int) -> Arrays:
    return hinge_sums(np.zeros((size, 0)), np.zeros(0), np.zeros(0), np.zeros(0), 1)


def objective(point: np.ndarray, sums: Arrays) -> float:
    return float(point[:-1] @ point[:-1] / 2 + sums["loss"])


def gradient(point: np.ndarray, pull: np.ndarray) -> np.ndarray:
    return np.append(point[:-1], 0) - pull


def dual_bound(pull: np.ndarray, mass: np.ndarray) -> float:
    """The dual objective, once the heavier class's dual weights are scaled down to the other's sum."""
    excess = abs(pull[-1])
    heavier = (pull + np.sign(pull[-1]) * mass) / 2
    weights = (pull - heavier * (excess / abs(heavier[-1])) if excess else pull)[:-1]
    return float(mass[-1] - excess - weights @ weights / 2)


def newton_step(gram: np.ndarray, width: float, slope: np.ndarray) -> np.ndarray:
    hessian = gram / (2 * width) + np.diag(np.append(np.ones(len(gram) - 1), 0))
    # An empty band leaves the bias without curvature. Any will do, as the line search sets the length.
    hessian[-1, -1] = max(hessian[-1, -1], 0) or abs(slope[-1]) or 1
    scale = np.abs(hessian.diagonal()) ** -0.5
    values, vectors = np.linalg.eigh(hessian * scale * scale[:, None])
    return -scale * (vectors @ (scale * slope @ vectors / np.maximum(values, EPSILON * values[-1])))


@dataclass
class Held:
    """The objective as the held trials see it. The others enter by their sums at the start, `rest`.

    Those of the others that lay in the band are taken to stay in it. With `gram` and `lean` at 0 their dual weights
    are frozen instead, and then `bound` holds for the whole list.
    """

    inputs: np.ndarray
    signs: np.ndarray
    costs: np.ndarray
    shortfalls: np.ndarray  # moved along with the point: computed anew, their rounding would swamp a narrow band
    point: np.ndarray
    width: float
    rest: Arrays

    def __post_init__(self) -> None:
        self.sums = hinge_sums(self.inputs, self.signs, self.costs, self.shortfalls, self.width)

    @property
    def bound(self) -> float:
        return dual_bound(self.sums["pull"] + self.rest["pull"], self.sums["mass"] + self.rest["mass"])

    def minimize(self, precision: float) -> None:
        """Newton's method at the present width, until the gradient adds about `precision` to the duality gap."""
        for _ in range(MAX_STEPS):
            slope = gradient(self.point, self.sums["pull"] + self.rest["pull"])
            step = newton_step(self.sums["gram"] + self.rest["gram"], self.width, slope)
            if max(slope @ slope, abs(slope[-1]), -slope @ step) <= precision:
                return
            rises = self.signs * (step @ self.inputs)
            length, straight = self._line_search(step, rises, slope @ step)
            self._move(length * step, length * rises, self.width)
            if not length or (straight and length > 0.5):
                return

    def narrow(self, width: float) -> None:
        """Go where the minimum at this width would lie if no trial entered or left the band."""
        slope = (self.sums["lean"] + self.rest["lean"]) * (0.5 / self.width - 0.5 / width)
        step = newton_step(self.sums["gram"] + self.rest["gram"], width, slope)
        self._move(step, self.signs * (step @ self.inputs), width)

    def solve(self, tolerance: float, least_width: float = LEAST_WIDTH) -> float:
        """Narrow the band until its slack is within the relative tolerance. The result is the best `bound` met."""
        best = 0.0
        while True:
            self.minimize(tolerance * (self.sums["mass"][-1] + self.rest["mass"][-1]) / 4)
            best = max(best, self.bound)
            if self.sums["slack"] <= tolerance * best or self.width <= least_width:
                return best
            self.narrow(max(self.width / NARROWING, least_width))

    def centre_bias(self) -> None:
        """Where a range of biases is equally good, take its middle as LIBSVM does. The bands at its ends stay clear."""
        kinks = self.signs * self.shortfalls
        order = kinks.argsort()
        slopes = self.costs[order].cumsum() - self.costs @ (self.signs > 0) - self.rest["pull"][-1]
        for at in np.flatnonzero(np.abs(slopes[:-1]) <= 1e-7 * self.costs.min())[:1]:
            low, high = kinks[order[at : at + 2]]
            shift = np.append(np.zeros(len(self.point) - 1), (low + high) / 2)
            self._move(shift, self.signs * shift[-1], self.width)

    def _move(self, step: np.ndarray, rises: np.ndarray, width: float) -> None:
        lean = self.rest["lean"] - self.rest["gram"] @ step
        pull = self.rest["pull"] + (lean / (2 * width) - self.rest["lean"] / (2 * self.width))
        self.rest = self.rest | {"lean": lean, "pull": pull}
        self.point, self.shortfalls, self.width = self.point + step, self.shortfalls - rises, width
        self.__post_init__()

    def _line_search(self, step: np.ndarray, rises: np.ndarray, first_slope: float) -> tuple[float, bool]:
        """The best length up to 2, and whether no trial crosses an edge of the band on the way."""
        width, ends = self.width, self.shortfalls - 2 * rises
        low, high = np.minimum(self.shortfalls, ends), np.maximum(self.shortfalls, ends)
        met = np.flatnonzero((low < width) & (high > -width) & (rises != 0))
        short, rises = self.shortfalls[met], rises[met]
        pulls, shares = self.costs[met] * rises, dual_shares(short, width)
        curvature = step[:-1] @ step[:-1] + step @ self.rest["gram"] @ step / (2 * width)

        def slope(length: float) -> float:
            return first_slope + curvature * length + pulls @ (shares - dual_shares(short - length * rises, width))

        kinks = np.concatenate([short - width, short + width]) / np.tile(rises, 2)
        kinks = np.concatenate([[0], np.sort(kinks[(kinks > 0) & (kinks < 2)]), [2]])
        at = bisect_left(range(len(kinks)), 0.0, key=lambda at: slope(kinks[at]))
        if at in (0, len(kinks)):
            return (2 if at else 0), False
        ends = kinks[at - 1 : at + 1]
        return float(np.interp(0, [slope(end) for end in ends], ends)), at == 1


def chunks(scores: Scores, means: np.ndarray, deviations: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Standardized scores above a row of ones, in one buffer that stays in the cache."""
    buffer = np.ones((len(scores) + 1, min(CHUNK, len(scores[0]))))
    for start in range(0, len(scores[0]), CHUNK):
        part, inputs = slice(start, start + CHUNK), buffer[:, : len(scores[0]) - start]
        for row, own in zip(inputs[:-1], scores, strict=True):
            row[:] = own[part]
        inputs[:-1] -= means[:, None]
        inputs[:-1] *= 1 / deviations[:, None]
        yield part, inputs


@dataclass(frozen=True)
class Problem:
    """`counts` and `costs` are by class."""

    means: np.ndarray
    deviations: np.ndarray
    counts: np.ndarray
    costs: np.ndarray

    def place(self, point: np.ndarray, inputs: np.ndarray, labels: np.ndarray) -> Arrays:
        """A trial's distance is the square of the shortest step that puts it on the margin."""
        shortfalls, squares = 1 - SIGNS.take(labels) * (point @ inputs), np.einsum("ij,ij->j", inputs, inputs)
        # Wild scores decide their system's weight and escape the sample, so they count as near. They cannot be more
        # than HELD, as the mean square of a standardized score is 1.
        distances = shortfalls**2 / squares * (squares < len(point) * self.counts.sum() / HELD)
        groups = 2 * labels + (shortfalls > 0)
        return {"inputs": inputs, "groups": groups, "shortfalls": shortfalls, "distances": distances}

    def measure(
        self, point: np.ndarray, width: float, limits: np.ndarray, scores: Scores, is_target: np.ndarray, _: int
    ) -> Arrays:
        """A block's sums, and those of its trials that are nearest the margin and within their group's limit."""
        sums, near = no_sums(len(point)), [self.place(point, np.zeros((len(point), 0)), np.zeros(0, int))]
        waiting = 0
        for part, inputs in chunks(scores, self.means, self.deviations):
            labels = is_target[part].astype(int)
            placed = self.place(point, inputs, labels)
            own = hinge_sums(inputs, SIGNS.take(labels), self.costs.take(labels), placed["shortfalls"], width)
            sums = {name: one + own[name] for name, one in sums.items()}
            at = np.flatnonzero(placed["distances"] <= limits.take(placed["groups"]))
            near.append({name: one.take(at, axis=-1) for name, one in placed.items()})
            if (waiting := waiting + len(at)) > 8 * HELD:
                near, waiting = [_nearest(near)], 0
        return sums | _nearest(near)


def merge_measures(first: Arrays, second: Arrays) -> Arrays:
    return {name: one + second[name] for name, one in first.items() if name not in OF_NEAR} | _nearest([first, second])


def _nearest(parts: list[Arrays]) -> Arrays:
    near = {name: np.hstack([part[name] for part in parts]) for name in OF_NEAR}
    kept = np.ones(len(near["groups"]), bool)
    for group in GROUPS:
        if len(own := np.flatnonzero(near["groups"] == group)) > HELD:
            kept[own[near["distances"][own].argpartition(HELD)[HELD:]]] = False
    return near if kept.all() else {name: one.compress(kept, axis=-1) for name, one in near.items()}
