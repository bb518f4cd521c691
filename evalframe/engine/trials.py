"""Trials in the store: integer pairs in one fixed order, with which every column of scores is aligned.

Ids are numbered in sorted order. Trials are sorted by tile, then model, then test, so that a block of a
dense list covers few tiles and nothing depends on the order of the user's file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from evalframe.engine.artifact import Artifact
from evalframe.engine.shapes import Engine, Recipe
from evalframe.engine.store import Block, Grid
from evalframe.plan.jobs import Group
from evalframe.stage import Arrays

TILE = 512
TARGET, NONTARGET, UNUSED = 1, 0, -1
BLOCK_TRIALS = (1 << 16, 1 << 22)
BLOCKS_WANTED = 64


@dataclass(frozen=True)
class StoredSet:
    """`labels` is aligned with the pairs. `listing` gives each line of the user's list its place there."""

    labels: Artifact
    listing: Artifact


@dataclass(frozen=True)
class StoredTrials:
    pairs: Artifact
    grid: Grid
    models: list[str]
    tests: list[str]
    sets: dict[str | None, StoredSet]


def store_trials(engine: Engine, group: Group) -> StoredTrials:
    models, tests = (group.pairs[side].unique().sort() for side in ("model", "test"))

    def keys_of(table: pl.DataFrame) -> np.ndarray:
        model, test = (
            table[ids.name].cast(pl.Enum(ids)).to_physical().to_numpy().astype(np.int64) for ids in (models, tests)
        )
        return ((model // TILE * test_tiles + test // TILE) * TILE + model % TILE) * TILE + test % TILE

    test_tiles = -(-len(tests) // TILE)
    keys = np.sort(keys_of(group.pairs))
    tile, cell = np.divmod(keys, TILE * TILE)
    pairs = {
        "model": (tile // test_tiles * TILE + cell // TILE).astype(np.int32),
        "test": (tile % test_tiles * TILE + cell % TILE).astype(np.int32),
    }
    grid = _grid(len(keys))
    ids = {"model_id": models.to_list(), "test_id": tests.to_list()}
    stored_pairs = _put(engine, "trials", pairs, ids)

    sets = {}
    for trial_set in group.sets:
        table = trial_set.table
        places = keys.searchsorted(keys_of(table))
        labels = np.full(len(keys), UNUSED, np.int8)
        labels[places] = table["label"].cast(pl.Int8).fill_null(UNUSED).to_numpy()
        spelled = tests.to_frame().join(table.unique("test", keep="first"), "test", "left", maintain_order="left")
        spellings = {f"test_{column}": spelled[column].fill_null("").to_list() for column in ("name", "side")}
        sets[trial_set.name] = StoredSet(
            _put(engine, "labels", {"label": labels}, {}), _put(engine, "listing", {"place": places}, spellings)
        )
    return StoredTrials(stored_pairs, grid, ids["model_id"], ids["test_id"], sets)


def _grid(trials: int) -> Grid:
    return Grid.even("trial", trials, int(np.clip(trials // BLOCKS_WANTED, *BLOCK_TRIALS)))


def _put(engine: Engine, kind: str, columns: Arrays, ids: Mapping[str, Sequence[str]]) -> Artifact:
    grid = _grid(len(next(iter(columns.values()))))
    blocks = [partial(Block, {name: column[rows] for name, column in columns.items()}) for rows in grid.slices()]
    return engine.map(Recipe(kind, columns, grid, blocks, ids), here=True)[0]


def name_trials(pairs: Artifact, block: int, places: np.ndarray) -> list[str]:
    models, tests, numbers = pairs.ids("model_id"), pairs.ids("test_id"), pairs.arrays([block])
    return [f"{models[numbers['model'][at]]} {tests[numbers['test'][at]]}" for at in places]
