"""Where the vector of each id lies, as columns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from evalframe.formats.embeddings.storage import Storage, VectorReader, Wanted
from evalframe.formats.files import Content, whole_content

SCHEMA = {"id": pl.String, "storage": pl.Int64, "start": pl.Int64, "size": pl.Int64, "dimension": pl.Int64}


class Entry(NamedTuple):
    id: str
    storage: Storage
    start: int
    size: int
    dimension: int


@dataclass(frozen=True)
class Catalog:
    """`table` has an Entry's columns, with a number for the storage. `lists` are further files that gave the ids."""

    table: pl.DataFrame
    storages: Sequence[Storage]
    lists: Sequence[Path] = ()

    @classmethod
    def of_entries(cls, entries: Iterable[Entry]) -> Self:
        numbers: dict[Storage, int] = {}
        rows = [(name, numbers.setdefault(storage, len(numbers)), *place) for name, storage, *place in entries]
        return cls(pl.DataFrame(rows, SCHEMA, orient="row"), list(numbers))

    @classmethod
    def of_columns(
        cls, ids: pl.Series, storage: Storage, starts: np.ndarray, size: int | np.ndarray, dimension: int | np.ndarray
    ) -> Self:
        columns = [ids, *np.broadcast_arrays(0, starts, size, dimension)]
        return cls(pl.DataFrame(dict(zip(SCHEMA, columns, strict=True)), SCHEMA), [storage])

    @classmethod
    def joined(cls, catalogs: Sequence[Self]) -> Self:
        numbers: dict[Storage, int] = {}
        tables = [pl.DataFrame(schema=SCHEMA)]
        for one in catalogs:
            renumbered = pl.Series("storage", [numbers.setdefault(own, len(numbers)) for own in one.storages], pl.Int64)
            tables.append(one.table.with_columns(renumbered.gather(one.table["storage"])))
        return cls(pl.concat(tables, rechunk=True), list(numbers), [path for one in catalogs for path in one.lists])

    @property
    def ids(self) -> pl.Series:
        return self.table["id"]

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, table=self.table[rows])

    def identity(self) -> object:
        """The content of the files, and each row's place in them, wherever the files lie."""
        used, numbers = np.unique(self.table["storage"].to_numpy(), return_inverse=True)
        storages = [self.storages[number] for number in used.tolist()]
        contents = {path: whole_content(path) for path in {one.path for one in storages}}
        arrays = [(contents[one.path], one.dtype, one.name) for one in storages]
        places = [numbers, *(self.table[name].to_numpy() for name in ("start", "size"))]
        return arrays, places, [Content(path) for path in self.lists]

    def readers(self, blocks: Sequence[slice], dimension: int) -> list[VectorReader]:
        """For each block of rows, what reads their float32 vectors in any process."""
        columns = [self.table[name].to_numpy() for name in ("storage", "start", "size")]
        shares = defaultdict(list)
        for block, rows in enumerate(blocks):
            numbers, starts, sizes = (column[rows] for column in columns)
            order = np.lexsort((starts, numbers))
            for here in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
                shares[int(numbers[here[0]])].append((block, here, Wanted(starts[here], sizes[here])))
        pieces: list[list[tuple[np.ndarray, VectorReader]]] = [[] for _ in blocks]
        for number, own in shares.items():
            readers = self.storages[number].readers([wanted for *_, wanted in own], dimension)
            for (block, here, _), reader in zip(own, readers, strict=True):
                pieces[block].append((here, reader))
        return [partial(_assembled, one, dimension) for one in pieces]


def _assembled(pieces: Sequence[tuple[np.ndarray, VectorReader]], dimension: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        if len(pieces) == 1 and (np.diff(pieces[0][0]) == 1).all():
            return np.require(pieces[0][1](), np.float32, "W")
        vectors = np.empty((sum(len(here) for here, _ in pieces), dimension), np.float32)
        for here, reader in pieces:
            vectors[here] = reader()
    return vectors
