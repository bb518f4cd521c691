"""From paths, globs and folders to one catalog, with each file read as whatever its content says it is."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from glob import escape, glob
from pathlib import Path
from typing import NamedTuple

import polars as pl

from evalframe.errors import EXAMPLES_SHOWN, InputError, counted, some
from evalframe.formats import kaldi
from evalframe.formats.embeddings import arrays
from evalframe.formats.embeddings.catalog import Catalog, Entry
from evalframe.formats.embeddings.pairing import Pairing
from evalframe.formats.embeddings.text import index_text, resembles_vectors
from evalframe.formats.files import HEAD_BYTES, STORE_MARKER, opened

BY_MAGIC = {b"PK\3\4": arrays.npz_arrays, b"PK\5\6": arrays.npz_arrays, b"\x89HDF": arrays.hdf5_arrays}
PICKLE_MAGIC = (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5")
PICKLE_ENDINGS = (".pkl", ".pickle", ".pt", ".pth")
TEXT_ENDINGS = (".txt", ".csv", ".tsv", ".vec", ".ivec", ".xvec")
ARRAY_ENDINGS = (".npy", ".npz", ".h5", ".hdf5", ".hdf")
ENDINGS = (".ark", ".scp", *ARRAY_ENDINGS, *TEXT_ENDINGS)
KALDI_OTHERS = ("num_utts.ark", "mean.vec", "wav.scp", "feats.scp", "vad.scp", "cmvn.scp")


class Found(NamedTuple):
    """`name` is the path below the folder that was searched. A file that was not `asked` for may hold anything."""

    path: Path
    name: str
    asked: bool


def open_embeddings(patterns: Sequence[Path], ids: Path | None = None, array: str | None = None) -> Catalog:
    """Each id once. `ids` lists the rows of a matrix, and `array` chooses among several matrices in a file."""
    pairing, catalogs = Pairing(ids, array, arrays.npy_array), []
    singles: list[Entry] = []
    for found in {str(one.path): one for pattern in patterns for one in _expand(pattern)}.values():
        if isinstance(indexed := _index(found, pairing), Entry):
            singles.append(indexed)
        elif indexed:
            catalogs.append(indexed)
    catalog, name = Catalog.joined([*catalogs, Catalog.of_entries(singles)]), ", ".join(map(str, patterns))
    if not catalog.table["dimension"].max():
        raise InputError(f"{name} holds no vectors.")
    if ids and not pairing.taken:
        raise InputError(f"{name} holds no matrix whose rows {ids} could name. Remove the ids setting.")
    return _without_repeats(name, catalog)


def _index(found: Found, pairing: Pairing) -> Catalog | Entry | None:
    path, ending = found.path, _ending(found.name)
    if ending == ".npy":
        return _index_npy(found, pairing)
    if ending == ".scp":
        return kaldi.index_scp(path)
    head = b""
    if not (is_store := path.is_dir()):
        with opened(path) as file:
            head = file.read(HEAD_BYTES)
    if ending in PICKLE_ENDINGS or head.startswith(PICKLE_MAGIC):
        raise InputError(f"{path} is a pickle, {arrays.NO_PICKLES}")
    if opener := arrays.zarr_arrays if is_store else BY_MAGIC.get(head[:4]):
        with opener(path) as members:
            return pairing.index_arrays(path, members)
    if head.startswith(arrays.NPY_MAGIC):
        return _index_npy(found, pairing)
    if ending == ".ark" or kaldi.ARCHIVE_START.match(head):
        return kaldi.index_archive(path)
    if found.asked or ending in ARRAY_ENDINGS or resembles_vectors(head):
        return index_text(path, pairing)
    return None


def _index_npy(found: Found, pairing: Pairing) -> Catalog | Entry | None:
    array = arrays.npy_array(found.path)
    if array.is_matrix and (not array.is_vector or (pairing.ids and found.asked)):
        return pairing.index_matrix(found.path, array)
    if array.is_vector:
        return array.entry(found.name.removesuffix(".gz").removesuffix(".npy"))
    if found.asked or array.dtype.kind == "f":
        raise InputError(
            f"{found.path} holds {array.dtype} of shape {array.shape}. "
            "Save floats: one vector, or a matrix with a vector in each row."
        )
    return None  # ids or labels


def _ending(name: str) -> str:
    return os.path.splitext(name.lower().removesuffix(".gz"))[1]  # noqa: PTH122 (far faster)


def _expand(pattern: Path) -> list[Found]:
    if pattern.is_dir():
        if not (files := list(_walk(pattern, pattern))):
            raise InputError(
                f"{pattern} holds no Zarr store and no file that ends in {', '.join(ENDINGS)}. "
                "Name other files with a glob. Pickles (.pkl, .pt) are never loaded."
            )
        return files
    if pattern.exists():
        return [Found(pattern, pattern.name, True)]
    # The folders that exist are taken literally, whatever characters their names hold.
    root = next(parent for parent in pattern.parents if parent.exists())
    matches = sorted(glob(f"{escape(str(root))}/{pattern.relative_to(root)}", recursive=True))  # noqa: PTH207
    if not matches:
        raise InputError(f"{pattern}: no such file.")
    files, walked = [], set[Path]()
    for path in map(Path, matches):
        if walked and not walked.isdisjoint(path.parents):
            continue
        if path.is_dir():
            walked.add(path)
            files += _walk(path, root)
        elif path.name not in KALDI_OTHERS:
            files.append(Found(path, path.relative_to(root).as_posix(), bool(pattern.suffix) and len(matches) == 1))
    return files


def _walk(top: Path, root: Path) -> Iterator[Found]:
    seen = set()
    for name, folders, files in os.walk(top, followlinks=True):
        folder = Path(name)
        prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
        folders[:] = sorted(one for one in folders if not one.startswith("."))
        # Links may lead in a circle, and a run may keep its store among its inputs.
        if (real := folder.resolve()) in seen or STORE_MARKER in files:
            folders.clear()
        elif arrays.is_zarr(folder):
            folders.clear()
            yield Found(folder, prefix, False)
        else:
            for file in sorted(files):
                if _ending(file) in ENDINGS and file not in KALDI_OTHERS and not file.startswith("."):
                    yield Found(folder / file, prefix + file, False)
        seen.add(real)


def _without_repeats(name: str, catalog: Catalog) -> Catalog:
    if catalog.ids.hash().n_unique() == len(catalog.ids):
        return catalog
    table = catalog.table.unique(maintain_order=True)  # an scp file and its archive give the same vector twice
    repeated = table.filter(pl.col("id").is_duplicated())
    if len(repeated):
        ids = repeated["id"].unique(maintain_order=True)
        numbers = repeated.filter(pl.col("id") == ids[0])["storage"]
        files = some(list(dict.fromkeys(catalog.storages[number].path for number in numbers)))
        raise InputError(
            f"{name}: {counted(len(ids), 'repeated id')}: {some(ids.head(EXAMPLES_SHOWN).to_list(), len(ids))}. "
            f"The first is in {files}. Keep one vector for each id, or name fewer files."
        )
    return replace(catalog, table=table)
