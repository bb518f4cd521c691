"""Text with a vector on each line, after its id or without one."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from evalframe.errors import InputError, some
from evalframe.formats import limits
from evalframe.formats.embeddings.catalog import Catalog
from evalframe.formats.embeddings.numerals import AROUND, blank_separated
from evalframe.formats.embeddings.pairing import Pairing, names_ids
from evalframe.formats.embeddings.storage import Scanned, scanned
from evalframe.formats.tables import HEADER_SEARCH_LINES, SEPARATORS, cells_of

NUMERAL = rb"(?:[-+]|\xe2\x88\x92)?(?:(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)"
NUMBER = re.compile(NUMERAL, re.IGNORECASE)
FRACTION = re.compile(rb"(?<![\w.])\d*\.\d")
# An id may hold blanks, so blanks end it only before a vector's first number.
ID = re.compile(
    rb' *(?:"([^"]*)"|([^\t;|,]*?))(?: *[\t;|,]| +(?=\[|[-+]?\d*\.\d|"?%b"?(?: |\r?$))|\s*$)' % NUMERAL, re.IGNORECASE
)
ID_SEARCH_BYTES = 8192
FEWEST_TO_JUDGE = 5


def index_text(path: Path, pairing: Pairing) -> Catalog:
    with scanned(path, _check_head) as scan:
        head = []
        for number, start, line in islice(_lines(scan), HEADER_SEARCH_LINES):
            scan.dimension_of(line[_split(line)[1] :])  # refuses too many cells before each becomes an object
            head.append((number, start, line))
        rows = [line for _, _, line in head if _is_row(line)]
        if not rows:
            raise InputError(f"{path} holds no vectors: expected lines of 'id number number ...'.")
        dimension = Counter(len(_cells(line)) for line in rows).most_common(1)[0][0]
        rows = [line for line in rows if len(_cells(line)) == dimension]
        others = {line: number for number, _, line in head if not _is_row(line)}
        headers = [names for line, number in others.items() if (names := _header(path, number, line, dimension))]
        has_ids = any(names_ids(names[0]) for names in headers) or not _start_with_values(rows)
        _refuse_other_columns(path, rows, any(len(names) == dimension + 1 for names in headers))

        ids, places = [], []
        for number, start, line in _lines(scan):
            if line in others or line.startswith(b"#"):
                continue
            if (b"[" in line) != (b"]" in line):
                raise InputError(f"{path}, line {number}: a bracket is not closed. Write each vector on one line.")
            name, skip = _split(line) if has_ids else (b"", 0)
            if has_ids and not name.strip():
                raise InputError(f"{path}, line {number} has no id. Put the ids in the first column.")
            ids.append(name.decode().strip())
            places.append((start + skip, len(line) - skip, scan.dimension_of(line[skip:])))
        column, lists = (pl.Series(ids, dtype=pl.String), []) if has_ids else pairing.listed_ids(path, len(ids))
        return replace(Catalog.of_columns(column, scan.storage(None), *np.array(places).T), lists=lists)


def _check_head(path: Path, head: bytes) -> None:
    if b"\0" in head:
        raise InputError(f"{path} is neither UTF-8 text nor a known format of vectors. Save it as one of them.")


def resembles_vectors(head: bytes) -> bool:
    """Whether a text starts with rows of fractions, unlike the lists and notes that lie beside vectors."""
    lines = head.splitlines()[:HEADER_SEARCH_LINES]
    return any(_is_row(line) and len(FRACTION.findall(b" ".join(_cells(line)))) > 2 for line in lines)


def _lines(scan: Scanned) -> Iterator[tuple[int, int, bytes]]:
    """The number, start and text of each line that is not empty."""
    data, number = scan.data, 0
    start = len(codecs.BOM_UTF8) if data[:3] == codecs.BOM_UTF8 else 0
    newline = b"\n" if data.find(b"\n", 0, limits.MAX_LINE_BYTES + 1) >= 0 else b"\r"
    while start < len(data):
        end = found if (found := scan.find_in_line(newline, start)) >= 0 else len(data)
        line, number = data[start:end], number + 1
        if line.strip(AROUND):
            yield number, start, line
        scan.reached(start := end + 1)


def _split(line: bytes) -> tuple[bytes, int]:
    """A line's first cell, and where the others start."""
    match = ID.match(line, 0, ID_SEARCH_BYTES)
    assert match, "an id ends with its line at the latest"
    return match[1] or match[2] or b"", match.end()


def _cells(line: bytes) -> list[bytes]:
    return blank_separated(line[_split(line)[1] :]).split()


def _is_row(line: bytes) -> bool:
    """Not a comment, a title or a header, whose names may be the columns' numbers."""
    first, cells = _split(line)[0].decode(errors="replace"), _cells(line)
    if line.startswith(b"#") or 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) <= len(cells):
        return False
    if any(b"." in cell for cell in cells):
        return True
    numbered = [cell for cell in cells if cell.isdigit()]
    counting = any(numbered == [b"%d" % at for at in range(low, low + len(numbered))] for low in (0, 1))
    return not (counting and (not first or names_ids(first) or len(numbered) > FEWEST_TO_JUDGE))


def _header(path: Path, number: int, line: bytes, dimension: int) -> list[str]:
    """The names of the columns, if the line has them. Those of a vector differ only in their digits."""
    text = line.decode().strip("\r")
    names = cells_of(text.rstrip(",;|\t "), next((mark for mark in SEPARATORS if mark in text), " "), len(text))
    signs = (len(names) == dimension + 1, len(names) > 1 and names_ids(names[0]))
    if any(FRACTION.match(name.encode()) for name in names) or not (all(signs) if text.startswith("#") else any(signs)):
        return []
    stems = [re.sub(r"\d+", "", name).lower() for name in names[1:]]
    usual = Counter(stems).most_common(1)[0][0]
    if odd := [name for name, stem in zip(names[1:], stems, strict=True) if stem != usual]:
        raise InputError(
            f"{path}, line {number}: these columns seem to be no part of the vectors: {some(odd)}. "
            "Keep only the id, first, and the numbers, under names such as x1, x2."
        )
    return names


def _start_with_values(rows: list[bytes]) -> bool:
    """Whether the first cells are a matrix's first column. Whole numbers are ids."""
    firsts = [_split(line)[0] for line in rows]
    numbers = all(NUMBER.fullmatch(first) or first.startswith(b"[") for first in firsts)
    return numbers and not all(map(bytes.isdigit, firsts))


def _refuse_other_columns(path: Path, rows: list[bytes], has_header: bool) -> None:
    """A label, a speaker or a length beside the vector must not become one of its dimensions."""
    columns = list(zip(*map(_cells, rows), strict=True))
    judged = len(rows) >= FEWEST_TO_JUDGE and not has_header
    fractional = 2 * sum(any(b"." in cell for cell in column) for column in columns) > len(columns)
    for place, column in (("first", columns[0]), ("last", columns[-1])):
        words = not any(NUMBER.fullmatch(cell) for cell in column)
        labels = fractional and all(map(bytes.isdigit, column)) and set(column) != {b"0"}
        if judged and (words or labels):
            raise InputError(
                f"{path}: the {place} column after the id holds {'words' if words else 'whole numbers'}, such as "
                f"{column[0].decode()[:60]}. Remove it, or add a header such as id,x1,x2 if it is part of the vectors."
            )
