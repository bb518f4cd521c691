"""The numbers of one vector as text, however they are separated."""

import re

import numpy as np
import polars as pl

AROUND = b' \t\r\n,;|"[]'
TO_BLANKS = bytes.maketrans(b'\t\r\n;|"[]', b" " * 8)
INNER_COMMA = re.compile(rb"(?<=\d),(?=\d)")
EMPTY_CELL = re.compile(rb"([,;|\t])(?=\1)")


def blank_separated(text: bytes) -> bytes:
    """The cells with blanks between them and with decimal points. An empty cell keeps its place, as NaN."""
    text = text.strip(AROUND)
    marks = bytes(mark for mark in b',;|\t"' if mark in text)
    if any(bytes([mark, mark]) in text for mark in marks):
        text = EMPTY_CELL.sub(rb"\1nan", text)
    if b"," in marks:
        if b"." not in text and (marks != b"," or b" " in text):
            text = INNER_COMMA.sub(b".", text)
        if not marks.strip(b',"'):  # beside another separator, a comma that is left makes its cell no number
            text = text.replace(b",", b" ")
    if b"\xe2" in text:
        text = text.replace("\N{MINUS SIGN}".encode(), b"-")
    return text.translate(TO_BLANKS)


def count_cells(text: bytes) -> int:
    filled = np.frombuffer(b" " + blank_separated(text), np.uint8) != ord(" ")
    return int(np.count_nonzero(filled[1:] > filled[:-1]))


def parse_rows(rows: list[bytes]) -> np.ndarray:
    """The cells of all rows, one after another. What is no number reads as NaN."""
    cells = pl.Series([blank_separated(row).decode(errors="replace") for row in rows]).str.split(" ").explode()
    return cells.filter(cells != "").cast(pl.Float64, strict=False).to_numpy()
