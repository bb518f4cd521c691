"""Reading a finished artifact. Every read is checked against the completion manifest."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import wraps
from threading import Condition
from typing import Any, cast

import numpy as np
import polars as pl
from cachetools import LRUCache, cached
from cachetools.keys import hashkey

from evalframe.engine.storage.chunks import as_bytes, crc, decode_ids, unseal
from evalframe.engine.storage.folders import Folder
from evalframe.engine.storage.locations import folder_at, locate
from evalframe.stage import Arrays

MANIFEST = "manifest.json"
TABLE = "table.zarr"
VIEW_BYTES = 16  # of each string in Polars, beside its text
CACHE_BYTES = 384 << 20  # the blocks that a process keeps loaded between tasks

_caches: list[tuple[LRUCache, Condition]] = []


class Damaged(Exception):
    """Part of the artifact in `folder` is missing or is not what was written."""

    @property
    def folder(self) -> str:
        return self.args[0]


@dataclass(frozen=True)
class Artifact:
    """A reference to a stored result, small enough to send with every task.

    Table arrays have one row per item and one chunk per block. A block's other arrays have any length.
    """

    folder: str
    digest: str

    @property
    def manifest(self) -> dict[str, Any]:
        return _manifest(self)

    @property
    def rows(self) -> int:
        return self.manifest["rows"]

    @property
    def block_rows(self) -> int:
        return self.manifest["block_rows"]

    @property
    def block_count(self) -> int:
        return len(self.manifest["blocks"])

    @property
    def cpu_seconds(self) -> float:
        return sum(record["cpu_seconds"] for record in self.manifest["blocks"])

    @property
    def unusable(self) -> dict[str, str]:
        return {utt: why for record in self.manifest["blocks"] for utt, why in record["unusable"].items()}

    def __contains__(self, name: str) -> bool:
        """Whether it has an array, or ids, of this name."""
        return name in self.array_names or name in self.id_names

    @property
    def array_names(self) -> list[str]:
        return list(self.manifest["blocks"][0]["arrays"])

    @property
    def id_names(self) -> list[str]:
        return [path.split("/")[1] for path in self.manifest["metadata"]["objects"] if path.endswith("/c/0")]

    def row_bytes(self, name: str) -> int:
        stored = self.manifest["blocks"][0]["arrays"][name]
        return int(np.prod(stored["shape"][1:])) * np.dtype(stored["dtype"]).itemsize

    def read(self, name: str, blocks: Iterable[int] | None = None) -> np.ndarray:
        """One array of some blocks, or of all, joined along its first axis."""
        records = [self.manifest["blocks"][at] for at in (range(self.block_count) if blocks is None else blocks)]
        parts = [record["arrays"][name] for record in records]
        joined = np.empty((sum(part["shape"][0] for part in parts), *parts[0]["shape"][1:]), parts[0]["dtype"])
        start = 0
        for record, part in zip(records, parts, strict=True):
            rows = joined[start : start + part["shape"][0]]
            start += len(rows)
            if rows.size:
                self._read_into(as_bytes(rows), part["path"], record["objects"][part["path"]])
        return joined

    def arrays(self, blocks: Iterable[int] | None = None) -> Arrays:
        blocks = None if blocks is None else list(blocks)
        return {name: self.read(name, blocks) for name in self.array_names}

    def shared(self, blocks: range | None = None) -> Arrays:
        """Like `arrays`, but read once per process and not writable."""
        return _shared(self, blocks)

    def span(self, start: int, stop: int) -> tuple[Arrays, int]:
        """The shared arrays of the blocks that hold rows `start` to `stop`, and the first row's place there."""
        first, offset = divmod(start, self.block_rows)
        return self.shared(range(first, -(-min(stop, self.rows) // self.block_rows))), offset

    def take(self, name: str, rows: np.ndarray) -> np.ndarray:
        """The given rows of a table array."""
        block_of, within = np.divmod(rows, self.block_rows)
        if len(rows) == self.block_rows and block_of[0] == block_of[-1] and isinstance(as_slice(rows), slice):
            return self.read(name, [int(block_of[0])])  # a whole block is seldom asked for again soon
        taken = self._empty(name, len(rows))
        for block, here in grouped(block_of):
            taken[as_slice(here)] = self.shared(range(block, block + 1))[name][as_slice(within[here])]
        return taken

    def _empty(self, name: str, rows: int) -> np.ndarray:
        stored = self.manifest["blocks"][0]["arrays"][name]
        return np.empty((rows, *stored["shape"][1:]), stored["dtype"])

    def dtype(self, name: str) -> np.dtype:
        return self._empty(name, 0).dtype

    def ids(self, name: str) -> list[str]:
        return self.names(name).to_list()

    def names(self, name: str) -> pl.Series:
        return _names(self, name).clone()

    def _read_names(self, name: str) -> pl.Series:
        objects, folder = self.manifest["metadata"]["objects"], f"{TABLE}/{name}"

        def content(path: str) -> bytes:
            self._read_into(data := np.empty(objects[path]["checked"], np.uint8), path, objects[path])
            return data.tobytes()

        metadata, chunks = content(f"{folder}/zarr.json"), sum(path.startswith(f"{folder}/c/") for path in objects)
        return decode_ids(metadata, (content(f"{folder}/c/{number}") for number in range(chunks)))

    def _read_into(self, target: np.ndarray, path: str, stored: dict[str, int]) -> None:
        if not _folder(self.folder).read_into(path, target) or crc(target) != stored["crc32c"]:
            raise Damaged(self.folder)


def _folder(address: str) -> Folder:
    return folder_at(locate(address))


def as_slice(places: np.ndarray) -> np.ndarray | slice:
    """A slice, if the places are consecutive, saves a copy."""
    return slice(places[0], places[-1] + 1) if (np.diff(places) == 1).all() else places


def grouped(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct key in rising order, with the places that hold it."""
    order = np.argsort(keys, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
        yield int(keys[places[0]]), places


def _size(arrays: Arrays) -> int:
    # Even a value past the budget has to stay, or every task would read it again.
    return min(sum(array.nbytes for array in arrays.values()), CACHE_BYTES // 2)


def cached_per_process[Function: Callable[..., Any]](
    cache: LRUCache, key: Callable[..., Any] = hashkey
) -> Callable[[Function], Function]:
    """Cache a loader until the run ends. Threads that want the same value wait for one of them to load it."""
    _caches.append((cache, condition := Condition()))
    return cast("Callable[[Function], Function]", cached(cache, key, condition=condition))


def last_per_process[Function: Callable[..., Any]](load: Function) -> Function:
    """Cache one value, which goes before the next is loaded: each may take most of a worker's memory."""
    cache: LRUCache = LRUCache(1)
    _caches.append((cache, condition := Condition()))

    @cached(cache, condition=condition)
    @wraps(load)
    def loaded(*arguments: Any) -> Any:
        with condition:
            cache.clear()
        return load(*arguments)

    return cast("Function", loaded)


def forget_loaded() -> None:
    for cache, condition in _caches:
        with condition:
            cache.clear()


@cached_per_process(LRUCache(512))
def _manifest(artifact: Artifact) -> dict[str, Any]:
    manifest = unseal(_folder(artifact.folder).read(MANIFEST))
    if manifest is None or manifest["digest"] != artifact.digest:
        raise Damaged(artifact.folder)
    return manifest


@cached_per_process(LRUCache(CACHE_BYTES // 4, lambda ids: ids.estimated_size() + VIEW_BYTES * len(ids)))
def _names(artifact: Artifact, name: str) -> pl.Series:
    return artifact._read_names(name)


@cached_per_process(LRUCache(CACHE_BYTES, _size))
def _shared(artifact: Artifact, blocks: range | None) -> Arrays:
    arrays = artifact.arrays(blocks)
    for array in arrays.values():
        array.flags.writeable = False
    return arrays
