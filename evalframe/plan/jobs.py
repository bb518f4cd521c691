"""What a run has to do: groups of trial sets, and each system's lists for each group."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import polars as pl

from evalframe.experiment import Experiment, System
from evalframe.metrics.costs import Cost
from evalframe.plan.sources import AudioSource, Source
from evalframe.stage import Trained


@dataclass(frozen=True)
class TrialSet:
    """`table` has model, test, label, name and side, in the order of the user's list."""

    name: str | None
    cost: Cost
    table: pl.DataFrame
    dropped: int = 0

    @property
    def title(self) -> str:
        return f"Set {self.name}" if self.name else "The trial list"

    @property
    def labelled(self) -> bool:
        return not self.table["label"].has_nulls()


def trained_stages(system: System) -> dict[str, Trained]:
    """The stages that learn, by the role of their training list."""
    stages = {"vectors.train": system.vectors} if isinstance(system.vectors, Trained) else {}
    return {**stages, **{f"transforms.{at}.train": stage for at, stage in enumerate(system.transforms)}}


@dataclass(frozen=True)
class Job:
    """One system on one group of sets.

    `lists` has a table of utt, speaker and model for each role that the system needs: background,
    the training roles, t_cohort, z_cohort and enroll, in that order.
    """

    name: str
    system: System
    source: Source
    lists: dict[str, pl.DataFrame]
    manifest: AudioSource | None


@dataclass(frozen=True)
class Group:
    """Sets that differ only in their trials and cost. They are scored together, so a trial has one score."""

    sets: list[TrialSet]
    jobs: list[Job]

    @cached_property
    def pairs(self) -> pl.DataFrame:
        pairs = pl.concat([trial_set.table.select("model", "test") for trial_set in self.sets])
        return pairs.unique() if len(self.sets) > 1 else pairs

    def utterance_lists(self, job: Job) -> Iterator[pl.Series]:
        """The utterances of each role, those least likely to change between runs first."""
        yield from (table["utt"] for role, table in job.lists.items() if role != "enroll")
        enrolment = job.lists["enroll"]
        for trial_set in self.sets:
            yield enrolment.join(trial_set.table.select("model").unique(), on="model", how="semi")["utt"]
            yield trial_set.table["test"]

    def without(self, unusable: pl.Series) -> Self:
        """The group without these utterances, nor the trials that any system could then not score."""
        usable = [
            {role: table.filter(~pl.col("utt").is_in(unusable.implode())) for role, table in job.lists.items()}
            for job in self.jobs
        ]
        scorable = ~pl.col("test").is_in(unusable.implode())
        for lists in usable:
            scorable &= pl.col("model").is_in(lists["enroll"]["model"].implode())
        sets = []
        for trial_set in self.sets:
            table = trial_set.table.filter(scorable)
            sets.append(replace(trial_set, table=table, dropped=trial_set.dropped + len(trial_set.table) - len(table)))
        models = pl.concat([trial_set.table["model"] for trial_set in sets]).unique().implode()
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

    def without(self, unusable: Mapping[str, str]) -> Self:
        utts = pl.Series(list(unusable), dtype=pl.String)
        groups = [group.without(utts) for group in self.groups]
        return replace(self, groups=groups, unusable={**self.unusable, **unusable})
