"""Telling the form of a list of utterances and their languages from its first lines."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from evalframe.errors import InputError, suggestion
from evalframe.formats.declarations import LANGUAGE_LISTS, SPELLINGS
from evalframe.formats.files import HEAD_BYTES
from evalframe.formats.ids import SIDE, SPEAKER, UTT
from evalframe.formats.recognition import ROW, ROWS_WEIGHED, Columns, given_names, spellings_with
from evalframe.formats.tables import (
    HEADER_SEARCH_LINES,
    SEPARATORS,
    Dialect,
    Spellings,
    bare_name,
    canonical_names,
    cells_of,
    checked_header,
)

LANGUAGE = ("language", "lang", "languagecode")
NAMES = {
    "utt": (*UTT, "test", "testid", "segid", "filename", "file"),
    "language": (*LANGUAGE, "dialect", "class", "label", "model"),
    "speaker": SPEAKER,
    "side": SIDE,
}
ROLES = {"test": "utt", "class": "language"}  # what users of trial lists may call them
BY_UTTERANCE = {"utt2lang": "language", "utt2spk": "speaker", "utt2dur": "duration"}
BY_GROUP = {"lang2utt": "language", "spk2utt": "speaker"}
FIELD = r'[^\s,;"]+'
LANGUAGE_NAME = r"[^\W\d_][\w .-]*"
TRIAL_LABEL = re.compile(r'(?i)[\s,;|"]((non[-_]?)?target|tgt|imp)([\s,;|"]|$)')
BAR_IN_ID = re.compile(r"^\S+\|[^|\s]+[\s,][^|]+$")
NOMINAL_DURATION = "3|10|30"


@dataclass(frozen=True)
class LreKey:
    """Its first columns, with '-' for one of unknown meaning, and the patterns that tell it from other files."""

    columns: str
    patterns: Mapping[str, str]

    def fits(self, cells: Sequence[str]) -> bool:
        own, patterns = (
            dict(zip(self.columns.split(), cells, strict=False)),
            {"language": LANGUAGE_NAME, **self.patterns},
        )
        return all(re.fullmatch(pattern, own.get(name, "").lower()) for name, pattern in patterns.items())

    def names(self, rows: Sequence[Sequence[str]]) -> list[str]:
        known = dict(enumerate(self.columns.split()))
        width = max(len(known), *map(len, rows))
        unknown = [at for at in range(width) if known.get(at, "-") == "-"]
        known |= {at: f"field{at + 1}" for at in unknown}
        # Where LRE09 keeps the nominal duration is not known, so its values tell.
        timed = [at for at in unknown if all(re.fullmatch(NOMINAL_DURATION, "".join(row[at : at + 1])) for row in rows)]
        if len(timed) == 1 and "duration" not in known.values():
            known[timed[0]] = "duration"
        return [known[at] for at in range(width)]


LRE_KEYS = {
    "lre05": LreKey(
        "utt language dialect conversation channel cut duration corpus gender location other_language",
        {"duration": NOMINAL_DURATION, "channel": r"\w{1,2}"},
    ),
    "lre07": LreKey("utt language - - - duration", {"duration": NOMINAL_DURATION}),
    "lre09": LreKey("utt language - - - channel", {"channel": "a|b|x"}),
}


@dataclass(frozen=True)
class ListForm:
    """With no `dialect`, a line is a group and its utterances."""

    name: str
    dialect: Dialect | None = None

    @property
    def legacy(self) -> bool:
        return self.name in LRE_KEYS

    @property
    def description(self) -> str:
        if not self.dialect:
            return f"{self.name} ({BY_GROUP[self.name]} utt...)"
        columns = " ".join(name or "-" for name in self.dialect.names)
        return "a table of languages with a header" if self.name == "table" else f"{self.name} ({columns})"


def kaldi_name(path: Path) -> str:
    return path.name.partition(".")[0]


def recognize_list(path: Path, lines: Sequence[str], format: str | None, columns: Columns | None) -> ListForm:
    if format not in (None, "table", *LANGUAGE_LISTS):
        raise InputError(f"'{format}' is no format of {path}'s languages. {suggestion(str(format), LANGUAGE_LISTS)}")
    if not (rows := _rows(lines)):
        raise InputError(f"{path} has no rows.")
    name = format or kaldi_name(path)
    if columns and not isinstance(columns, Mapping):
        return ListForm("columns", _given(path, lines, columns))
    if name in BY_GROUP and not columns:
        return ListForm(name)
    key = None if name in BY_UTTERANCE else _lre_key(rows, format)
    header = _header(lines, _spellings(columns))
    # The comments of NIST's keys name their columns too, but there a channel is no side.
    if header and not (key and not header.written and not columns):
        _require(path, header, ["utt", *(ROLES.get(role, role) for role in columns or ())])
        return ListForm("table", checked_header(path, lines, header))
    if columns or format in ("table", "lre17", "lre22"):
        raise InputError(f"{path} has no header that names its columns. Add one, such as 'segmentid language'.")
    if key:
        return key
    if name not in BY_UTTERANCE and _are_groups(rows):
        return ListForm("lang2utt")
    name = name if name in BY_UTTERANCE else "utt2lang"
    return ListForm(name, Dialect(_separator(rows, headed=False), ["utt", BY_UTTERANCE[name]]))


def is_language_key(path: Path, lines: Sequence[str], columns: Columns | None, expected: bool) -> bool:
    """Whether a key gives each test's language, and no trials. Where that is `expected`, less evidence will do."""
    if columns and "model" in columns:
        return False
    if {"language", "class"} & {*(columns or ())} and "model_speaker" not in (columns or ()):
        return True
    if not (rows := _rows(lines)) or _most(rows, TRIAL_LABEL.search) or {*(columns or ())} - {*NAMES, *ROLES}:
        return False
    header = _header(lines, _spellings(columns))
    if header and (header.written or not _lre_key(rows, None)):
        written = {*map(bare_name, cells_of(lines[header.skipped - 1], header.separator))}
        models = written & {*SPELLINGS["model"], *SPELLINGS["model_speaker"]}
        if expected:  # spk names the model only in a list with labels
            return not models or (models == {"spk"} and written.isdisjoint(SPELLINGS["label"]))
        is_of_trials = models or ("speaker" in header.names and not written.isdisjoint(SPELLINGS["label"]))
        return not is_of_trials and "utt" in header.names and not written.isdisjoint(LANGUAGE)
    if columns or not expected:
        return not columns and bool(_lre_key(rows, None))
    separator = _separator(rows, headed=False)
    # In `model test`, a list with no labels, the first column repeats itself.
    is_narrow = _width(rows, separator) <= 2 and 2 * len({_cells(row, separator)[0] for row in rows}) > len(rows)
    return is_narrow or kaldi_name(path) in BY_GROUP or bool(_lre_key(rows, None)) or _are_groups(rows)


def _rows(lines: Sequence[str]) -> list[str]:
    return [row[:HEAD_BYTES] for row in islice(filter(ROW.match, lines), ROWS_WEIGHED)]


def _most(rows: Sequence[str], holds: Callable[[str], object]) -> bool:
    return 2 * sum(bool(holds(row)) for row in rows) > len(rows)


def _cells(line: str, separator: str) -> list[str]:
    return cells_of(line, separator) or [line.strip()]


def _width(rows: Sequence[str], separator: str) -> int:
    """How many cells most rows fill."""
    widths = Counter(sum(map(bool, _cells(row, separator))) for row in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _separator(rows: Sequence[str], headed: bool) -> str:
    """With no header, tabs count as any white space does, unless one alone parts every row; and ids may hold a bar."""
    marks = [mark for mark in SEPARATORS[:-1] if 2 * sum(mark in row for row in rows) > len(rows)]
    if not headed and any(row.strip().count("\t") != 1 for row in rows):
        marks = [mark for mark in marks if mark != "\t"]
    if not headed and _most(rows, BAR_IN_ID.search):
        marks = [mark for mark in marks if mark != "|"]
    return marks[0] if marks else " "


def _spellings(columns: Columns | None) -> Spellings:
    roles = {ROLES.get(role, role): name for role, name in columns.items()} if isinstance(columns, Mapping) else None
    return spellings_with(roles, NAMES)


def _header(lines: Sequence[str], known: Spellings) -> Dialect | None:
    """A header in a comment has nothing `written`, since further comments may follow it."""
    rows = _rows(lines)
    separator = _separator(rows, headed=True)
    width, is_on_top = _width(rows, separator), True
    for number, line in enumerate(lines[:HEADER_SEARCH_LINES], 1):
        written, is_row = [cell.lower() for cell in cells_of(line, separator)], bool(ROW.match(line))
        filled = sum(map(bool, written))
        if not (filled >= min(width, 2) if is_row and separator != " " else filled == width):
            continue
        names = canonical_names(written, known)
        found = [at for at, name in enumerate(names) if name in known]
        # One name alone may be a value: id is Indonesian, and test a part of a corpus.
        is_value = len(found) == 1 and written[found[0]] in ("id", "test")
        is_value &= found != [0] or (separator == " " and width > 2)
        if len(found) > 1 or (found and is_on_top and not is_value and (is_row or width == 1)):
            return Dialect(separator, names, number, written if is_row else ())
        is_on_top &= not is_row
    return None


def _require(path: Path, header: Dialect, roles: Sequence[str]) -> None:
    if missing := [role for role in roles if role not in header.names]:
        raise InputError(
            f"{path}, line {header.skipped}: no column '{missing[0]}' among: "
            f"{', '.join(header.written or header.names)}. Rename it, or for a key say which it is, as in "
            f"--key-columns {missing[0]}=NAME."
        )


def _given(path: Path, lines: Sequence[str], columns: Sequence[str]) -> Dialect:
    names = ["" if name == "-" else name for name in given_names(path, columns, ["utt"], ROLES)]
    if header := _header(lines, NAMES):
        return checked_header(path, lines, replace(header, names=names))
    return Dialect(_separator(_rows(lines), headed=False), names)


def _lre_key(rows: Sequence[str], format: str | None) -> ListForm | None:
    separator = _separator(rows, headed=False)
    split = [_cells(row, separator) for row in rows]
    has_own_ids = 2 * len({cells[0] for cells in split}) > len(split)
    width = _width(rows, separator)
    for name, key in LRE_KEYS.items():
        fitting = list(filter(key.fits, split))
        is_wide_enough = width >= len(key.columns.split()) or separator != " "
        if format == name or (not format and has_own_ids and is_wide_enough and 2 * len(fitting) > len(split)):
            return ListForm(name, Dialect(separator, key.names(fitting or split)))
    return None


def _are_groups(rows: Sequence[str]) -> bool:
    """A damaged utt2lang has lines of several widths too, but most of two fields, and its languages recur."""
    groups = [re.findall(FIELD, row) for row in rows]
    members = [utt for group in groups for utt in group[1:]]
    widths = Counter(map(len, groups))
    is_irregular = len(widths) > 1 and 2 * (widths[1] + widths[2]) < len(groups)
    return is_irregular and 10 * len(set(members)) > 9 * len(members)
