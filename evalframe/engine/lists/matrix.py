"""Every model against every test, as trials that are never written out.

A block of trials is a panel of the matrix, row by row. Panels at the edges are padded with unused trials, and lie in
the order of a list's keys. What is stored is a layout: the ids, their classes, and the places of the targets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from evalframe.engine.lists.join import TILE, Keying
from evalframe.engine.lists.trials import UNUSED, StoredSet, StoredTrials
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.computed import Computed
from evalframe.engine.storage.store import Block, Grid, fingerprint
from evalframe.engine.work.shapes import Engine, Recipe
from evalframe.formats.declarations import NONTARGET, TARGET
from evalframe.formats.numbering import places
from evalframe.plan.full import SIDES, FullSet
from evalframe.plan.jobs import Job

PANEL_TILES = 4
OWN = "against a model's own enrolment"


@dataclass(frozen=True)
class Panels:
    models: int
    tests: int

    @cached_property
    def shape(self) -> tuple[int, int]:
        across = Grid.even("tile", -(-self.tests // TILE), PANEL_TILES)
        stacked = PANEL_TILES // across.rows if across.rows <= PANEL_TILES else 1
        down = Grid.even("tile", -(-self.models // TILE), stacked)
        return min(down.block_rows * TILE, self.models), min(across.block_rows * TILE, self.tests)

    @property
    def across(self) -> int:
        return -(-self.tests // self.shape[1])

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def count(self) -> int:
        return -(-self.models // self.shape[0]) * self.across

    @property
    def grid(self) -> Grid:
        return Grid("trial", self.count * self.size, self.size)

    def spans(self, block: int) -> tuple[slice, slice]:
        """A panel's models and tests."""
        (row, column), (height, width) = divmod(block, self.across), self.shape
        return (
            slice(row * height, min((row + 1) * height, self.models)),
            slice(column * width, min((column + 1) * width, self.tests)),
        )

    def blank(self, block: int, dtype: type, padding: int) -> np.ndarray:
        """A panel in which only the padding is set."""
        models, tests = self.spans(block)
        panel: np.ndarray = np.empty(self.shape, dtype)
        panel[models.stop - models.start :] = panel[:, tests.stop - tests.start :] = padding
        return panel

    def cropped(self, values: np.ndarray, block: int) -> np.ndarray:
        models, tests = self.spans(block)
        return values.reshape(self.shape)[: models.stop - models.start, : tests.stop - tests.start]

    def padded(self, values: np.ndarray, block: int, dtype: type, padding: int) -> np.ndarray:
        self.cropped(panel := self.blank(block, dtype, padding), block)[:] = values
        return panel.ravel()

    def places(self, model: np.ndarray, test: np.ndarray) -> np.ndarray:
        (row, down), (column, right) = np.divmod(model, self.shape[0]), np.divmod(test, self.shape[1])
        return ((row.astype(np.int64) * self.across + column) * self.shape[0] + down) * self.shape[1] + right

    def pairs(self, places: np.ndarray) -> dict[str, np.ndarray]:
        block, within = (one.astype(np.int32) for one in np.divmod(places, self.size))
        (row, column), (down, right) = np.divmod(block, self.across), np.divmod(within, self.shape[1])
        return {"model": row * self.shape[0] + down, "test": column * self.shape[1] + right}


@dataclass(frozen=True)
class Layout:
    """One set's matrix. `cells` has the cell of each class of models with each class of tests, or -1 if it is left out.

    `targets` and `own` are rising places: of the target trials, and of those against a model's own enrolment.
    """

    stored: Artifact

    def __getitem__(self, name: str) -> np.ndarray:
        return self.stored.shared()[name]

    @property
    def panels(self) -> Panels:
        return Panels(*self["shape"].tolist())

    def within(self, name: str, block: int) -> np.ndarray:
        """The places within a block of its `targets` or its `own` trials."""
        size = self.panels.size
        return self[name][slice(*self[name].searchsorted([block * size, (block + 1) * size]))] - block * size

    def classes(self, block: int) -> list[np.ndarray]:
        return [self[f"{side}_class"][span] for side, span in zip(SIDES, self.panels.spans(block), strict=True)]

    def cells(self, block: int) -> np.ndarray:
        models, tests = self.classes(block)
        return self["cells"].take(models, axis=0).take(tests, axis=1)

    def _cell_column(self, block: int) -> np.ndarray:
        return self.panels.padded(self.cells(block).clip(min=0), block, np.int32, 0)

    def labels(self, block: int) -> np.ndarray:
        chosen = np.where(self.cells(block) < 0, UNUSED, NONTARGET) if self["cells"].min() < 0 else np.int8(NONTARGET)
        labels = self.panels.padded(np.asarray(chosen), block, np.int8, UNUSED)
        labels[self.within("targets", block)], labels[self.within("own", block)] = TARGET, UNUSED
        return labels

    def _numbers(self, side: str, block: int) -> np.ndarray:
        models, tests = np.ogrid[self.panels.spans(block)]
        return self.panels.padded(models if side == "model" else tests, block, np.int32, 0)

    def _lines(self, block: int) -> np.ndarray:
        models, tests = np.ogrid[self.panels.spans(block)]
        lines = self.panels.padded(models * self.panels.tests + tests + 1, block, np.int64, 0)
        return lines * (self.labels(block) != UNUSED)

    def table(self, name: str) -> Computed:
        """`pairs`, `labels` or `listing`, as a stored list has them."""
        tables: dict[str, dict[str, Any]] = {
            "pairs": {side: (np.int32, partial(self._numbers, side)) for side in SIDES},
            "labels": {"label": (np.int8, self.labels)},
            "listing": {"line": (np.int64, self._lines)},
        }
        if "cell_values" in self.stored:
            tables["labels"]["cell"] = np.int32, self._cell_column
        return Computed(name, fingerprint([name, self.stored]), self.panels.grid, tables[name], self.stored)


@dataclass(frozen=True)
class MatrixSet(StoredSet):
    @property
    def layout(self) -> Layout:
        assert isinstance(self.labels, Computed) and self.labels.source
        return Layout(self.labels.source)


@dataclass(frozen=True)
class MatrixTrials(StoredTrials):
    keeps_scores: bool

    @property
    def panels(self) -> Panels:
        return Panels(self.keying.models, self.keying.tests)


def store_matrix(engine: Engine, sets: Sequence[FullSet], jobs: Sequence[Job]) -> MatrixTrials:
    """The sets have the same models and tests. A test that enrols a model in any system is no trial of that model."""
    own = pl.concat(job.own_tests(sets[0].tests) for job in jobs).unique()
    pairs = np.array([places(own[side], sets[0].ids[side]["id"]) for side in SIDES])
    stored = {one.name: _store_set(engine, one, pairs[:, (pairs >= 0).all(axis=0)]) for one in sets}
    layout = stored[sets[0].name].layout
    panels = layout.panels
    keying = Keying(panels.models, panels.tests)
    first_keys = keying.keys(panels.pairs(np.arange(1, panels.count) * panels.size))
    return MatrixTrials(layout.table("pairs"), keying, first_keys, stored, sets[0].protocol.keep_scores)


def _store_set(engine: Engine, full: FullSet, own: np.ndarray) -> MatrixSet:
    panels, (classes, cells, values) = Panels(len(full.models), len(full.tests)), full.cells()

    def cell_of(pairs: np.ndarray) -> np.ndarray:
        return cells[classes["model"][pairs[0]], classes["test"][pairs[1]]]

    own, targets = (pairs[:, cell_of(pairs) >= 0] for pairs in (own, full.same_speaker()))
    targets = targets[:, ~np.isin(panels.places(*targets), panels.places(*own))]
    sizes = [np.bincount(classes[side]) for side in SIDES]
    count = partial(np.bincount, minlength=cells.max() + 1)
    everything = np.zeros(cells.max() + 1, np.int64)
    np.add.at(everything, cells[cells >= 0], np.outer(*sizes)[cells >= 0])
    arrays = {
        "shape": np.array([panels.models, panels.tests]),
        "cells": cells,
        "targets": np.sort(panels.places(*targets)),
        "own": np.sort(panels.places(*own)),
        "counts": _by_class(everything - count(cell_of(own)), count(cell_of(targets))),
    }
    for at, (side, chosen) in enumerate(zip(SIDES, (cells >= 0, cells.T >= 0), strict=True)):
        count = partial(np.bincount, minlength=len(classes[side]))
        trials = (chosen @ sizes[1 - at])[classes[side]] - count(own[at])
        arrays |= {f"{side}_class": classes[side], f"{side}_counts": _by_class(trials, count(targets[at])).T}
    ids = {f"{side}_{name}": full.ids[side][name] for side in SIDES for name in ("id", "speaker")} | values
    # The ids of an artifact belong to its table, so it needs one.
    block = partial(Block, {"trials": arrays["counts"].sum()[None]}, arrays)
    layout = Layout(engine.map(Recipe("matrix", arrays, blocks=[block], ids=ids), here=True)[0])
    left_out = {cause: count for cause, count in {OWN: own.shape[1], "unusable": full.dropped}.items() if count}
    return MatrixSet(
        layout.table("labels"), layout.table("listing"), int(arrays["counts"].sum()), targets.shape[1], left_out
    )


def _by_class(trials: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.array([trials - targets, targets])
