"""Score files with one line for each test, and a column for each model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evalframe.errors import InputError
from evalframe.formats.declarations import SPELLINGS
from evalframe.formats.files import read_text
from evalframe.formats.recognition import NUMBER, ROWS_WEIGHED, Columns, Reading
from evalframe.formats.tables import LINE, SEPARATORS, Dialect, as_numbers, bare_name, cells_of, checked_header
from evalframe.formats.trials import TextFile, completed

FEWEST_MODELS = 4  # to be taken for a matrix unasked: narrower lines fit other formats
ROUNDING_SLACK = 0.05
TESTS = (*SPELLINGS["test"], "id")
DECIMAL = re.compile(r"[.,e]|inf", re.IGNORECASE)
EMPTY = pl.DataFrame(schema={LINE: pl.UInt32, "model": pl.String, "test": pl.String})


@dataclass(frozen=True, kw_only=True)
class ScoreMatrix(TextFile):
    models: Sequence[str]
    holds_likelihoods: bool = True
    doubt: str | None = None  # why its first rows seem to hold something else

    def model_names(self) -> list[str]:
        return sorted(self.models)

    def completed(self, table: pl.DataFrame) -> pl.DataFrame:
        columns = zip(self.models, self.reading.dialect.names[1:], strict=True)
        parts = (table.select(LINE, "test", model=pl.lit(model), score=column) for model, column in columns)
        return completed(self.path, pl.concat(parts), of_scores=True)


def _last_row(lines: Sequence[str]) -> str:
    return next((line for line in reversed(lines) if line.strip(",; \t")), "")


def matrix_separator(lines: Sequence[str], fewest_models: int = FEWEST_MODELS) -> str | None:
    """The separator, if the last line is an id and then only scores."""
    for separator in SEPARATORS:
        scores = list(filter(None, cells_of(_last_row(lines), separator)))[1:]
        all_numbers = len(scores) >= fewest_models and all(NUMBER.fullmatch(cell.lower()) for cell in scores)
        if all_numbers and (fewest_models == 1 or DECIMAL.search(scores[0])):  # a whole number may be a test's id
            return separator
    return None


def _full_rows(lines: Sequence[str], separator: str) -> dict[int, list[str]]:
    """The rows that are as wide as the last, by their lines' numbers."""
    rows = {number: list(filter(None, cells_of(line, separator))) for number, line in enumerate(lines, 1)}
    width = len(next(cells for cells in reversed(rows.values()) if cells))
    return {number: cells for number, cells in rows.items() if len(cells) == width}


def _is_header(cells: Sequence[str]) -> bool:
    """A model may be called 7, or nan for Min Nan."""
    return bare_name(cells[0]) in TESTS or not NUMBER.fullmatch(cells[-1].lower())


def is_matrix(lines: Sequence[str], languages: bool) -> bool:
    """Short lines, and whole numbers, also need a header that names the tests and no other column of a trial."""
    if matrix_separator(lines):
        return True
    if not (separator := matrix_separator(lines, 1)):
        return False
    header, *rows = _full_rows(lines, separator).values()
    first, *models = map(bare_name, header)
    names_a_column = any(name in spellings for name in models for spellings in SPELLINGS.values())
    if len(models) < 2 or names_a_column or 2 * len({row[0] for row in rows}) <= len(rows):
        return False
    names_tests, has_fractions = first in TESTS, any(DECIMAL.search(row[1]) for row in rows)
    if languages:
        return names_tests or (has_fractions and not any(NUMBER.fullmatch(cell.lower()) for cell in header))
    return first == "segmentid" or (names_tests and has_fractions)


def open_matrix(
    path: Path, lines: Sequence[str], estimate: int, columns: Columns | None, of_languages: bool = False
) -> ScoreMatrix:
    """The models are named by a header, or by `columns`: the names in order, or a file of `name index` lines."""
    if not (separator := matrix_separator(lines, 1)):
        raise InputError(f"{path} is no matrix of scores, whose lines are a test and its score on each model.")
    line, first = next(iter((rows := _full_rows(lines, separator)).items()))
    width, has_header = len(first), _is_header(first)
    if columns and not isinstance(columns, Mapping):
        models = _listed(Path(columns[0])) if len(columns) == 1 else list(columns)[len(columns) == width :]
    else:
        models = first[1:] if has_header else []
    if not len(set(models)) == len(models) == width - 1:
        raise InputError(
            f"{path} has {width - 1} scores on each line, and needs as many different names of models. Add a header, "
            "or give --columns the names in order, or a file of them."
        )
    if further := [name for name in models if name.lower().endswith("duration")]:
        raise InputError(f"{path} is read as a test's scores on each model, and '{further[0]}' is none. Remove it.")
    names = ["test", *(f"score {number}" for number in range(1, width))]
    dialect = Dialect(separator, names, line, first) if has_header else Dialect(separator, names)
    reading = Reading(checked_header(path, lines, dialect) if has_header else dialect)
    sample = EMPTY.with_columns(score=pl.lit(0.0))
    description = f"a matrix of scores on {', '.join(models)}"
    of_languages |= bare_name(first[0]) == "segmentid"
    about: dict[str, Any] = {"reading": reading, "models": models, "doubt": _doubt([*rows.values()][has_header:])}
    return ScoreMatrix(path, description, estimate * len(models), sample, of_languages=of_languages, **about)


def log_posteriors(ratios: np.ndarray) -> np.ndarray:
    """Under equal priors, from (test, language) ratios against the other languages."""
    return -np.logaddexp(0, np.log(ratios.shape[1] - 1) - ratios)


def _doubt(rows: Sequence[Sequence[str]]) -> str | None:
    """Ratios against the other languages stand for posteriors that add up to 1."""
    cells = pl.Series([cell for row in rows[:ROWS_WEIGHED] for cell in row[1:]], dtype=pl.String)
    if cells.is_empty() or len(rows[0]) < 3:
        return None
    scores = as_numbers(cells).to_numpy().reshape(-1, len(rows[0]) - 1)
    in_per_cent = (abs(scores.sum(axis=1) / 100 - 1) < ROUNDING_SLACK).all()
    if (scores >= 0).all() and (in_per_cent or (scores < 1 + ROUNDING_SLACK).all()):
        return "its scores look like probabilities. If they are, write their logarithms"
    with np.errstate(all="ignore"):
        totals = np.exp(log_posteriors(scores)).sum(axis=1)
    return "its scores fit ratios against the other languages" if (abs(totals - 1) < ROUNDING_SLACK).all() else None


def _listed(path: Path) -> list[str]:
    rows = [line.split() for line in read_text(path).split("\n") if line.strip()]
    if all(len(row) == 2 and row[1].isdecimal() for row in rows):
        rows.sort(key=lambda row: int(row[1]))
    return [row[0] for row in rows]
