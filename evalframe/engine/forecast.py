"""What a run would compute and reuse, and the room that it needs, found by going through it without the work."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from heapq import nlargest
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evalframe.engine.figures.fusions import fused
from evalframe.engine.figures.measuring import measure
from evalframe.engine.figures.outcomes import SetOutcome, SystemOutcome
from evalframe.engine.lists.columns import score_column
from evalframe.engine.pipeline import fuse_all, score_all
from evalframe.engine.storage import store
from evalframe.engine.storage.artifact import CACHE_BYTES, Artifact
from evalframe.engine.storage.locations import Location
from evalframe.engine.work.in_memory import Silence
from evalframe.engine.work.room import Need
from evalframe.engine.work.scheduler import Scheduler
from evalframe.engine.work.shapes import Engine, Facts, Recipe
from evalframe.plan.jobs import Plan
from evalframe.scores.fusion import Fusion
from evalframe.stage import Arrays

LIBRARY_BYTES = 250 << 20  # of a worker that has loaded nothing
FILES_OF_A_BLOCK, FILES_OF_A_TABLE, FILES_OF_A_STATE, FILES_OF_FIGURES = 2, 8, 9, 50


class Unforeseeable(Exception):
    """It depends on what is yet to be learnt."""


@dataclass(frozen=True)
class Foreseen(Artifact):
    """An artifact that is still to be made. It has the shape that is expected, and every value is 1."""

    recipe: Recipe = field(compare=False)

    @property
    def manifest(self) -> dict[str, Any]:
        grid, sizes = self.recipe.grid, self.recipe.row_bytes or {}
        arrays = {name: {"shape": [grid.block_rows, -(-size // 4)], "dtype": "<f4"} for name, size in sizes.items()}
        return {**vars(grid), "blocks": [{"arrays": arrays, "unusable": {}}] * len(grid.slices())}

    @property
    def id_names(self) -> list[str]:
        return list(self.recipe.ids)

    def names(self, name: str) -> pl.Series:
        return pl.Series(self.recipe.ids[name])

    def read(self, name: str, blocks: Iterable[int] | None = None) -> np.ndarray:
        return np.ones(self.rows, np.int64)

    def shared(self, blocks: range | None = None) -> Arrays:
        raise Unforeseeable


@dataclass
class Expected:
    """One kind of stage. Sizes are those of what is to be computed."""

    computed: int = 0
    reused: int = 0
    bytes: int = 0
    files: int = 0


class Forecast(Engine):
    """It reads and joins the lists in a folder of its own. For all else it only looks into the store `kept`."""

    def __init__(self, root: Path, scheduler: Scheduler, kept: Location | None) -> None:
        super().__init__(root, scheduler, Silence())
        self._kept, self._memory_here = kept, scheduler.worker_memory
        scheduler.worker_memory, scheduler.slots = sys.maxsize, 1  # the job may be meant for another machine
        self._needs: list[tuple[str, Need]] = []
        self.expected: dict[str, Expected] = {}

    @property
    def worker_bytes(self) -> int:
        idle = LIBRARY_BYTES + CACHE_BYTES
        return max((max(idle + need.bytes, need.least_memory) for _, need in self._needs), default=idle)

    def require_memory(self, need: Need) -> None:
        self._needs.append((self._booking.owner, need))

    def _memory_warnings(self) -> list[str]:
        """For the largest need, if this machine cannot meet it."""
        largest = nlargest(1, self._needs, key=lambda owned: owned[1].least_memory)
        return [
            f"System {name} looks too large for this machine. {need.refusal(self._memory_here)}"
            for name, need in largest
            if need.least_memory > self._memory_here
        ]

    def map(self, *recipes: Recipe, here: bool = False) -> list[Artifact]:
        if all(recipe.row_bytes is None for recipe in recipes):
            return super().map(*recipes, here=here)
        return [self._foresee(recipe, *_size(recipe)) for recipe in recipes]

    def reduce(self, recipe: Recipe, *_: Any, **__: Any) -> Artifact:
        return self._foresee(recipe, recipe.whole_bytes or 0, FILES_OF_A_STATE)

    def remembered(self, recipe: Recipe, work: Callable[[], Facts]) -> Facts:
        if recipe.whole_bytes is None:
            return super().remembered(recipe, work)
        self._foresee(recipe, recipe.whole_bytes, FILES_OF_FIGURES)
        return {}

    def _foresee(self, recipe: Recipe, size: int, files: int) -> Artifact:
        if (folder := self._folder(recipe)) not in self._finished:
            bare = replace(recipe, inputs=None, blocks=())
            found = self._count(recipe, folder.name, size, files)
            self._finished[folder] = found or Foreseen(str(folder), folder.name, bare)
        return self._finished[folder]

    def _finish(self, folder: Location, recipe: Recipe) -> None:
        super()._finish(folder, recipe)
        sizes = [path.stat().st_size for path in Path(str(folder)).rglob("*") if path.is_file()]
        self._count(recipe, folder.name, sum(sizes), len(sizes))

    def _count(self, recipe: Recipe, name: str, size: int, files: int) -> Artifact | None:
        expected = self.expected.setdefault(recipe.kind, Expected())
        if found := self._kept and store.finished(self._kept / name):
            expected.reused += 1
            return found
        expected.computed += recipe.passes
        expected.bytes += recipe.passes * size
        expected.files += recipe.passes * files
        return None

    def go_through(self, plan: Plan) -> tuple[Plan, dict[str | None, SetOutcome]]:
        """All but hard trials, intervals and the folds of a selection, which are small beside the scores."""
        plan, outcomes, _ = score_all(self, plan)
        fuse_all(self, plan, outcomes, _fused)
        for outcome in (one for one in outcomes.values() if one.trial_set.labelled):
            for system in outcome.systems.values():
                measure(self, system.artifacts["scores"], outcome.trials, outcome.stored, outcome.trial_set)
        return replace(plan, warnings=[*plan.warnings, *self._memory_warnings()]), outcomes


def _fused(engine: Engine, name: str, fusion: Fusion, outcome: SetOutcome, *others: Any) -> SystemOutcome:
    with suppress(Unforeseeable):
        return fused(engine, name, fusion, outcome, *others)
    return SystemOutcome({"scores": score_column(engine, "fused", name, outcome.trials, np.ones)}, {})


def _size(recipe: Recipe) -> tuple[int, int]:
    """Bytes and files."""
    arrays, blocks = recipe.row_bytes or {}, len(recipe.grid.slices())
    own_metadata = 3 * ("frames" in arrays)
    files = FILES_OF_A_TABLE + blocks * (FILES_OF_A_BLOCK + len(arrays) - 1 + own_metadata)
    return blocks * recipe.grid.block_rows * sum(arrays.values()), files
