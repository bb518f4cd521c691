"""The most that readers take, so that a wrong or damaged file is refused before it fills the memory."""

from pathlib import Path

from evalframe.errors import InputError
from evalframe.support.machine import machine_memory

MAX_LINE_BYTES = 128 << 20  # the largest vector as text, or a spk2utt line of some million utterances
MAX_DIMENSION = 2_000_000  # twice that of the largest GLDS vector
MAX_ROWS = 100_000_000  # of a list or an array of ids, which are read whole
MAX_LINES = 4_000_000_000  # of trials, whose lines are numbered in 32 bits
MEMORY_BYTES = machine_memory()
# Text is held again as a string and as a table. Vectors are held again in the shares that workers get.
TEXT_COPIES, VECTOR_COPIES = 4, 2

UNPACK = "Save it uncompressed and row by row, which is read in parts."


def check_line(path: Path, position: int, length: int) -> None:
    """`length` bytes from `position` on hold no line break."""
    if length > MAX_LINE_BYTES:
        raise InputError(
            f"{path}, byte {position:,}: a line is longer than the limit of {MAX_LINE_BYTES:,} bytes. "
            "If this is the right file and undamaged, write one trial, utterance or vector on each line."
        )


def not_text(path: Path) -> InputError:
    return InputError(f"{path} is not UTF-8 text. Save it as UTF-8. If it is binary, name the right file.")


def check_text(path: Path, head: bytes) -> None:
    if b"\0" in head:
        raise not_text(path)


def check_dimension(path: Path, dimension: int) -> None:
    if dimension > MAX_DIMENSION:
        raise InputError(
            f"{path} has a vector of {dimension:,} dimensions, and the limit is {MAX_DIMENSION:,}. "
            "If the file is undamaged, save each utterance's vector in a row of its own, or reduce the dimension."
        )


def check_rows(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"{path} has {rows:,} lines or ids, and the limit is {MAX_ROWS:,}. "
            "If this is the right file and undamaged, keep only what the experiment uses."
        )


def check_ids(path: Path, count: int, width: int) -> None:
    """An array of ids, as its header describes it."""
    check_rows(path, count)
    check_held(path, count * width, "If it is undamaged, save its ids with less padding.", TEXT_COPIES)


def check_trials(path: Path, lines: int) -> None:
    if lines >= MAX_LINES:
        raise InputError(f"{path} is past the limit of {MAX_LINES:,} lines or cells. Split it into several sets.")


def check_held(path: Path, size: int, remedy: str, copies: int = VECTOR_COPIES) -> None:
    """`size` bytes of the file are about to be held at once."""
    if size > (most := MEMORY_BYTES // copies):
        raise InputError(
            f"{path} is read whole, and is past the limit of {most:,} bytes, which is 1/{copies} of this machine's "
            f"memory. {remedy}"
        )
