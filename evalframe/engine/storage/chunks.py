"""The bytes of the store: Zarr 3 metadata and chunks, and the store's own checksummed JSON.

A chunk is the array's little-endian bytes followed by their CRC-32C, which are Zarr's `bytes` and
`crc32c` codecs. They are read here and not through zarr, which takes a missing chunk for a valid one.
"""

import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np
import polars as pl

CRC_BYTES = 4
IDS_PER_CHUNK = 1 << 18  # they pass through Python strings, a chunk at a time

Ids = Mapping[str, Sequence[str] | pl.Series]


@dataclass(frozen=True)
class ArraySpec:
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: str
    dimensions: Sequence[str] | None = None


def as_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def crc(data: bytes | np.ndarray) -> int:
    return google_crc32c.value(data)


def chunk_name(leading_index: int, dimensions: int) -> str:
    return "/".join(["c", str(leading_index), *"0" * (dimensions - 1)])


def zarr_objects(arrays: Mapping[str, ArraySpec], ids: Ids) -> dict[str, bytes]:
    """The metadata of a group of arrays, and the whole of its `ids` coordinates, by path."""
    import zarr
    from zarr.codecs import Crc32cCodec

    objects: dict[str, Any] = {}
    group = zarr.create_group(objects)
    checksum = [Crc32cCodec()]
    for name, spec in arrays.items():
        fill = np.nan if np.dtype(spec.dtype).kind == "f" else None
        group.create_array(
            name,
            shape=spec.shape,
            chunks=tuple(max(size, 1) for size in spec.chunks),
            dtype=spec.dtype,
            compressors=checksum,
            fill_value=fill,
            dimension_names=spec.dimensions,
        )
    id_chunks = {}
    for name, values in ids.items():
        size = min(len(values), IDS_PER_CHUNK)
        group.create_array(
            name, shape=(len(values),), chunks=(size,), dtype=str, compressors=checksum, dimension_names=[name]
        )
        for number, start in enumerate(range(0, len(values), IDS_PER_CHUNK)):
            id_chunks[f"{name}/{chunk_name(number, 1)}"] = _encoded_ids(pl.Series(values[start : start + size]), size)
    if ids:
        # xarray wants it, though the format does not define it. catch_warnings is not safe among threads.
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(objects)
    return {path: buffer.to_bytes() for path, buffer in objects.items()} | id_chunks


def _encoded_ids(ids: pl.Series, size: int) -> bytes:
    """Zarr's `vlen-utf8` codec. Through zarr itself, the ids would be converted twice more."""
    from numcodecs import VLenUTF8

    payload = bytes(VLenUTF8().encode(ids.extend_constant("", size - len(ids)).to_numpy()))
    return payload + crc(payload).to_bytes(CRC_BYTES, "little")


def decode_ids(metadata: bytes, chunks: Iterable[bytes]) -> pl.Series:
    from numcodecs import VLenUTF8

    parts = (pl.Series(VLenUTF8().decode(chunk[:-CRC_BYTES]).tolist(), dtype=pl.String) for chunk in chunks)
    return pl.concat(parts, rechunk=True).head(json.loads(metadata)["shape"][0])


def seal(content: Any) -> bytes:
    """JSON that carries the checksum of its content."""
    text = json.dumps(content, separators=(",", ":"))
    return f'{{"crc32c":{crc(text.encode())},"content":{text}}}'.encode()


def unseal(sealed: bytes | None) -> Any:
    """A sealed file's content, or None if it is missing or damaged."""
    try:
        content = json.loads(sealed or b"")["content"]
    except (ValueError, KeyError, TypeError):
        return None
    return content if seal(content) == sealed else None
