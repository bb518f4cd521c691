"""Some of NumPy's operations, made faster for long arrays."""

import numpy as np

STRETCH = 2048
FEW_RUNS, LONG_RUN = 64, 1 << 18


def is_rising(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def sorted_with_order(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Non-negative 64-bit keys in rising order, and the places that they came from.

    A plain sort of the keys' leading bits with the place below them takes half the time of `argsort`.
    """
    if not (falls := np.count_nonzero(keys[1:] < keys[:-1])):
        return keys, np.arange(len(keys))
    if falls < min(FEW_RUNS, len(keys) // LONG_RUN):  # NumPy's stable sort only merges them
        return keys.take(order := keys.argsort(kind="stable")), order
    place_bits = len(keys).bit_length()
    cut = max(int(keys.max()).bit_length() + place_bits - 64, 0)
    packed = keys.view(np.uint64) >> cut
    packed <<= place_bits
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    packed &= (1 << place_bits) - 1
    ordered = keys.take(order := packed.view(np.int64))
    if cut and not is_rising(ordered):  # the few that differ only in the bits that were cut
        again = ordered.argsort(kind="stable")
        return ordered.take(again), order.take(again)
    return ordered, order


def as_ranks(values: np.ndarray) -> np.ndarray:
    """Unsigned 32-bit integers that order and tie as these floats do. A float32's own bits serve, with no sort."""
    bits = (values + 0).view(f"i{values.itemsize}")  # adding zero makes -0.0 positive
    bits ^= bits >> 8 * values.itemsize - 1 | np.iinfo(bits.dtype).min
    if values.dtype == np.float32:
        return bits.view(np.uint32)
    (ordered, order), ranks = sorted_with_order(bits.view(np.uint64)), np.empty(len(values), np.uint32)
    ranks[order] = np.cumsum(run_starts(ordered), dtype=np.uint32)
    return ranks


def sort_in_place(values: np.ndarray) -> None:
    """Floats with no NaN sort a third faster as integers, which only puts the negative ones in falling order."""
    if values.dtype != np.float32:
        return values.sort()
    (bits := values.view(np.int32)).sort()
    negative = bits[: bits.searchsorted(np.int32(0))]
    negative[:] = negative[::-1].copy()


def search_rising(ordered: np.ndarray, rising: np.ndarray) -> np.ndarray:
    """`ordered.searchsorted(rising)`, a stretch at a time: NumPy would bisect the whole array for every value."""
    found = np.empty(len(rising), np.intp)
    bounds = [*ordered.searchsorted(rising[::STRETCH]).tolist(), len(ordered)]
    for start, low, high in zip(range(0, len(rising), STRETCH), bounds, bounds[1:], strict=False):
        np.add(ordered[low:high].searchsorted(rising[start : start + STRETCH]), low, out=found[start : start + STRETCH])
    return found


def selection(chosen: np.ndarray) -> np.ndarray:
    """An index for what a mask chooses. The mask itself copies long runs at once, but stumbles over short ones."""
    return chosen if 20 * np.count_nonzero(chosen) > 19 * len(chosen) else np.flatnonzero(chosen)


def run_starts(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before it."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts
