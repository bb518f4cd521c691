"""Writing artifacts: one folder per key, filled block by block and closed by a manifest.

An attempt at a block writes into a folder of its own, with a record of what it wrote. Renaming that
folder to `blocks/N` commits it, and fails if another attempt came first. The winner's files then move
to their places, a step that any process can finish. So each stored object has one writer.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import google_crc32c
import numpy as np
import polars as pl

from evalframe.engine.artifact import MANIFEST, TABLE, Artifact, Damaged
from evalframe.engine.chunks import (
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
from evalframe.errors import InputError
from evalframe.formats.files import STORE_MARKER, replacing
from evalframe.settings import Settings
from evalframe.stage import Arrays

FORMAT = 1
RECORD = "record.json"
METADATA = "metadata"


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


def open_store(location: str | Path) -> Path:
    if "://" in str(location).removeprefix("file://"):
        raise InputError(f"The store must be a folder that every worker sees, not {location}.")
    root = Path(str(location).removeprefix("file://")).expanduser().resolve()
    try:
        if not (root / STORE_MARKER).exists():
            with replacing(root / STORE_MARKER) as marker:
                marker.write_text(json.dumps({"format": FORMAT}))
        found = json.loads((root / STORE_MARKER).read_text())["format"]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot use {root} as the store: {error}.") from error
    if found != FORMAT:
        raise InputError(f"{root} has store format {found}, and this evalframe reads {FORMAT}. Upgrade it.")
    return root


def fingerprint(inputs: Any) -> str:
    """A hash of plain values, of whatever has an `identity`, and of artifacts and arrays (by their content)."""

    def plain(value: Any) -> Any:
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

    return hashlib.sha256(json.dumps([FORMAT, inputs], default=plain, sort_keys=True).encode()).hexdigest()[:32]


def write_block(folder: Path, index: int, grid: Grid, block: Block, cpu_seconds: float) -> None:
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
    _commit(folder, str(index), record, payloads, {f"block-{index}.zarr/{at}": raw for at, raw in metadata.items()})


def _commit(
    folder: Path,
    name: str,
    record: dict[str, Any],
    chunks: Mapping[str, tuple[np.ndarray, int]],
    whole_files: Mapping[str, bytes],
) -> None:
    """Store chunks (payload, bytes of padding) and other files as one block, unless it exists."""
    objects: dict[str, dict[str, int]] = {}
    with _scratch(folder) as attempt:
        attempt.mkdir(parents=True)
        contents = {path: _chunk_parts(*chunk) for path, chunk in chunks.items()}
        contents |= {path: ([raw], crc(raw)) for path, raw in whole_files.items()}
        for number, (path, (parts, checksum)) in enumerate(contents.items()):
            with (attempt / str(number)).open("wb") as file:
                file.writelines(parts)
            status = (attempt / str(number)).stat()
            objects[path] = {"checked": len(parts[0]), "crc32c": checksum}
            objects[path] |= {"size": status.st_size, "modified_ns": status.st_mtime_ns}
        (attempt / RECORD).write_bytes(seal(record | {"objects": objects}))
        try:
            attempt.rename(folder / "blocks" / name)
        except OSError:
            if not (folder / "blocks" / name).exists():
                raise
    _settled_record(folder, name)


def _chunk_parts(payload: np.ndarray, padding: int) -> tuple[list[Any], int]:
    """A chunk's pieces, and the checksum of its payload."""
    checksum, zeros = crc(payload), bytes(padding)
    return [payload, zeros, google_crc32c.extend(checksum, zeros).to_bytes(CRC_BYTES, "little")], checksum


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    path = folder / "blocks" / f"attempt-{uuid4().hex}"
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _settled_record(folder: Path, name: str) -> dict[str, Any] | None:
    """A committed block's record, once its files are in their places."""
    committed = folder / "blocks" / name
    record = unseal(committed / RECORD)
    for number, path in enumerate(record["objects"] if record else ()):
        if (committed / str(number)).exists():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # another process moved it first
                (committed / str(number)).replace(folder / path)
    return record


def _is_intact(folder: Path, record: dict[str, Any], thorough: bool) -> bool:
    """Unless `thorough`, a file with its recorded size and time passes; it is still checked when read."""
    for path, stored in record["objects"].items():
        try:
            status = (folder / path).stat()
            if status.st_size != stored["size"]:
                return False
            if thorough or status.st_mtime_ns != stored["modified_ns"]:
                content = np.fromfile(folder / path, np.uint8)
                payload, rest = content[: stored["checked"]], content[stored["checked"] :].tobytes()
                parts, checksum = _chunk_parts(payload, max(len(rest) - CRC_BYTES, 0))
                if checksum != stored["crc32c"] or rest not in (b"", b"".join(parts[1:])):
                    return False
        except FileNotFoundError:
            return False
    return True


def _intact_record(folder: Path, name: str, thorough: bool) -> dict[str, Any] | None:
    """A block's record if all of the block is there. What is left of a damaged one is withdrawn."""
    if not (folder / "blocks" / name).exists():
        return None
    record = _settled_record(folder, name)
    if record and _is_intact(folder, record, thorough):
        return record
    (folder / MANIFEST).unlink(missing_ok=True)
    with _scratch(folder) as withdrawn, suppress(FileNotFoundError):
        (folder / "blocks" / name).rename(withdrawn)
    return None


def finished(folder: Path) -> Artifact | None:
    manifest = unseal(folder / MANIFEST)
    if manifest and all(_is_intact(folder, one, False) for one in [*manifest["blocks"], manifest["metadata"]]):
        return Artifact(str(folder), manifest["digest"])
    return None


def missing_blocks(folder: Path, count: int) -> list[int]:
    return [index for index in range(count) if not _intact_record(folder, str(index), thorough=False)]


def withdraw_damage(folder: Path) -> None:
    """Checksum every block and withdraw those that fail, so that they are computed again."""
    (folder / MANIFEST).unlink(missing_ok=True)
    for block in folder.glob("blocks/*"):
        if not block.name.startswith("attempt-"):
            _intact_record(folder, block.name, thorough=True)


def finish(folder: Path, grid: Grid, ids: Ids) -> Artifact:
    """Write the table's metadata, without which Zarr cannot open it, and then the manifest."""
    blocks = [_settled_record(folder, str(index)) for index in range(len(grid.slices()))]
    records = [record for record in blocks if record]
    if len(records) < len(blocks):
        raise Damaged(str(folder))
    if not _intact_record(folder, METADATA, thorough=False):
        specs = {
            name: _table_spec(name, array, grid)
            for name, array in records[0]["arrays"].items()
            if array["path"].startswith(TABLE)
        }
        objects = zarr_objects(specs, ids) if specs else {}
        _commit(folder, METADATA, {}, {}, {f"{TABLE}/{path}": raw for path, raw in objects.items()})
    if not (metadata := _settled_record(folder, METADATA)):
        raise Damaged(str(folder))
    checksums = [[stored["crc32c"] for path, stored in one["objects"].items() if "/c/" in path] for one in records]
    digest = fingerprint([folder.name, checksums])
    manifest = {"format": FORMAT, "digest": digest, **vars(grid), "blocks": records, "metadata": metadata}
    with replacing(folder / MANIFEST) as path:
        path.write_bytes(seal(manifest))
    return Artifact(str(folder), digest)


def _table_spec(name: str, array: dict[str, Any], grid: Grid) -> ArraySpec:
    tail = tuple(array["shape"][1:])
    dimensions = [grid.dimension, *(f"{name}_{axis}" for axis in range(1, len(tail) + 1))]
    if name in ("vectors", "weights"):
        dimensions[1] = "dimension"
    return ArraySpec((grid.rows, *tail), (grid.block_rows, *tail), array["dtype"], dimensions)
