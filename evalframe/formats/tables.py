"""Text tables as people save them: any usual separator, with or without a header, plain or gzipped."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from evalframe.errors import InputError, counted, some
from evalframe.formats.files import read_text

SEPARATORS = ("\t", ",", ";", "|", " ")
HEADER_SEARCH_LINES = 30
LINE = "#line"


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of list.

    `names` gives each column's spellings, the best first. `headerless` reads a file with no header
    from its `text` and line numbers.
    """

    names: Mapping[str, Sequence[str]]
    required: Sequence[str]
    headerless: Callable[[Path, pl.DataFrame], pl.DataFrame]


def read_table(path: Path, layout: Layout) -> pl.DataFrame:
    """Trimmed text columns under lower-case names, plus each row's line number. Empty cells are null."""
    data = read_text(path).encode()
    top = [line.decode().rstrip("\n") for line in islice(io.BytesIO(data), HEADER_SEARCH_LINES)]
    if header := _find_header(path, top, layout):
        table = _read_delimited(path, data, *header)
    else:
        lines = _lines(data).with_columns(pl.col("text").str.strip_chars())
        lines = lines.filter(pl.col("text").str.contains(r"^[,;\s]*[^#,;\s]"))
        table = layout.headerless(path, lines) if len(lines) else lines
    if table.is_empty():
        raise InputError(f"{path} has no rows.")
    for name in layout.required:
        refuse_rows(path, table, pl.col(name).is_null(), f"no {name}")
    return table


def refuse_rows(
    path: Path, table: pl.DataFrame, condition: pl.Expr, fault: str, shown: Sequence[str] = (), remedy: str = ""
) -> None:
    """Raise InputError that names the first lines where `condition` holds, and their `shown` columns."""
    rows = table.filter(condition)
    if len(rows):
        first = rows.head(99).select(LINE, *shown).iter_rows()
        lines = [f"line {line}" + (f" ({' '.join(map(str, cells))[:200]})" if cells else "") for line, *cells in first]
        raise InputError(
            f"{path}: {counted(len(rows), 'row')} with {fault}: {some(lines, len(rows))}. {remedy}".strip()
        )


def _lines(data: bytes) -> pl.DataFrame:
    return pl.Series("text", [data]).cast(pl.String).str.split("\n").explode().to_frame().with_row_index(LINE, 1)


def _find_header(path: Path, top: list[str], layout: Layout) -> tuple[int, str, list[str]] | None:
    """The header's line number, the separator and the column names."""
    incomplete = None
    for number, line in enumerate(top, 1):
        readings = {mark: _canonical([cell.lower() for cell in _cells(line, mark)], layout) for mark in SEPARATORS}
        counts = {mark: sum(name in layout.names for name in names) for mark, names in readings.items()}
        separator = max(counts, key=counts.__getitem__)
        names, known = readings[separator], counts[separator]
        missing = [name for name in layout.required if name not in names]
        # A title may hold a column's name among its words, but a header is mostly names.
        if not missing and (separator != " " or known > 1 or len(names) == 1):
            _check_header(path, top[: number - 1], separator, names)
            return number, separator, names
        if missing and not incomplete and (known > 1 or (separator != " " and len(missing) < len(layout.required))):
            incomplete = f"{path}, line {number}: no column '{missing[0]}' among: {', '.join(names)}."
    if incomplete:
        raise InputError(incomplete)
    return None


def _check_header(path: Path, above: list[str], separator: str, names: list[str]) -> None:
    named = [name for name in names if name]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise InputError(f"{path}, line {len(above) + 1}: the column '{repeated[0]}' stands twice.")
    for number, line in enumerate(above, 1):
        if not line.startswith("#") and sum(map(bool, _cells(line, separator))) == len(named):
            raise InputError(
                f"{path}, line {number} could be a row, but stands above the header on line {len(above) + 1}. "
                "Move the header to the top, or start a title with #."
            )


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        cells = line.lstrip("# ").split()
    else:
        cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator)) if separator in line else []
    return [cell.strip(' \t\xa0"#') for cell in cells]


def _canonical(names: list[str], layout: Layout) -> list[str]:
    bare = [re.sub(r"[ _-]", "", name) for name in names]
    for name, spellings in layout.names.items():
        if spelling := next((spelling for spelling in spellings if spelling in bare), None):
            position = bare.index(spelling)
            names[position], bare[position] = name, ""
    return names


def _read_delimited(path: Path, data: bytes, header_line: int, separator: str, names: list[str]) -> pl.DataFrame:
    if separator == " " and len(names) > 1:
        spaced = pl.col("text").str.strip_chars().str.replace_all(r"[ \t]+", " ")
        data = _lines(data).select(spaced.str.join("\n")).item().encode()
    columns = [name or f"#{position}" for position, name in enumerate(names)] + ["#surplus"]
    cells = pl.scan_csv(
        data,
        has_header=False,
        skip_lines=header_line,
        separator=separator if len(names) > 1 else "\t",
        schema=dict.fromkeys(columns, pl.String),
        missing_columns="insert",
        truncate_ragged_lines=True,
        raise_if_empty=False,
    )
    trimmed = pl.all().str.strip_chars(' \t\xa0"')  # quotes too: after ", " polars takes them for text
    # As categories, the ids that fill a long list are held once each.
    cells = cells.select(pl.when(trimmed != "").then(trimmed).cast(pl.Categorical(pl.Categories.random())))
    cells = cells.with_row_index(LINE, header_line + 1).filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
    try:
        table = cells.collect(engine="streaming")
    except pl.exceptions.PolarsError as error:
        refuse_rows(path, _lines(data), pl.col("text").str.count_matches('"') % 2 == 1, "an unclosed quote")
        raise InputError(f"{path} is not a well-formed table: {str(error).splitlines()[0][:200]}") from error
    refuse_rows(path, table, pl.col("#surplus").is_not_null(), "more cells than the header", ["#surplus"])
    return pl.DataFrame([table[LINE], *(_as_text(table[name]) for name in names if name)])


def _as_text(categories: pl.Series) -> pl.Series:
    """Strings that share their bytes, which a cast would copy for every row."""
    distinct = categories.unique().drop_nulls()
    places = categories.to_physical().replace_strict(distinct.to_physical(), pl.int_range(len(distinct), eager=True))
    return distinct.cast(pl.String).gather(places.cast(pl.UInt32))
