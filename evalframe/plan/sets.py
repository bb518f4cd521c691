"""A trial set's key and score files, recognized from their first lines."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from evalframe.errors import InputError, Problems
from evalframe.experiment.schema import Experiment, Protocol, ScoreFiles, System
from evalframe.formats.ids import Matching
from evalframe.formats.languages import LanguageKey
from evalframe.formats.matrices import ScoreMatrix
from evalframe.formats.meta import Meta
from evalframe.formats.opening import open_trials
from evalframe.formats.tables import refuse_rows
from evalframe.formats.trials import TrialFile
from evalframe.metrics.figures import Wanted
from evalframe.plan import languages
from evalframe.plan.conditions import SOURCE, Breakdown, equalized_columns, named_conditions
from evalframe.plan.full import AllPairs, FullSet
from evalframe.plan.keys import Key, Selection, cell_name, split_column
from evalframe.plan.trial_set import Scored, TrialSet

MAX_SYSTEMS_IN_A_FILE = 200


def read_set(experiment: Experiment, name: str | None, protocol: Protocol, problems: Problems) -> TrialSet:
    scored: dict[str, Scored] = {}
    for system_name, system in (score_files := experiment.score_files).items():
        with problems.caught():
            scored |= dict(_systems_of(system_name, system, system.path_for(system_name, name), protocol))
    scored_in = {one.entry: one.file.file for one in scored.values() if one.file}
    files = [one.file for one in scored.values() if one.file]
    own = next((one for one in files if not protocol.trials or _same(one.file.path, Path(protocol.trials))), None)
    split = [system for system in experiment.trained.values() if system.split]
    # A table's header is weak evidence: it decides how a key is read, and the key then decides the task.
    hints = {entry: file for entry, file in scored_in.items() if file.of_languages and protocol.task is None}
    is_lre = any(file.legacy or "lre" in (score_files[entry].format or "").lower() for entry, file in hints.items())
    if protocol.expects_languages or is_lre:
        protocol = protocol.model_copy(update={"task": "language"})
    if protocol.task == "language" and (listed := languages.own_key(protocol)):
        key = Key(listed)
    elif protocol.trials == "all":
        assert protocol.tests
        key = Key(AllPairs.of(protocol.tests))
    elif own and not (protocol.format or protocol.columns):
        key = Key(**vars(own), has_scores=not own.only)
        scored = {
            name: replace(one, file=None) if one.file is own and not own.only else one for name, one in scored.items()
        }
    elif protocol.trials:
        expected = protocol.task == "language" or bool(hints)
        key = Key(open_trials(protocol.trials, False, protocol.format, protocol.columns, expected), protocol.trial_by)
    else:
        problems.raise_if_any()
        raise InputError(f"[{f'sets.{name}' if name else 'protocol'}] names no trials.")
    for one in [key, *files]:
        if one.file.anonymous and not (key.has_scores and len(scored) == 1 and not experiment.trained):
            raise InputError(
                f"{one.file.path}, read as {one.file.description}, has no ids that tell its trials apart, and rows "
                "are never paired by position. Evaluate it alone, with its own labels."
            )
    protocol = _for_task(experiment, protocol, key.file, scored_in.values())
    if isinstance(key.file, LanguageKey) and protocol.task == "speaker":
        key = replace(key, file=key.file.of_classes())
    elif isinstance(key.file, LanguageKey) and (files or experiment.trained):
        key = replace(key, file=languages.with_models(key.file, experiment, protocol, list(scored_in.values())))
    if protocol.task == "language":
        problems.add(*_unsure_scores(score_files, scored_in))
    kind = FullSet if isinstance(key.file, AllPairs) else TrialSet
    key, breakdown = _complete(key, protocol, split)
    own_columns = {cell_name(one): column for one in key.cell_columns if (column := key.file.find(one))}
    return kind(name, protocol, key, breakdown, scored, own_cell_columns=own_columns)


def _for_task(experiment: Experiment, protocol: Protocol, key: TrialFile, scores: Iterable[TrialFile]) -> Protocol:
    """With its task settled, and for languages the cost that suits their files."""
    task, cost = protocol.task or ("language" if key.of_languages else "speaker"), protocol.cost
    if task == "language":
        is_early = any(file.of_languages and file.legacy for file in (key, *scores))
        cost = cost.for_languages("lre07-closed" if is_early else "lre17-beta1")
    protocol = protocol.model_copy(update={"task": task, "cost": cost})
    if faults := list(languages.task_faults(experiment, protocol)):
        raise InputError(*faults)
    return protocol


def _unsure_scores(systems: Mapping[str, ScoreFiles], files: Mapping[str, TrialFile]) -> Iterator[str]:
    for name, file in files.items():
        if isinstance(file, ScoreMatrix) and file.doubt and systems[name].likelihoods is None:
            yield (
                f"{file.path}: a table of languages is taken to hold log-likelihoods, but {file.doubt}. Give --ratios "
                "(likelihoods = false) to take its scores as they stand, or --likelihoods if they are such."
            )


def _same(first: Path, second: Path) -> bool:
    return first.resolve() == second.resolve()


def _systems_of(name: str, system: ScoreFiles, path: Path, protocol: Protocol) -> Iterator[tuple[str, Scored]]:
    file = open_trials(path, True, system.format, system.columns, protocol.expects_languages)
    likelihoods = file.holds_likelihoods if system.likelihoods is None else system.likelihoods
    for column in protocol.trial_by:
        file.column(column)
    settings = {"scores": str(path), "format": file.description}
    if not system.system_by:
        yield name, Scored(name, settings, Selection(file, protocol.trial_by), likelihoods)
        return
    column = file.column(system.system_by)
    for value in _values(file, column):
        selection = Selection(file, protocol.trial_by, (column, value))
        yield f"{name}:{value}", Scored(name, settings | {column: value}, selection, likelihoods)


def _values(file: TrialFile, column: str) -> list[str]:
    values: set[str] = set()
    for table in file.tables():
        refuse_rows(file.path, table, pl.col(column).is_null(), f"no {column}")
        values.update(table[column].cast(pl.String).unique().head(MAX_SYSTEMS_IN_A_FILE + 1))
        if len(values) > MAX_SYSTEMS_IN_A_FILE:
            raise InputError(
                f"{file.path}: '{column}' names more systems than the limit of {MAX_SYSTEMS_IN_A_FILE}. "
                "Name another column, or split the file."
            )
    return sorted(values)


def _complete(key: Key, protocol: Protocol, split: Sequence[System]) -> tuple[Key, Breakdown]:
    """The parts of the `split` systems are reported like any `by`."""
    matching: Matching = "loose" if protocol.ids == "loose" else "caseless" if key.file.legacy else "exact"
    tests = [key.file.path] if isinstance(key.file, AllPairs) else []
    enrolments = [protocol.enroll, *(system.enroll for system in split)] if tests or split else []
    meta = Meta(protocol.meta, protocol.audio, protocol.enroll, matching, tests, [*filter(None, enrolments)])
    if of_languages := protocol.task == "language":
        meta = replace(languages.list_meta(protocol), matching=matching)
    key = replace(key, matching=matching, caseless_models=of_languages, meta=meta, where=protocol.where)
    if protocol.cost.data_source and key.find(SOURCE):
        own_source = f"lower({SOURCE}) = '{protocol.cost.data_source}'"
        key = replace(key, where=f"({key.where}) and {own_source}" if key.where else own_source)
    conditions = named_conditions(key, [*protocol.conditions, languages.duration_conditions(key, protocol.durations)])
    key = replace(key, parted=list(dict.fromkeys(split_column(key, str(system.split)) for system in split)))
    # NIST's keys up to 2009 hold three nominal durations, which it reports apart.
    nominal = ["duration"] * (of_languages and key.file.legacy and "duration" in key.file)
    by = dict.fromkeys([*nominal, *protocol.by, *key.parted])
    breakdown = Breakdown(
        cost=protocol.cost,
        equalized=equalized_columns(key, protocol.cost) if "label" in key.file else (),
        has_video=bool(protocol.cost.video_p_target and key.find(SOURCE)),
        by=[[name] if key.find(name) else list(dict.fromkeys(map(str.strip, name.split(",")))) for name in by],
        named=list(conditions),
        wanted=Wanted(protocol.eer, protocol.miss_at, protocol.false_alarm_at),
        sides=() if key.file.anonymous else ("model", "test"),
    )
    if breakdown.equalized and protocol.eer == "kaldi":
        raise InputError("Kaldi's EER has no equalized form. Choose another definition, or give --equalize none.")
    key = replace(key, cell_columns=breakdown.cell_columns, conditions=conditions)
    for name in [*key.trial_by, *key.cell_columns]:
        key.require(name)
    return key, breakdown
