"""Train many SVMs against one background, each on the few rows that can matter to it.

LIBSVM (through scikit-learn) solves a problem on a small working set. The solution is then checked
on the whole background; rows that break its optimality conditions join the set, and it is solved
again. When none is left, the solution is that of the whole problem.

A linear regression, whose support vectors are many, is offered to `smo.py` first.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from evalframe.errors import InputError
from evalframe.models.background import Background
from evalframe.models.smo import combine_support, solve_tube

if TYPE_CHECKING:
    from evalframe.models.two_class import TwoClassSvm

FIRST_ROWS = 128
PRUNING_ROUNDS = 6  # later rounds only add rows, so the search must end
MAX_ROWS = 12_000  # LIBSVM's float64 kernel matrix is then 1.2 GB
ROWS_PER_PRODUCT = 256
FEW_TARGETS = 32  # a speaker has no more, as a rule, and a language far more
MAX_TARGETS = 5_000
FIRST_ROWS_PER_TARGET = 8  # if they are many


@dataclass
class Problem:
    """One SVM: target vectors against the background rows that `negatives` marks, and its solution."""

    name: str
    vectors: np.ndarray
    products: np.ndarray  # (target vector, background)
    negatives: np.ndarray
    own_rows: np.ndarray | None = None  # if the target vectors are in the background

    def __post_init__(self) -> None:
        if self.own_rows is None:
            precise = self.vectors.astype(np.float64)
            self.own_products = precise @ precise.T
        else:
            self.own_products = self.products[:, self.own_rows].astype(np.float64)
        self.own_norms = self.own_products.diagonal()
        self.rounds = 0
        self.rows = self.support = np.empty(0, np.intp)
        self.own_coefficients = self.coefficients = self.own_values = self.values = np.empty(0)
        self.bias = 0.0
        self.support_weights: np.ndarray | None = None

    def part(self, targets: np.ndarray, negatives: np.ndarray) -> "Problem":
        """The unsolved problem of the target vectors and the negatives that these masks keep."""
        own_rows = None if self.own_rows is None else self.own_rows[targets]
        return Problem(self.name, self.vectors[targets], self.products[targets], self.negatives & negatives, own_rows)

    def weights(self, background: Background) -> np.ndarray:
        """The one vector that a linear solution collapses to."""
        weights = np.zeros(self.vectors.shape[1])
        for some in _slices(len(self.vectors)):  # each product makes a float64 copy
            weights += self.own_coefficients[some] @ self.vectors[some]
        if self.support_weights is not None:
            return (weights + self.support_weights).astype(np.float32)
        coefficients = self.coefficients.astype(np.float32)
        for start in range(0, len(self.support), 16):  # few enough rows to stay in cache
            weights += coefficients[start : start + 16] @ background.vectors[self.support[start : start + 16]]
        return weights.astype(np.float32)


def _slices(rows: int) -> Iterator[slice]:
    return (slice(start, start + ROWS_PER_PRODUCT) for start in range(0, rows, ROWS_PER_PRODUCT))


def most_rows(own: int) -> int:
    """The largest working set, beside so many target vectors."""
    return MAX_ROWS if own <= FEW_TARGETS else MAX_ROWS - own


def solved(
    svm: "TwoClassSvm", problems: Iterable[Problem], background: Background, for_weights: bool = False
) -> Iterator[Problem]:
    """The problems in their order, solved. One of many targets is large, so it waits for no later one."""
    waiting = []
    for problem in problems:
        waiting.append(problem)
        if len(problem.vectors) > FEW_TARGETS:
            solve(svm, waiting, background, for_weights)
            yield from waiting
            waiting = []
    solve(svm, waiting, background, for_weights)
    yield from waiting


def solve(svm: "TwoClassSvm", problems: Sequence[Problem], background: Background, for_weights: bool = False) -> None:
    """Solve every problem in place. `for_weights` says that their weights will be asked for."""
    done: list[Problem] = []
    left: list[Problem] = []
    for problem in problems:
        tube = svm.tube(len(problem.vectors), int(problem.negatives.sum())) if svm.kernel == "linear" else None
        (done if tube and solve_tube(tube, problem, background) else left).append(problem)
    if done and for_weights:
        combine_support(done, background)
    if left:
        _solve_on_working_sets(svm, left, background)


def _solve_on_working_sets(svm: "TwoClassSvm", problems: Sequence[Problem], background: Background) -> None:
    """The problems advance together so that checks can share a matrix product."""
    from sklearn import config_context

    for problem in problems:
        likeness = problem.products.mean(axis=0) - background.mean_products
        likeness[~problem.negatives] = -np.inf
        problem.rows = np.sort(_highest(likeness, max(_first_rows(problem), _fewest_rows(svm, problem))))
    with config_context(assume_finite=True, skip_parameter_validation=True):
        while problems:
            for problem in problems:
                _solve_working_set(svm, problem, background)
            _score_background(svm, problems, background)
            problems = [problem for problem in problems if _choose_next_rows(svm, problem)]


def _first_rows(problem: Problem) -> int:
    """Many targets have many support vectors. Starting small would then repeat nearly the whole solve."""
    own, negatives = len(problem.vectors), int(problem.negatives.sum())
    if own <= FEW_TARGETS:
        return FIRST_ROWS
    likely = FIRST_ROWS_PER_TARGET * own
    return min(negatives if likely > negatives / 3 else likely, most_rows(own))


def _fewest_rows(svm: "TwoClassSvm", problem: Problem) -> int:
    return svm.fewest_rows(len(problem.vectors), int(problem.negatives.sum()))


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    """Where the `count` highest values above -inf are."""
    count = min(count, len(values))
    highest = np.argpartition(values, len(values) - count)[len(values) - count :]
    return highest[values[highest] > -np.inf]


def _solve_working_set(svm: "TwoClassSvm", problem: Problem, background: Background) -> None:
    own, rows = len(problem.vectors), problem.rows
    if len(rows) > most_rows(own):
        raise InputError(
            f"Model {problem.name} needs more than {most_rows(own):,} background vectors in its solver at once, "
            "which is the limit. Raise epsilon, or use a smaller background or fewer target vectors."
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
        problem.values = np.full(len(norms), problem.bias)
        for some in _slices(len(problem.vectors)):
            kernel = svm.apply_kernel(problem.products[some], problem.own_norms[some], norms, dimension)
            problem.values += problem.own_coefficients[some] @ kernel
        for some in _slices(len(problem.support)):
            rows = problem.support[some]
            kernel = svm.apply_kernel(background.products_of(rows), norms[rows], norms, dimension, quick=True)
            problem.values += problem.coefficients[some].astype(kernel.dtype) @ kernel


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
    supporting, room = len(problem.support), most_rows(len(problem.vectors))
    added = min(max(2 * violators, supporting // 2), max(FIRST_ROWS, 2 * supporting))
    added = max(min(added, room - len(kept)), _fewest_rows(svm, problem) - len(kept), 1)
    everything = len(excess)
    if 8 * FIRST_ROWS < everything <= room and len(kept) + added > everything / 3:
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
