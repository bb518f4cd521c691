"""Telling a trial file's format from its first lines."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from evalframe.errors import InputError, suggestion
from evalframe.formats.declarations import DECISIONS, FORMAT_NAMES, FORMATS, LABELS, LRE07_SETS, SPELLINGS, Format
from evalframe.formats.tables import (
    HEADER_SEARCH_LINES,
    PADDING,
    SEPARATORS,
    Dialect,
    MissingColumn,
    Spellings,
    bare_name,
    cells_of,
    find_header,
)

ROWS_WEIGHED = 200
NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?((\d+\.?|\d*[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)")
ROW = re.compile(r'[,;|"\s]*[^#,;|"\s]')  # neither empty nor a comment
WHOLE_NUMBER = re.compile(r"[-+]?\d+")
WORDS = {
    "label": re.compile("|".join(map(re.escape, LABELS))),
    "decision": re.compile("|".join(map(re.escape, DECISIONS))),
    "score": NUMBER,
    "start": NUMBER,
    "duration": NUMBER,
    "set": re.compile("|".join(LRE07_SETS)),
    "gender": re.compile("m|f|male|female"),
    "side": re.compile("s?[abx]"),
    "adapt": re.compile("n|u"),
    "attack": re.compile(r"bonafide|a\d\d"),
    **dict.fromkeys(["scored", *(f"cc{number}" for number in range(1, 10))], re.compile("y|n")),
}

Columns = Sequence[str] | Mapping[str, str]


@dataclass(frozen=True)
class Reading:
    """One way to read a file. `format` is None for a table with a header."""

    dialect: Dialect
    format: Format | None = None
    evidence: float = 0


def spellings_with(columns: Columns | None, known: Spellings = SPELLINGS) -> Spellings:
    """The known names of columns, or for those that the user maps to the file's own, that one alone."""
    if not isinstance(columns, Mapping):
        return known
    if unknown := [role for role in columns if role not in known]:
        raise InputError(f"No column plays the part '{unknown[0]}'. {suggestion(unknown[0], known)}")
    chosen = {role: (bare_name(name),) for role, name in columns.items()}
    return chosen | {role: names for role, names in known.items() if role not in chosen}


def recognize(path: Path, lines: Sequence[str], scores: bool, name: str | None, columns: Columns | None) -> Reading:
    """How to read a file of `scores`, or else a key or list. The user may give the format's `name`, or `columns`."""
    if name not in (None, *FORMAT_NAMES):
        raise InputError(f"Unknown format '{name}'. {suggestion(str(name), FORMAT_NAMES)}")
    rows = [(number, line) for number, line in enumerate(lines) if ROW.match(line)]
    if not rows:
        raise InputError(f"{path} has no rows.")
    if columns and not isinstance(columns, Mapping):
        given = _given_format(path, columns, scores)
        return _best(path, list(_readings(rows, [given], forced=True)), [given], rows[0], scores)

    formats = [one for one in FORMATS if name in (None, *one.names.split()) and _suits(one, scores)]
    readings = [] if columns else list(_readings(rows, formats, forced=bool(name)))
    # The headers of NIST's keys are not relied on, but one with evalframe's own names is.
    if not any(one.format and one.format.headed and not {"label", "cc1"} <= {*one.dialect.written} for one in readings):
        dialect = _header(path, lines, scores, columns, expected=not any(one.evidence > 0 for one in readings))
        if dialect:
            return Reading(dialect)
    if columns or name == "table":
        raise InputError(f"{path} has no header that names its columns. List them all in order: model,test,score.")
    return _best(path, readings, formats, rows[0], scores)


def _given_format(path: Path, columns: Sequence[str], scores: bool) -> Format:
    return Format("columns", " ".join(given_names(path, columns, ["score"] if scores else ["model", "test"], {})))


def given_names(path: Path, columns: Sequence[str], required: Sequence[str], roles: Mapping[str, str]) -> list[str]:
    """The columns that a user lists in order, with '-' for one to pass over. `roles` has their other names."""
    names = [re.sub(r"\s", "_", name.lower()) or "-" for name in columns]
    names = [roles.get(name, name) for name in names]
    if missing := [role for role in required if role not in names]:
        raise InputError(f"The columns given for {path} have no '{missing[0]}'.")
    if twice := [name for name in names if name != "-" and names.count(name) > 1]:
        raise InputError(f"The columns given for {path} have '{twice[0]}' twice.")
    return names


def _suits(format: Format, scores: bool) -> bool:
    """A score file serves as a key only if it has labels, or else labels written as 1.0 would pass for scores."""
    names = format.columns.split()
    if scores:
        return "score" in names
    return "test" in names and ("score" not in names or bool({"label", "model_speaker", "language"} & {*names}))


def _header(path: Path, lines: Sequence[str], scores: bool, columns: Columns | None, expected: bool) -> Dialect | None:
    """A header names trials, or bob's two speakers, or else only scores and labels."""
    named = [*(columns or ()), *["score"] * scores]
    needs = [["model", "test"], ["model_speaker", "test_speaker"], ["label"]][: 3 if scores else 2]
    refusal = None
    for required in needs:
        try:
            dialect = find_header(path, lines, spellings_with(columns), list(dict.fromkeys([*required, *named])))
        except MissingColumn as error:
            refusal = refusal or error
            continue
        # A table with further columns has ids under names that are not known, and must not pass for one without ids.
        if dialect and (required != ["label"] or len(list(filter(None, dialect.names))) == 2):
            return dialect
    if refusal and (expected or _has_words_on_top(lines)):
        option = "--columns" if scores else "--key-columns"
        hint = " A matrix has the tests' ids first, and then only numbers." * (scores and refusal.args[1] == "model")
        raise InputError(f"{refusal} Say which it is, as in {option} {refusal.args[1]}=NAME.{hint}")
    return None


def _has_words_on_top(lines: Sequence[str]) -> bool:
    """Whether the first line is as wide as the second and could not be a row, so that it is a header and no title."""
    first, second = (
        [*filter(None, re.split(r"[\s,;|]+", line.lower()))] for line in [*filter(None, lines), "", ""][:2]
    )
    return len(first) == len(second) and not any(map(_is_value, first))


@lru_cache(16 * ROWS_WEIGHED)
def _is_value(cell: str) -> bool:
    return bool(WORDS["label"].fullmatch(cell) or NUMBER.fullmatch(cell))


def _split(line: str, separator: str) -> list[str]:
    cells = cells_of(line.lower(), separator) if '"' in line else line.lower().split(separator.strip(" ") or None)
    cells = [cell.strip(PADDING) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _readings(rows: Sequence[tuple[int, str]], formats: Sequence[Format], forced: bool) -> Iterator[Reading]:
    rest = rows[HEADER_SEARCH_LINES:]
    weighed = [*rows[:HEADER_SEARCH_LINES], *rest[:: len(rest) // ROWS_WEIGHED + 1]]
    for separator in (mark for mark in SEPARATORS if mark == " " or any(mark in line for _, line in weighed)):
        split = [_split(line, separator) for _, line in weighed]
        width, count = max(Counter(map(len, reversed(split))).items(), key=lambda item: item[1])
        regular = [cells for cells in split if len(cells) == width]
        for format in formats:
            if names := format.fields(width):
                titles = _titles(split, names, format.headed)
                if titles < len(split) and (evidence := _evidence(names, regular, forced)) is not None:
                    skipped = weighed[titles][0] if titles else 0
                    header = split[titles - 1] if format.headed and titles and len(split[titles - 1]) == width else ()
                    yield Reading(Dialect(separator, names, skipped, header), format, evidence * count / len(split))


def _titles(split: Sequence[Sequence[str]], names: Sequence[str], headed: bool) -> int:
    """How many lines at the top cannot be trials, not even damaged ones."""
    if not {"label", "score"} & set(names):
        return 0
    ids = [at for at, name in enumerate(names) if name in ("model", "test", "model_speaker")]
    rows = [row for row in split[1:] if len(row) == len(names) and any(map(_is_value, row))]
    known, shapes = ({at: {form(row[at]) for row in rows} for at in ids} for form in (str, _shape))
    for count, cells in enumerate(split[:HEADER_SEARCH_LINES]):
        if headed and len(cells) == len(names):
            is_trial = bool(WORDS["side"].fullmatch(cells[names.index("side")]))
        else:
            own = [at for at in ids if at < len(cells)]
            has_ids = bool(own) and all(_shape(cells[at]) in shapes[at] for at in own)
            has_values = any(_is_value(cell) and (len(cells) == len(names) or not cell.isalnum()) for cell in cells)
            is_trial = has_ids or has_values or any(not known[at].isdisjoint(cells) for at in ids)
        if is_trial:
            return count
    return 0


@lru_cache(4 * ROWS_WEIGHED)  # every format asks about the same cells
def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", cell))


def _evidence(names: Sequence[str], rows: Sequence[Sequence[str]], forced: bool) -> float | None:
    """How well the rows bear out these columns, or None if they contradict them."""
    total = 0.0
    for name, cells in zip(names, zip(*rows, strict=True), strict=True):
        if name in WORDS:
            fitting = [cell for cell in cells if WORDS[name].fullmatch(cell)]
            if 2 * len(fitting) < len(cells) and not forced:
                return None
            # Words say more than 0 and 1, which say more than other whole numbers, since those may be ids.
            whole = all(map(WHOLE_NUMBER.fullmatch, fitting))
            if name == "side" and set(fitting) == {"x"} and "decision" not in names:  # as likely bob's probe label
                continue
            total += {"score": 1 if whole else 4, "label": 2 if whole else 3}.get(name, 2) * len(fitting) / len(cells)
    if "model_speaker" in names and "test_speaker" in names:
        total += 2.5 if _meets_itself(rows, names.index("model_speaker"), names.index("test_speaker")) else -0.5
    if "duration" in names and not forced and _meets_itself(rows, names.index("model"), names.index("test")):
        return None
    return total


def _meets_itself(rows: Sequence[Sequence[str]], claimed: int, true: int) -> bool:
    """In bob's files a speaker does, again and again."""
    return max(Counter(row[true] for row in rows if row[claimed] == row[true]).values(), default=0) > 1


def _best(
    path: Path, readings: Sequence[Reading], formats: Sequence[Format], first: tuple[int, str], scores: bool
) -> Reading:
    prefix = "--" if scores else "--key-"
    if not readings:
        forms = f" It should be {' or '.join(repr(one.columns) for one in formats)}." if 0 < len(formats) < 4 else ""
        raise InputError(
            f"{path}, line {first[0] + 1} ({first[1].strip()[:200]}) is in no known format of "
            f"{'scores' if scores else 'trials'}.{forms} Add a header, or list the columns in order, as in "
            f"{prefix}columns model,test,-,{'score' if scores else 'label'}."
        )
    best = max(readings, key=lambda reading: reading.evidence)
    for other in readings:
        if other.evidence == best.evidence and other.dialect.names != best.dialect.names:
            raise InputError(
                f"{path} reads equally well as {best.format} and as {other.format}. "
                f"Add a header, or choose with {prefix}format or {prefix}columns."
            )
    return best
