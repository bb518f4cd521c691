"""Channel compensation of static cepstra (frame, coefficient). Statistics come from speech frames alone."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from evalframe.errors import UnusableUtterance
from evalframe.frontend.cepstra import deltas

RASTA_POLE = 0.98
FILTERED_AT_ONCE = 32  # frames
NEGLIGIBLE = 1e-20  # smaller powers of the pole would make denormal products, which are slow
WARP_VALUES = 1 << 17  # the windows of a few frames: stay in the processor's cache


def subtract_mean(cepstra: np.ndarray, speech: np.ndarray) -> np.ndarray:
    return cepstra - (speech / speech.sum()).astype(cepstra.dtype) @ cepstra


def divide_by_deviation(cepstra: np.ndarray, speech: np.ndarray) -> np.ndarray:
    deviation = cepstra[speech].std(axis=0, dtype=np.float64)
    if not deviation.all():
        raise UnusableUtterance("its cepstra do not vary, so their variance cannot be normalized")
    return cepstra / deviation.astype(cepstra.dtype)


def rasta(cepstra: np.ndarray, speech: np.ndarray) -> np.ndarray:
    """Band-pass each coefficient over time, starting at rest on the speech frames' mean.

    Started on zero, the filter would let a constant channel ring through its first second.
    """
    at_rest = np.concatenate([np.zeros((2, cepstra.shape[1]), cepstra.dtype), subtract_mean(cepstra, speech)])
    return _leaky_sums(deltas(at_rest, 2)[:-2], RASTA_POLE)  # the numerator is a delta that comes two frames late


def _leaky_sums(values: np.ndarray, pole: float) -> np.ndarray:
    """y[t] = values[t] + pole y[t - 1], by blocks. For its lfilter, scipy.signal would load most of SciPy."""
    blocks = np.zeros((-(-len(values) // FILTERED_AT_ONCE), FILTERED_AT_ONCE, values.shape[1]), values.dtype)
    blocks.reshape(-1, values.shape[1])[: len(values)] = values
    powers = _powers(pole, values.dtype)
    if len(blocks) > 1:  # each block starts from where the one before it ends
        blocks[1:, 0] += pole * _leaky_sums(powers[-1] @ blocks[:-1], pole**FILTERED_AT_ONCE)
    return (powers @ blocks).reshape(-1, values.shape[1])[: len(values)]


@lru_cache
def _powers(pole: float, dtype: np.dtype) -> np.ndarray:
    """What each frame of a block adds to each later one, as (later, earlier)."""
    steps = np.arange(FILTERED_AT_ONCE)
    powers = np.tril(pole ** np.abs(steps[:, None] - steps))
    return np.where(powers > NEGLIGIBLE, powers, 0).astype(dtype)


def warp(cepstra: np.ndarray, speech: np.ndarray, window: int) -> np.ndarray:
    """Each value's rank among the nearest `window` speech frames, as a quantile of the standard normal distribution.

    Equal values count half, as a speech frame does itself. A pause takes the window of the speech frame after it.
    """
    from scipy.special import ndtri

    spoken = np.ascontiguousarray(cepstra[speech].T)
    window = min(window, spoken.shape[1])
    windows = sliding_window_view(spoken, window, axis=1).transpose(1, 0, 2)
    starts = (np.cumsum(speech) - speech - window // 2).clip(0, len(windows) - 1)
    step = max(WARP_VALUES // windows[0].size, 1)
    # Padded to whole words, whose bits are counted several times faster than booleans are summed.
    outcomes = np.zeros((step, len(spoken), -(-2 * window // 8) * 8), bool)
    doubled_ranks = np.empty(cepstra.shape, np.int32)
    for start in range(0, len(cepstra), step):
        some = slice(start, start + step)
        others, values = windows[starts[some]], cepstra[some, :, None]
        own = outcomes[: len(values)]
        np.less(others, values, out=own[..., :window])
        np.less_equal(others, values, out=own[..., window : 2 * window])
        np.bitwise_count(own.view(np.uint64)).sum(axis=2, dtype=np.int32, out=doubled_ranks[some])
    # A pause may lie outside its window's range, and then takes the extreme rank of a speech frame.
    shares = np.arange(2 * window + 1).clip(1, 2 * window - 1) / (2 * window)
    return ndtri(shares).astype(cepstra.dtype)[doubled_ranks]


COMPENSATIONS = {"cmn": subtract_mean, "rasta": rasta, "variance": divide_by_deviation}
