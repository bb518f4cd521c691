"""Voice activity detection by energy."""

import numpy as np

LOUD_QUANTILE = 0.99  # ignores clicks, yet finds the speech on a call's mostly silent side


def detect_speech(
    level: np.ndarray, *, range_db: float, floor_db: float, min_speech: int, min_silence: int
) -> np.ndarray:
    """Mark frames within `range_db` of the loud ones and above `floor_db`.

    Pauses of fewer than `min_silence` frames are then bridged, and bursts of fewer than
    `min_speech` frames dropped.
    """
    rank = int(LOUD_QUANTILE * (len(level) - 1))
    active = np.zeros(len(level) + 2, bool)
    np.greater(level, max(np.partition(level, rank)[rank] - range_db, floor_db), out=active[1:-1])
    edges = (active[1:] != active[:-1]).nonzero()[0]
    kept = np.ones(len(edges), bool)
    kept[1:-1:2] = kept[2::2] = edges[2::2] - edges[1:-1:2] >= min_silence
    starts, stops = edges[kept].reshape(-1, 2).T
    long_enough = stops - starts >= min_speech
    toggles = np.zeros(len(level) + 1, bool)
    toggles[starts[long_enough]] = toggles[stops[long_enough]] = True
    return np.logical_xor.accumulate(toggles)[:-1]
