"""Bootstrap draws of a system's figures. A task takes some draws through all blocks, so it returns only figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from evalframe.engine.lists.columns import Columns
from evalframe.engine.work.shapes import Engine, Facts, Recipe
from evalframe.metrics.figures import Condition, Track
from evalframe.metrics.intervals import Units, add_counts, band_edges, multiplicities, resampled
from evalframe.metrics.roc import EerDefinition
from evalframe.stage import Arrays

VERSION = 1
DRAWS_PER_TASK = 125
MOST_MULTIPLICITIES = 1 << 26


@dataclass(frozen=True)
class Bootstrap:
    """The same seed gives every system the same draws."""

    units: Units
    draws: int
    seed: int
    definition: EerDefinition


def resample(engine: Engine, columns: Columns, bootstrap: Bootstrap, whole: Condition, corners: np.ndarray) -> Facts:
    """Each draw's eer, min_dcf and act_dcf, exact at the thresholds of the system's kept `corners`."""
    tracks = list(whole.tracks)
    if len(tracks) > 1:
        tracks.append(Track(None, tracks[0].priors, whole.pooled))  # for the EER

    def work() -> Facts:
        # A lone task would run in this process, which would then read every block.
        most = min(DRAWS_PER_TASK, -(-bootstrap.draws // min(len(columns.blocks), 2)))
        step = int(np.clip(MOST_MULTIPLICITIES // bootstrap.units.count, 1, most))
        batches = [range(bootstrap.draws)[start : start + step] for start in range(0, bootstrap.draws, step)]
        calls = [
            partial(_draws, columns, bootstrap, tracks, len(whole.pooled.cells), corners, batch) for batch in batches
        ]
        parts = engine.each("resampling", calls)
        figures = {
            name: np.concatenate([[one[name] for one in part] for part in parts], axis=1) for name in parts[0][0]
        }
        return {
            name: one[-1] if name == "eer" else one[: len(whole.tracks)].mean(axis=0) for name, one in figures.items()
        }

    return engine.remembered(Recipe("bootstrap", [VERSION, columns, bootstrap, tracks, corners]), work)


def _draws(
    columns: Columns, bootstrap: Bootstrap, tracks: Sequence[Track], cells: int, corners: np.ndarray, draws: range
) -> list[Arrays]:
    drawn, figures = multiplicities(bootstrap.units.count, draws, bootstrap.seed), []
    for track in tracks:
        partition = np.full((2, cells), -1)
        partition[:, track.view.cells] = 0 if track.partition is None else track.partition
        blocks = partial(_counted_trials, columns, bootstrap.units, partition)
        weights = None
        if track.partition is not None:  # each draw is equalized by its own counts
            sizes = np.zeros((2 * (partition.max() + 1), len(draws)))
            for _, _, part, sides in blocks():
                add_counts(sizes, part, sides, drawn)
            weights = (1 / np.maximum(sizes, 1)).astype(np.float32)
        edges = band_edges(corners, track.priors)
        counts = np.zeros((2, len(edges) + 1, len(draws)))
        for score, label, part, sides in blocks():
            slot = edges.searchsorted(score, side="right") + label * np.intp(len(edges) + 1)
            add_counts(counts.reshape(-1, len(draws)), slot, sides, drawn, None if weights is None else (weights, part))
        figures.append(resampled(counts, edges, track.priors, bootstrap.definition))
    return figures


def _counted_trials(
    columns: Columns, units: Units, partition: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]]:
    """Each block's scores, labels, 2 × partition + label, and units, in rising order of score."""
    for block in columns.blocks:
        trials = columns.read(block, "score", "cell", "model", "test")
        part = partition[trials["label"], trials.get("cell", 0)]
        kept = np.flatnonzero(part >= 0)
        kept = kept[trials["score"][kept].argsort()]
        label = trials["label"][kept]
        yield (
            trials["score"][kept],
            label,
            2 * part[kept] + label,
            units.of_trials(trials["model"][kept], trials["test"][kept]),
        )
