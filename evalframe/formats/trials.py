"""Trial lists, keys and score files of any format, read in blocks as tables with the same column names."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evalframe.errors import InputError, suggestion
from evalframe.formats.declarations import DECISIONS, NO_DECISION
from evalframe.formats.files import Content, Park, Reader, opened, text_blocks
from evalframe.formats.ids import GLUED_SIDE, side_columns, speaks
from evalframe.formats.recognition import Columns, Reading, recognize
from evalframe.formats.stamps import Stamps, require_unchanged, stamps_of
from evalframe.formats.tables import LINE, BadRows, as_numbers, bare_name, refuse_rows

NAMELESS = "-"
MOST_MODELS = 1000  # where every test meets every model
CUT_OFF = "If the file was cut off, write it again."
NUMBER_FORM = "Write scores with one kind of decimal mark, and without marks for thousands."


@dataclass(frozen=True)
class TrialFile(ABC):
    """`sample` is an empty table of the file's columns, and `lines` about how many it has.

    An `anonymous` file's rows have no ids that tell trials apart. `written` maps the file's own column names.
    A file is `of_languages` if its format is one of language recognition. One that `holds_likelihoods` has a column
    for each model, where log-likelihoods are usual.
    """

    path: Path
    description: str
    lines: int
    sample: pl.DataFrame
    legacy: bool = False
    anonymous: bool = False
    written: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    of_languages: bool = False
    holds_likelihoods: bool = False
    stamps: Stamps = field(default_factory=dict, compare=False)  # as it was when its format was recognized

    def __post_init__(self) -> None:
        if not self.stamps and self.path.is_file():
            object.__setattr__(self, "stamps", stamps_of([self.path.absolute()]))

    @abstractmethod
    def blocks(self, park: Park, memory: int) -> Iterable[Any]:
        """What `fetch` takes, in the file's order, for workers with so much `memory`. No result depends on the cuts."""

    @abstractmethod
    def fetch(self, block: Any) -> tuple[Callable[[], pl.DataFrame], int]:
        """What makes a block's rows, and how many lines it spans, which is thus known even if its rows are faulty.

        Rows are numbered from 1. All is text but a score file's `score` and `decision`.
        """

    def identity(self) -> Any:
        require_unchanged(self.stamps)
        return [Content(self.path), self.description, self.sample.columns, dict(self.written)]

    def ends_mid_line(self) -> bool:
        return False

    def __contains__(self, column: str) -> bool:
        return column in self.sample

    def find(self, name: str) -> str | None:
        """The column that a user means by this name."""
        known = {**self.written, **{column: column for column in self.sample.columns if column != LINE}}
        return known.get(name.lower()) or {bare_name(one): column for one, column in known.items()}.get(bare_name(name))

    def column(self, name: str) -> str:
        if not (column := self.find(name)):
            raise InputError(f"{self.path} has no column '{name}'. {suggestion(name, self.sample.columns[1:])}")
        return column

    def tables(self) -> Iterator[pl.DataFrame]:
        """Block after block in this process, with the whole file's line numbers."""
        passed = 0
        for block in self.blocks(park_here, sys.maxsize):
            rows, lines = self.fetch(block)
            try:
                yield rows().with_columns(pl.col(LINE) + passed)
            except BadRows as error:
                raise BadRows(error.fault.moved(passed)) from None
            passed += lines

    def model_names(self) -> list[str]:
        """Distinct and sorted. It may read the whole file."""
        names: set[str] = set()
        for table in self.tables():
            names.update(table["model"].unique().head(MOST_MODELS + 1))
            if len(names) > MOST_MODELS:
                raise InputError(
                    f"{self.path}, read as {self.description}, has more than {MOST_MODELS:,} models, so they are no "
                    "languages. Check the order of its columns, and give them with --columns."
                )
        return sorted(names)

    def repeats_advice(self, repeats: Sequence[Sequence[int]]) -> str:
        """Names the columns that tell each group of lines apart. It reads the file again."""
        wanted = [line for lines in repeats for line in lines]
        rows = pl.concat(table.filter(pl.col(LINE).is_in(wanted)) for table in self.tables())
        groups = [rows.filter(pl.col(LINE).is_in(lines)) for lines in repeats]
        further = [name for name in rows.columns if name not in (LINE, "score", "decision", "label", "model", "test")]
        telling = [name for name in further if all(group[name].n_unique() == len(group) for group in groups)]
        if not telling:
            telling = [name for name in further if any(group[name].n_unique() > 1 for group in groups)]
        if self.description.startswith("bob"):
            return (
                f"It was read as {self.description}. If that is right and its probe labels name nothing, give "
                "--columns with - in place of test. If not, list its own columns there."
            )
        if not telling:
            return "List each one once."
        if self.of_languages:
            return (
                f"They differ in {' and '.join(map(repr, telling))}. Score each value apart: --system-by {telling[0]}."
            )
        if telling == ["side"]:
            return "Their sides differ, and the key gives none."
        return (
            f"They differ in the column {' and '.join(map(repr, telling))}. Make it part of a trial with --trial-by "
            f"{telling[0]} (trial_by), or score each value as a system with --system-by {telling[0]} (system_by)."
        )


def park_here(data: bytes) -> Reader:
    return partial(bytes, data)


@dataclass(frozen=True, kw_only=True)
class TextFile(TrialFile):
    reading: Reading
    of_scores: bool = False
    side_is_channel: bool = False

    def blocks(self, park: Park, memory: int) -> Iterator[Any]:
        return ((reader, number == 0) for number, reader in enumerate(text_blocks(self.path, park, memory)))

    def fetch(self, block: tuple[Reader, bool]) -> tuple[Callable[[], pl.DataFrame], int]:
        data = block[0]()
        cached_parts = np.array_split(np.frombuffer(data, np.uint8), (len(data) >> 18) + 1)
        lines = sum(int(np.count_nonzero(part == ord("\n"))) for part in cached_parts)
        return lambda: self.completed(self.reading.dialect.parse(self.path, data, at_start=block[1])), lines

    def completed(self, table: pl.DataFrame) -> pl.DataFrame:
        format = self.reading.format
        if format and any(column.has_nulls() for column in table):
            short = pl.any_horizontal(pl.all().is_null())
            remedy = f"The other lines are {format}. {CUT_OFF}"
            refuse_rows(self.path, table, short, "a wrong number of fields", table.columns[1:], remedy)
        if self.side_is_channel:
            table = table.with_columns(side=table["channel"])
        elif self.of_languages:
            table = table.with_columns(language_label()) if "language" in table else table
        elif self.legacy and "side" not in table:
            glued = pl.col("test").str.extract(GLUED_SIDE)
            table = table.with_columns(pl.col("test").str.replace(GLUED_SIDE, ""), side=glued)
        if format and "scored" in table:
            unscored = pl.col("scored").str.to_lowercase() == "n"
            table = table.with_columns(label=pl.when(unscored).then(pl.lit("unscored")).otherwise("label"))
        return completed(self.path, table, self.of_scores, self.anonymous)

    def ends_mid_line(self) -> bool:
        with opened(self.path) as file:
            file.seek(-1, 2)
            return file.read(1) not in b"\r\n"


def language_label(exact: bool = False) -> pl.Expr:
    is_target = pl.col("language") == pl.col("model") if exact else speaks(pl.col("language"), pl.col("model"))
    return pl.when(is_target).then(pl.lit("target")).otherwise(pl.lit("nontarget")).alias("label")


def completed(path: Path, table: pl.DataFrame, of_scores: bool, anonymous: bool = False) -> pl.DataFrame:
    """The table with the columns that its format only implies, and in a file `of_scores` with those as numbers."""
    claimed, true = pl.col("model_speaker"), pl.col("test_speaker")
    if "model_speaker" in table and "test_speaker" in table:
        if "label" not in table:
            table = table.with_columns(label=(claimed == true).replace_strict({True: "target", False: "nontarget"}))
        if "template" in table:
            table = table.with_columns(model=claimed + "/" + pl.col("template")).drop("template")
        if "model" not in table:
            table = table.with_columns(model=claimed)
        if anonymous or "test" not in table:
            table = table.with_columns(test=true)
    elif "model" not in table:
        table = table.with_columns(model=pl.lit(NAMELESS), test=pl.lit(NAMELESS))
    if "spoofed" in table:
        table = table.with_columns(label=pl.when(pl.col("spoofed").is_null()).then("label").otherwise(pl.lit("spoof")))
    for name in ("model", "test", "score") if of_scores else ("model", "test"):
        if table[name].has_nulls():
            refuse_rows(path, table, pl.col(name).is_null(), f"no {name}", remedy=CUT_OFF * (name == "score"))
    if not of_scores:
        return table
    if table["score"].dtype == pl.String:
        scores = as_numbers(table["score"])
        if scores.has_nulls():
            refuse_rows(path, table, scores.is_null(), "a score that is no number", ["score"], NUMBER_FORM)
        table = table.with_columns(scores)
    if "decision" in table:
        decisions = meanings(table["decision"].fill_null("-"), DECISIONS)
        refuse_rows(path, table, decisions.is_null(), "an unknown decision", ["decision"], "Use t or f.")
        table = table.with_columns(decision=decisions.fill_null(NO_DECISION))
    return table


def meanings(words: pl.Series, known: Mapping[str, int]) -> pl.Series:
    """What each word means, in any letter case; null for one that is not known."""
    coded = words.cast(pl.Categorical(categories := pl.Categories.random()))
    distinct = pl.Series(words.name, [known.get(word.lower()) for word in categories.to_series()], pl.Int8)
    return distinct.gather(coded.to_physical())


def open_text(
    path: Path, lines: Sequence[str], estimate: int, scores: bool, format: str | None, columns: Columns | None
) -> TextFile:
    reading = recognize(path, lines, scores, format, columns)
    dialect, known = reading.dialect, reading.format
    if (
        not {"model", "test"} <= {*dialect.names}
        and {"model", "test"} & {*dialect.names}
        and "test_speaker" not in dialect.names
    ):
        raise InputError(f"{path} needs both a model and a test column.")
    try:
        head = dialect.parse(path, "\n".join(lines).encode())
    except BadRows:  # reading it block by block will count all such rows
        head = dialect.parse(path, b"")
    else:
        if head.is_empty() and estimate == len(lines):
            raise InputError(f"{path} has no rows.")
    # bob may label every probe alike, or not at all.
    by_bob = "model_speaker" in head and "model" not in head
    unnamed_probes = "test" not in head or (head["test"].n_unique() == 1 and len(head) > 1)
    titles = [line for line in lines[: dialect.skipped] if line.strip() and not line.startswith("#")]
    settings: dict[str, Any] = {
        "description": str(known or "a table with a header"),
        "lines": estimate,
        "legacy": bool(known and known.legacy),
        "of_languages": bool(known and known.of_languages),
        "anonymous": unnamed_probes if by_bob else "model" not in head,
        "written": {own: name for own, name in zip(dialect.written, dialect.names, strict=False) if own},
        "notes": [
            f"{path}: took the line '{title[:80]}' for a title." for title in titles if known and not known.headed
        ],
        "reading": reading,
        "of_scores": scores,
        "side_is_channel": len(head) > 0 and bool(side_columns(head)),
    }
    text = TextFile(path, sample=head, **settings)
    return replace(text, sample=text.completed(head.clear()))
