"""Which rows of a key or score file count, and what is kept of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import polars as pl

from evalframe.errors import InputError, counted, suggestion
from evalframe.formats.declarations import LABELS, LEFT_OUT
from evalframe.formats.ids import Matching, with_side
from evalframe.formats.meta import Meta
from evalframe.formats.tables import LINE, refuse_rows
from evalframe.formats.trials import TrialFile, meanings
from evalframe.plan.expressions import asks_for_null, columns_in, holds, numbers_of

MAX_CELLS = 20_000
RECORD_COLUMNS = ("gender", "mcond", "tcond", "adapt")  # what NIST's submission records repeat from the index
LANGUAGE_RECORD_COLUMNS = ("duration", "task", "set")
SIDES = {"model_": "model", "enroll_": "model", "test_": "test"}
ID_COLUMNS = ("model", "test", "speaker", "model_speaker", "test_speaker")
GENDER_WORDS = {"male": "m", "man": "m", "female": "f", "woman": "f"}
CODED_LABEL = "#label"
JOINER = "\x1f"  # between the columns of one dimension


@dataclass(frozen=True)
class Selection:
    """A score file, or `only` its rows with one value in a column. The `trial_by` columns are part of a trial."""

    file: TrialFile
    trial_by: Sequence[str] = ()
    only: tuple[str, str] | None = None

    @property
    def dimensions(self) -> dict[str, list[str]]:
        """The groups of columns that become one number each."""
        dimensions = {"model": ["model"], "test": self._present("test", "side")}
        return dimensions | ({"variant": [self.file.column(name) for name in self.trial_by]} if self.trial_by else {})

    @property
    def values(self) -> dict[str, str]:
        """The columns that are kept as they are, by the names they are kept under."""
        return {name: CODED_LABEL if name == "label" else name for name in self._present("label", "score", "decision")}

    @property
    def compared_columns(self) -> list[str]:
        return []

    def _present(self, *names: str) -> list[str]:
        return [name for name in names if name in self.file]

    def text_columns(self, table: pl.DataFrame) -> dict[str, str]:
        """The compared columns that hold more than numbers in this block, each with an example."""
        return {}

    def with_text_columns(self, texts: Mapping[str, str]) -> Self:
        return self

    def select(self, table: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int]]:
        """The rows that count, with all that `dimensions` and `values` name; and those left out, by cause."""
        table = self._own_rows(table)
        if "label" in table:
            table = table.with_columns(meanings(table["label"], LABELS).fill_null(LEFT_OUT).alias(CODED_LABEL))
        return table, {}

    def _own_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.filter(pl.col(self.only[0]).cast(pl.String) == self.only[1]) if self.only else table

    def identity(self) -> Any:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


@dataclass(frozen=True)
class Key(Selection):
    """A trial list. Its cells are told apart by the `cell_columns` and by whether each of the `conditions` holds.

    It `has_scores` if it is also a system's score file. Trials of an `unusable` model or test are left out.
    """

    has_scores: bool = False
    matching: Matching = "exact"
    caseless_models: bool = False
    where: str | None = None
    meta: Meta = field(default_factory=Meta)
    cell_columns: Sequence[str] = ()
    conditions: Mapping[str, str] = field(default_factory=dict)
    unusable: Mapping[str, Sequence[str]] = field(default_factory=dict)
    texts: Mapping[str, str] | None = None
    parted: Sequence[str] = ()  # the cell columns by which systems are split

    def identity(self) -> Any:
        takes_meta = not all(map(self.file.find, [*self.cell_columns, *self.compared_columns]))
        return super().identity() | {"meta": self.meta if takes_meta else None}

    def matching_with(self, file: TrialFile) -> dict[str, Matching]:
        """For each dimension."""
        lenient: Matching = "caseless" if self.matching == "exact" else self.matching
        tests = lenient if file.legacy else self.matching
        return {"model": lenient if self.caseless_models else tests, "test": tests, "variant": "exact"}

    @property
    def dimensions(self) -> dict[str, list[str]]:
        dimensions = super().dimensions
        for side in ("model", "test"):
            dimensions[side] += self._present(f"{side}_speaker")
        dimensions["cell"] = [cell_name(name) for name in self.cell_columns] + list(map(flag_name, self.conditions))
        recorded = LANGUAGE_RECORD_COLUMNS if self.file.of_languages else RECORD_COLUMNS
        dimensions["record"] = list(dict.fromkeys([*self._present(*recorded), *dimensions.get("variant", ())]))
        return {name: columns for name, columns in dimensions.items() if columns}

    @property
    def values(self) -> dict[str, str]:
        return {name: column for name, column in super().values.items() if name == "label" or self.has_scores}

    def find(self, name: str) -> tuple[str | None, str] | None:
        """Where a column comes from: (None, the list's column), or (the side or "both", a column of the metadata)."""
        if column := self.file.find(name):
            return None, column
        for prefix, side in [*SIDES.items(), ("", "both")]:
            if name.lower().startswith(prefix) and (column := self.meta.column_named(name[len(prefix) :])):
                return side, column
        return None

    @property
    def column_names(self) -> list[str]:
        described = [prefix + name for name in self.meta.columns for prefix in ("", "model_", "test_")]
        return list(dict.fromkeys([*self.file.sample.columns[1:], *described]))

    def require(self, name: str) -> tuple[str | None, str]:
        if not (found := self.find(name)):
            raise InputError(f"{self.file.path} has no column '{name}'. {suggestion(name, self.column_names)}")
        return found

    def _column(self, table: pl.DataFrame, name: str, complete: bool = True) -> pl.Series:
        """A column of both sides has the value that they share or that only one has, or else `model's/test's`."""
        side, column = self.require(name)
        if not side:
            return table[column]
        own = {one: self._described(table, one, column) for one in ("model", "test") if side in (one, "both")}
        sides = [values.replace("", None) for values in own.values()]
        model, test = sides[0], sides[-1]
        if (
            complete
            and (unknown := pl.select(pl.all_horizontal(one.is_null() for one in own.values())).to_series()).any()
        ):
            ids = table["model"].unique().sort(), table.select(with_side(table, "test")).to_series().unique().sort()
            if unknown.all() and (
                faults := [fault for path in self.meta.paths if (fault := self.meta.unused(path, *ids))]
            ):
                raise InputError(*faults)
            remedy = f'Describe them in a --meta table, or select them away: --where "{name} is not null".'
            refuse_rows(self.file.path, table, unknown, f"no known {name}", list(own), remedy)
        return pl.select(pl.when(model != test).then(model + "/" + test).otherwise(test.fill_null(model))).to_series()

    def _described(self, table: pl.DataFrame, side: str, column: str) -> pl.Series:
        ids = table["model"] if side == "model" else table.select(with_side(table, "test")).to_series()
        distinct = ids.unique()
        return ids.replace_strict(distinct, self.meta.describe(distinct, column, side), return_dtype=pl.String)

    @cached_property
    def compared_columns(self) -> list[str]:
        return sorted(
            {name for text in filter(None, [self.where, *self.conditions.values()]) for name in columns_in(text)}
        )

    def text_columns(self, table: pl.DataFrame) -> dict[str, str]:
        texts = {}
        for name in filter(self.find, self.compared_columns):
            column = self._column(table, name, complete=False)
            if self.require(name)[1] in ID_COLUMNS:
                texts[name] = "ids"
            elif len(words := column.filter(numbers_of(column).is_null()).drop_nulls()):
                texts[name] = repr(words[0]) + " in --meta" * bool(self.require(name)[0])
        return texts

    def with_text_columns(self, texts: Mapping[str, str]) -> Self:
        return replace(self, texts=texts)

    def _holds(self, table: pl.DataFrame, text: str, texts: Mapping[str, str]) -> pl.Series:
        if unknown := [name for name in columns_in(text) if not self.find(name)]:
            raise self._failure(text, f"there is no column '{unknown[0]}'")
        columns = {name: self._column(table, name, not asks_for_null(text, name)) for name in columns_in(text)}
        try:
            return holds(text, table.select(LINE, **columns), texts)
        except InputError as error:
            raise self._failure(text, str(error)) from error

    def _failure(self, text: str, reason: str) -> InputError:
        return InputError(f'"{text}" fails on {self.file.path}: {reason}. Its columns: {", ".join(self.column_names)}.')

    def select(self, table: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int]]:
        texts = self.text_columns(table) if self.texts is None else self.texts
        table, left_out = self._own_rows(table), {}
        if self.where:
            table = table.filter(self._holds(table, self.where, texts))
        if "label" in table:
            label = meanings(table["label"], LABELS).alias(CODED_LABEL)
            if label.has_nulls():
                remedy = "Use target or nontarget, or select such rows away."
                refuse_rows(self.file.path, table, label.is_null(), "an unknown label", ["label"], remedy)
            table = table.with_columns(label)
            if (third := label == LEFT_OUT).any():
                left_out = dict(table["label"].filter(third).str.to_lowercase().value_counts().iter_rows())
                table = table.filter(~third)
        if self.unusable:
            models, tests = (pl.Series(self.unusable[side], dtype=pl.String).implode() for side in ("model", "test"))
            usable = table.filter(~pl.col("model").is_in(models) & ~with_side(table, "test").is_in(tests))
            table, left_out = usable, left_out | {"unusable": len(table) - len(usable)}
        cells = {cell_name(name): self._cell(table, name) for name in self.cell_columns}
        flags = {flag_name(name): self._holds(table, text, texts) for name, text in self.conditions.items()}
        return table.with_columns(**cells, **flags), left_out

    def _cell(self, table: pl.DataFrame, name: str) -> pl.Series:
        if self.file.find(name) == "test":
            return table.select(with_side(table, "test")).to_series()
        return as_part(self._column(table, name)) if name in self.parted else self._column(table, name)

    def refuse_empty(self, rows: int, dropped: int = 0) -> None:
        if dropped and not rows:
            raise InputError(
                f"{self.file.path} has no trials once {counted(dropped, 'trial')} are dropped. Do its ids match the "
                "audio's or the vectors'?"
            )
        if not rows:
            reason = f'where = "{self.where}" selects no trial of' if self.where else "There is no trial in"
            raise InputError(f"{reason} {self.file.path}.")


def split_column(key: Key, name: str) -> str:
    """What tells a split system's trials apart: the list's own column, or else the model's value."""
    if key.find(column := name if key.file.find(name) else f"model_{name}"):
        return column
    raise InputError(
        f"A system is split by {name}, which neither {key.file.path}, the enrolment list nor the manifest has as a "
        f"column. {suggestion(name, key.column_names)}"
    )


def as_part(values: pl.Series) -> pl.Series:
    """One spelling for the values that name the same part of a split system."""
    return values.cast(pl.String).str.to_lowercase().replace(GENDER_WORDS)


def cell_name(column: str) -> str:
    return f"#column {column}"


def flag_name(condition: str) -> str:
    return f"#condition {condition}"
