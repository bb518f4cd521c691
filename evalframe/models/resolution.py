"""Refusing scores that float32 would round into ties. Error rates would then measure the rounding."""

import numpy as np

from evalframe.errors import InputError

SAMPLED = np.random.default_rng(0).random(256)  # even steps could follow a diagonal of vectors against themselves
FEWEST_SCORES = 32  # among fewer, half may be alike by chance
FEWEST_STEPS = 32  # of float32, across the middle half of the scores


def require_resolved(scores: np.ndarray, bias: np.ndarray, remedy: str) -> None:
    """`bias` is each score's share that its model adds to all, which tells no test from another."""
    if scores.size < FEWEST_SCORES:
        return
    sample = scores.flat[places := (SAMPLED * scores.size).astype(np.intp)]
    terms, quarter = np.sort(sample - np.broadcast_to(bias, scores.shape).flat[places]), len(sample) // 4
    spread, size = terms[-1 - quarter] - terms[quarter], np.sort(np.abs(sample))[2 * quarter]
    if spread < FEWEST_STEPS * np.finfo(np.float32).eps * size:
        raise InputError(
            f"Half of a model's scores lie within {spread:.1g} of one another at a size of {size:.3g}, which is too "
            f"close for their seven digits: error rates would count the rounding as ties. {remedy}"
        )
