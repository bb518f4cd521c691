"""What a run has to do: groups of trial sets, and each system's lists for each group."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import polars as pl

from evalframe.errors import InputError, counted, some
from evalframe.experiment import Experiment, Protocol, System
from evalframe.formats.trials import TrialFile
from evalframe.plan.conditions import Breakdown
from evalframe.plan.keys import Key, Selection, cell_name
from evalframe.stage import Adaptable, Extractor, Trained

if TYPE_CHECKING:
    from evalframe.plan.sources import AudioSource, Source


@dataclass(frozen=True)
class Scored:
    """A system whose scores are in a `file`, or else in the key. It stems from the experiment's system `entry`."""

    entry: str
    settings: Mapping[str, str]
    file: Selection | None


@dataclass(frozen=True)
class TrialSet:
    """Only if systems are to be trained is the list read here: `table` then has its model, test and label."""

    name: str | None
    protocol: Protocol
    key: Key
    breakdown: Breakdown
    scored: Mapping[str, Scored]
    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    dropped: int = 0

    @property
    def title(self) -> str:
        return f"Set {self.name}" if self.name else "The trial list"

    @property
    def mention(self) -> str:
        return self.title[0].lower() + self.title[1:]

    @property
    def labelled(self) -> bool:
        return "label" in self.key.file

    @property
    def files(self) -> list[TrialFile]:
        return [self.key.file, *(one.file.file for one in self.scored.values() if one.file)]

    @cached_property
    def _distinct(self) -> dict[str, pl.Series]:
        return {side: self.table[side].unique() for side in ("model", "test")}

    @property
    def models(self) -> pl.Series:
        return self._distinct["model"]

    @property
    def tests(self) -> pl.Series:
        return self._distinct["test"]

    def tests_of(self, models: pl.Series) -> pl.Series:
        return self.table.filter(pl.col("model").is_in(models.implode()))["test"].unique()

    def by_model(self, column: str) -> pl.DataFrame:
        """Each `model` with each value, as `part`, that its trials have in a column."""
        return self.table.select("model", part=pl.col(cell_name(column)).cast(pl.String)).unique()

    def check_listed(self) -> None:
        self.check_classes(len(self.table), int(self.table["label"].sum()), self.dropped)

    def systems_of(self, entry: str) -> list[str]:
        """The systems that an entry of the experiment stands for."""
        return [name for name, one in self.scored.items() if one.entry == entry] or [entry]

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
        """The set with only the trials of these models, less those of an unusable test."""
        gone = {"model": ~pl.col("model").is_in(models.implode()), "test": pl.col("test").is_in(unusable.implode())}
        table = self.table.filter(~gone["model"] & ~gone["test"])
        ids = {
            side: sorted([*self.key.unusable.get(side, ()), *self.table.filter(condition)[side].unique()])
            for side, condition in gone.items()
        }
        key = replace(self.key, unusable=ids) if len(table) < len(self.table) else self.key
        return replace(self, key=key, table=table, dropped=self.dropped + len(self.table) - len(table))


def training_lists(system: System) -> dict[str, tuple[Trained, Path | None]]:
    """By the role of each list that a stage learns from: that stage, and the list if it names its own."""
    stages = {
        "features": system.features.steps[1] if system.features else None,
        "vectors": system.extractor,
        **{f"transforms.{at}": stage for at, stage in enumerate(system.transforms)},
        "model": system.model,
    }
    lists: dict[str, tuple[Trained, Path | None]] = {}
    for slot, stage in stages.items():
        if not isinstance(stage, Trained):
            continue
        if any(one.learns for one in (stage.chain if isinstance(stage, Extractor) else [stage])):
            lists[f"{slot}.train"] = stage, stage.train
        if isinstance(stage, Adaptable) and stage.adapt:
            lists[f"{slot}.adapt"] = stage.adapter, stage.adapt
    return lists


@dataclass(frozen=True)
class Job:
    """One system on one group of sets.

    `lists` has a table of utt, speaker and model for each role that the system needs: background,
    the training roles, t_cohort, z_cohort and enroll, in that order. Those of a split system also have a `part`.
    """

    name: str
    system: System
    source: "Source"
    lists: dict[str, pl.DataFrame]
    manifest: "AudioSource | None"
    part: str | None = None

    @cached_property
    def parts(self) -> list["Job"]:
        """The job for each part that has a model, or this one if its system is not split."""
        if not self.system.split:
            return [self]
        return [
            replace(self, part=part, lists={role: one.filter(part=part) for role, one in self.lists.items()})
            for part in self.lists["enroll"]["part"].unique().sort()
        ]


@dataclass(frozen=True)
class Group:
    """Sets that train the same systems. They are scored together, so a trial has one score."""

    sets: list[TrialSet]
    jobs: list[Job]

    def utterance_lists(self, job: Job) -> Iterator[pl.Series]:
        """The utterances of each role, those least likely to change between runs first."""
        yield from (table["utt"] for role, table in job.lists.items() if role != "enroll")
        enrolment = job.lists["enroll"]
        for trial_set in self.sets:
            yield enrolment.filter(pl.col("model").is_in(trial_set.models.implode()))["utt"]
            yield trial_set.tests_of(enrolment["model"].unique()) if job.part else trial_set.tests

    def tests_of(self, job: Job) -> pl.Series:
        """The tests that a job's models meet."""
        return pl.concat(one.tests_of(job.lists["enroll"]["model"].unique()) for one in self.sets).unique()

    def without(self, unusable: pl.Series) -> Self:
        """The group without these utterances, nor the trials that any system could then not score."""
        usable = [
            {role: table.filter(~pl.col("utt").is_in(unusable.implode())) for role, table in job.lists.items()}
            for job in self.jobs
        ]
        sets = self.sets
        for lists in usable:
            sets = [trial_set.usable(lists["enroll"]["model"], unusable) for trial_set in sets]
        models = pl.concat([trial_set.models for trial_set in sets]).unique().implode()
        jobs = [
            replace(job, lists=lists | {"enroll": lists["enroll"].filter(pl.col("model").is_in(models))})
            for job, lists in zip(self.jobs, usable, strict=True)
        ]
        return type(self)(sets, jobs)


@dataclass(frozen=True)
class Plan:
    """`unusable` says, for each utterance that is dropped or still to be, what is wrong with it."""

    experiment: Experiment
    groups: list[Group]
    warnings: list[str] = field(default_factory=list)
    unusable: Mapping[str, str] = field(default_factory=dict)

    @property
    def sets(self) -> list[TrialSet]:
        """In the experiment's order."""
        sets = {one.name: one for group in self.groups for one in group.sets}
        return [sets[name] for name in self.experiment.trial_sets() if name in sets]

    def without(self, unusable: Mapping[str, str]) -> Self:
        utts = pl.Series(list(unusable), dtype=pl.String)
        groups = [group.without(utts) for group in self.groups]
        return replace(self, groups=groups, unusable={**self.unusable, **unusable})


def describe_unusable(unusable: Mapping[str, str]) -> str:
    reasons = [f"{utt}: {reason}" for utt, reason in sorted(unusable.items())]
    return "\n  " + some(reasons, separator="\n  ")
