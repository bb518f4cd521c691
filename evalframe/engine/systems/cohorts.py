"""Each model's and each test's statistics on a cohort, reduced tile by tile within a task for every 512 of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from evalframe.engine.lists.join import TILE
from evalframe.engine.storage.artifact import Artifact, grouped
from evalframe.engine.storage.store import Block, Grid
from evalframe.engine.systems.enrolment import pairs_of
from evalframe.engine.systems.scoring import Scorer
from evalframe.engine.work.shapes import Engine, Recipe
from evalframe.errors import InputError, some_of
from evalframe.scores.contrasts import t_normalized
from evalframe.scores.normalization import Moments, Statistics, ZNorm

SIZES = {"mean": 8, "deviation": 8}


def statistics_at(statistics: Artifact, rows: Any) -> Statistics:
    arrays = statistics.shared()
    return arrays["mean"][rows], arrays["deviation"][rows]


def model_statistics(
    engine: Engine, scorer: Scorer, names: pl.Series, highest: int | None = None, skipped: np.ndarray | None = None
) -> Artifact:
    """Over the scorer's tests: the `highest` scores, or all but the sorted `skipped` (model, test) pairs."""
    grid = Grid("model", len(names), min(TILE, len(names)))
    blocks = []
    for rows in grid.slices():
        own = None if skipped is None else pairs_of(skipped, rows)
        blocks.append(partial(_per_model, scorer, rows.start, names[rows], highest, own))
    return engine.map(Recipe("z-statistics", [scorer, highest, skipped], grid, blocks, {"model": names}, SIZES))[0]


def _per_model(
    scorer: Scorer, model_start: int, names: pl.Series, highest: int | None, skipped: np.ndarray | None
) -> Block:
    starts = range(0, scorer.test_count, TILE)
    if skipped is None:
        return _block(Moments.of_tiles((scorer.tile(model_start, at) for at in starts), highest), names, "models")

    by_tile = {tile: skipped[here] for tile, here in grouped(skipped[:, 1] // TILE)}

    def of_tile(test_start: int) -> Moments:
        scores, cells = scorer.tile(model_start, test_start), by_tile.get(test_start // TILE, skipped[:0])
        counted = np.ones(scores.shape, bool)
        counted[cells[:, 0], cells[:, 1] - test_start] = False
        return Moments.of_rows(scores, counted)

    return _block(reduce(Moments.merge, map(of_tile, starts)), names, "models")


def test_statistics(
    engine: Engine, scorer: Scorer, names: pl.Series, highest: int | None, per_model: Artifact | None
) -> Artifact:
    """Over the scorer's models, whose scores `per_model` standardizes first."""
    grid = Grid("test", len(names), min(TILE, len(names)))
    blocks = [partial(_per_test, scorer, rows.start, names[rows], highest, per_model) for rows in grid.slices()]
    return engine.map(Recipe("t-statistics", [scorer, highest, per_model], grid, blocks, {"test": names}, SIZES))[0]


def _per_test(
    scorer: Scorer, test_start: int, names: pl.Series, highest: int | None, per_model: Artifact | None
) -> Block:
    def tile(model_start: int) -> np.ndarray:
        sides = [statistics_at(per_model, slice(model_start, model_start + TILE))] if per_model else []
        return ZNorm().normalize(scorer.tile(model_start, test_start).T, sides)

    return _block(Moments.of_tiles(map(tile, range(0, scorer.models.rows, TILE)), highest), names, "tests")


@dataclass(frozen=True)
class AmongLanguages(Scorer):
    """T-normalizes each language's score by the others', and by those of any `further` cohort languages.

    For ZT-norm there are `statistics` of the languages, and then of the further ones.
    """

    further: Sequence[Scorer]
    statistics: Sequence[Artifact]

    def tile(self, model_start: int, test_start: int) -> np.ndarray:
        tiles = [super().tile(0, test_start), *(one.tile(0, test_start) for one in self.further)]
        scores = np.concatenate(tiles).T
        if self.statistics:
            mean, deviation = np.concatenate([statistics_at(one, slice(None)) for one in self.statistics], axis=1)
            scores = ZNorm().normalize(scores, [(mean, deviation)])
        return t_normalized(scores).T[: self.models.rows]

    def trials(self, model: np.ndarray, test: np.ndarray, gather: bool) -> np.ndarray:
        return super().trials(model, test, gather=False)


def _block(moments: Moments, names: pl.Series, what: str) -> Block:
    if (flat := ~(moments.deviation > 0)).any():
        raise InputError(
            f"The cohort scores of these {what} are all equal or not finite, so they cannot be normalized: "
            f"{some_of(names.to_list(), flat)}. Use a cohort of several different speakers, or languages."
        )
    return Block({"mean": moments.mean, "deviation": moments.deviation})
