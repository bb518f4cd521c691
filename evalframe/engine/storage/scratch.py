"""Where the passes of one piece of work leave arrays for each other."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import google_crc32c
import numpy as np
import polars as pl
from cachetools import LRUCache

from evalframe.engine.storage.artifact import CACHE_BYTES, cached_per_process
from evalframe.engine.storage.chunks import CRC_BYTES, as_bytes
from evalframe.engine.storage.locations import Location, folder_at
from evalframe.formats.files import Reader
from evalframe.formats.numbering import HashIndex, Lookup
from evalframe.stage import Arrays
from evalframe.support.processes import this_process

PIECE_ROWS = 1 << 20
SAMPLE_ROWS = 2048
IDS_CACHED_BYTES = 128 << 20  # one longer list stays too
PAGE_BYTES = 1 << 14  # the least that is read and checked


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


class Extent(NamedTuple):
    """Where an array lies in a file, in bytes. After it come the checksums of its first 0, 1, 2... pages."""

    offset: int
    size: int
    checksum: int


@dataclass(frozen=True, eq=False)
class Spilled(Held):
    """The same in one file, which only its maker writes. `content` has empty arrays of the right types."""

    folder: Location
    file: str
    extents: Mapping[str, Extent]

    def __hash__(self) -> int:
        return hash(self.file)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spilled) and other.file == self.file

    def view(self, name: str) -> np.ndarray:
        (offset, size, _), empty = self.extents[name], super().view(name)
        if not (size and isinstance(self.folder, Path)):
            return _downloaded(self, name)
        _check_once(self, name)
        return np.memmap(self.folder / self.file, empty.dtype, "r", offset, (size // empty.itemsize,))

    def read(self, names: Sequence[str], rows: slice = slice(None)) -> Arrays:
        arrays = {}
        for name in names:
            dtype = super().view(name).dtype
            start, stop, _ = rows.indices(self.extents[name].size // dtype.itemsize)
            arrays[name] = self.checked_bytes(name, start * dtype.itemsize, stop * dtype.itemsize).view(dtype)
        return arrays

    def checked_bytes(self, name: str, start: int, stop: int) -> np.ndarray:
        if start >= stop:
            return np.empty(0, np.uint8)
        offset, size, whole = self.extents[name]
        first, last = start // PAGE_BYTES, -(-stop // PAGE_BYTES)
        low, high = first * PAGE_BYTES, min(last * PAGE_BYTES, size)
        before, after = (0, whole) if high - low == size else _page_sums(self, name)[[first, last]].tolist()
        if google_crc32c.extend(before, data := self.fetch(offset + low, high - low)) != after:
            raise self._damage()
        return data[start - low : stop - low]

    def fetch(self, offset: int, size: int) -> np.ndarray:
        if not folder_at(self.folder).read_into(self.file, data := np.empty(size, np.uint8), offset):
            raise self._damage()
        return data

    def _damage(self) -> OSError:
        return OSError(f"{self.folder / self.file} does not read back as written. Check the disk, and run again.")

    def ids(self, name: str) -> pl.Series:
        return pl.read_ipc(self.read([name])[name].tobytes()).to_series()


@cached_per_process(LRUCache(CACHE_BYTES // 16, lambda sums: min(sums.nbytes + 1024, CACHE_BYTES // 16)))
def _page_sums(held: Spilled, name: str) -> np.ndarray:
    offset, size, _ = held.extents[name]
    return held.fetch(offset + size, CRC_BYTES * (-(-size // PAGE_BYTES) + 1)).view("<u4")


@cached_per_process(LRUCache(1024))
def _check_once(held: Spilled, name: str) -> None:
    size, step = held.extents[name].size, 256 * PAGE_BYTES
    for start in range(0, size, step):
        held.checked_bytes(name, start, min(start + step, size))


@cached_per_process(LRUCache(CACHE_BYTES // 2, lambda array: min(array.nbytes + 1024, CACHE_BYTES // 12)))
def _downloaded(held: Spilled, name: str) -> np.ndarray:
    array = held.read([name])[name]
    array.flags.writeable = False
    return array


@dataclass(frozen=True)
class HeldLookup:
    """A `Lookup` that a process loads once. Its `HashIndex` alone serves for ids that are sure to be known."""

    held: Held

    @classmethod
    def of(cls, scratch: "Scratch", known: pl.Series, with_ids: bool = True) -> "HeldLookup":
        lookup = Lookup.of(known)
        return cls(scratch.hold(vars(lookup.index) | ({"known": lookup.known} if with_ids else {})))

    @property
    def index(self) -> HashIndex:
        return HashIndex(*(self.held.view(one.name) for one in fields(HashIndex)))

    def places(self, ids: pl.Series) -> np.ndarray:
        known = _loaded_ids(self.held, "known") if isinstance(self.held, Spilled) else self.held.ids("known")
        return Lookup(known, self.index).places(ids)


@cached_per_process(LRUCache(IDS_CACHED_BYTES, lambda ids: min(ids.estimated_size(), IDS_CACHED_BYTES // 2 + 1)))
def _loaded_ids(held: Spilled, name: str) -> pl.Series:
    return held.ids(name)


@dataclass(frozen=True)
class Scratch:
    """With no folder, all stays in memory."""

    folder: Location | None = None

    def hold(self, content: Mapping[str, np.ndarray | pl.Series]) -> Held:
        if not self.folder:
            return Held(content)
        file, empties, extents = uuid4().hex, {}, {}

        def parts() -> Iterator[memoryview]:
            offset = 0
            for name, values in content.items():
                if isinstance(values, pl.Series):
                    values.to_frame().write_ipc(buffer := io.BytesIO())
                    values = np.frombuffer(buffer.getbuffer(), np.uint8)
                data = as_bytes(np.ascontiguousarray(values))
                pages = (data[at : at + PAGE_BYTES] for at in range(0, len(data), PAGE_BYTES))
                sums = np.fromiter(accumulate(pages, google_crc32c.extend, initial=0), "<u4")
                empties[name], extents[name] = np.empty(0, values.dtype), Extent(offset, len(data), int(sums[-1]))
                padding = bytes(-(len(data) + sums.nbytes) % 8)  # keeps a mapped array aligned
                offset += len(data) + sums.nbytes + len(padding)
                yield from (data.data, as_bytes(sums).data, memoryview(padding))

        folder_at(self.folder).create(file, parts())
        return Spilled(empties, self.folder, file, extents)

    def park(self, data: bytes) -> Reader:
        return partial(_parked, self.hold({"bytes": np.frombuffer(data, np.uint8)}))


def _parked(held: Held) -> bytes:
    return held.read(["bytes"])["bytes"].tobytes()


@contextmanager
def scratch_folder(store: Location) -> Iterator[Scratch]:
    """Its name tells a cleaner whose it is."""
    folder = store / f"scratch-{this_process()}-{uuid4().hex}"
    folder_at(folder).make()
    try:
        yield Scratch(folder)
    finally:
        with suppress(OSError):
            folder_at(folder).clear()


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
