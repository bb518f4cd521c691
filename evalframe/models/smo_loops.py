"""The compiled loops of `smo.py`. Importing this loads numba.

A kernel matrix comes in three float32 parts, so that the shared one is never copied. With n shared vectors followed
by k own ones, they are `shared` (n, n), `own_rows` (k, n) and `own_columns` (n + k, k).

Nothing here lets the compiler reorder or fuse arithmetic, so the width of the processor's vectors changes no bit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

MOST_VECTORS = 1 << 14
INDEX_BITS = MOST_VECTORS - 1
OVERSHOOT = 1.4  # any factor below 2 descends; this one saves a third of the steps where they are many
LEAST_CURVATURE = np.float32(1e-7)  # as a share of the squared norms; float32 resolves no less
TINY = np.float32(1e-30)
ROUNDING = 1e-12
TILE_ROWS, TILE_COLUMNS = 64, 1024  # stays in cache while all models use it

Kernel = tuple[np.ndarray, np.ndarray, np.ndarray]
State = tuple[np.ndarray, ...]


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return njit(**options)(function)


@_compiled
def _row(kernel: Kernel, at: int) -> tuple[np.ndarray, np.ndarray]:
    shared, own_rows, own_columns = kernel
    return shared[at] if at < len(shared) else own_rows[at - len(shared)], own_columns[at]


@_compiled
def _ranked(value: float, at: int) -> np.int32:
    """Positive floats order as their bits do. With the index in the last bits, an argmax is a max, which vectorizes."""
    return np.int32(np.float32(value).view(np.int32) & ~INDEX_BITS | at)


@_compiled
def _curvature(norm: np.float32, other_norm: np.float32, product: np.float32) -> np.float32:
    """The squared distance of two vectors."""
    return max(norm + other_norm - product - product, LEAST_CURVATURE * norm + TINY)


@_compiled
def _move(state: State, raised: np.ndarray, lowered: np.ndarray, step: float, floor: float) -> np.int32:
    """Apply a step to the slopes, and rank the coefficient that now gains most by rising, if more than `floor`."""
    slopes, up, _, _, places = state
    best = np.int32(0)
    for at in range(len(slopes)):
        slope = slopes[at] - step * (raised[at] - lowered[at])
        slopes[at] = slope
        best = max(best, _ranked(slope - up[at] - floor, places[at]))
    return best


@_compiled
def _partner(state: State, raised: np.ndarray, norm: float, top: float) -> tuple[np.int32, np.int32]:
    """Rank the coefficient whose fall gains most, by the second-order rule. Also the bits of the widest gap."""
    slopes, _, down, norms, places = state
    best = widest = np.int32(0)
    for at in range(len(slopes)):
        gap = top - (slopes[at] - down[at])
        best = max(best, _ranked(gap / _curvature(norm, norms[at], raised[at]) * abs(gap), places[at]))
        widest = max(widest, np.float32(gap).view(np.int32))
    return best, widest


@_compiled
def _prices(coefficient: float, cost: float, epsilon: float) -> tuple[float, float]:
    """The slopes of ε|coefficient| just above and just below a coefficient, which are infinite outside the box."""
    above = np.inf if coefficient >= cost else epsilon if coefficient >= 0 else -epsilon
    below = -np.inf if coefficient <= -cost else -epsilon if coefficient <= 0 else epsilon
    return above, below


@_compiled
def descend(
    kernel: Kernel,
    norms: np.ndarray,
    errors: np.ndarray,
    coefficients: np.ndarray,
    costs: np.ndarray,
    epsilon: float,
    tolerance: float,
    most_steps: int,
) -> int:
    """Improve the coefficients in place, a pair at a time, and count the steps. `errors` are labels less scores."""
    size, split = len(errors), len(kernel[0])
    slopes, up, down = np.empty(size, np.float32), np.empty(size, np.float32), np.empty(size, np.float32)
    edges, places = np.empty(size), np.empty(size, np.int32)
    for at in range(size):
        places[at] = at  # read faster than a 64-bit counter is narrowed
        # Measured from the tube's nearer edge, the slopes that matter are near zero, where float32 is finest.
        edges[at] = epsilon if errors[at] > 0 else -epsilon
        above, below = _prices(coefficients[at], costs[at], epsilon)
        slopes[at], up[at], down[at] = errors[at] - edges[at], above - edges[at], below - edges[at]

    shared = slopes[:split], up[:split], down[:split], norms[:split], places[:split]
    own = slopes[split:], up[split:], down[split:], norms[split:], places[split:]
    raised = lowered = _row(kernel, size - 1)
    moved = floor = np.float32(0)
    for steps in range(most_steps):
        i = INDEX_BITS & max(
            _move(shared, raised[0], lowered[0], moved, floor), _move(own, raised[1], lowered[1], moved, floor)
        )
        raised, top = _row(kernel, i), slopes[i] - up[i]
        shared_best, shared_gap = _partner(shared, raised[0], norms[i], top)
        own_best, own_gap = _partner(own, raised[1], norms[i], top)
        j, gap = INDEX_BITS & max(shared_best, own_best), np.int32(max(shared_gap, own_gap)).view(np.float32)
        pair_gap = top - (slopes[j] - down[j])
        if not (gap >= tolerance and pair_gap > 0):
            return steps

        # A coefficient stops at zero, where its price changes, and at its cost.
        ceiling = 0.0 if coefficients[i] < 0 else costs[i]
        bottom = 0.0 if coefficients[j] > 0 else -costs[j]
        headroom, legroom = ceiling - coefficients[i], coefficients[j] - bottom
        product = raised[0][j] if j < split else raised[1][j - split]
        step = min(OVERSHOOT * pair_gap / _curvature(norms[i], norms[j], product), headroom, legroom)
        # Both may arrive at once. One left a rounding error short would count as free, and so decide the bias.
        reach = step + ROUNDING * (abs(coefficients[i]) + abs(coefficients[j]))
        coefficients[i] = ceiling if reach >= headroom else coefficients[i] + step
        coefficients[j] = bottom if reach >= legroom else coefficients[j] - step
        for at in (i, j):
            above, below = _prices(coefficients[at], costs[at], epsilon)
            up[at], down[at] = above - edges[at], below - edges[at]
        lowered, moved = _row(kernel, j), np.float32(step)
        # A step can shift all slopes alike. Coefficient j can rise again, so the best will lie above this.
        floor = slopes[j] - moved * (product - norms[j]) - up[j] - gap
    return most_steps


@_compiled
def _add(total: np.ndarray, factor: float, row: np.ndarray) -> None:
    for at in range(len(total)):
        total[at] += factor * row[at]


@_compiled
def expand(kernel: Kernel, coefficients: np.ndarray) -> np.ndarray:
    """The kernel matrix times the coefficients, summed in float64."""
    values, split = np.zeros(len(coefficients)), len(kernel[0])
    for at in range(len(coefficients)):
        if coefficients[at]:
            shared, own = _row(kernel, at)
            _add(values[:split], coefficients[at], shared)
            _add(values[split:], coefficients[at], own)
    return values


@_compiled
def combine(coefficients: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """coefficients @ vectors, for float32 arrays. Zeros cost nothing, and no row's sums depend on another row."""
    rows, dimension = vectors.shape
    totals = np.zeros((len(coefficients), dimension))
    for top in range(0, rows, TILE_ROWS):
        for left in range(0, dimension, TILE_COLUMNS):
            right = min(left + TILE_COLUMNS, dimension)
            for model in range(len(coefficients)):
                part = np.zeros(right - left, np.float32)
                for row in range(top, min(top + TILE_ROWS, rows)):
                    if coefficients[model, row]:
                        _add(part, coefficients[model, row], vectors[row, left:right])
                _add(totals[model, left:right], 1.0, part)
    return totals
