"""Read an experiment's lists into a plan, and name every problem before any work starts."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from evalframe.errors import InputError, Problems, counted, some
from evalframe.experiment import Experiment, Protocol, System
from evalframe.formats.lists import read_enrolment, read_trials, read_utterances, select_trials
from evalframe.plan.checks import DROP_REMEDY, check_sizes, find_warnings, unusable_error
from evalframe.plan.jobs import Group, Job, Plan, TrialSet, trained_stages
from evalframe.plan.sources import AudioSource, Source, VectorSource
from evalframe.scores.normalization import TNorm
from evalframe.vectors.file import VectorFiles

Value = TypeVar("Value")


def read_plan(experiment: Experiment) -> Plan:
    """The plan with nothing dropped yet, or InputError."""
    reader = _Reader(experiment.drop_unusable)
    alike: dict[Protocol, dict[str | None, Protocol]] = {}
    for name, protocol in experiment.trial_sets().items():
        shared = protocol.model_copy(update={"trials": None, "where": None, "cost": Protocol().cost})
        alike.setdefault(shared, {})[name] = protocol

    groups = []
    for shared, protocols in alike.items():
        sets = []
        for name, protocol in protocols.items():
            with reader.problems.caught():
                sets.append(reader.trial_set(name, protocol))
        jobs = [reader.job(name, system, shared, sets) for name, system in experiment.systems.items()]
        groups.append(Group(sets, [job for job in jobs if job]))

    plan = Plan(experiment, groups, unusable=reader.unusable)
    if plan.unusable and not experiment.drop_unusable:
        reader.problems.add(*unusable_error(plan.unusable).problems)
    with reader.problems.caught():
        check_sizes(plan.without(plan.unusable) if plan.unusable and experiment.drop_unusable else plan)
    reader.problems.raise_if_any()
    return replace(plan, warnings=find_warnings(plan))


class _Reader:
    """Reads each file once, however many sets and systems name it."""

    def __init__(self, drop_unusable: bool) -> None:
        self.problems = Problems()
        self.unusable: dict[str, str] = {}
        self._drop_unusable = drop_unusable
        self._read: dict[tuple[Any, Any], Any] = {}

    def _once(self, read: Callable[..., Value], where: Any, *options: Any) -> Value:
        if (read, where) not in self._read:
            try:
                self._read[read, where] = read(where, *options)
            except InputError as error:
                self._read[read, where] = error
        if isinstance(result := self._read[read, where], InputError):
            raise result
        return result

    def trial_set(self, name: str | None, protocol: Protocol) -> TrialSet:
        if not protocol.trials:
            raise InputError(f"[{f'sets.{name}' if name else 'protocol'}] names no trials.")
        table = self._once(read_trials, protocol.trials)
        return TrialSet(name, protocol.cost, select_trials(protocol.trials, table, protocol.where, self.problems))

    def job(self, name: str, system: System, protocol: Protocol, sets: list[TrialSet]) -> Job | None:
        """The job, or None if one of its files has a problem."""
        protocol = protocol.overridden_by(system)
        source: Source | None = None
        manifest = None
        with self.problems.caught():
            manifest = self._once(AudioSource, protocol.audio, self.problems) if protocol.audio else None
        with self.problems.caught():
            if isinstance(system.vectors, VectorFiles):
                source = self._once(VectorSource, system.vectors.path)
            elif not protocol.audio:
                raise InputError(f"System {name} needs audio: set protocol.audio.")
            else:
                source = manifest

        paths = _list_paths(system, protocol)
        lists = {}
        for role, path in paths.items():
            with self.problems.caught():
                table = self._enrolment(path, sets) if role == "enroll" else self._list(name, role, path, system)
                lists[role] = _with_speakers(table, manifest, role, system)
                self._locate(source, lists[role]["utt"], str(path or "The trial list's models"))
        for trial_set in sets:
            with self.problems.caught():
                self._locate(source, trial_set.table["test"], trial_set.title)
        return Job(name, system, source, lists, manifest) if source and sets and len(lists) == len(paths) else None

    def _list(self, name: str, role: str, path: Path | None, system: System) -> pl.DataFrame:
        if not path:
            setting = "cohort" if role.endswith("cohort") else "background"
            raise InputError(f"System {name} needs a {setting} list: set protocol.{setting}.")
        return self._once(read_utterances, path, self.problems)

    def _enrolment(self, path: Path | None, sets: list[TrialSet]) -> pl.DataFrame:
        """The utterances of the models that have trials."""
        models = pl.concat([pl.Series("model", [], pl.String), *(one.table["model"].unique() for one in sets)])
        used = models.unique().sort().to_frame()
        if not path:
            return used.select(utt="model", speaker=pl.lit(None, pl.String), model="model")
        table = self._once(read_enrolment, path, self.problems)
        unknown = used.join(table, on="model", how="anti")["model"].sort()
        if self._drop_unusable:
            self.unusable |= {f"model {name}": f"not in {path}" for name in unknown}
        elif len(unknown):
            self.problems.add(
                f"{counted(len(unknown), 'model')} of the trials not in {path}: {some(unknown.to_list())}. "
                f"Its models look like '{table['model'][0]}'. {DROP_REMEDY}"
            )
        return table.join(used, on="model", how="semi")

    def _locate(self, source: Source | None, utts: pl.Series, list_name: str) -> None:
        if not source:
            return
        unknown = source.locate(utts.unique().sort())
        self.unusable |= source.unusable
        if self._drop_unusable:
            self.unusable |= dict.fromkeys(unknown, f"not in {source.name}")
        elif unknown:
            raise InputError(
                f"{list_name}: {counted(len(unknown), 'id')} not in {source.name}: {some(unknown)}. "
                f"Its ids look like '{next(iter(source.known))}'. {DROP_REMEDY}"
            )


def _list_paths(system: System, protocol: Protocol) -> dict[str, Path | None]:
    paths = {"background": protocol.background} if system.model.needs_background else {}
    paths |= {role: stage.train or protocol.background for role, stage in trained_stages(system).items()}
    if system.norm and system.norm.per_test:
        paths["t_cohort"] = protocol.t_cohort or protocol.cohort
    if system.norm and system.norm.per_model:
        paths["z_cohort"] = protocol.z_cohort or protocol.cohort
    return paths | {"enroll": protocol.enroll}


def _with_speakers(table: pl.DataFrame, manifest: AudioSource | None, role: str, system: System) -> pl.DataFrame:
    """The list in sorted order, with speakers from the manifest where it names none, and cohort models."""
    if manifest and table["speaker"].has_nulls():
        from_manifest = pl.Series([manifest.speaker(utt) for utt in table["utt"]], dtype=pl.String)
        table = table.with_columns(pl.col("speaker").fill_null(from_manifest))
    if role == "t_cohort" and isinstance(system.norm, TNorm):
        by_speaker = system.norm.cohort_by == "speaker"
        table = table.with_columns(model="speaker" if by_speaker else pl.coalesce("model", "utt"))
    return table.sort("utt", "model")
