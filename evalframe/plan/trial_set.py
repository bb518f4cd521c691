"""A set of trials: its key, its score files, and what is known of it once it is read."""

import typing
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import polars as pl

from evalframe.errors import InputError, counted
from evalframe.experiment.schema import Protocol
from evalframe.formats.files import suffix_of
from evalframe.formats.languages import check_languages
from evalframe.formats.trials import TrialFile
from evalframe.plan.conditions import Breakdown
from evalframe.plan.keys import Key, Selection


@dataclass(frozen=True)
class Scored:
    """A system whose scores are in a `file`, or else in the key. It stems from the experiment's system `entry`."""

    entry: str
    settings: Mapping[str, str]
    file: Selection | None
    likelihoods: bool = False


class Listed(typing.Protocol):
    """What is known of a set's trials once they are read. Ids are distinct, and in the order of the stored trials."""

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The trials, the targets among them, and the trials dropped as unusable."""

    @property
    def models(self) -> pl.Series: ...

    @property
    def tests(self) -> pl.Series: ...

    @property
    def test_speakers(self) -> pl.Series:
        """Those that the list itself names."""

    def tests_of(self, models: pl.Series) -> pl.Series:
        """The tests that these models meet."""

    def by_model(self, column: str) -> pl.DataFrame:
        """Each `model` with each value, as `part`, that its trials have in a column."""

    def among(self, pairs: pl.DataFrame) -> tuple[int, list[str]]:
        """How many of these distinct pairs of `model` and `test` are trials, and the first few."""


@dataclass(frozen=True)
class TrialSet:
    """Only a set on which systems are to be trained is `listed`.

    `own_cell_columns` names the columns of its cells that come from the list itself.
    """

    name: str | None
    protocol: Protocol
    key: Key
    breakdown: Breakdown
    scored: Mapping[str, Scored]
    listed: Listed | None = None
    own_cell_columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"Set {self.name}" if self.name else "The trial list"

    @property
    def mention(self) -> str:
        return self.title[0].lower() + self.title[1:]

    @property
    def suffix(self) -> str:
        return suffix_of(self.name)

    @property
    def labelled(self) -> bool:
        return "label" in self.key.file

    @property
    def of_languages(self) -> bool:
        return self.protocol.expects_languages

    @property
    def files(self) -> list[TrialFile]:
        return [self.key.file, *(one.file.file for one in self.scored.values() if one.file)]

    @property
    def trials(self) -> Listed:
        assert self.listed
        return self.listed

    def check_listed(self) -> None:
        self.check_classes(*self.trials.sizes)
        self.check_models(len(self.trials.models))

    def check_models(self, models: int) -> None:
        if self.of_languages:
            check_languages(self.title, models)

    def systems_of(self, entry: str) -> list[str]:
        """The systems that an entry of the experiment stands for."""
        return list(self._by_entry.get(entry, [entry]))

    @cached_property
    def _by_entry(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name, one in self.scored.items():
            names.setdefault(one.entry, []).append(name)
        return names

    def check_classes(self, trials: int, targets: int, dropped: int) -> None:
        after = f" once {counted(dropped, 'trial')} are dropped" if dropped else ""
        if not trials:
            raise InputError(f"{self.title} has no trials{after}. Do its ids match the audio's, vectors' or scores'?")
        if self.labelled and targets in (0, trials):
            raise InputError(
                f"{self.title} has no {'non-target' if targets else 'target'} trials{after}, so it has no error "
                f"rates. {self.key.file.path} was read as {self.key.file.description}."
            )

    def usable(self, models: pl.Series, unusable: pl.Series) -> Self:
        """The set whose key takes only the trials of these models, less those of an unusable test."""
        own_models, own_tests = self.trials.models, self.trials.tests
        gone = {
            "model": own_models.filter(~own_models.is_in(models.implode())),
            "test": own_tests.filter(own_tests.is_in(unusable.implode())),
        }
        ids = {side: sorted({*self.key.unusable.get(side, ()), *own}) for side, own in gone.items()}
        return replace(self, key=replace(self.key, unusable=ids)) if any(map(len, gone.values())) else self
