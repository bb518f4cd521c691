"""The GLDS expansion (Campbell 2002): each monomial's mean over an utterance's frames.

A monomial of degree n is one of degree n - 1 times one more variable, so the means are a matrix
product of the shorter monomials with the frames. The per-frame expansion never exists.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from math import comb
from typing import Literal

import numpy as np
from pydantic import Field

from evalframe.errors import InputError
from evalframe.stage import Arrays, Batch, Extractor, Footprint, register

MAX_DIMENSION = 1_000_000
BUFFER_VALUES = 1 << 19  # the shorter monomials of a few hundred frames: fits the processor's cache


@dataclass(frozen=True)
class _Plan:
    """`runs` lists the shorter monomials as (shared variables, first and end of those that the last two come from)."""

    runs: list[tuple[tuple[int, ...], int, int]]
    rows: int
    cells: np.ndarray


@lru_cache(maxsize=8)
def _plan(variables: int, degree: int) -> _Plan:
    runs: list[tuple[tuple[int, ...], int, int]] = []
    if degree == 3:  # two of any three variables lie in the same half, so cubics need no pair that straddles it
        runs = [((), 0, variables // 2), ((), variables // 2, variables)]
    elif degree > 3:
        runs = [
            (shared, shared[-1], variables) for shared in combinations_with_replacement(range(variables), degree - 3)
        ]
    shorter = [
        (*shared, *sorted([first + at, first + (at + apart) % (end - first)]))
        for shared, first, end in runs
        for apart in range((end - first) // 2 + 1)
        for at in range(end - first)
    ] or [(one,) for one in range(variables)]
    row_of = {monomial: row for row, monomial in enumerate(shorter)}
    cells = [
        row_of[monomial[:-1]] * variables + monomial[-1]
        if monomial[:-1] in row_of
        else row_of[monomial[1:]] * variables + monomial[0]
        for monomial in combinations_with_replacement(range(variables), degree)
    ]
    return _Plan(runs, len(shorter), np.array(cells))


def _pair_products(rows: np.ndarray, others: np.ndarray, out: np.ndarray) -> int:
    """Fill the start of `out` with every pair of a row and an other, and count them.

    On a circle, no two rows are more than half of it apart. So one call will do, and threads seldom wait.
    """
    size, reach = len(rows), len(rows) // 2
    circle = np.concatenate([rows, rows[:reach]])
    turned = np.ndarray((reach + 1, *rows.shape), rows.dtype, circle, strides=(circle.strides[0], *circle.strides))
    np.multiply(turned, others, out=out[: (reach + 1) * size].reshape(turned.shape))
    return (reach + 1) * size


def monomial_sums(frames: np.ndarray, degree: int, with_lower_orders: bool) -> np.ndarray:
    """Each monomial's sum over frames (time, dimension), by rising degree and then lexicographically."""
    # With a constant first variable, the monomials of one degree are those of all lower degrees too.
    variables = frames.shape[1] + with_lower_orders
    if degree == 1:
        return np.r_[[len(frames)] * with_lower_orders, frames.sum(axis=0, dtype=np.float64)]

    plan = _plan(variables, degree)
    step = min(len(frames), max(BUFFER_VALUES // plan.rows, 64), 2048)
    columns = np.ones((variables, step), frames.dtype)
    shorter = np.empty((plan.rows, step), frames.dtype)
    sums = np.zeros((plan.rows, variables))
    for start in range(0, len(frames), step):
        block = frames[start : start + step]
        columns, shorter = columns[:, : len(block)], shorter[:, : len(block)]
        columns[int(with_lower_orders) :] = block.T
        row = 0
        for shared, first, end in plan.runs:
            own = columns[first:end]
            row += _pair_products(own, own * columns[list(shared)].prod(axis=0) if shared else own, shorter[row:])
        sums += (shorter if plan.runs else columns) @ columns.T
    return sums.take(plan.cells)


@register
class Glds(Extractor):
    """Monomial means, each divided by the monomial's root mean square over the training frames."""

    kind = "glds"
    degree: int = Field(3, ge=1, le=5)
    orders: Literal["all", "top"] = "all"

    def footprint(self, dimension: int) -> Footprint:
        return Footprint(comb(dimension + (self.orders == "all") + self.degree - 1, self.degree))

    def check_frames(self, dimension: int) -> None:
        if (size := self.footprint(dimension).length) > MAX_DIMENSION:
            raise ValueError(
                f"GLDS of degree {self.degree} on {dimension} features has {size:,} dimensions, "
                f"and the limit is {MAX_DIMENSION:,}. Lower the degree or the number of cepstra"
            )

    def _sums(self, frames: np.ndarray) -> np.ndarray:
        return monomial_sums(frames, self.degree, self.orders == "all")

    def accumulate(self, state: Arrays, batch: Batch) -> Arrays:
        frames = np.concatenate(batch.items)
        # A monomial's square is the same monomial of the squared frames.
        return {"squares": self._sums(np.square(frames, out=frames)), "frames": np.array([len(frames)])}

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        root_mean_square = np.sqrt(statistics["squares"] / statistics["frames"])
        if not (np.isfinite(root_mean_square) & (root_mean_square > 0)).all():
            raise InputError(
                "GLDS: some monomials are zero throughout the training frames, or overflow. "
                "Lower the degree, or add 'variance' to features.compensate."
            )
        return {"scale": 1 / root_mean_square}, True

    def extract(self, state: Arrays, frames: np.ndarray) -> np.ndarray:
        return self._sums(frames) * state["scale"] / len(frames)
