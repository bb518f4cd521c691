"""Tables that are not stored: a block is computed whenever it is read."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.store import Grid


@dataclass(frozen=True)
class Computed(Artifact):
    """`columns` has each column's type and what makes a block of it. Any ids are those of the stored `source`."""

    grid: Grid = field(compare=False)
    columns: Mapping[str, tuple[type, Callable[[int], np.ndarray]]] = field(compare=False)
    source: Artifact | None = field(default=None, compare=False)

    @property
    def manifest(self) -> dict[str, Any]:
        arrays = {name: {"shape": [self.grid.block_rows], "dtype": one} for name, (one, _) in self.columns.items()}
        return {**vars(self.grid), "blocks": [{"arrays": arrays}] * -(-self.grid.rows // self.grid.block_rows)}

    @property
    def id_names(self) -> list[str]:
        return self.source.id_names if self.source else []

    def names(self, name: str) -> pl.Series:
        assert self.source
        return self.source.names(name)

    def read(self, name: str, blocks: Iterable[int] | None = None) -> np.ndarray:
        parts = [self.columns[name][1](at) for at in (range(self.block_count) if blocks is None else blocks)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
