"""The lists of the systems that evalframe trains, with every problem in them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from evalframe.errors import InputError, Problems, counted, some
from evalframe.experiment.schema import Lists, Protocol, System
from evalframe.formats.ids import Matching, describe_unknown, loose_advice, match_ids, refuse_collisions
from evalframe.formats.lists import read_enrolment, read_utterances
from evalframe.formats.numbering import sorted_distinct
from evalframe.frontend.tokens import Transcripts
from evalframe.plan import languages
from evalframe.plan.checks import DROP_REMEDY, check_sizes, unusable_error
from evalframe.plan.doubts import find_warnings
from evalframe.plan.folds import deal_folds, in_folds
from evalframe.plan.full import FullSet
from evalframe.plan.jobs import Group, Job, Plan
from evalframe.plan.roles import further_columns, is_grouped, list_paths
from evalframe.plan.sources import AudioSource, Source, TranscriptSource, VectorSource
from evalframe.plan.splits import described, models_in_parts, utterances_in_parts
from evalframe.plan.trial_set import TrialSet
from evalframe.scores.normalization import TNorm
from evalframe.stage import CLASS, Trained
from evalframe.vectors.file import VectorFiles

ListReader = Callable[..., list[TrialSet]]
SHARED_BY_A_GROUP = (*Lists.model_fields, "audio", "ids", "trial_by")


def with_trained_systems(plan: Plan, read_lists: ListReader, problems: Problems, allow_commands: bool) -> Plan:
    """The plan with its trial lists read, its sets in groups, and a job for each group and system."""
    experiment, known = plan.experiment, {one.name: one for one in plan.sets}
    reader = _Reader(problems, experiment.drop_unusable, allow_commands)
    alike: dict[tuple[Any, ...], dict[str | None, Protocol]] = {}
    for name, protocol in experiment.trial_sets().items():
        protocol = known[name].protocol if name in known else protocol
        is_matrix = protocol.trials == "all" and not protocol.expects_languages
        matrix = (protocol.tests, protocol.keep_scores) if is_matrix else None
        folds = (protocol.folds, protocol.fold_by, protocol.seed) if protocol.folds else None
        alike.setdefault((matrix, folds, *(getattr(protocol, one) for one in SHARED_BY_A_GROUP)), {})[name] = protocol

    groups = []
    for protocols in alike.values():
        unread, shared = [known[name] for name in protocols if name in known], next(iter(protocols.values()))
        sets = reader.sets(unread, read_lists)
        reader.matching = max((one.key.matching for one in sets), key=lambda how: how != "exact", default=shared.ids)
        jobs = [reader.job(name, system, shared, sets) for name, system in experiment.trained.items()]
        groups.append(Group(sets, [job for job in jobs if job], read_lists))

    planned = Plan(experiment, groups, unusable=reader.unusable, failures=plan.failures)
    if planned.unusable and not experiment.drop_unusable:
        problems.add(*unusable_error(planned.unusable).problems)
    with problems.caught():
        usable = planned.usable() if experiment.drop_unusable else planned
        check_sizes(drawn := usable.with_subsets())
    problems.raise_if_any()
    return replace(planned.alive(), warnings=list(dict.fromkeys([*plan.warnings, *find_warnings(drawn.alive())])))


class _Reader:
    """Reads each file once, however many sets and systems name it."""

    def __init__(self, problems: Problems, drop_unusable: bool, allow_commands: bool) -> None:
        self.problems = problems
        self.matching: Matching = "exact"
        self.unusable: dict[str, str] = {}
        self._drop_unusable = drop_unusable
        self._allow_commands = allow_commands
        self._read: dict[tuple[Any, ...], Any] = {}

    def _once[Value](self, read: Callable[..., Value], *arguments: Any) -> Value:
        return self._once_for((read, *arguments), partial(read, *arguments))

    def _once_for[Value](self, call: tuple[Any, ...], read: Callable[[], Value]) -> Value:
        if call not in self._read:
            try:
                self._read[call] = read()
            except InputError as error:
                self._read[call] = error
        if isinstance(result := self._read[call], InputError):
            raise result
        return result

    def sets(self, unread: list[TrialSet], read_lists: ListReader) -> list[TrialSet]:
        """Those of a group that can be read. If one cannot, the others are read apart, so that their faults show."""
        with self.problems.caught():
            full: list[TrialSet] = [self._with_ids(one) for one in unread if isinstance(one, FullSet)]
            return full or (read_lists(unread, self.problems) if unread else [])
        return [read for one in unread for read in self.sets([one], read_lists)] if len(unread) > 1 else []

    def _with_ids(self, full: FullSet) -> FullSet:
        tests, enroll = self._once(read_utterances, full.key.file.path, self.problems), full.protocol.enroll
        full = full.with_ids(self._once(read_enrolment, enroll, self.problems) if enroll else None, tests)
        if self._drop_unusable:
            self.unusable |= dict.fromkeys(full.nameless("test"), "its speaker is unknown")
        full.refuse_nameless(["model"] * bool(enroll) + ["test"] * (not self._drop_unusable))
        return full

    def job(self, name: str, system: System, protocol: Protocol, sets: list[TrialSet]) -> Job | None:
        """The job, or None if one of its files has a problem."""
        if system.enroll and protocol.trials == "all" and not protocol.enroll:
            self.problems.add(
                f'System {name}: with trials = "all" the models are those of protocol.enroll. Set it too.'
            )
            return None
        manifest, folds = None, None
        with self.problems.caught():
            manifest = (
                self._once(AudioSource, protocol.audio, self.problems, self._allow_commands) if protocol.audio else None
            )
        with self.problems.caught():
            folds = self._once_for(("folds", repr(protocol)), partial(deal_folds, protocol)) if protocol.folds else None
        protocol = protocol.overridden_by(system)
        sources = self._sources(name, system, protocol, manifest)
        for stage in (system.extractor, *system.transforms, system.model):
            if isinstance(stage, Trained) and not stage.learns:
                with self.problems.caught(f"System {name}: "):
                    stage.start()  # reads any files of its own

        paths, lists = list_paths(system, protocol), {}
        where = tuple(one.name for one in sets), *sources.values()  # the points of a sweep mostly share these
        for role, path in paths.items():
            with self.problems.caught():
                if not path and role != "enroll":
                    setting = "cohort" if role.endswith("cohort") else "background"
                    hint = ' For languages, set task = "language".' * (setting == "background")
                    raise InputError(f"System {name} needs a {setting} list: set protocol.{setting}.{hint}")
                needs = further_columns(system, role, protocol), system.split, repr(system.norm)
                read = partial(self._list, role, path, system, protocol, sets, manifest, sources)
                lists[role] = self._once_for((role, path, *needs, protocol.enroll, *where), read)
        for trial_set in sets:
            with self.problems.caught():
                locate = partial(self._locate, sources, trial_set.trials.tests, trial_set.title, protocol)
                self._once_for((trial_set.name, *where), locate)
        if not (len(sources) == len(system.readers) and sets and len(lists) == len(paths)):
            return None
        if protocol.expects_languages and "t_cohort" in lists and lists["t_cohort"].is_empty():
            del lists["t_cohort"]
        job = Job(name, system, sources, lists, manifest, protocol, folds)
        with self.problems.caught():
            if folds is not None:
                lists = {
                    role: in_folds(one, folds, protocol.fold_by, job.source.recordings) for role, one in lists.items()
                }
            return replace(job, lists=lists).within(sets)
        return None

    def _sources(
        self, name: str, system: System, protocol: Protocol, manifest: AudioSource | None
    ) -> dict[str, Source]:
        sources: dict[str, Source] = {}
        for slot, stage in system.readers.items():
            with self.problems.caught():
                if isinstance(stage, VectorFiles):
                    sources[slot] = self._once(VectorSource, stage)
                elif isinstance(stage, Transcripts):
                    sources[slot] = self._once(TranscriptSource, stage.path, stage.format)
                elif not protocol.audio:
                    raise InputError(f"System {name} needs audio: set protocol.audio.")
                elif manifest:
                    sources[slot] = manifest
        return sources

    def _list(
        self,
        role: str,
        path: Path | None,
        system: System,
        protocol: Protocol,
        sets: list[TrialSet],
        manifest: AudioSource | None,
        sources: Mapping[str, Source],
    ) -> pl.DataFrame:
        columns = further_columns(system, role, protocol)
        if protocol.expects_languages:
            table = self._of_languages(role, path, columns, protocol, sets)
        else:
            table = (
                self._enrolment(path, sets) if role == "enroll" else self._once(read_utterances, path, self.problems)
            )
            table = _with_speakers(table, manifest, role, system, self.matching)
        with self.problems.caught():
            self._locate(sources, table["utt"], str(path or "The trial list's models"), protocol)
        table = table.with_columns(described(table["utt"], one, path, protocol) for one in columns if one not in table)
        if system.split and role != "enroll":
            return utterances_in_parts(table, system.split, path, protocol, self.unusable)
        return models_in_parts(table, system.split, sets) if system.split and sets else table

    def _of_languages(
        self, role: str, path: Path | None, columns: tuple[str, ...], protocol: Protocol, sets: list[TrialSet]
    ) -> pl.DataFrame:
        """A T-norm cohort keeps only the languages that are not enrolled, since those are in it already."""
        meta = languages.list_meta(protocol)
        enrolment = self._once(languages.read_enrolment, protocol.enroll, meta, ())
        enrolled = enrolment.select(model=pl.col("language").unique().sort())
        spelled = self._as_in_trials(
            enrolled, protocol.enroll, sets, "loose" if self.matching == "loose" else "caseless"
        )
        if len(twice := spelled.filter(pl.col("enrolled").is_duplicated())["model"].sort()):
            raise InputError(f"The trials spell a language in several ways: {some(twice.to_list())}. Choose one.")
        names = spelled["model"].fill_null(spelled["enrolled"])
        table = languages.with_classes(self._once(languages.described_list, path, meta, columns), spelled["enrolled"])
        table = table.with_columns(pl.col("model", CLASS).replace(spelled["enrolled"], names)).sort("utt")
        return table.filter(~pl.col("model").is_in(names.implode()).fill_null(False)) if role == "t_cohort" else table

    def _enrolment(self, path: Path | None, sets: list[TrialSet]) -> pl.DataFrame:
        """The utterances of the models that have trials."""
        if not path:
            return _models_of(sets).select(utt="model", speaker=pl.lit(None, pl.String), model="model")
        table = self._once(read_enrolment, path, self.problems)
        spelled = self._as_in_trials(
            table.select(pl.col("model").unique(maintain_order=True)), path, sets, self.matching
        )
        return table.rename({"model": "enrolled"}).join(spelled.drop_nulls(), on="enrolled").drop("enrolled")

    def _as_in_trials(
        self, models: pl.DataFrame, path: Path | None, sets: list[TrialSet], matching: Matching
    ) -> pl.DataFrame:
        """Each `enrolled` model with the name, or names, that the trials have for it; or null."""
        used, enrolled = _models_of(sets), models["model"].alias("enrolled")
        refuse_collisions(path, enrolled, matching)
        found = match_ids(used["model"], enrolled, matching)
        unknown = used["model"].filter(found < 0)
        if self._drop_unusable:
            self.unusable |= {f"model {name}": f"not in {path}" for name in unknown}
        elif len(unknown):
            self.problems.add(
                f"{counted(len(unknown), 'model')} of the trials not in {path}: {some(unknown.to_list())}. "
                f"Its models look like '{enrolled[0]}'.{loose_advice(unknown, enrolled, matching)} {DROP_REMEDY}"
            )
        spelled = used.filter(found >= 0).with_columns(enrolled.gather(found[found >= 0]))
        return enrolled.to_frame().join(spelled, on="enrolled", how="left")

    def _locate(self, sources: Mapping[str, Source], utts: pl.Series, list_name: str, protocol: Protocol) -> None:
        for source in dict.fromkeys(sources.values()):
            unknown = source.locate(sorted_distinct(utts), self.matching, by_name=protocol.expects_languages)
            self.unusable |= source.unusable
            if self._drop_unusable:
                self.unusable |= dict.fromkeys(unknown, f"not in {source.name}")
            elif unknown:
                fault = describe_unknown(list_name, pl.Series(unknown), source.name, source.ids, self.matching)
                raise InputError(f"{fault} {DROP_REMEDY}")


def _models_of(sets: list[TrialSet]) -> pl.DataFrame:
    models = pl.concat([pl.Series("model", [], pl.String), *(one.trials.models for one in sets)])
    return sorted_distinct(models).to_frame()


def _with_speakers(
    table: pl.DataFrame, manifest: AudioSource | None, role: str, system: System, matching: Matching
) -> pl.DataFrame:
    """The list in sorted order, with speakers from the manifest where it names none, and cohort models."""
    if manifest and table["speaker"].has_nulls():
        table = table.with_columns(pl.col("speaker").fill_null(manifest.speakers(table["utt"], matching)))
    table = table.with_columns(table["speaker"].alias(CLASS))
    if is_grouped(role, system) and isinstance(system.norm, TNorm):
        by_speaker = system.norm.cohort_by == "speaker"
        table = table.with_columns(model="speaker" if by_speaker else pl.coalesce("model", "utt"))
    return table.sort("utt", "model")
