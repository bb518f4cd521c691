"""The bytes of the store: Zarr 3 metadata and chunks, and the store's own checksummed JSON.

A chunk is the array's little-endian bytes followed by their CRC-32C, which are Zarr's `bytes` and
`crc32c` codecs. They are read here and not through zarr, which takes a missing chunk for a valid one.
Nor does zarr write the metadata: that took longer than a small job's work. The tests hold it to zarr's.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np
import polars as pl

CRC_BYTES = 4
IDS_PER_CHUNK = 1 << 18  # they are read through Python strings, a chunk at a time
CHECKSUM = {"name": "crc32c"}
FILL_VALUES = {"f": "NaN", "c": [0.0, 0.0], "i": 0, "u": 0, "b": False, "T": ""}  # by NumPy's kinds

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
    members, id_chunks = {name: _array_metadata(spec) for name, spec in arrays.items()}, {}
    for name, values in ids.items():
        size = min(len(values), IDS_PER_CHUNK)
        members[name] = _array_metadata(ArraySpec((len(values),), (size,), "T", [name]))
        for number, start in enumerate(range(0, len(values), IDS_PER_CHUNK)):
            id_chunks[f"{name}/{chunk_name(number, 1)}"] = _encoded_ids(pl.Series(values[start : start + size]), size)
    group: dict[str, Any] = {"attributes": {}, "zarr_format": 3, "node_type": "group"}
    if ids:  # xarray wants it, though the format does not define it
        group["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": members}
    documents = {"zarr.json": group} | {f"{name}/zarr.json": one for name, one in members.items()}
    return {path: json.dumps(one).encode() for path, one in documents.items()} | id_chunks


def _array_metadata(spec: ArraySpec) -> dict[str, Any]:
    dtype = np.dtype(spec.dtype)
    order = {"configuration": {"endian": "little"}} if dtype.itemsize > 1 else {}
    is_text = dtype.kind == "T"
    name = "string" if is_text else dtype.name if dtype.kind in FILL_VALUES else f"r{8 * dtype.itemsize}"  # raw bits
    return {
        "shape": spec.shape,
        "data_type": name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [max(size, 1) for size in spec.chunks]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": FILL_VALUES.get(dtype.kind, [0] * dtype.itemsize),
        "codecs": [{"name": "vlen-utf8", "configuration": {}} if is_text else {"name": "bytes", **order}, CHECKSUM],
        "attributes": {},
        **({"dimension_names": spec.dimensions} if spec.dimensions else {}),
        "zarr_format": 3,
        "node_type": "array",
        "storage_transformers": [],
    }


def _encoded_ids(ids: pl.Series, size: int) -> bytes:
    """Zarr's `vlen-utf8` codec: the count, then each id after its length. No id becomes a Python object."""
    ids = ids.extend_constant("", size - len(ids))
    lengths = ids.str.len_bytes().to_numpy()
    payload = bytearray(size.to_bytes(4, "little") + bytes(4) + ids.str.join("\0" * 4).cast(pl.Binary).item())
    at_every_byte = np.ndarray(len(payload) - 3, "<u4", payload, strides=(1,))
    at_every_byte[np.cumsum(lengths + 4, dtype=np.int64) - lengths] = lengths
    return (encoded := bytes(payload)) + crc(encoded).to_bytes(CRC_BYTES, "little")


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
    except ValueError, KeyError, TypeError:
        return None
    return content if seal(content) == sealed else None
