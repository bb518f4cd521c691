"""The Zarr metadata and ids that the store writes itself, against zarr's own."""

import json
import warnings

import numpy as np
import polars as pl
import pytest
import zarr
from zarr.codecs import Crc32cCodec

from evalframe.engine.storage import chunks
from evalframe.engine.storage.chunks import ArraySpec, zarr_objects


def parsed(objects):
    return {path: json.loads(raw) if path.endswith(".json") else raw for path, raw in objects.items()}


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "<i2", "<i4", "<u4", "<i8", "<u8", "<f2", "<f4", "<f8", "<c8"])
@pytest.mark.parametrize("ids", [[], ["a"], ["", "é\0語", "x" * 300, "id1/abc.wav", "-"]])
def test_every_object_is_what_zarr_writes(monkeypatch, dtype, ids):
    monkeypatch.setattr(chunks, "IDS_PER_CHUNK", 2)
    specs = {"table": ArraySpec((5, 3), (2, 3), dtype, ["utt", "dimension"]), "empty": ArraySpec((0,), (0,), dtype)}
    group = zarr.create_group(expected := {})
    for name, spec in specs.items():
        group.create_array(
            name,
            shape=spec.shape,
            chunks=tuple(max(size, 1) for size in spec.chunks),
            dtype=dtype,
            compressors=[Crc32cCodec()],
            fill_value=np.nan if "f" in dtype else None,
            dimension_names=spec.dimensions,
        )
    if ids:
        shape = {"shape": (len(ids),), "chunks": (min(len(ids), 2),), "dimension_names": ["utt"]}
        group.create_array("utt", dtype=str, compressors=[Crc32cCodec()], **shape)[:] = ids
        with warnings.catch_warnings(action="ignore"):
            zarr.consolidate_metadata(expected)
    written = zarr_objects(specs, {"utt": pl.Series(ids)} if ids else {})
    assert parsed(written) == parsed({path: buffer.to_bytes() for path, buffer in expected.items()})
