"""An engine with no store, for score files that fit in memory. It runs the same functions on the same blocks."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import polars as pl

from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.scratch import Scratch
from evalframe.engine.storage.store import Block
from evalframe.engine.work.scheduler import Scheduler
from evalframe.engine.work.shapes import Engine, Facts, Recipe
from evalframe.stage import Arrays


@dataclass(frozen=True)
class InMemory(Artifact):
    blocks: Sequence[Arrays] = field(compare=False)
    recipe: Recipe = field(compare=False)

    @property
    def manifest(self) -> dict[str, Any]:
        arrays = {name: {"shape": one.shape, "dtype": one.dtype} for name, one in self.blocks[0].items()}
        return {**vars(self.recipe.grid), "blocks": [{"arrays": arrays}] * len(self.blocks)}

    @property
    def id_names(self) -> list[str]:
        return list(self.recipe.ids)

    def read(self, name: str, blocks: Iterable[int] | None = None) -> np.ndarray:
        parts = [self.blocks[at][name] for at in (range(len(self.blocks)) if blocks is None else blocks)]
        whole = (parts[0] if len(parts) == 1 else np.concatenate(parts)).view()
        whole.flags.writeable = False
        return whole

    def shared(self, blocks: range | None = None) -> Arrays:
        return self.arrays(blocks)

    def names(self, name: str) -> pl.Series:
        return pl.Series(self.recipe.ids[name])


class Silence:
    def begin(self, label: str, tasks: int, minor: bool = False) -> Callable[[], None]:
        return lambda: None


class MemoryEngine(Engine):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(Path(), scheduler, Silence())
        self._stages = 0

    def map(self, *recipes: Recipe, here: bool = False) -> list[Artifact]:
        return [self._artifact(recipe, self.each(recipe.kind, recipe.blocks)) for recipe in recipes]

    def reduce[Value](
        self,
        recipe: Recipe,
        parts: Sequence[Callable[[], Value]],
        merge: Callable[[Value, Value], Value],
        finish: Callable[[Value], Arrays],
        repeat: int = 0,
    ) -> Artifact:
        return self._artifact(recipe, [Block(other=finish(self.fold(recipe.kind, parts, merge)))])

    def _artifact(self, recipe: Recipe, blocks: Sequence[Block]) -> Artifact:
        self._stages += 1
        bare = Recipe(recipe.kind, None, recipe.grid, ids=recipe.ids)
        return InMemory(f"{recipe.kind}-{uuid4().hex}", "", [block.table | block.other for block in blocks], bare)

    def remembered(self, recipe: Recipe, work: Callable[[], Facts]) -> Facts:
        self._stages += 1
        return work()

    def scratch(self) -> AbstractContextManager[Scratch]:
        return nullcontext(Scratch())

    def _digests(self, kind: str, makers: Sequence[Callable[[], Block]]) -> list[str]:
        return []

    def stage_counts(self) -> dict[str, int]:
        return {"computed": self._stages, "reused": 0}
