"""Tables that describe recordings, models or speakers, and looking ids up in them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl

from evalframe.errors import InputError
from evalframe.formats.files import Content, WideRow, member, read_head, read_text
from evalframe.formats.ids import (
    MODEL,
    SIDE,
    SPEAKER,
    UTT,
    Matching,
    gather_found,
    loose_advice,
    match_ids,
    side_columns,
    with_side,
)
from evalframe.formats.tables import (
    LINE,
    SEPARATORS,
    Dialect,
    bare_name,
    canonical_names,
    cells_of,
    checked_header,
    find_header,
    refuse_rows,
)

NAMES = {
    "id": (*UTT, "test", "file", "filename"),
    "model": MODEL,
    "side": SIDE,
    "speaker": SPEAKER,
    "gender": ("gender", "sex"),
}
SPEAKER_IN_ID = r"^(?:[a-z]+/)?(id\d{5})[/-]"  # VoxCeleb and CN-Celeb
UNDESCRIPTIVE = ("id", "utt", "model", "side", "path")


class Table(NamedTuple):
    """What the `id` of its rows stands for. An enrolment has a row for each model and utterance."""

    kind: Literal["utterance", "model", "speaker", "enrolment", "unknown"]
    rows: pl.DataFrame


@dataclass(frozen=True)
class Meta:
    """The user's tables, then the manifest and the enrolment list. It travels as paths, which a process reads once."""

    paths: Sequence[Path] = ()
    manifest: Path | None = None
    enrolment: Path | None = None
    matching: Matching = "exact"
    utterance_lists: Sequence[Path] = ()  # of the protocol; all their columns count, after the user's tables
    enrolment_lists: Sequence[Path] = ()

    def identity(self) -> object:
        return [[path and Content(path) for _, path in self._sources], self.matching]

    @property
    def _sources(self) -> list[tuple[Callable[[Path], list[Table]], Path | None]]:
        return [
            *((_tables, path) for path in self.paths),
            *((_whole_utterance_list, path) for path in self.utterance_lists),
            *((_whole_enrolment, path) for path in self.enrolment_lists),
            (_manifest, self.manifest),
            (_enrolment, self.enrolment),
        ]

    @property
    def tables(self) -> list[Table]:
        return [table for read, path in self._sources if path for table in _once(read, path)]

    def _of_kind(self, *kinds: str) -> list[pl.DataFrame]:
        return [table.rows for table in self.tables if table.kind in kinds]

    @property
    def columns(self) -> list[str]:
        names = (name for table in self.tables for name in table.rows.columns if name not in UNDESCRIPTIVE)
        return list(dict.fromkeys(["speaker", *names]))

    def column_named(self, name: str) -> str | None:
        """The column that a user means by this name."""
        known = {bare_name(column): column for column in self.columns}
        return known.get(bare_name(name)) or known.get("gender" if bare_name(name) in NAMES["gender"] else "")

    def describe(self, ids: pl.Series, column: str, side: str = "test") -> pl.Series:
        """Each id's value; null if it is unknown, and "" for an empty cell.

        A model also has the value that its enrolment utterances share, and any id has its speaker's.
        """
        tables = self._of_kind("utterance")
        if side == "model":
            tables = [
                *self._of_kind("model"),
                *(self._shared(one, column) for one in self._of_kind("enrolment")),
                *tables,
            ]
        values = self._look_up(ids, column, tables)
        if column == "speaker":
            named = values.replace("", None).fill_null(ids.str.extract(SPEAKER_IN_ID))
            return named.fill_null(self._look_up(ids, "id", self._of_kind("speaker"))) if named.has_nulls() else named
        if values.has_nulls():
            speakers = self.describe(ids, "speaker", side)
            values = values.fill_null(self._look_up(speakers, column, self._of_kind("speaker", "unknown")))
        return values.fill_null(self._look_up(ids, column, self._of_kind("unknown")))

    def _shared(self, enrolment: pl.DataFrame, column: str) -> pl.DataFrame:
        values = self.describe(enrolment["id"], column)
        values = enrolment[column].fill_null(values) if column in enrolment else values
        return _shared_by(pl.DataFrame({"model": enrolment["model"], column: values}), "model")

    def _look_up(self, ids: pl.Series, column: str, tables: Sequence[pl.DataFrame]) -> pl.Series:
        values = pl.repeat(None, len(ids), dtype=pl.String, eager=True).alias(column)
        for table in tables:
            if column in table and values.has_nulls():
                values = values.fill_null(gather_found(table[column], match_ids(ids, table["id"], self.matching)))
        return values

    def unused(self, path: Path, models: pl.Series, tests: pl.Series) -> str | None:
        """What to say if a table describes none of these ids, nor any of their speakers."""
        ids = [tests, models, self.describe(tests, "speaker"), self.describe(models, "speaker", "model")]
        ids += [enrolment["id"] for enrolment in self._of_kind("enrolment") if self._enrols(enrolment, models)]
        known = [table.rows["id"].unique(maintain_order=True) for table in _once(_tables, path)]
        if any((match_ids(own, theirs, self.matching) >= 0).any() for theirs in known for own in ids):
            return None
        return (
            f"{path} describes no model, test or speaker of the trials. Its ids look like '{known[0][0]}', "
            f"and the tests' like '{tests[0]}'.{loose_advice(tests, known[0], self.matching)}"
        )

    def _enrols(self, enrolment: pl.DataFrame, models: pl.Series) -> bool:
        return bool((match_ids(models, enrolment["model"].unique(), self.matching) >= 0).any())


def is_table(path: Path) -> bool:
    """Whether a list is a table whose header names its ids."""
    try:
        return path.is_file() and bool((dialect := _header(path)) and {"id", "model"} & {*dialect.names})
    except WideRow:  # a spk2utt
        return False


def _once[Value](read: Callable[[Path], Value], path: Path) -> Value:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return _cached(read, path, tuple(file.stat().st_ctime_ns for file in files if file.exists()))


@lru_cache(maxsize=16)
def _cached(read: Callable[[Path], Any], path: Path, changed: tuple[int, ...]) -> Any:
    return read(path)


# These import on use, since the modules of lists load the audio libraries.
def _enrolment(path: Path) -> list[Table]:
    from evalframe.formats.lists import read_enrolment

    return [Table("enrolment", read_enrolment(path).rename({"utt": "id"}))]


def _whole_utterance_list(path: Path) -> list[Table]:
    from evalframe.formats.lists import read_utterances

    if path.is_dir() or is_table(path):
        return _tables(path)
    return _of_utterances(read_utterances(path).select("speaker", id="utt"))


def _whole_enrolment(path: Path) -> list[Table]:
    from evalframe.formats.kaldi_data import ID_MAPS
    from evalframe.formats.lists import read_enrolment

    if is_table(path) or (path.is_dir() and any(member(path, name) for name in ID_MAPS)):
        return _tables(path)
    return [Table("enrolment", read_enrolment(path, further=["gender"]).rename({"utt": "id"}))]


def _tables(path: Path) -> list[Table]:
    if not path.is_dir() and (dialect := _header(path)):
        return _with_header(path, dialect)
    from evalframe.formats.kaldi_data import read_id_maps

    tables = []
    for rows in read_id_maps(path):
        of_speakers = "gender" in rows if path.is_dir() else path.name.startswith("spk")
        tables += [Table("speaker", rows)] if of_speakers else _of_utterances(rows.with_columns(with_side(rows, "id")))
    return tables


def _manifest(path: Path) -> list[Table]:
    from evalframe.formats.kaldi_data import ID_MAPS
    from evalframe.formats.lists import MANIFEST, read_folder

    if not path.is_dir():
        dialect = find_header(path, read_head(path)[0], MANIFEST.names, MANIFEST.required)
        return _with_header(path, dialect, "utt") if dialect else []
    if not member(path, "wav.scp"):
        return _of_utterances(read_folder(path).rename({"utt": "id"}))
    return _tables(path) if any(member(path, name) for name in ID_MAPS) else []


def _shared_by(rows: pl.DataFrame, group: str) -> pl.DataFrame:
    """A row for each value of `group`, with the cells that all its rows agree on."""
    cells = pl.exclude("id", "#group")
    groups = rows.with_columns(rows[group].alias("#group")).filter(pl.col("#group") != "").group_by("#group")
    return groups.agg(pl.when(cells.n_unique() == 1).then(cells.first())).rename({"#group": "id"})


def _of_utterances(rows: pl.DataFrame) -> list[Table]:
    """Of all that a table says of a speaker's recordings, only the gender holds for the speaker's others."""
    if "speaker" not in rows:
        return [Table("utterance", rows)]
    speakers = _shared_by(rows.select(name for name in ("speaker", "gender") if name in rows), "speaker")
    return [Table("utterance", rows), Table("speaker", speakers)]


def _header(path: Path) -> Dialect | None:
    """The first line as wide as most. Two columns of unknown names, parted by blanks, are a Kaldi map."""
    lines = read_head(path)[0][:200]
    for separator in SEPARATORS:
        rows = [cells_of(line, separator) for line in lines]
        widths = Counter(len(cells) for cells, line in zip(rows, lines, strict=True) if line.strip())
        if widths and (width := max(widths, key=widths.__getitem__)) > 1:
            number = next((at for at, cells in enumerate(rows) if len(cells) == width and all(cells[:2])), 0)
            written = [cell.lower() for cell in rows[number]]
            names = canonical_names(written, NAMES)
            if not NAMES.keys() & set(names) and ((width == 2 and separator in "\t ") or lines[number].endswith("|")):
                return None
            return checked_header(path, lines, Dialect(separator, names, number + 1, written))
    return None


def _with_header(path: Path, dialect: Dialect, utterances: str = "id") -> list[Table]:
    rows = dialect.parse(path, read_text(path).encode())
    if rows.is_empty():
        raise InputError(f"{path} has no rows.")
    ids = next((name for name in (utterances, "model", "speaker") if name in rows), rows.columns[1])
    rows = rows.with_columns(id=rows[ids], **side_columns(rows))
    refuse_rows(path, rows, pl.col("id").is_null(), "no id")
    rows = rows.with_columns(with_side(rows, "id")).unique(rows.columns[1:], keep="first", maintain_order=True)
    is_enrolment = ids == utterances and "model" in rows  # where an utterance may serve several models
    if not is_enrolment:
        refuse_rows(path, rows, pl.col("id").is_duplicated(), "a repeated id and different values", ["id"], "Keep one.")
    rows = rows.drop(LINE).fill_null("")
    if is_enrolment:
        return [Table("enrolment", rows), *_of_utterances(_shared_by(rows, "id"))]
    # A column that is only called id may hold speakers, unless another one does.
    if ids == utterances and ("id" not in dialect.written or "speaker" in rows):
        return _of_utterances(rows)
    return [Table("model" if ids == "model" else "speaker" if ids == "speaker" else "unknown", rows)]
