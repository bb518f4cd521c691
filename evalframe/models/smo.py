"""Linear support vector regression by sequential minimal optimization, straight on the shared Gram matrix.

The steps are LIBSVM's (Fan, Chen and Lin, 2005), with one signed coefficient for a vector's two multipliers, and as
vectorized float32 loops that read the matrix in place. They only propose. After each round of them the scores are
made afresh in float64, and a solution is taken when those meet LIBSVM's stopping condition.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from evalframe.models.background import Background

if TYPE_CHECKING:
    from evalframe.models.smo_loops import Kernel
    from evalframe.models.working_set import Problem

MAX_STEPS = 10_000_000
FEWEST_STEPS = 1024  # of a round
STEPS_PER_SUPPORT_VECTOR = 8  # a round's check reads a row for each, and a step reads two
AIM = 0.95  # of the tolerance, so that rounding seldom costs another round
SHRINK_BELOW = 1 / 3  # the share of undecided vectors under which their matrix is worth copying


@dataclass(frozen=True)
class Tube:
    """An ε-SVR. Labels and costs are the (background's, target's)."""

    labels: tuple[float, float]
    costs: tuple[float, float]
    epsilon: float
    tolerance: float
    budget: float = np.inf  # give up if the coefficients' sizes add up to this
    inner_edges_only: bool = False  # give up if a vector is held back by the edge that is farther from 0


def solve_tube(tube: Tube, problem: "Problem", background: Background) -> bool:
    """Solve the problem in place and return True, or leave it untouched."""
    if background.gram is None:
        return False
    from evalframe.models import smo_loops

    sizes = len(background.gram), len(problem.vectors)
    norms = np.concatenate([background.squared_norms, problem.own_norms], dtype=np.float32)
    if len(norms) > smo_loops.MOST_VECTORS or not np.isfinite(norms).all():
        return False
    own_rows = np.ascontiguousarray(problem.products, np.float32)
    own_columns = np.concatenate([own_rows.T, problem.own_products], out=np.empty((len(norms), sizes[1]), np.float32))
    kernel = np.ascontiguousarray(background.gram, np.float32), own_rows, own_columns
    labels, costs = (np.repeat(np.array(pair, float), sizes) for pair in (tube.labels, tube.costs))
    costs[: sizes[0]][~problem.negatives] = 0

    coefficients, steps = np.zeros(len(labels)), 0
    while steps < MAX_STEPS and np.abs(coefficients).sum() < tube.budget:
        values = smo_loops.expand(kernel, coefficients)
        lowest, highest = _allowed_biases(labels - values, coefficients, costs, tube.epsilon)
        floor, ceiling = lowest.max(), highest.min()
        bias = (floor + ceiling) / 2
        if floor - ceiling < tube.tolerance:
            if tube.inner_edges_only and (coefficients * labels < 0).any():
                return False
            free = (coefficients != 0) & (np.abs(coefficients) < costs)
            _record(problem, coefficients, values, lowest[free].mean() if free.any() else bias)
            return True

        undecided = np.flatnonzero((lowest >= ceiling) | (highest <= floor))
        shrunk = steps > 0 and len(undecided) < SHRINK_BELOW * len(labels)
        some = undecided if shrunk else slice(None)
        part, errors = coefficients[some], (labels - values - bias)[some]
        allowed = max(FEWEST_STEPS, STEPS_PER_SUPPORT_VECTOR * int(np.count_nonzero(coefficients)))
        taken = smo_loops.descend(
            _among(undecided, kernel, background) if shrunk else kernel,
            norms[some],
            errors,
            part,
            costs[some],
            float(tube.epsilon),
            AIM * tube.tolerance,
            allowed * len(labels) // len(part),
        )
        if not taken:  # the numbers are beyond float32
            break
        coefficients[some] = part
        steps += max(taken, allowed)  # a short round still costs its check
    return False


def combine_support(problems: Sequence["Problem"], background: Background) -> None:
    """Give each problem the background's part of its weights, in one pass over the background."""
    from evalframe.models.smo_loops import combine

    coefficients = np.zeros((len(problems), len(background)), np.float32)
    for row, problem in zip(coefficients, problems, strict=True):
        row[problem.support] = problem.coefficients
    sums = combine(coefficients, np.ascontiguousarray(background.vectors, np.float32))
    for row, problem in zip(sums, problems, strict=True):
        problem.support_weights = row


def _allowed_biases(
    errors: np.ndarray, coefficients: np.ndarray, costs: np.ndarray, epsilon: float
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest bias with which each vector meets its optimality condition."""
    lowest = np.where(coefficients < costs, errors - np.where(coefficients < 0, -epsilon, epsilon), -np.inf)
    highest = np.where(coefficients > -costs, errors + np.where(coefficients > 0, -epsilon, epsilon), np.inf)
    return lowest, highest


def _among(chosen: np.ndarray, kernel: "Kernel", background: Background) -> "Kernel":
    shared, own_rows, own_columns = kernel
    rows, own = chosen[chosen < len(shared)], chosen[chosen >= len(shared)] - len(shared)
    return background.products_among(rows), own_rows[np.ix_(own, rows)], own_columns[np.ix_(chosen, own)]


def _record(problem: "Problem", coefficients: np.ndarray, values: np.ndarray, bias: float) -> None:
    split = [len(problem.negatives)]
    shared, problem.own_coefficients = np.split(coefficients, split)
    problem.support = np.flatnonzero(shared)
    problem.coefficients, problem.bias = shared[problem.support], float(bias)
    problem.values, problem.own_values = np.split(values + bias, split)
