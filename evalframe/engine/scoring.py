"""Columns of scores: the tiled scorer and normalization."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from cachetools import LRUCache

from evalframe.engine.artifact import CACHE_BYTES, Artifact, cached_per_process, grouped
from evalframe.engine.columns import score_column
from evalframe.engine.enrolment import StoredBackground
from evalframe.engine.frames import LazyFrames
from evalframe.engine.join import TILE
from evalframe.engine.pools import Selected
from evalframe.engine.shapes import Engine, Recipe
from evalframe.engine.store import Block, Grid
from evalframe.engine.trials import StoredTrials
from evalframe.errors import InputError, some_of
from evalframe.models.background import Background
from evalframe.scores.normalization import Moments
from evalframe.stage import Arrays, Model

DENSE_SHARE = 1 / 32  # gathering a trial costs about as much as 32 cells of a matrix product
PANEL_BYTES = 64 << 20


@dataclass(frozen=True)
class Scorer:
    """Models against tests. A tile's shape depends on the two tables alone, and so do its scores' bits."""

    model: Model
    models: Artifact
    tests: Artifact | Selected
    background: StoredBackground

    @property
    def test_count(self) -> int:
        return self.tests.rows if isinstance(self.tests, Artifact) else len(self.tests)

    def _panels(self, model_start: int, test_start: int, size: int) -> tuple[Arrays, Any, Background]:
        models, offset = self.models.span(model_start, model_start + size)
        if self.models.block_rows > size:
            models = {name: one[offset : offset + size] for name, one in models.items()}
        tests: Any
        if isinstance(self.tests, Selected):
            tests = LazyFrames(*vars(self.tests[test_start : test_start + size]).values())
        elif type(self.model).prepare is Model.prepare:
            tests = _test_panel(self.tests, test_start, size)
        else:
            tests = _prepared(self.model, self.background, self.tests, test_start, size)
        return models, tests, self.background.open(self.model)

    def tile(self, model_start: int, test_start: int) -> np.ndarray:
        return self.model.score(*self._panels(model_start, test_start, TILE))

    def trials(self, model: np.ndarray, test: np.ndarray, gather: bool) -> np.ndarray:
        """Scores picked from whole tiles, or gathered one by one from panels as large as memory allows."""
        size = TILE
        if gather and isinstance(self.tests, Artifact):
            size = 1 << max(PANEL_BYTES // self.tests.row_bytes("vectors"), TILE).bit_length() - 1
        test_panels = -(-self.test_count // size)
        scores = np.empty(len(model))
        for panel, here in grouped((model // size).astype(np.int64) * test_panels + test // size):
            model_start, test_start = (size * index for index in divmod(panel, test_panels))
            rows = model[here] - model_start, test[here] - test_start
            if gather:
                scores[here] = self.model.score_pairs(*self._panels(model_start, test_start, size), *rows)
            else:
                scores[here] = self.tile(model_start, test_start)[rows]
        return scores


def _test_panel(tests: Artifact, start: int, size: int) -> np.ndarray:
    arrays, offset = tests.span(start, start + size)
    return arrays["vectors"][offset : offset + size]


@cached_per_process(
    LRUCache(CACHE_BYTES, lambda panel: min(panel.nbytes, CACHE_BYTES)), key=lambda model, *rest: (repr(model), *rest)
)
def _prepared(model: Model, background: StoredBackground, tests: Artifact, start: int, size: int) -> np.ndarray:
    return model.prepare(_test_panel(tests, start, size), background.open(model))


def score_trials(engine: Engine, scorer: Scorer, trials: StoredTrials) -> Artifact:
    sparse = trials.grid.rows < DENSE_SHARE * trials.keying.models * trials.keying.tests
    gather = (sparse or scorer.model.reads_frames) and scorer.model.scores_pairs
    return score_column(engine, "scores", [scorer, gather], trials, partial(_raw_scores, scorer, gather, trials.pairs))


def _raw_scores(scorer: Scorer, gather: bool, pairs: Artifact, block: int) -> np.ndarray:
    return scorer.trials(pairs.read("model", [block]), pairs.read("test", [block]), gather)


def model_statistics(engine: Engine, scorer: Scorer, names: Sequence[str], skipped: np.ndarray) -> Artifact:
    """Each model's mean and deviation over the scorer's tests, without the `skipped` (model, test) pairs."""
    grid = Grid("model", len(names), min(TILE, len(names)))
    blocks = [partial(_per_model, scorer, rows.start, names[rows], skipped) for rows in grid.slices()]
    return engine.map(Recipe("z-statistics", [scorer, skipped], grid, blocks, {"model": names}))[0]


def _per_model(scorer: Scorer, model_start: int, names: Sequence[str], skipped: np.ndarray) -> Block:
    def of_tile(test_start: int) -> Moments:
        scores = scorer.tile(model_start, test_start)
        cells = skipped - (model_start, test_start)
        counted = np.ones(scores.shape, bool)
        counted[tuple(cells[((cells >= 0) & (cells < TILE)).all(axis=1)].T)] = False
        return Moments.of_rows(scores, counted)

    return _statistics(reduce(Moments.merge, map(of_tile, range(0, scorer.test_count, TILE))), names, "models")


def test_statistics(engine: Engine, scorer: Scorer, names: Sequence[str], per_model: Artifact | None) -> Artifact:
    """Each test's mean and deviation over the scorer's models, whose scores `per_model` standardizes first."""
    grid = Grid("test", len(names), min(TILE, len(names)))
    blocks = [partial(_per_test, scorer, rows.start, names[rows], per_model) for rows in grid.slices()]
    return engine.map(Recipe("t-statistics", [scorer, per_model], grid, blocks, {"test": names}))[0]


def _per_test(scorer: Scorer, test_start: int, names: Sequence[str], per_model: Artifact | None) -> Block:
    def of_tile(model_start: int) -> Moments:
        scores = scorer.tile(model_start, test_start).T
        if per_model:
            scores = _standardized(scores, per_model, slice(model_start, model_start + TILE))
        return Moments.of_rows(scores)

    return _statistics(reduce(Moments.merge, map(of_tile, range(0, scorer.models.rows, TILE))), names, "tests")


def _statistics(moments: Moments, names: Sequence[str], what: str) -> Block:
    if (flat := ~(moments.deviation > 0)).any():
        raise InputError(
            f"The cohort scores of these {what} are all equal or not finite, so they cannot be normalized: "
            f"{some_of(names, flat)}. Use a cohort of several different speakers."
        )
    return Block({"mean": moments.mean, "deviation": moments.deviation})


def _standardized(scores: np.ndarray, statistics: Artifact, rows: np.ndarray | slice) -> np.ndarray:
    arrays = statistics.shared()
    return (scores - arrays["mean"][rows]) / arrays["deviation"][rows]


def normalize(engine: Engine, scores: Artifact, trials: StoredTrials, by: dict[str, Artifact]) -> Artifact:
    """Standardize by the statistics of each trial's `model`, `test` or both, in the order given."""
    steps = list(by.items())
    return score_column(
        engine, "normalized", [scores, steps], trials, partial(_normalized, scores, trials.pairs, steps)
    )


def _normalized(scores: Artifact, pairs: Artifact, steps: Sequence[tuple[str, Artifact]], block: int) -> np.ndarray:
    values = scores.read("score", [block])
    for side, statistics in steps:
        values = _standardized(values, statistics, pairs.read(side, [block]))
    return values
