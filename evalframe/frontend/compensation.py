"""Channel compensation of static cepstra (frame, coefficient). Statistics come from speech frames alone."""

import numpy as np

from evalframe.errors import UnusableUtterance

RASTA_NUMERATOR = np.array([0.2, 0.1, 0.0, -0.1, -0.2])
RASTA_DENOMINATOR = np.array([1.0, -0.98])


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
    from scipy.signal import lfilter

    numerator, denominator = RASTA_NUMERATOR.astype(cepstra.dtype), RASTA_DENOMINATOR.astype(cepstra.dtype)
    return lfilter(numerator, denominator, subtract_mean(cepstra, speech), axis=0)


COMPENSATIONS = {"cmn": subtract_mean, "rasta": rasta, "variance": divide_by_deviation}
