"""The arrays in .npy, .npz, HDF5 and Zarr, described without reading their numbers."""

import io
import math
import os
import struct
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from evalframe.errors import InputError
from evalframe.formats.binary_trials import opened_hdf5
from evalframe.formats.embeddings.pairing import Array
from evalframe.formats.embeddings.storage import Chunked, Packed, Storage
from evalframe.formats.files import HEAD_BYTES, opened
from evalframe.formats.limits import UNPACK, check_held

NPY_MAGIC = b"\x93NUMPY"
ZIP_ENTRY = struct.Struct("<26xHH")  # ends with the lengths of the name and the extras, which precede the data
ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
NO_PICKLES = (
    "which is never loaded, since it can run code. Save plain arrays: "
    "numpy.savez(FILE, ids=numpy.array(ids, dtype=str), vectors=matrix)."
)


def npy_array(path: Path) -> Array:
    with opened(path) as file:
        if isinstance(file, io.BufferedReader):
            return _npy(Packed(path, None), file, os.fstat(file.fileno()).st_size)
        shape, _, dtype = _read_header(path, "", file)
        check_held(path, size := file.tell() + abs(math.prod(shape)) * dtype.itemsize, UNPACK)
        file.seek(0)
        data = file.read(size + 1)
    return _npy(Packed(path, None, unpacked=data), io.BytesIO(data), len(data))


@contextmanager
def npz_arrays(path: Path) -> Iterator[list[Array]]:
    arrays = []
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            packed = (one for one in archive.infolist() if one.compress_type != zipfile.ZIP_STORED)
            check_held(path, sum(one.file_size for one in packed), UNPACK)
            for member in archive.infolist():
                if member.filename.endswith(".pkl"):
                    raise InputError(f"{path} holds a pickle, {NO_PICKLES}")
                if (name := member.filename.removesuffix(".npy")) == member.filename:
                    continue
                if member.compress_type == zipfile.ZIP_STORED:
                    file.seek(member.header_offset)
                    start = file.seek(sum(ZIP_ENTRY.unpack(file.read(ZIP_ENTRY.size))), os.SEEK_CUR)
                    arrays.append(_npy(Packed(path, None, name), file, start + member.file_size))
                else:
                    data = archive.read(member)
                    arrays.append(_npy(Packed(path, None, name, data), io.BytesIO(data), len(data)))
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, struct.error) as error:
        raise InputError(f"{path} is cut short, or no .npz file ({error}). Copy or write it again.") from error
    yield arrays


def _read_header(path: Path, name: str, file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        version = np.lib.format.read_magic(file)
        length = file.read(2 if version == (1, 0) else 4)
        shape, by_column, dtype = _npy_header(length, file.read(min(int.from_bytes(length, "little"), HEAD_BYTES)))
    except (ValueError, SyntaxError, TokenError) as error:
        raise InputError(f"{path} is cut short, or no NumPy array ({error}). Copy or write it again.") from error
    if dtype.hasobject:
        raise InputError(f"{path}: {name or 'it'} is an array of objects, a pickle, {NO_PICKLES}")
    return shape, by_column, dtype


def _npy(within: Packed, file: IO[bytes], end: int) -> Array:
    """The array at the file's position, in the bytes that `within` stands for."""
    path, name, unpacked = within.path, within.name, within.unpacked
    shape, by_column, dtype = _read_header(path, name, file)
    start, count = file.tell(), math.prod(shape)
    if start + count * dtype.itemsize > end:
        raise InputError(f"{path} is cut short. Copy or write it again.")
    if start + count * dtype.itemsize < end:
        raise InputError(f"{path} goes on after its first array. Save each array in a file of its own.")

    def values() -> np.ndarray:
        flat = np.frombuffer(unpacked, dtype, count, start) if unpacked else np.fromfile(path, dtype, count, "", start)
        return flat.reshape(shape, order="F" if by_column else "C")

    def place() -> tuple[Storage, int]:
        if by_column:
            check_held(path, end - start, UNPACK)
            return Packed(path, dtype.str, name, values().tobytes()), 0
        return Packed(path, dtype.str, name if unpacked else "", unpacked), start

    return Array(path, name, shape, dtype, values, place)


@lru_cache(maxsize=64)  # a tree of files has the same header in each, and parsing it takes longer than reading one
def _npy_header(length: bytes, header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    read = np.lib.format.read_array_header_1_0 if len(length) == 2 else np.lib.format.read_array_header_2_0
    return read(io.BytesIO(length + header))


_opened_hdf5 = partial(opened_hdf5, content="file of vectors")


@contextmanager
def hdf5_arrays(path: Path) -> Iterator[list[Array]]:
    with _opened_hdf5(path) as file:
        import h5py

        def visit(name: bytes) -> None:
            if isinstance(data := h5py.h5o.open(file.id, name), h5py.h5d.DatasetID) and data.shape:
                arrays.append(_hdf5_array(path, file, name.decode(), data))

        arrays: list[Array] = []
        # By hard links, as a dataset may have several names. Symbolic ones may lead to other files, and are left out.
        file.id.links.visit(lambda name, link: visit(name) if link.type == h5py.h5l.TYPE_HARD else None, info=True)
        yield arrays


def _hdf5_array(path: Path, file: Any, name: str, data: Any) -> Array:
    import h5py

    dtype, offset = data.dtype, data.get_offset()
    is_plain = offset is not None and data.get_type() == h5py.h5t.py_create(dtype)

    def place() -> tuple[Storage, int]:
        if is_plain:
            return Packed(path, dtype.str), offset
        if (dataset := file[name]).is_virtual or dataset.external:
            raise InputError(f"{path}: the numbers of {name} lie in other files. Copy them into one, or give those.")
        return Chunked(path, dtype.str, name, _opened_hdf5, (dataset.chunks or dataset.shape)[0]), 0

    return Array(path, name, data.shape, dtype, lambda: file[name][...], place)


def is_zarr(folder: Path) -> bool:
    return any((folder / mark).is_file() for mark in ZARR_MARKS)


@contextmanager
def _opened_zarr(path: Path) -> Iterator[Any]:
    """The store's group. A lone array stands under an empty name."""
    import zarr

    try:
        root = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
        yield root if isinstance(root, zarr.Group) else {"": root}
    except (OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, zlib.error) as error:
        raise InputError(f"{path} is not a readable Zarr store ({error}). Copy or write it again.") from error


@contextmanager
def zarr_arrays(path: Path) -> Iterator[list[Array]]:
    with warnings.catch_warnings(action="ignore"), _opened_zarr(path) as root:  # of stray files and draft types
        members = root.items() if isinstance(root, dict) else root.members(max_depth=None)
        yield [_zarr_array(path, name, one) for name, one in sorted(members) if getattr(one, "shape", ())]


def _zarr_array(path: Path, name: str, array: Any) -> Array:
    if "pickle" in repr((array.filters, array.compressors)).lower():
        raise InputError(f"{path}: {name} is stored as a pickle, {NO_PICKLES}")

    def check_chunks() -> None:
        check_held(path, math.prod(array.chunks) * array.dtype.itemsize, f"Save {name or 'it'} in smaller chunks.")

    def values() -> np.ndarray:
        check_chunks()
        return array[...]

    def place() -> tuple[Storage, int]:
        check_chunks()
        if {"scale_factor", "add_offset"} & set(array.attrs):
            raise InputError(f"{path}: {name} is stored scaled. Save it without scale_factor and add_offset.")
        return Chunked(path, array.dtype.str, name, _opened_zarr, array.chunks[0]), 0

    axes = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ())
    return Array(path, name, array.shape, array.dtype, values, place, axes)
