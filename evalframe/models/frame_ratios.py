"""Log-likelihood ratios of many mean-adapted mixtures against their UBM, on one utterance's frames.

Take y = (frame - mean) / deviation for a component, and a model that moves this mean by `offset` deviations. Its
log density exceeds the UBM's by offset · y - |offset|² / 2. So the frames that share a component meet all models in
one matrix product.
"""

import numpy as np

from evalframe.vectors.mixture import BITS_PER_NAT, Mixture, log2_sum

ROWS_AT_ONCE = 1 << 16  # pairs of a frame and one of its components
PRODUCT_VALUES = 1 << 22  # those rows times models
CACHED_VALUES = 1 << 17


def as_terms(offsets: np.ndarray) -> np.ndarray:
    """[offset, -|offset|² / 2] in bits, and 1, for offsets (model, component, dimension)."""
    halves = np.vecdot(offsets, offsets)[..., None] / 2
    parts = [BITS_PER_NAT * offsets, -BITS_PER_NAT * halves, np.ones_like(halves)]
    return np.concatenate(parts, axis=2, dtype=np.float32)


def mean_ratios(ubm: Mixture, terms: np.ndarray, frames: np.ndarray, top: int) -> np.ndarray:
    """Each model's mean over frames, both likelihoods being sums over the UBM's `top` likeliest components."""
    step = ROWS_AT_ONCE // top
    bits = sum(_summed_ratios(ubm, terms, frames[at : at + step], top) for at in range(0, len(frames), step))
    return np.asarray(bits) / (BITS_PER_NAT * len(frames))


def _summed_ratios(ubm: Mixture, terms: np.ndarray, frames: np.ndarray, top: int) -> np.ndarray:
    rows, groups, places = _rows_by_component(ubm, frames, top)
    sums, width = np.zeros(len(terms)), PRODUCT_VALUES // len(rows)
    for first in range(0, len(terms), width):
        by_component = terms[first : first + width].transpose(1, 2, 0)
        exponents = np.empty((len(rows), by_component.shape[2]), np.float32)
        for component, start, stop in groups:
            np.matmul(rows[start:stop], by_component[component], out=exponents[start:stop])
        step = max(CACHED_VALUES // (top * exponents.shape[1]), 1)
        for start in range(0, len(frames), step):
            ratios = log2_sum(exponents.take(places[:, start : start + step], axis=0))
            sums[first : first + width] += ratios.sum(axis=0, dtype=np.float64)
    return sums


def _rows_by_component(ubm: Mixture, frames: np.ndarray, top: int) -> tuple[np.ndarray, list[list[int]], np.ndarray]:
    """Rows [y, 1, log2 posterior] by component, each component with its range of rows, and the rows (place, frame)."""
    components, exponents = ubm.likeliest(frames, top)
    exponents = exponents - exponents[0]
    exponents -= log2_sum(exponents.copy())
    order = np.argsort(components.ravel(), kind="stable")
    ordered = components.ravel()[order]
    rows = np.ones((len(order), frames.shape[1] + 2), np.float32)
    rows[:, :-2] = ubm.whitened(frames.take(order % len(frames), axis=0), ordered)
    rows[:, -1] = exponents.ravel()[order]
    starts = np.flatnonzero(np.diff(ordered, prepend=-1))
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return rows, np.column_stack([ordered[starts], starts, [*starts[1:], len(order)]]).tolist(), places.reshape(top, -1)
