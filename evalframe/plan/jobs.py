"""What a run has to do: groups of trial sets, and each system's lists for each group."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import polars as pl

from evalframe.errors import InputError, some
from evalframe.experiment.schema import Experiment, Protocol, System
from evalframe.experiment.subsets import Subset
from evalframe.plan.roles import training_lists
from evalframe.plan.trial_set import TrialSet
from evalframe.sweep.points import Failures

if TYPE_CHECKING:
    from evalframe.plan.sources import AudioSource, Source


class Draws:
    """Each subset of a list is drawn once, though a sweep's points share it and a plan is checked before it runs."""

    def __init__(self) -> None:
        # The whole list is kept too, so that no other takes its id.
        self._drawn: dict[tuple[Subset, int, bool], tuple[pl.DataFrame, pl.DataFrame]] = {}

    def of(self, subset: Subset, table: pl.DataFrame, per_model: bool) -> pl.DataFrame:
        if (key := (subset, id(table), per_model)) not in self._drawn:
            self._drawn[key] = subset.of(table, per_model), table
        return self._drawn[key][0]


@dataclass(frozen=True)
class Job:
    """One system on one group of sets.

    `sources` has one for each of the system's `readers`. `lists` has a table of utt, speaker, class and model for each
    role that the system needs: the training roles, background, t_cohort, z_cohort and enroll, in that order. Those of
    a split system also have a `part`. With `folds`, a table of each test's `utt` and `fold`, they have a `fold`.
    """

    name: str
    system: System
    sources: Mapping[str, "Source"]
    lists: dict[str, pl.DataFrame]
    manifest: "AudioSource | None"
    protocol: Protocol
    folds: pl.DataFrame | None = None
    part: str | None = None

    @property
    def of_languages(self) -> bool:
        return self.protocol.expects_languages

    @property
    def source(self) -> "Source":
        return next(iter(self.sources.values()))

    def list_name(self, role: str) -> str:
        """What the user calls a role's list."""
        if role.endswith("cohort"):
            return "cohort"
        if training_lists(self.system).get(role, (None, None))[1]:
            return role
        return "background" if self.protocol.background and role != "enroll" else "enroll"

    def with_subsets(self, draws: Draws) -> Self:
        """A list's subset holds for every role that takes the list, and a stage's own is then drawn from that."""
        lists, learners = dict(self.lists), training_lists(self.system)
        for role in lists if self.system.subset else ():
            names = [self.list_name(role), role]
            if role in learners:
                slot, _, purpose = role.rpartition(".")
                names += ["background"] * (not learners[role][1]) + [self.system.kind_at(slot)] * (purpose == "train")
            for name in (name for name in dict.fromkeys(names) if name in self.system.subset):
                try:
                    lists[role] = draws.of(self.system.subset[name], lists[role], per_model=name == "enroll")
                except InputError as error:
                    raise InputError(f"System {self.name}: subset.{name}: {error}") from error
        return replace(self, lists=lists)

    def own_tests(self, tests: pl.Series) -> pl.DataFrame:
        """Each `model` with each `test` that is one of its enrolment recordings."""
        enrolment = self.lists["enroll"]
        enrolled = enrolment.select("model", recording=self.source.recordings(enrolment["utt"]))
        tested = pl.DataFrame({"test": tests, "recording": self.source.recordings(tests)})
        return enrolled.join(tested, on="recording").select("model", "test").unique()

    def within(self, sets: Sequence[TrialSet]) -> Self:
        """Less the speakers' models, and the folds' tests, that have no trial. Every language is another's cohort."""
        if self.folds is not None:
            tests = pl.concat(one.trials.tests for one in sets).implode()
            return replace(self, folds=self.folds.filter(pl.col("utt").is_in(tests)))
        has_trials = pl.col("model").is_in(pl.concat(one.trials.models for one in sets).implode())
        return replace(self, lists=self.lists | {"enroll": self.lists["enroll"].filter(has_trials | self.of_languages)})

    @cached_property
    def parts(self) -> list["Job"]:
        """The job for each fold that has a test, or for each part that has a model; or else this one."""
        if self.folds is not None:
            return [
                replace(
                    self,
                    part=f"fold-{fold}",
                    lists={role: one.filter(pl.col("fold").ne_missing(fold)) for role, one in self.lists.items()},
                    folds=tests,
                )
                for (fold,), tests in sorted(self.folds.partition_by("fold", as_dict=True).items())
            ]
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
    read_lists: Callable[[Sequence[TrialSet]], list[TrialSet]] = list  # for the sets, once their keys drop trials

    def job(self, name: str) -> Job:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, Job]:
        return {job.name: job for job in self.jobs}

    def utterance_lists(self, job: Job) -> Iterator[pl.Series]:
        """The utterances of each role, those least likely to change between runs first."""
        yield from (table["utt"] for role, table in job.lists.items() if role != "enroll")
        enrolment = job.lists["enroll"]
        for trial_set in self.sets:
            has_trials = pl.col("model").is_in(trial_set.trials.models.implode())
            yield enrolment.filter(has_trials | job.of_languages)["utt"]
            if not job.part:
                yield trial_set.trials.tests
        if job.part:
            yield self.tests_of(job)

    def tests_of(self, job: Job) -> pl.Series:
        """The tests that a job's models meet."""
        if job.folds is not None:
            return job.folds["utt"].alias("test")
        return pl.concat(one.trials.tests_of(job.lists["enroll"]["model"].unique()) for one in self.sets).unique()

    def without(self, unusable: pl.Series) -> Self:
        """The group without these utterances, nor the trials that any system could then not score."""
        tables = {id(table): table for job in self.jobs for table in job.lists.values()}  # points share most of them
        kept = {key: table.filter(~pl.col("utt").is_in(unusable.implode())) for key, table in tables.items()}
        usable = [{role: kept[id(table)] for role, table in job.lists.items()} for job in self.jobs]
        sets = self.sets
        for lists in usable:
            sets = [trial_set.usable(lists["enroll"]["model"], unusable) for trial_set in sets]
        if any(new.key is not old.key for new, old in zip(sets, self.sets, strict=True)):
            sets = self.read_lists(sets)
        jobs = [replace(job, lists=lists).within(sets) for job, lists in zip(self.jobs, usable, strict=True)]
        return replace(self, sets=sets, jobs=jobs)


@dataclass(frozen=True)
class Plan:
    """`unusable` says, for each utterance that is dropped or still to be, what is wrong with it."""

    experiment: Experiment
    groups: list[Group]
    warnings: list[str] = field(default_factory=list)
    unusable: Mapping[str, str] = field(default_factory=dict)
    failures: Failures = field(default_factory=Failures)
    draws: Draws = field(default_factory=Draws)

    @property
    def sets(self) -> list[TrialSet]:
        """In the experiment's order."""
        sets = {one.name: one for group in self.groups for one in group.sets}
        return [sets[name] for name in self.experiment.trial_sets() if name in sets]

    @property
    def judged_set(self) -> TrialSet | None:
        """On which a sweep's winners are chosen."""
        on = self.experiment.select.on
        return next((one for one in self.sets if one.labelled and on in (None, one.name or "")), None)

    def with_subsets(self) -> Self:
        """Until then, jobs have the whole lists: all subsets share their features, and hold only what is usable."""
        groups = []
        for group in self.groups:
            jobs = []
            for job in group.jobs:
                with self.failures.caught(job.name):
                    jobs.append(job.with_subsets(self.draws))
            groups.append(replace(group, jobs=jobs))
        return replace(self, groups=groups)

    def alive(self) -> Self:
        """Less the jobs of the points that have failed."""
        groups = [replace(one, jobs=[job for job in one.jobs if job.name not in self.failures]) for one in self.groups]
        return replace(self, groups=groups)

    def gives_likelihoods(self, trial_set: TrialSet, name: str) -> bool:
        """Whether a system's scores on a set are log-likelihoods of languages."""
        if isinstance(system := self.experiment.systems.get(name), System):
            return trial_set.of_languages and system.model.gives_likelihoods and not system.norm
        return trial_set.of_languages and trial_set.scored[name].likelihoods

    def usable(self) -> Self:
        return self.without(self.unusable) if self.unusable else self

    def without(self, unusable: Mapping[str, str]) -> Self:
        utts = pl.Series(list(unusable), dtype=pl.String)
        groups = [group.without(utts) for group in self.groups]
        return replace(self, groups=groups, unusable={**self.unusable, **unusable})


def describe_unusable(unusable: Mapping[str, str]) -> str:
    reasons = [f"{utt}: {reason}" for utt, reason in sorted(unusable.items())]
    return "\n  " + some(reasons, separator="\n  ")
