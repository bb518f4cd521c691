"""What `eval`, `fuse` and `hard` take for a file: a path, a glob, a pipe or a table in memory."""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl

from evalframe.errors import InputError, some


class Frame(Protocol):
    """Of pandas or Polars."""

    @property
    def columns(self) -> Any: ...


File = str | Path
Source = File | Frame | Mapping[str, Any]
Sources = Source | Iterable[Source]

FUSED = "fused"
ENDINGS = re.compile(
    r"(?<=.)(\.(txt|tsv|csv|scores?|parquet|h5|hdf5|table|ark|scp|np[yz]|zarr))?(\.gz)?$", re.IGNORECASE
)
TABLES = (
    "Give a file, or a data frame or a dictionary with its columns, such as model, test and score. "
    "For plain arrays, use evalframe.evaluate(scores, labels). For vectors, add embeddings=True."
)


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def holds_embeddings(path: Path) -> bool:
    """By the names alone, for advice."""
    files = path.rglob("*") if path.is_dir() else [path]
    return any(
        one.suffix in (".ark", ".scp", ".npy", ".npz") and one.name != "wav.scp" and one.exists() for one in files
    )


def _is_frame(source: object) -> bool:
    return hasattr(type(source), "columns")


def _is_one(sources: Any) -> bool:
    """Whether it is one source, and not several. A mapping can be either: of arrays, or of names to sources."""
    if isinstance(sources, Mapping):
        names_sources = (is_path(one) or _is_frame(one) or isinstance(one, Mapping) for one in sources.values())
        return bool(sources) and not any(names_sources)
    return is_path(sources) or _is_frame(sources) or hasattr(sources, "dtype")


def _is_glob(path: Path) -> bool:
    return glob.escape(str(path)) != str(path) and not path.exists()


def listed(sources: Sources, globs: bool = True) -> list[Any]:
    """With `globs`, each stands for its files in the order of their names."""
    if _is_one(sources):
        given: Iterable[Any] = [sources]
    else:
        given = sources.values() if isinstance(sources, Mapping) else sources  # type: ignore[assignment]
    found: list[Any] = []
    for one in given:
        if not is_path(one):
            found.append(one)
        elif _is_glob(path := Path(one).expanduser()) and globs:
            found += sorted(map(Path, glob.glob(str(path), recursive=True))) or [path]  # noqa: PTH207
        else:
            found.append(path)
    return found


def named(sources: Sources, globs: bool = True) -> dict[str, Any]:
    """A file is named by as much of the end of its path as tells it from the others, and a glob by its folder."""
    if isinstance(sources, Mapping) and sources and not _is_one(sources):
        return dict(zip(map(str, sources), listed(sources, globs=False), strict=True))
    if not (files := listed(sources, globs)):
        raise InputError("Give at least one score file.")
    parts = [_fixed_part(one).parts if is_path(one) else (f"system{at}",) for at, one in enumerate(files, 1)]
    for depth in range(1, max(map(len, parts)) + 1):
        whole = ["/".join(own[-depth:]) for own in parts]
        for names in ([ENDINGS.sub("", name, 1) for name in whole], whole):
            if len({*names} - {FUSED}) == len(files):
                return dict(zip(names, files, strict=True))
    return {f"{own[-1]} ({at})": one for at, (own, one) in enumerate(zip(parts, files, strict=True), 1)}


def _fixed_part(path: Path) -> Path:
    if _is_glob(path):
        path = Path(*takewhile(lambda part: glob.escape(part) == part, path.parts))
    return path.absolute()


class Copies:
    """Inputs are read more than once, and by workers, so a pipe such as <(sort scores) or a table is saved first."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.origins: dict[str, str] = {}

    def _new(self, name: str, origin: str) -> Path:
        path = Path(tempfile.mkdtemp(dir=self._folder), name)
        self.origins[str(path)] = origin
        return path

    def _file(self, file: Any) -> Path:
        if not (path := Path(file).expanduser()).is_fifo():
            return path
        with path.open("rb") as pipe, (saved := self._new(path.name, str(path))).open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        return saved

    def trials(self, source: Source | None, what: str) -> Path | None:
        """Scores or a key. Parquet keeps each number's precision."""
        if source is None or is_path(source):
            return self._file(source) if source else None
        _as_table(source, what).write_parquet(saved := self._new("table.parquet", f"<{what}>"))
        return saved

    def text(self, source: Source, what: str) -> Path:
        if is_path(source):
            return self._file(source)
        _as_table(source, what).write_csv(saved := self._new("table.tsv", f"<{what}>"), separator="\t")
        return saved

    def vectors(self, source: Source, what: str) -> Path:
        if is_path(source):
            return self._file(source)
        if not isinstance(source, Mapping) or not source:
            raise InputError(f"<{what}>: embeddings are files, or a dictionary of ids to vectors.")
        try:
            rows = [np.asarray(vector, np.float32).squeeze() for vector in source.values()]
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"<{what}>: each id needs a vector of numbers: {error}") from error
        if odd := [name for name, row in zip(source, rows, strict=True) if row.ndim != 1 or row.size != rows[0].size]:
            raise InputError(f"<{what}>: each id needs one vector, all of one length. These differ: {some(odd)}.")
        np.savez(saved := self._new("vectors.npz", f"<{what}>"), ids=list(map(str, source)), vectors=np.stack(rows))
        return saved


@contextmanager
def copies() -> Iterator[Copies]:
    """Errors name what was given, and not its copy."""
    with tempfile.TemporaryDirectory(prefix="evalframe-") as folder:
        made = Copies(Path(folder))
        try:
            yield made
        except InputError as error:
            if not made.origins:
                raise
            paths = re.compile("|".join(map(re.escape, made.origins)))
            raise InputError(*(paths.sub(lambda copy: made.origins[copy[0]], one) for one in error.problems)) from error


def _as_table(source: Any, what: str) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    if hasattr(source, "reset_index") and _is_frame(source):
        source = source.reset_index([name for name in source.index.names if name and name not in source])
    elif not isinstance(source, Mapping):
        raise InputError(f"<{what}> is of type {type(source).__name__}. {TABLES}")
    try:
        table = pl.DataFrame([_as_column(str(name), values) for name, values in source.items()])
    except (TypeError, pl.exceptions.PolarsError) as error:
        raise InputError(f"<{what}> is no table: {str(error).splitlines()[0]}") from error
    if all(dtype.is_float() for dtype in table.dtypes):
        raise InputError(f"<{what}> has no ids. {TABLES}")
    return table


def _as_column(name: str, values: Any) -> pl.Series:
    """Polars' own conversion from pandas needs PyArrow."""
    if hasattr(values, "isna"):
        is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
        values = values.to_numpy() if is_plain else values.to_numpy(object, na_value=None).tolist()
    return pl.Series(name, values)
