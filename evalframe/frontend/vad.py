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
    active = level > max(np.partition(level, rank)[rank] - range_db, floor_db)
    edges = np.flatnonzero(np.diff(active, prepend=False, append=False))
    starts, stops = edges[::2], edges[1::2]
    bridged = np.flatnonzero(starts[1:] - stops[:-1] < min_silence)
    starts, stops = np.delete(starts, bridged + 1), np.delete(stops, bridged)
    long_enough = stops - starts >= min_speech
    toggles = np.zeros(len(level) + 1, bool)
    toggles[starts[long_enough]] = toggles[stops[long_enough]] = True
    return np.logical_xor.accumulate(toggles)[:-1]
