"""Hard trials: those on the wrong side of a system's EER threshold."""

import numpy as np


def mark_hard(scores: np.ndarray, is_target: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Which scores (system, trial) are targets below their system's threshold, or non-targets above it."""
    return np.where(is_target, scores < thresholds[:, None], scores > thresholds[:, None])


def count_hard(scores: np.ndarray, is_target: np.ndarray, thresholds: np.ndarray) -> dict[str, np.ndarray]:
    """One block's counts, which add up over blocks, and the places of its `common` hard trials."""
    hard = mark_hard(scores, is_target, thresholds)
    common = hard.all(axis=0)
    hard_for_some = hard[:, hard.any(axis=0)].astype(np.float64)
    return {
        "shared": (hard_for_some @ hard_for_some.T).astype(np.int64),
        "tied": (scores == thresholds[:, None]).sum(axis=1),
        "common_targets": np.array([np.count_nonzero(common & is_target)]),
        "common_count": np.array([np.count_nonzero(common)]),
        "common": np.flatnonzero(common),
    }


def summarize_hard(counts: dict[str, np.ndarray]) -> dict[str, object]:
    """The overlap of two systems is |A ∩ B| / (|A| + |B|), and None if neither has a hard trial."""
    shared = counts["shared"].tolist()
    sizes = counts["shared"].diagonal().tolist()
    return {
        "per_system": sizes,
        "tied": counts["tied"].tolist(),
        "overlap": [
            [both / (one + other) if one + other else None for both, other in zip(row, sizes, strict=True)]
            for row, one in zip(shared, sizes, strict=True)
        ],
        "common": int(counts["common_count"][0]),
        "common_targets": int(counts["common_targets"][0]),
    }
