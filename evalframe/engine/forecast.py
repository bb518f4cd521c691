"""What a run would compute and reuse, and the room that it needs, found by going through it without the work."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evalframe.engine import store
from evalframe.engine.artifact import CACHE_BYTES, Artifact
from evalframe.engine.columns import score_column
from evalframe.engine.fusions import fused
from evalframe.engine.locations import Location
from evalframe.engine.measuring import measure
from evalframe.engine.memory import Silence
from evalframe.engine.outcomes import SetOutcome, SystemOutcome
from evalframe.engine.pipeline import fuse_all, score_all
from evalframe.engine.scheduler import Scheduler
from evalframe.engine.shapes import Engine, Facts, Fitted, Recipe
from evalframe.plan.jobs import Plan
from evalframe.scores.fusion import Fusion
from evalframe.stage import Arrays, Batch, Footprint

LIBRARY_BYTES = 250 << 20  # of a worker that has loaded nothing
FILES_OF_A_BLOCK, FILES_OF_A_TABLE, FILES_OF_A_STATE = 2, 8, 9
FIGURES_BYTES, FIGURES_FILES, BYTES_PER_ID = 80_000, 50, 24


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
        scheduler.worker_memory, scheduler.slots = sys.maxsize, 1  # the job may be meant for another machine
        self._kept, self._figures_of = kept, 0
        self.expected: dict[str, Expected] = {}

    @property
    def worker_bytes(self) -> int:
        return LIBRARY_BYTES + CACHE_BYTES + self.memory_needed

    def map(self, *recipes: Recipe, here: bool = False) -> list[Artifact]:
        if all(recipe.row_bytes is None for recipe in recipes):
            return super().map(*recipes, here=here)
        return [self._foresee(recipe, *_size(recipe)) for recipe in recipes]

    def reduce(self, kind: str, inputs: Any, *_: Any, **__: Any) -> Artifact:
        return self._foresee(Recipe(kind, inputs), 0, FILES_OF_A_STATE)

    def fit(
        self,
        stage: Fitted,
        inputs: Any,
        batches: Sequence[Callable[[], Batch]],
        state: Artifact | None = None,
        footprint: Footprint | None = None,
    ) -> Artifact:
        """The first pass that is missing stands for all that follow."""
        known = set(self._finished)
        state = super().fit(stage, inputs, batches, state)
        if footprint and isinstance(state, Foreseen) and self.root / state.digest not in known:
            expected = self.expected[state.recipe.kind]
            expected.computed += footprint.passes - 1
            expected.bytes += footprint.passes * footprint.state_bytes
            expected.files += (footprint.passes - 1) * FILES_OF_A_STATE
        return state

    def remembered(self, kind: str, inputs: Any, work: Callable[[], Facts]) -> Facts:
        if not self._figures_of:
            return super().remembered(kind, inputs, work)
        self._foresee(Recipe(kind, inputs), FIGURES_BYTES + BYTES_PER_ID * self._figures_of, FIGURES_FILES)
        return {}

    def _foresee(self, recipe: Recipe, size: int, files: int) -> Artifact:
        if (folder := self._folder(recipe)) not in self._finished:
            found = self._count(recipe.kind, folder.name, size, files)
            self._finished[folder] = found or Foreseen(
                str(folder), folder.name, replace(recipe, inputs=None, blocks=())
            )
        return self._finished[folder]

    def _finish(self, folder: Location, recipe: Recipe) -> None:
        super()._finish(folder, recipe)
        sizes = [path.stat().st_size for path in Path(str(folder)).rglob("*") if path.is_file()]
        self._count(recipe.kind, folder.name, sum(sizes), len(sizes))

    def _count(self, kind: str, name: str, size: int, files: int) -> Artifact | None:
        expected = self.expected.setdefault(kind, Expected())
        if found := self._kept and store.finished(self._kept / name):
            expected.reused += 1
            return found
        expected.computed, expected.bytes, expected.files = (
            expected.computed + 1,
            expected.bytes + size,
            expected.files + files,
        )
        return None

    def go_through(self, plan: Plan) -> tuple[Plan, dict[str | None, SetOutcome]]:
        """All but hard trials, intervals and the folds of a selection, which are small beside the scores."""
        plan, outcomes, _ = score_all(self, plan)
        fuse_all(self, plan, outcomes, _fused)
        for outcome in (one for one in outcomes.values() if one.trial_set.labelled):
            self._figures_of = outcome.trials.keying.models + outcome.trials.keying.tests
            for system in outcome.systems.values():
                measure(self, system.artifacts["scores"], outcome.trials, outcome.stored, outcome.trial_set)
        return plan, outcomes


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
