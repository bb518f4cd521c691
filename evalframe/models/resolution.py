"""Refusing scores that float32 would round into ties. Error rates would then measure the rounding."""

import numpy as np

from evalframe.errors import InputError

FEWEST_SCORES = 32  # among fewer, half may be alike by chance
FEWEST_STEPS = 32  # of float32, across the middle half of the scores


def require_resolved(scores: np.ndarray, bias: np.ndarray, remedy: str) -> None:
    """`scores` is (model, test). A model's `bias` tells no test from another, so it does not count as spread."""
    if scores.size < FEWEST_SCORES:
        return
    low, high = np.quantile(scores - bias[:, None], [0.25, 0.75])
    if high - low < FEWEST_STEPS * np.finfo(np.float32).eps * (size := np.median(np.abs(scores))):
        raise InputError(
            f"Half of the scores lie within {high - low:.1g} of one another at a size of {size:.3g}, which is too "
            f"close for their seven digits: error rates would count the rounding as ties. {remedy}"
        )
