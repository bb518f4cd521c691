"""Train many SVMs against one background, each on the few rows that can matter to it.

LIBSVM (through scikit-learn) solves a problem on a small working set. The solution is then checked
on the whole background; rows that break its optimality conditions join the set, and it is solved
again. When none is left, the solution is that of the whole problem.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from evalframe.errors import InputError
from evalframe.models.background import Background

if TYPE_CHECKING:
    from evalframe.models.svm import TwoClassSvm

FIRST_ROWS = 128
PRUNING_ROUNDS = 6  # later rounds only add rows, so the search must end
MAX_ROWS = 12_000  # LIBSVM's float64 kernel matrix is then 1.2 GB
ROWS_PER_PRODUCT = 256


@dataclass
class Problem:
    """One SVM: target vectors against the background rows that `negatives` marks, and its solution."""

    name: str
    vectors: np.ndarray
    products: np.ndarray  # (target vector, background)
    negatives: np.ndarray

    def __post_init__(self) -> None:
        precise = self.vectors.astype(np.float64)
        self.own_products = precise @ precise.T
        self.own_norms = self.own_products.diagonal()
        self.rounds = 0
        self.rows = self.support = np.empty(0, np.intp)
        self.own_coefficients = self.coefficients = self.own_values = self.values = np.empty(0)
        self.bias = 0.0

    def weights(self, background: Background) -> np.ndarray:
        """The one vector that a linear solution collapses to."""
        weights = self.own_coefficients @ self.vectors
        coefficients = self.coefficients.astype(np.float32)
        for start in range(0, len(self.support), 16):  # few enough rows to stay in cache
            weights += coefficients[start : start + 16] @ background.vectors[self.support[start : start + 16]]
        return weights.astype(np.float32)


def solve(svm: "TwoClassSvm", problems: Sequence[Problem], background: Background) -> None:
    """Solve every problem in place. They advance together so that checks can share a matrix product."""
    from sklearn import config_context

    for problem in problems:
        likeness = problem.products.mean(axis=0) - background.mean_products
        likeness[~problem.negatives] = -np.inf
        problem.rows = np.sort(_highest(likeness, max(FIRST_ROWS, _fewest_rows(svm, problem))))
    with config_context(assume_finite=True, skip_parameter_validation=True):
        while problems:
            for problem in problems:
                _solve_working_set(svm, problem, background)
            _score_background(svm, problems, background)
            problems = [problem for problem in problems if _choose_next_rows(svm, problem)]


def _fewest_rows(svm: "TwoClassSvm", problem: Problem) -> int:
    return svm.fewest_rows(len(problem.vectors), int(problem.negatives.sum()))


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    """Where the `count` highest values above -inf are."""
    count = min(count, len(values))
    highest = np.argpartition(values, len(values) - count)[len(values) - count :]
    return highest[values[highest] > -np.inf]


def _solve_working_set(svm: "TwoClassSvm", problem: Problem, background: Background) -> None:
    own, rows = len(problem.vectors), problem.rows
    if len(rows) > MAX_ROWS:
        raise InputError(
            f"Model {problem.name} needs more than {MAX_ROWS:,} background vectors in its solver at once, "
            "which is the limit. Raise epsilon, or use a smaller background."
        )
    products = np.empty((own + len(rows),) * 2)
    products[:own, :own] = problem.own_products
    products[:own, own:] = problem.products[:, rows]
    products[own:, :own] = products[:own, own:].T
    products[own:, own:] = background.products_among(rows)
    norms = products.diagonal().copy()
    kernel = svm.apply_kernel(products, norms, norms, problem.vectors.shape[1])

    coefficients, problem.bias = svm.fit(problem.name, kernel, own, int(problem.negatives.sum()))
    used = coefficients[own:] != 0
    problem.own_coefficients, problem.coefficients = coefficients[:own], coefficients[own:][used]
    problem.support = rows[used]
    problem.own_values = kernel[:own] @ coefficients + problem.bias
    problem.rounds += 1


def _score_background(svm: "TwoClassSvm", problems: Sequence[Problem], background: Background) -> None:
    if svm.kernel == "linear" and background.gram is None:
        weights = np.stack([problem.weights(background) for problem in problems])
        for problem, values in zip(problems, weights @ background.vectors.T, strict=True):
            problem.values = values.astype(np.float64) + problem.bias
        return
    norms, dimension = background.squared_norms, background.vectors.shape[1]
    for problem in problems:
        own_kernel = svm.apply_kernel(problem.products, problem.own_norms, norms, dimension)
        problem.values = problem.own_coefficients @ own_kernel + problem.bias
        for start in range(0, len(problem.support), ROWS_PER_PRODUCT):
            rows = problem.support[start : start + ROWS_PER_PRODUCT]
            kernel = svm.apply_kernel(background.products_of(rows), norms[rows], norms, dimension)
            problem.values += problem.coefficients[start : start + len(rows)].astype(kernel.dtype) @ kernel


def _choose_next_rows(svm: "TwoClassSvm", problem: Problem) -> bool:
    """Change the working set if the solution is not yet the whole problem's, and say whether it changed."""
    outside = problem.negatives.copy()
    outside[problem.rows] = False
    excess = svm.excess(problem)
    violators = int(np.count_nonzero(excess[outside] > svm.tolerance / 2))
    if not violators:
        nearest = _rows_that_bound_the_bias(problem)
        problem.rows = np.union1d(problem.rows, nearest)
        return bool(outside[nearest].any())

    kept = problem.support if problem.rounds <= PRUNING_ROUNDS else problem.rows
    supporting = len(problem.support)
    added = min(max(2 * violators, supporting // 2), max(FIRST_ROWS, 2 * supporting))
    added = max(min(added, MAX_ROWS - len(kept)), _fewest_rows(svm, problem) - len(kept), 1)
    everything = len(excess)
    if 8 * FIRST_ROWS < everything <= MAX_ROWS and len(kept) + added > everything / 3:
        added = everything  # one solve on it then costs less than the rounds still to come
    excess[kept] = excess[~problem.negatives] = -np.inf
    problem.rows = np.union1d(kept, _highest(excess, added))
    return True


def _rows_that_bound_the_bias(problem: Problem) -> np.ndarray:
    """With every coefficient at its bound, LIBSVM puts the bias midway to the nearest unused rows."""
    unused = problem.negatives.copy()
    unused[problem.support] = False
    sizes = np.abs(problem.coefficients)
    if not unused.any() or sizes.min(initial=np.inf) < sizes.max(initial=0):
        return problem.support[:0]
    rows = np.flatnonzero(unused)
    return rows[[problem.values[rows].argmin(), problem.values[rows].argmax()]]
