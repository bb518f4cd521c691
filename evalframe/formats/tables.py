"""Text tables as people save them: any usual separator, with or without a header, plain or gzipped."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from evalframe.errors import EXAMPLES_SHOWN, InputError, Problems, counted, some
from evalframe.formats.files import HEAD_BYTES, read_text
from evalframe.formats.limits import not_text

SEPARATORS = ("\t", ";", "|", ",", " ")  # a comma may also be a decimal mark, and a space part of a name
PADDING = ' \t\xa0"'  # quotes too: after ", " polars takes them for text
HEADER_SEARCH_LINES = 30
THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
SPREADSHEET_ERROR = r"^#(N/A|[A-Z/0]+[!?])$"
LINE = "#line"
SURPLUS = "#surplus"

Spellings = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class RowFault:
    """Rows that share a fault. `examples` has the first ones' line numbers and cells."""

    path: Path
    fault: str
    remedy: str
    count: int
    examples: Sequence[tuple[int, str]]

    def moved(self, lines: int) -> Self:
        return replace(self, examples=[(line + lines, cells) for line, cells in self.examples])

    def with_more(self, later: Self) -> Self:
        return replace(self, count=self.count + later.count, examples=[*self.examples, *later.examples])

    def __str__(self) -> str:
        lines = [f"line {line}" + (f" ({cells})" if cells else "") for line, cells in self.examples]
        rows = f"{counted(self.count, 'row')} with {self.fault}"
        return f"{self.path}: {rows}: {some(lines, self.count)}. {self.remedy}".strip()


class MissingColumn(InputError):
    """Its arguments are the message and the column."""

    @property
    def problems(self) -> tuple[str, ...]:
        return self.args[:1]


class BadRows(InputError):
    """Keeps its RowFault, so that a block's line numbers can be moved to the whole file's."""

    @property
    def fault(self) -> RowFault:
        return self.args[0]


def refuse_rows(
    path: Path,
    table: pl.DataFrame,
    condition: pl.Expr | pl.Series,
    fault: str,
    shown: Sequence[str] = (),
    remedy: str = "",
) -> None:
    """Raise InputError that names the first lines where `condition` holds, and their `shown` columns."""
    rows = table.filter(condition)
    if len(rows):
        first = rows.head(EXAMPLES_SHOWN).select(LINE, *shown).iter_rows()
        examples = [(line, " ".join(str(one) for one in cells if one is not None)[:200]) for line, *cells in first]
        raise BadRows(RowFault(path, fault, remedy, len(rows), examples))


def without_repeats(
    path: Path,
    table: pl.DataFrame,
    columns: list[str],
    what: str,
    problems: Problems | None,
    advice: Callable[[list[list[int]]], str] | None = None,
) -> pl.DataFrame:
    """Refuse repeated rows. Given `problems`, note them there and go on without them, to find further faults.

    `advice` gives a remedy from the first groups of repeated lines.
    """
    # Equal rows have equal hashes, and hashes take far less memory to compare.
    hashes = table.select(columns).hash_rows()
    if hashes.n_unique() == len(hashes):
        return table
    first, remedy = pl.struct(columns).is_first_distinct(), "List each one once."
    if advice:
        groups = table.filter(pl.struct(columns).is_duplicated()).group_by(columns, maintain_order=True).agg(LINE)
        remedy = advice(groups[LINE].head(EXAMPLES_SHOWN).to_list())
    with problems.caught() if problems else nullcontext():
        refuse_rows(path, table, ~first, f"a repeated {what}", columns, remedy)
    return table.filter(first)


@dataclass(frozen=True)
class Dialect:
    """How a file's rows are written. An empty name marks a column to pass over, and `skipped` lines precede the rows.

    `written` has the header's own names, if there is one.
    """

    separator: str
    names: Sequence[str]
    skipped: int = 0
    written: Sequence[str] = ()

    def parse(self, path: Path, data: bytes, at_start: bool = True) -> pl.DataFrame:
        """Trimmed text columns and line numbers from 1, for whole lines of the file. Empty cells are null."""
        data = data if b"\n" in data else data.replace(b"\r", b"\n")
        skipped, spaced = self.skipped * at_start, self.separator == " " and len(self.names) > 1
        table = None if spaced and b"\t" in data else self._cells(path, data, skipped)
        if table is None or (spaced and any(column.has_nulls() for column in table.drop(SURPLUS))):
            singly = pl.col("text").str.strip_chars().str.replace_all(r"[ \t]+", " ")
            table = self._cells(path, split_lines(path, data).select(singly.str.join("\n")).item().encode(), skipped)
        if table[SURPLUS].null_count() < len(table):
            fault = "more cells than the header" if self.written else "a wrong number of fields"
            remedy = "" if self.written else f"The other lines have {len(self.names)}."
            refuse_rows(path, table, pl.col(SURPLUS).is_not_null(), fault, table.columns[1:], remedy)
        return table.select(table[name] for name in [LINE, *self.names] if name)

    def _cells(self, path: Path, data: bytes, skipped: int) -> pl.DataFrame:
        columns = [name or f"#{position}" for position, name in enumerate(self.names)] + [SURPLUS]
        separator = self.separator if len(self.names) > 1 else "\t"
        try:
            table = pl.read_csv(
                data,
                has_header=False,
                skip_lines=skipped,
                separator=separator,
                quote_char='"' if b'"' in data else None,
                schema=dict.fromkeys(columns, pl.String),
                missing_columns="insert",
                extra_columns="ignore",
                truncate_ragged_lines=True,
                raise_if_empty=False,
            )
        except (pl.exceptions.PolarsError, OSError) as error:
            unclosed = pl.col("text").str.count_matches('"') % 2 == 1
            refuse_rows(path, split_lines(path, data), unclosed, "an unclosed quote")
            raise InputError(f"{path} is not a well-formed table: {str(error).splitlines()[0][:200]}") from error
        if any(ord(mark) in data for mark in PADDING if mark != separator):
            table = table.select(pl.all().str.strip_chars(PADDING).replace("", None))
        table = table.with_row_index(LINE, skipped + 1)
        if table[columns[0]].has_nulls():
            table = table.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
        if not self.written and b"#" in data:
            is_comment = pl.nth(1).str.starts_with("#") & ~pl.nth(1).str.contains(SPREADSHEET_ERROR)
            table = table.filter(~is_comment.fill_null(False))
        return table


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of list.

    `names` gives each column's spellings, the best first. `headerless` reads a file with no header
    from its `text` and line numbers.
    """

    names: Spellings
    required: Sequence[str]
    headerless: Callable[[Path, pl.DataFrame], pl.DataFrame]


def read_table(path: Path, layout: Layout) -> pl.DataFrame:
    """A whole list, as `Dialect.parse` gives it."""
    text = read_text(path)
    if dialect := find_header(path, text.split("\n", HEADER_SEARCH_LINES), layout.names, layout.required):
        table = dialect.parse(path, text.encode())
    else:
        lines = split_lines(path, text.encode()).with_columns(pl.col("text").str.strip_chars())
        lines = lines.filter(pl.col("text").str.contains(r"^[,;\s]*[^#,;\s]"))
        table = layout.headerless(path, lines) if len(lines) else lines
    if table.is_empty():
        raise InputError(f"{path} has no rows.")
    for name in layout.required:
        refuse_rows(path, table, pl.col(name).is_null(), f"no {name}")
    return table


def read_lines(path: Path) -> pl.DataFrame:
    """Each line's number and `text`."""
    return split_lines(path, read_text(path).encode())


def split_lines(path: Path, data: bytes) -> pl.DataFrame:
    try:
        text = pl.Series("text", [data]).cast(pl.String)
    except pl.exceptions.PolarsError as error:
        raise not_text(path) from error
    return text.str.split("\n").explode().to_frame().with_row_index(LINE, 1)


def find_header(path: Path, lines: Sequence[str], known: Spellings, required: Sequence[str]) -> Dialect | None:
    """The dialect of a file that has a header among its first lines. Names are in lower case."""
    incomplete = None
    for number, line in enumerate(lines[:HEADER_SEARCH_LINES], 1):
        written = {mark: [cell.lower() for cell in cells_of(line, mark)] for mark in SEPARATORS}
        readings = {mark: canonical_names(names, known) for mark, names in written.items()}
        counts = {mark: sum(name in known for name in names) for mark, names in readings.items()}
        separator = max(counts, key=counts.__getitem__)
        names, found = readings[separator], counts[separator]
        missing = [name for name in required if name not in names]
        # A title may hold a column's name among its words, but a header is mostly names.
        if not missing and (separator != " " or found > 1 or len(names) == 1):
            return checked_header(path, lines, Dialect(separator, names, number, written[separator]))
        if missing and not incomplete and (found > 1 or (separator != " " and len(missing) < len(required))):
            among = ", ".join(written[separator])
            incomplete = MissingColumn(f"{path}, line {number}: no column '{missing[0]}' among: {among}.", missing[0])
    if incomplete:
        raise incomplete
    return None


def checked_header(path: Path, lines: Sequence[str], dialect: Dialect) -> Dialect:
    named = [name for name in dialect.names if name]
    if repeated := [name for name, count in Counter(named).items() if count > 1]:
        raise InputError(f"{path}, line {dialect.skipped}: the column '{repeated[0]}' stands twice.")
    for number, line in enumerate(lines[: dialect.skipped - 1], 1):
        if not line.startswith("#") and sum(map(bool, cells_of(line, dialect.separator))) == len(named):
            raise InputError(
                f"{path}, line {number} could be a row, but stands above the header on line {dialect.skipped}. "
                "Move the header to the top, or start a title with #."
            )
    return dialect


def cells_of(line: str, separator: str, longest: int = HEAD_BYTES) -> list[str]:
    """Of a line's start, which is enough to tell a format by."""
    line, cells = line[:longest], []
    if separator == " ":
        cells = line.lstrip("# ").split()
    elif separator in line:
        with suppress(csv.Error):  # a cell of over 128 kB: the line has another separator
            cells = next(csv.reader([line], delimiter=separator))
    return [cell.strip(PADDING + "#") for cell in cells]


def bare_name(name: str) -> str:
    return re.sub(r"[ _-]", "", name.lower())


def canonical_names(written: Sequence[str], known: Spellings) -> list[str]:
    names, bare = list(written), [bare_name(name) for name in written]
    for name, spellings in known.items():
        if spelling := next((spelling for spelling in spellings if spelling in bare), None):
            position = bare.index(spelling)
            names = [
                f"{other} (unused)" if other == name and bare[at] != spelling else other
                for at, other in enumerate(names)
            ]
            names[position], bare[position] = name, ""
    return names


def as_numbers(cells: pl.Series) -> pl.Series:
    """Float64, with null for what is no number. Decimal commas count, unless they could mark thousands."""
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() > cells.null_count():
        cells = cells.str.replace_all("\N{MINUS SIGN}", "-")
        with_comma = cells.str.contains(",", literal=True)
        maybe_thousands = not with_comma.all() and cells.filter(with_comma).str.contains(THOUSANDS).all()
        if not (maybe_thousands or cells.str.contains(".", literal=True).any()):
            cells = cells.str.replace(",", ".", literal=True)
        numbers = cells.cast(pl.Float64, strict=False)
    return numbers
