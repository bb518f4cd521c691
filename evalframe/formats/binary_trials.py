"""Trials in Parquet tables, and in the HDF5 matrices of BOSARIS and SIDEKIT."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evalframe.errors import InputError
from evalframe.formats.files import Park
from evalframe.formats.ids import side_columns
from evalframe.formats.limits import check_ids, check_trials
from evalframe.formats.recognition import Columns, spellings_with
from evalframe.formats.tables import LINE, canonical_names
from evalframe.formats.trials import TrialFile, completed
from evalframe.support.extras import import_extra

BLOCK_ROWS = 1 << 20
HEAD_ROWS = 5000
ID_DATASETS = {"BOSARIS": ("ID/row_ids", "ID/column_ids"), "SIDEKIT": ("modelset", "segset")}


@dataclass(frozen=True, kw_only=True)
class ParquetFile(TrialFile):
    names: Sequence[str]
    of_scores: bool

    def blocks(self, park: Park, memory: int) -> range:
        return range(0, self.lines, BLOCK_ROWS)

    def fetch(self, block: int) -> tuple[Callable[[], pl.DataFrame], int]:
        return partial(_parquet_rows, self.path, self.names, self.of_scores, block, BLOCK_ROWS), BLOCK_ROWS


@contextmanager
def _scanned(path: Path) -> Iterator[pl.LazyFrame]:
    try:
        yield pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} is not a Parquet table of trials: {str(error).splitlines()[0][:200]}") from error


def _parquet_rows(path: Path, names: Sequence[str], of_scores: bool, start: int, count: int) -> pl.DataFrame:
    with _scanned(path) as rows:
        table = rows.slice(start, count).collect()
        table.columns = list(names)
        table = table.select(
            one if one.name == "score" and one.dtype.is_float() else one.cast(pl.String) for one in table
        )
    return completed(path, table.with_row_index(LINE, 1), of_scores)


def open_parquet(path: Path, scores: bool, columns: Columns | None) -> TrialFile:
    with _scanned(path) as rows:
        written, lines = [name.lower() for name in rows.collect_schema()], rows.select(pl.len()).collect().item()
    in_order = columns and not isinstance(columns, Mapping)
    names = list(columns or ()) if in_order else canonical_names(written, spellings_with(columns))
    if missing := [name for name in ["model", "test", *["score"] * scores] if name not in names]:
        raise InputError(f"{path}: no column '{missing[0]}' among: {', '.join(written)}.")
    if not lines:
        raise InputError(f"{path} has no rows.")
    check_trials(path, lines)
    if side_columns(_parquet_rows(path, names, scores, 0, HEAD_ROWS)):
        names[names.index("channel")] = "side"
    sample = _parquet_rows(path, names, scores, 0, 0)
    return ParquetFile(
        path, "Parquet", lines, sample, written=dict(zip(written, names, strict=True)), names=names, of_scores=scores
    )


@dataclass(frozen=True, kw_only=True)
class Hdf5File(TrialFile):
    """A line is a cell of the matrix, counted row by row."""

    ids: tuple[str, str]
    mask: str
    shape: tuple[int, int]

    def blocks(self, park: Park, memory: int) -> list[slice]:
        return _row_blocks(self.shape)

    def fetch(self, block: slice) -> tuple[Callable[[], pl.DataFrame], int]:
        return partial(self._rows, block), (block.stop - block.start) * self.shape[1]

    def _rows(self, block: slice) -> pl.DataFrame:
        with opened_hdf5(self.path) as file:
            mask = file[self.mask][block]
            cells = np.flatnonzero(mask)
            models, tests = _ids(file[self.ids[0]], block), _ids(file[self.ids[1]], slice(None))
            columns: dict[str, Any] = {LINE: cells.astype(np.uint32) + 1}
            columns |= {"model": models.gather(cells // len(tests)), "test": tests.gather(cells % len(tests))}
            if "label" in self:
                columns["label"] = pl.Series(["nontarget", "target"]).gather((mask.take(cells) > 0).view(np.uint8))
            if "score" in self:
                scores = file["scores"][block].take(cells)
                columns["score"] = scores.astype(np.float32 if scores.dtype == np.float32 else np.float64)
        return pl.DataFrame(columns)


def _row_blocks(shape: tuple[int, int]) -> list[slice]:
    step = max(BLOCK_ROWS // max(shape[1], 1), 1)
    return [slice(start, start + step) for start in range(0, shape[0], step)]


def _ids(dataset: Any, rows: slice) -> pl.Series:
    return pl.Series(dataset.asstr("utf-8")[rows].tolist(), dtype=pl.String).str.strip_chars()


@contextmanager
def opened_hdf5(path: Path, content: str = "key, index or score file") -> Iterator[Any]:
    h5py = import_extra("h5py", "hdf5", f"{path} is HDF5, which")
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError, TypeError, UnicodeError) as error:
        raise InputError(f"{path} is not a readable {content} in HDF5: {error}") from error


def open_hdf5(path: Path, scores: bool, columns: Columns | None) -> TrialFile:
    with opened_hdf5(path) as file:
        dialect = next((name for name, ids in ID_DATASETS.items() if ids[0] in file), None)
        mask = "score_mask" if scores or "trial_mask" not in file else "trial_mask"
        if not dialect or mask not in file:
            raise InputError(f"{path} has no {mask if dialect else 'ids'}, as BOSARIS and SIDEKIT write them.")
        ids = ID_DATASETS[dialect]
        shape = len(file[ids[0]]), len(file[ids[1]])
        for name in ids:
            check_ids(path, file[name].size, file[name].dtype.itemsize)
        check_trials(path, shape[0] * shape[1])
        schema: dict[str, Any] = {LINE: pl.UInt32, "model": pl.String, "test": pl.String}
        matrices = [mask, "scores"] if mask == "score_mask" else [mask]
        if wrong := [name for name in matrices if file[name].shape != shape]:
            raise InputError(f"{path}: {wrong[0]} has shape {file[wrong[0]].shape}, for {shape} models and segments.")
        if mask == "score_mask":
            schema["score"] = pl.Float64
        elif any((file[mask][rows] < 0).any() for rows in _row_blocks(shape)):  # an index has only 0 and 1
            schema["label"] = pl.String
    sample = pl.DataFrame(schema=schema)
    return Hdf5File(path, f"{dialect} HDF5", shape[0] * shape[1], sample, ids=ids, mask=mask, shape=shape)
