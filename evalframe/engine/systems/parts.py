"""A system's column of scores, from its one part, or from the part of a split or the fold that a trial belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from evalframe.engine.lists.columns import score_column
from evalframe.engine.lists.join import TILE
from evalframe.engine.lists.matrix import MatrixTrials, Panels
from evalframe.engine.lists.trials import StoredTrials
from evalframe.engine.storage.artifact import Artifact, as_slice
from evalframe.engine.systems.cohorts import statistics_at
from evalframe.engine.systems.scoring import Scorer
from evalframe.engine.work.shapes import Engine
from evalframe.scores.normalization import Norm, Statistics
from evalframe.stage import Arrays

ROWS_AT_ONCE = 128
DENSE_SHARE = 1 / 32  # gathering a trial costs about as much as 32 cells of a matrix product


@dataclass(frozen=True)
class Part:
    """`statistics` normalize by model, test or both. `numbers` has the part's own number of each of the trials' models
    and tests, or -1; a system of speakers that is not split needs none."""

    scorer: Scorer
    statistics: Mapping[str, Artifact]
    numbers: Arrays

    def own(self, pairs: Arrays) -> tuple[np.ndarray | slice, Arrays]:
        """The places of the part's trials among these, and their models and tests as it numbers them."""
        if not self.numbers:
            return slice(None), pairs
        own = {side: numbers[pairs[side]] for side, numbers in self.numbers.items()}
        here = np.flatnonzero((own["model"] >= 0) & (own["test"] >= 0))
        return here, {side: numbers[here] for side, numbers in own.items()}


def score_parts(engine: Engine, parts: Sequence[Part], norm: Norm | None, trials: StoredTrials) -> Artifact:
    if isinstance(trials, MatrixTrials):
        return score_column(engine, "scores", [parts, norm], trials, partial(_panel, parts, norm, trials.panels))
    model = parts[0].scorer.model
    sparse = trials.grid.rows < DENSE_SHARE * trials.keying.models * trials.keying.tests
    gather = (sparse or model.reads_frames) and model.scores_pairs
    inputs = [[(part.scorer, part.numbers) for part in parts], gather]
    scores = score_column(engine, "scores", inputs, trials, partial(_raw, parts, gather, trials.pairs))
    if not norm:
        return scores
    make = partial(_normalized, parts, norm, scores, trials.pairs)
    return score_column(engine, "normalized", [scores, norm, parts], trials, make)


def _check_once(parts: Sequence[Part], block: int) -> None:
    """With the first block, so that stored scores are known to have passed."""
    for part in parts if block == 0 else ():
        part.scorer.check()


def _raw(parts: Sequence[Part], gather: bool, pairs: Artifact, block: int) -> np.ndarray:
    _check_once(parts, block)
    listed = pairs.arrays([block])
    scores = np.full(len(listed["model"]), np.nan, np.float32)  # a trial of no part must not pass for scored
    for part in parts:
        here, own = part.own(listed)
        scores[here] = part.scorer.trials(own["model"], own["test"], gather)
    return scores


def _normalized(parts: Sequence[Part], norm: Norm, raw: Artifact, pairs: Artifact, block: int) -> np.ndarray:
    listed, scores = pairs.arrays([block]), raw.read("score", [block])
    for part in parts:
        here, own = part.own(listed)
        sides = [statistics_at(one, own[side]) for side, one in part.statistics.items()]
        scores[here] = norm.normalize(scores[here], sides)
    return scores


def _panel(parts: Sequence[Part], norm: Norm | None, panels: Panels, block: int) -> np.ndarray:
    _check_once(parts, block)
    scores, (models, tests) = panels.blank(block, np.float32, 0), panels.spans(block)
    for part in parts:
        numbers = part.numbers["model"][models] if part.numbers else np.arange(models.start, models.stop)
        for model_start in np.unique(numbers[numbers >= 0] // TILE * TILE).tolist():
            rows = np.flatnonzero((numbers >= model_start) & (numbers < model_start + TILE))
            for test_start in range(tests.start, tests.stop, TILE):
                tile = part.scorer.tile(model_start, test_start).astype(np.float32, copy=False)
                own = {"model": numbers[rows, None], "test": slice(test_start, test_start + TILE)}
                sides = {side: statistics_at(one, own[side]) for side, one in part.statistics.items()}
                tile = tile[numbers[rows[0]] - model_start :][: len(rows)]
                left = test_start - tests.start
                _place(scores[:, left : left + tile.shape[1]], rows, tile, norm, sides)
    return scores.ravel()


def _place(
    columns: np.ndarray, rows: np.ndarray, tile: np.ndarray, norm: Norm | None, sides: Mapping[str, Statistics]
) -> None:
    """Normalize a few rows at a time, which stay in the processor's cache."""
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = slice(start, start + ROWS_AT_ONCE)
        own = [
            (mean[some], deviation[some]) if side == "model" else (mean, deviation)
            for side, (mean, deviation) in sides.items()
        ]
        columns[as_slice(rows[some])] = norm.normalize(tile[some], own) if norm else tile[some]
