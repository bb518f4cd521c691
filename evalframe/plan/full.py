"""Sets with `trials = "all"`: every model against every test, labelled by speaker."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from evalframe.errors import InputError, counted, some
from evalframe.formats.files import Park
from evalframe.formats.ids import refuse_collisions
from evalframe.formats.meta import is_table
from evalframe.formats.tables import LINE, BadRows
from evalframe.formats.trials import TrialFile
from evalframe.plan.keys import JOINER, MAX_CELLS
from evalframe.plan.trial_set import TrialSet

SIDES = ("model", "test")
MAX_TARGETS = 50_000_000
MAX_CLASS_PAIRS = 4_000_000


@dataclass(frozen=True)
class AllPairs(TrialFile):
    """Stands where the trial list would. `path` is the list of tests."""

    @classmethod
    def of(cls, tests: Path) -> Self:
        columns = {LINE: pl.UInt32, **dict.fromkeys((*SIDES, "label"), pl.String)}
        return cls(tests, "the tests that every model meets, labelled by speaker", 0, pl.DataFrame(schema=columns))

    def blocks(self, park: Park, memory: int) -> Iterable[Any]:
        return ()

    def fetch(self, block: Any) -> tuple[Callable[[], pl.DataFrame], int]:
        return self.sample.clone, 0


@dataclass(frozen=True)
class FullSet(TrialSet):
    """`ids` has a table of id and speaker for each side, by speaker, so that few tiles hold targets.

    It is its own `Listed`.
    """

    ids: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    dropped: int = 0

    @property
    def trials(self) -> Self:
        return self

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Before `where` and the models' own utterances take any away."""
        models, tests = (self.ids[side]["speaker"].value_counts() for side in SIDES)
        both = models.join(tests, on="speaker")
        targets = int((both["count"].cast(pl.Int64) * both["count_right"]).sum())
        return len(self.models) * len(self.tests), targets, self.dropped

    def among(self, pairs: pl.DataFrame) -> tuple[int, list[str]]:
        """It is only asked about enrolment utterances, which a model never meets here."""
        return 0, []

    @property
    def models(self) -> pl.Series:
        return self.ids["model"]["id"]

    @property
    def tests(self) -> pl.Series:
        return self.ids["test"]["id"]

    @property
    def test_speakers(self) -> pl.Series:
        return self.ids["test"]["speaker"]

    def tests_of(self, models: pl.Series) -> pl.Series:
        return self.tests

    def by_model(self, column: str) -> pl.DataFrame:
        side, name = self.key.require(column)
        return pl.DataFrame({"model": self.models, "part": self.key.meta.describe(self.models, name, side or "model")})

    def usable(self, models: pl.Series, unusable: pl.Series) -> Self:
        ids = {
            "model": self.ids["model"].filter(pl.col("id").is_in(models.implode())),
            "test": self.ids["test"].filter(~pl.col("id").is_in(unusable.implode())),
        }
        return replace(self, ids=ids, dropped=self.dropped + self._selected - replace(self, ids=ids)._selected)

    @property
    def _selected(self) -> int:
        if not (self.key.where and len(self.models) and len(self.tests)):
            return len(self.models) * len(self.tests)
        classes, cells, _ = self.cells(may_be_empty=True)
        return int(np.bincount(classes["model"]) @ (cells >= 0) @ np.bincount(classes["test"]))

    def with_ids(self, enrolment: pl.DataFrame | None, tests: pl.DataFrame) -> Self:
        """From the lists' utt, speaker and model. With no enrolment, the tests are the models too."""
        describe = self.key.meta.describe
        tests = tests.select(id="utt", speaker=pl.col("speaker").fill_null(describe(tests["utt"], "speaker")))
        models = tests
        if enrolment is not None:
            named = enrolment.with_columns(pl.col("speaker").fill_null(describe(enrolment["utt"], "speaker")))
            models = named.group_by(id="model").agg(pl.col("speaker").drop_nulls().unique())
            if len(mixed := models.filter(pl.col("speaker").list.len() > 1)):
                raise InputError(f"{self.title}: these models have several speakers: {some(sorted(mixed['id']))}.")
            stated = pl.col("speaker").list.first().fill_null(describe(models["id"], "speaker", "model"))
            # Kaldi's spk2utt names a model after its speaker.
            if not (self.protocol.enroll and is_table(self.protocol.enroll)):
                stated = stated.fill_null(pl.col("id"))
            models = models.with_columns(stated)
        ids = {"model": models.sort("speaker", "id"), "test": tests.sort("speaker", "id")}
        for side, path in self._lists.items():
            refuse_collisions(path, ids[side]["id"], self.key.matching)
        if self.key.matching == "loose":
            lowered = {side: one.with_columns(pl.col("speaker").str.to_lowercase()) for side, one in ids.items()}
            return replace(self, ids={side: one.sort("speaker", "id") for side, one in lowered.items()})
        speakers = pl.concat(one["speaker"] for one in ids.values()).drop_nulls().unique().sort()
        if len(alike := speakers.filter(speakers.str.to_lowercase().is_duplicated())):
            raise InputError(
                f"{self.title}: these speakers differ only in letter case: {some(alike.to_list())}. Rename them, or if "
                'they are the same people, set ids = "loose".'
            )
        return replace(self, ids=ids)

    @property
    def _lists(self) -> dict[str, Path | None]:
        return {"model": self.protocol.enroll, "test": self.protocol.tests}

    def nameless(self, side: str) -> list[str]:
        return self.ids[side].filter(pl.col("speaker").is_null())["id"].to_list()

    def refuse_nameless(self, sides: Sequence[str]) -> None:
        for side in sides:
            if nameless := self.nameless(side):
                raise InputError(
                    f'{self._lists[side]}: trials = "all" labels by speaker, and none is known for '
                    f"{counted(len(nameless), side)}: {some(nameless)}. "
                    "Add a speaker column to the list or the manifest."
                )

    def check_listed(self) -> None:
        super().check_listed()
        if (targets := self.sizes[1]) > MAX_TARGETS:
            raise InputError(
                f"{self.title} has {targets:,} target trials, and the limit is {MAX_TARGETS:,}. "
                "Take fewer recordings of each speaker."
            )

    def same_speaker(self) -> np.ndarray:
        """The numbers (side, pair) of every model and test of one speaker."""
        codes = pl.concat(self.ids[side]["speaker"] for side in SIDES).rank("dense")
        models, tests = (
            one.to_frame().with_row_index(side)
            for side, one in zip(SIDES, (codes[: len(self.models)], codes[len(self.models) :]), strict=True)
        )
        return models.join(tests, on="speaker").select(pl.col(SIDES).cast(pl.Int32)).to_numpy().T

    def cells(self, may_be_empty: bool = False) -> tuple[dict[str, np.ndarray], np.ndarray, dict[str, pl.Series]]:
        """Each id's class, the cell of each two classes or -1 if `where` leaves them out, and what names the cells.

        The ids of a class agree in all columns that the set looks at, so one of them can stand for the rest.
        """
        classes = {side: self._classes(side) for side in SIDES}
        models, tests = (
            self.ids[side]["id"].gather(np.unique(classes[side], return_index=True)[1]).alias(side) for side in SIDES
        )
        if len(models) * len(tests) > MAX_CLASS_PAIRS:
            raise InputError(
                f"{self.title}: the columns that it selects or reports by tell {len(models):,} kinds of model and "
                f'{len(tests):,} of test apart. With trials = "all" their product is limited to {MAX_CLASS_PAIRS:,}. '
                "Use columns with fewer values, or a trial list."
            )
        pairs = models.to_frame().join(tests.to_frame(), how="cross", maintain_order="left_right")
        try:
            table, _ = self.key.select(pairs.with_row_index(LINE))
        except BadRows as error:
            raise InputError(
                f"{self.title} has models or tests with {error.fault.fault}. Give them one in their lists or in a meta "
                'table, or select them away with "is not null".'
            ) from error
        if not may_be_empty:
            self.key.refuse_empty(len(table), self.dropped)
        cells, values = np.full(len(pairs), -1, np.int16), {}
        cells[table[LINE].to_numpy()] = 0
        if columns := self.key.dimensions.get("cell"):
            joined = table.select(pl.concat_str(pl.col(columns).cast(pl.String).fill_null(""), separator=JOINER))
            values = {"cell_values": joined.to_series().unique().sort(), "cell_columns": pl.Series(columns)}
            if len(values["cell_values"]) > MAX_CELLS:
                raise InputError(
                    f"{self.title} is past the limit of {MAX_CELLS:,} combinations of columns to report by. "
                    "Report by fewer."
                )
            cells[table[LINE].to_numpy()] = joined.to_series().rank("dense").to_numpy() - 1
        return classes, cells.reshape(len(models), len(tests)), values

    def _classes(self, side: str) -> np.ndarray:
        ids = self.ids[side]["id"]
        described = [pl.repeat("", len(ids), eager=True)]
        for name in filter(self.key.find, [*self.key.cell_columns, *self.key.compared_columns]):
            whose, column = self.key.require(name)
            if (whose, column) == (None, "label"):
                raise InputError(f'{self.title}: trials = "all" cannot be selected or reported by label.')
            if whose in (side, "both"):
                described.append(self.key.meta.describe(ids, column, side))
            elif (whose, column) == (None, side):
                described.append(ids)
        table = pl.DataFrame({str(at): column for at, column in enumerate(described)})
        return table.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy().astype(np.int32) - 1
