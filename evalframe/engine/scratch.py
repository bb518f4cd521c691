"""Where the passes of one piece of work leave arrays for each other, and how they regroup them."""

import io
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from uuid import uuid4

import numpy as np
import polars as pl
from cachetools import LRUCache

from evalframe.engine.artifact import cached_per_process
from evalframe.engine.chunks import as_bytes
from evalframe.formats.files import Reader
from evalframe.formats.numbering import Lookup
from evalframe.stage import Arrays

PIECE_ROWS = 1 << 20
SAMPLE_ROWS = 2048
IDS_CACHED_BYTES = 128 << 20  # one longer list stays too


@dataclass(frozen=True)
class Held:
    """Flat arrays and lists of ids, in this process's memory."""

    content: Mapping[str, np.ndarray | pl.Series]

    def __contains__(self, name: str) -> bool:
        return name in self.content

    def view(self, name: str) -> np.ndarray:
        return np.asarray(self.content[name])

    def read(self, names: Sequence[str], rows: slice = slice(None)) -> Arrays:
        return {name: self.view(name)[rows] for name in names}

    def ids(self, name: str) -> pl.Series:
        return pl.Series(self.content[name])


@dataclass(frozen=True, eq=False)
class Spilled(Held):
    """The same in one file, which only its maker writes. `content` has empty arrays of the right types."""

    path: Path
    extents: Mapping[str, tuple[int, int]]

    def __hash__(self) -> int:
        return hash(self.path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spilled) and other.path == self.path

    def view(self, name: str) -> np.ndarray:
        offset, length = self.extents[name]
        empty = super().view(name)
        return np.memmap(self.path, empty.dtype, "r", offset, (length,)) if length else empty

    def read(self, names: Sequence[str], rows: slice = slice(None)) -> Arrays:
        arrays = {}
        with self.path.open("rb") as file:
            for name in names:
                offset, length = self.extents[name]
                start, stop, _ = rows.indices(length)
                array = arrays[name] = np.empty(stop - start, super().view(name).dtype)
                file.seek(offset + start * array.itemsize)
                if file.readinto(as_bytes(array).data) != array.nbytes:
                    raise OSError(f"{self.path} does not read back as written. Check the disk.")
        return arrays

    def ids(self, name: str) -> pl.Series:
        return pl.read_ipc(self.read([name])[name].tobytes()).to_series()


@dataclass(frozen=True)
class HeldLookups:
    """Lookups by name, which a process loads once."""

    held: Held
    seeds: Mapping[str, int]

    @classmethod
    def of(cls, scratch: "Scratch", known: Mapping[str, pl.Series]) -> "HeldLookups":
        lookups = {name: Lookup.of(ids) for name, ids in known.items()}
        content = {
            f"{name}.{part}": getattr(one, part)
            for name, one in lookups.items()
            for part in ("known", "hashes", "order")
        }
        return cls(scratch.hold(content), {name: one.seed for name, one in lookups.items()})

    def places(self, name: str, ids: pl.Series) -> np.ndarray:
        held, key = self.held, f"{name}.known"
        known = _loaded_ids(held, key) if isinstance(held, Spilled) else held.ids(key)
        return Lookup(known, held.view(f"{name}.hashes"), held.view(f"{name}.order"), self.seeds[name]).places(ids)


@cached_per_process(LRUCache(IDS_CACHED_BYTES, lambda ids: min(ids.estimated_size(), IDS_CACHED_BYTES // 2 + 1)))
def _loaded_ids(held: Spilled, name: str) -> pl.Series:
    return held.ids(name)


@dataclass(frozen=True)
class Scratch:
    """With no folder, all stays in memory."""

    folder: Path | None = None

    def hold(self, content: Mapping[str, np.ndarray | pl.Series]) -> Held:
        if not self.folder:
            return Held(content)
        path, empties, extents = self.folder / uuid4().hex, {}, {}
        with path.open("wb") as file:
            for name, values in content.items():
                if isinstance(values, pl.Series):
                    values.to_frame().write_ipc(buffer := io.BytesIO())
                    values = np.frombuffer(buffer.getbuffer(), np.uint8)
                empties[name], extents[name] = np.empty(0, values.dtype), (file.tell(), len(values))
                file.write(as_bytes(np.ascontiguousarray(values)).data)
        return Spilled(empties, path, extents)

    def park(self, data: bytes) -> Reader:
        return partial(_parked, self.hold({"bytes": np.frombuffer(data, np.uint8)}))


def _parked(held: Held) -> bytes:
    return held.read(["bytes"])["bytes"].tobytes()


@contextmanager
def scratch_folder(store: Path) -> Iterator[Scratch]:
    folder = store / f"scratch-{uuid4().hex}"
    folder.mkdir()
    try:
        yield Scratch(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


Slices = Sequence[tuple[Held, slice]]


def collect(piece: Slices, names: Sequence[str]) -> Arrays:
    parts = [run.read(names, rows) for run, rows in piece if rows.stop > rows.start] or [
        piece[0][0].read(names, slice(0))
    ]
    return {
        name: np.concatenate([part[name] for part in parts]) if len(parts) > 1 else parts[0][name] for name in names
    }


def sample_of(values: np.ndarray, share: float) -> np.ndarray:
    """Seeded, and not at even steps, which could fall in with the order of a dense list."""
    return values[np.random.default_rng(0).integers(max(len(values), 1), size=int(np.ceil(len(values) * share)))]


def sample_share(rows: int) -> float:
    return min(SAMPLE_ROWS * (rows // PIECE_ROWS + 1) / max(rows, 1), 1)


def splitters(sample: np.ndarray, rows: int) -> np.ndarray:
    """Distinct values that cut so many rows into pieces of about PIECE_ROWS."""
    pieces = -(-rows // PIECE_ROWS)
    return np.unique(np.sort(sample)[np.arange(1, pieces) * len(sample) // max(pieces, 1)])
