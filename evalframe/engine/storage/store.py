"""Writing artifacts: one folder per key, filled block by block and closed by a manifest.

An attempt at a block commits its files with a record of what it wrote, which fails if another attempt came
first. The manifest is made of the records that won. How a commit is done is the `Folder`'s affair.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from pathlib import Path
from threading import Lock
from typing import Any

import google_crc32c
import numpy as np
import polars as pl
from cachetools import LRUCache

from evalframe.engine.storage.artifact import MANIFEST, TABLE, Artifact, Damaged
from evalframe.engine.storage.chunks import (
    CRC_BYTES,
    IDS_PER_CHUNK,
    ArraySpec,
    Ids,
    as_bytes,
    chunk_name,
    crc,
    seal,
    unseal,
    zarr_objects,
)
from evalframe.engine.storage.folders import Folder, Stamp, record_name
from evalframe.engine.storage.locations import Location, folder_at, locate
from evalframe.errors import InputError
from evalframe.formats.files import STORE_MARKER, Content
from evalframe.formats.stamps import Stamps, require_unchanged, stamps_of
from evalframe.settings import Settings
from evalframe.stage import Arrays

FORMAT = 1
METADATA = "metadata"
TRACKED = "tracked"  # in the records of the releases whose runs note what they refer to

_hashed_files: LRUCache[str, Stamps] = LRUCache(4096)  # by fingerprint, as they were before they were hashed
_hashed_lock = Lock()


@dataclass(frozen=True)
class Block:
    """A task's result: arrays with a row per item, arrays of any length, and the items that failed."""

    table: Arrays = field(default_factory=dict)
    other: Arrays = field(default_factory=dict)
    unusable: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Grid:
    """How an artifact's items, along `dimension`, fall into blocks. It follows from the data alone."""

    dimension: str = "item"
    rows: int = 1
    block_rows: int = 1

    @classmethod
    def even(cls, dimension: str, rows: int, most: int) -> "Grid":
        """Blocks of at most `most` rows that are as equal as can be."""
        return cls(dimension, rows, -(-rows // -(-rows // max(most, 1))))

    def slices(self) -> list[slice]:
        return [slice(at, min(at + self.block_rows, self.rows)) for at in range(0, self.rows, self.block_rows)]


def open_store(location: str | Location, to_write: bool = True) -> Location:
    """Only a store that is opened `to_write` is made if it is not there."""
    root = locate(location)
    root = root.expanduser().resolve() if isinstance(root, Path) else root
    folder = folder_at(root)
    try:
        if (marker := folder.read(STORE_MARKER)) is None:
            if not to_write:
                raise InputError(f"{root} is neither a store nor a run's folder: it has no {STORE_MARKER}.")
            folder.write(STORE_MARKER, marker := json.dumps({"format": FORMAT}).encode())
        if (found := json.loads(marker)["format"]) != FORMAT:
            raise InputError(f"{root} has store format {found}, and this evalframe reads {FORMAT}. Upgrade it.")
        if to_write:
            folder.require_safe_commits(STORE_MARKER, marker)
    except OSError as error:
        raise InputError(f"Cannot use {root} as the store: {error}." if error.errno else str(error)) from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{root / STORE_MARKER} is damaged. Delete that file, and run again.") from error
    return root


def fingerprint(inputs: Any) -> str:
    """A hash of plain values, of whatever has an `identity`, and of artifacts and arrays (by their content)."""
    files: dict[str, Any] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, Content) and not value.path.is_dir():
            files.update({**stamps_of([value.path.absolute()]), **files})
        if isinstance(value, Artifact):
            return value.digest
        if hasattr(value, "identity"):
            return value.identity()
        if isinstance(value, pl.Series):
            parts = (value.slice(at, IDS_PER_CHUNK) for at in range(0, len(value), IDS_PER_CHUNK))
            return [hashlib.sha256(part.to_frame("id").write_json().encode()).hexdigest() for part in parts]
        if isinstance(value, Path | Settings):
            return repr(value)
        if isinstance(value, np.ndarray):
            return value.dtype.str, value.shape, hashlib.sha256(as_bytes(value).data).hexdigest()
        return vars(value)

    key = hashlib.sha256(json.dumps([FORMAT, inputs], default=plain, sort_keys=True).encode()).hexdigest()[:32]
    if files:
        with _hashed_lock:
            _hashed_files[key] = files
    return key


def write_block(folder: Location, index: int, grid: Grid, block: Block, cpu_seconds: float) -> None:
    """Refused if this process made the folder's key from a file that has changed since."""
    with _hashed_lock:
        hashed = _hashed_files.get(folder.name.rpartition("-")[2], {})
    require_unchanged(hashed)
    arrays, payloads, specs = {}, {}, {}
    for name, array in [*block.table.items(), *block.other.items()]:
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        if name in block.table:
            path = f"{TABLE}/{name}/{chunk_name(index, array.ndim)}"
            padding = (grid.block_rows - len(array)) * array[:1].nbytes
        else:
            path, padding = f"block-{index}.zarr/{name}/{chunk_name(0, array.ndim)}", 0
            specs[name] = ArraySpec(array.shape, array.shape, array.dtype.str)
        arrays[name] = {"path": path, "shape": array.shape, "dtype": array.dtype.str}
        if array.size:
            payloads[path] = as_bytes(array), padding
    record = {"arrays": arrays, "unusable": dict(block.unusable), "cpu_seconds": cpu_seconds}
    metadata = zarr_objects(specs, {}) if specs else {}
    whole_files = {f"block-{index}.zarr/{at}": raw for at, raw in metadata.items()}
    _commit(folder_at(folder), str(index), record, payloads, whole_files)


def _commit(
    folder: Folder,
    name: str,
    record: dict[str, Any],
    chunks: Mapping[str, tuple[np.ndarray, int]],
    whole_files: Mapping[str, bytes],
) -> None:
    """Store chunks (payload, bytes of padding) and other files as one block, unless it exists."""
    contents = {path: _chunk_parts(*chunk) for path, chunk in chunks.items()}
    contents |= {path: ([raw], crc(raw)) for path, raw in whole_files.items()}

    def describe(stamps: Mapping[str, Stamp], further: dict[str, Any]) -> bytes:
        objects = {
            path: {"checked": len(parts[0]), "crc32c": checksum, **stamps[path]}
            for path, (parts, checksum) in contents.items()
        }
        return seal(record | further | {"objects": objects, TRACKED: True})

    folder.commit(name, {path: parts for path, (parts, _) in contents.items()}, describe)


def _chunk_parts(payload: np.ndarray, padding: int) -> tuple[list[Any], int]:
    """A chunk's pieces, and the checksum of its payload."""
    checksum, zeros = crc(payload), bytes(padding)
    return [payload, zeros, google_crc32c.extend(checksum, zeros).to_bytes(CRC_BYTES, "little")], checksum


def _settled_record(folder: Folder, name: str) -> dict[str, Any] | None:
    """A committed block's record, once its files are in their places."""
    if record := unseal(folder.read(record_name(name))):
        folder.settle(name, record)
    return record


def _is_intact(folder: Folder, record: dict[str, Any], thorough: bool) -> bool:
    """Unless `thorough`, a file with its recorded stamp passes; it is still checked when read."""
    for path, stored in record["objects"].items():
        if not (stamp := folder.stamp(path)) or stamp["size"] != stored["size"]:
            return False
        if thorough or not stamp.items() <= stored.items():
            if not folder.read_into(path, content := np.empty(stored["size"], np.uint8)):
                return False
            payload, rest = content[: stored["checked"]], content[stored["checked"] :].tobytes()
            parts, checksum = _chunk_parts(payload, max(len(rest) - CRC_BYTES, 0))
            if checksum != stored["crc32c"] or rest not in (b"", b"".join(parts[1:])):
                return False
    return True


def _intact_blocks(folder: Folder, names: set[str], thorough: bool) -> set[str]:
    """Those of some committed blocks that are all there. What is left of a damaged one is withdrawn."""

    def survives(name: str) -> bool:
        if (record := _settled_record(folder, name)) and _is_intact(folder, record, thorough):
            return True
        folder.delete(MANIFEST)
        folder.withdraw(name)
        return False

    return set(compress(listed := list(names), folder.each(survives, listed)))


def finished(folder: Location) -> Artifact | None:
    files = folder_at(folder)
    manifest = unseal(files.read(MANIFEST))
    if manifest and all(_is_intact(files, one, False) for one in [*manifest["blocks"], manifest["metadata"]]):
        return Artifact(str(folder), manifest["digest"])
    return None


def missing_blocks(folder: Location, count: int) -> list[int]:
    files = folder_at(folder)
    intact = _intact_blocks(files, files.blocks() - {METADATA}, thorough=False)
    return [index for index in range(count) if str(index) not in intact]


def withdraw_damage(folder: Location) -> None:
    """Checksum every block and withdraw those that fail, so that they are computed again."""
    files = folder_at(folder)
    files.delete(MANIFEST)
    _intact_blocks(files, files.blocks(), thorough=True)


def finish(folder: Location, grid: Grid, ids: Ids) -> Artifact:
    """Write the table's metadata, without which Zarr cannot open it, and then the manifest."""
    files = folder_at(folder)
    blocks = files.each(partial(_settled_record, files), list(map(str, range(len(grid.slices())))))
    records = [record for record in blocks if record]
    if len(records) < len(blocks):
        raise Damaged(str(folder))
    if not _intact_blocks(files, files.blocks() & {METADATA}, thorough=False):
        specs = {
            name: _table_spec(name, array, grid)
            for name, array in records[0]["arrays"].items()
            if array["path"].startswith(TABLE)
        }
        objects = zarr_objects(specs, ids) if specs else {}
        _commit(files, METADATA, {}, {}, {f"{TABLE}/{path}": raw for path, raw in objects.items()})
    if not (metadata := _settled_record(files, METADATA)):
        raise Damaged(str(folder))
    checksums = [[stored["crc32c"] for path, stored in one["objects"].items() if "/c/" in path] for one in records]
    digest = fingerprint([folder.name, checksums])
    manifest = {"format": FORMAT, "digest": digest, **vars(grid), "blocks": records, "metadata": metadata}
    files.write(MANIFEST, seal(manifest))
    return Artifact(str(folder), digest)


def _table_spec(name: str, array: dict[str, Any], grid: Grid) -> ArraySpec:
    tail = tuple(array["shape"][1:])
    dimensions = [grid.dimension, *(f"{name}_{axis}" for axis in range(1, len(tail) + 1))]
    if name in ("vectors", "weights"):
        dimensions[1] = "dimension"
    return ArraySpec((grid.rows, *tail), (grid.block_rows, *tail), array["dtype"], dimensions)
