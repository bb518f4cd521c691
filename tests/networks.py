"""Tiny x-vector networks, and their definition in plain NumPy."""

import numpy as np

TAP_OFFSETS = [(-2, -1, 0, 1, 2), (-2, 0, 2), (-3, 0, 3), (0,), (0,)]  # table 1 of Snyder et al. 2018


def random_network(features, channels=8, classes=5):
    """Arrays in which no bias, mean or variance has a neutral value."""
    from evalframe.vectors.tdnn import initial_arrays

    random = np.random.default_rng(3)
    arrays = initial_arrays(features, channels, classes, random)
    arrays |= {"input.mean": np.zeros(features), "input.scale": np.ones(features)}
    for name, array in arrays.items():
        if name.endswith(("bias", "mean", "variance", "scale")):
            arrays[name] = (array + random.uniform(-0.1, 0.2, array.shape)).astype(np.float32)
        elif name.endswith("weight"):
            arrays[name] = 3 * array
    return arrays


def plain_embedding(arrays, frames):
    values = (frames.astype(np.float64) - arrays["input.mean"]) * arrays["input.scale"]
    for number, offsets in enumerate(TAP_OFFSETS, 1):
        weight, bias, mean, variance = (
            arrays[f"frame{number}.{part}"] for part in ("weight", "bias", "mean", "variance")
        )
        times = np.arange(-offsets[0], len(values) - offsets[-1])
        affine = bias + sum(values[times + offset] @ weight[:, :, 0, tap].T for tap, offset in enumerate(offsets))
        values = (np.maximum(affine, 0) - mean) / np.sqrt(variance + 1e-5)
    pooled = np.r_[values.mean(axis=0), np.sqrt(np.maximum(values.var(axis=0), 1e-5))]
    return arrays["segment1.weight"] @ pooled + arrays["segment1.bias"]
