"""A run's results, and what it leaves in its output folder."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from evalframe.engine.figures.hard_list import write_hard_list
from evalframe.engine.figures.outcomes import HardOutcome, SetOutcome, SystemOutcome
from evalframe.engine.lists.views import per_id_table
from evalframe.engine.pipeline import Executed
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.computed import Computed
from evalframe.engine.storage.locations import INDEX_FILE, as_noted
from evalframe.formats.scores import write_figures
from evalframe.metrics.figures import GROUPED_FIGURES, unmeasured
from evalframe.metrics.languages import confusion_rows
from evalframe.plan.jobs import Plan
from evalframe.runs.reopening import record_of
from evalframe.runs.results import ENTRY_DEFAULTS, RESULTS_FILE, RUN_FORMAT, Run, open_run
from evalframe.runs.run_folder import move_in, staging
from evalframe.sweep.points import failure_messages
from evalframe.version import __version__

LEARNING_STAGES = ("-training", "gram", "models")


@dataclass(frozen=True)
class Plots:
    title: str
    formats: Sequence[str]


def unsaved_run(executed: Executed) -> Run:
    """A run that holds its artifacts itself."""
    engine, plan, outcomes = executed.engine, executed.plan, executed.outcomes
    warnings = [*plan.warnings, *(text for outcome in outcomes for text in _warnings(outcome))]
    failed = failure_messages(plan.failures.reasons, "failed")
    results = {
        "systems": [entry for outcome in outcomes for entry in _system_entries(plan, outcome)],
        "sweep": _sweep_entry(executed),
        "hard": [outcome.hard.entry for outcome in outcomes if outcome.hard],
        "comparisons": [comparison for outcome in outcomes for comparison in outcome.comparisons],
        "eer_definition": outcomes[0].trial_set.protocol.eer,
        "stages": engine.stage_counts(),
        "warnings": list(dict.fromkeys([*warnings, *failed])),
        "unusable": dict(sorted(plan.unusable.items())),
        "version": __version__,
    }
    held: dict[str, Artifact] = {}
    sets = [
        {
            "name": outcome.trial_set.name,
            "list": outcome.trial_set.key.file.path.name,
            "bayes_threshold": outcome.trial_set.protocol.cost.priors[0].bayes_threshold,
            **_references(dict(zip(("pairs", "labels", "listing"), outcome.tables, strict=True)), held),
            **hard_record(outcome.hard, held),
            "systems": {system: _references(own.artifacts, held) for system, own in outcome.systems.items()},
            "points": {label: _references(own.artifacts, held) for label, own in outcome.points.items()},
        }
        for outcome in outcomes
    ]
    measured = {outcome.trial_set.name: outcome.systems for outcome in outcomes if outcome.trial_set.labelled}
    return Run(Path.cwd(), {"format": RUN_FORMAT, "files": [], "sets": sets, "results": results}, held, None, measured)


def _references(artifacts: Mapping[str, Artifact], held: dict[str, Artifact]) -> dict[str, dict[str, str]]:
    """A full matrix's tables are named by its layout. Its scores have no name unless they are stored."""
    named = {}
    for role, one in artifacts.items():
        stored = one.source if isinstance(one, Computed) else one
        if stored:
            held[name := Path(stored.folder).name] = stored
            named[role] = {"name": name, "digest": stored.digest} | ({} if stored is one else {"table": role})
    return named


def _warnings(outcome: SetOutcome) -> list[str]:
    return [*outcome.warnings, *(outcome.hard.warnings if outcome.hard else ())]


def _system_entries(plan: Plan, outcome: SetOutcome) -> Iterator[dict[str, Any]]:
    sweep, reasons = plan.experiment.sweep, plan.failures.reasons
    for name, system in outcome.systems.items():
        if name not in sweep.labels:
            yield _system_entry(outcome, name, system)
        for label in sweep.labels.get(name, ()):
            point = sweep.points[label]
            about: dict[str, Any] = {
                "name": name,
                "label": label,
                "point": dict(point.values),
                "places": dict(point.places),
            }
            entry = _system_entry(outcome, label, outcome.points.get(label) or _failed(system.entry)) | about
            learning = [seconds for kind, seconds in entry["cpu_seconds"].items() if kind.endswith(LEARNING_STAGES)]
            seconds = round(sum(learning), 3) if label in outcome.points else None
            yield entry | {"training_seconds": seconds, "error": reasons.get(label)}


def _failed(other: Mapping[str, Any]) -> SystemOutcome:
    figures = unmeasured(other["trials"]) | dict.fromkeys(GROUPED_FIGURES) | {"targets": other["targets"]}
    return SystemOutcome({}, {"settings": {}, **figures, "conditions": [], "chosen": False, "optimistic": False})


def _system_entry(outcome: SetOutcome, name: str, system: SystemOutcome) -> dict[str, Any]:
    entry = {"name": name, "set": outcome.trial_set.name, **system.entry}
    entry |= {"dropped": sum(outcome.stored.left_out.values()), "cpu_seconds": outcome.engine.cpu_seconds(name)}
    return entry | {key: value for key, value in ENTRY_DEFAULTS.items() if key not in entry}


def _sweep_entry(executed: Executed) -> dict[str, Any] | None:
    sweep, failed = executed.plan.experiment.sweep, list(executed.plan.failures.reasons)
    if not sweep.points:
        return None
    return {
        "axes": list(map(asdict, sweep.axes)),
        "points": len(sweep.points),
        "failed": failed,
        "chosen": executed.choices,
    }


def saved_run(folder: Path, executed: Executed, plots: Plots | None) -> Run:
    unsaved, outcomes = unsaved_run(executed), executed.outcomes
    for entry, outcome in zip(unsaved.index["sets"], outcomes, strict=True):
        entry |= record_of(outcome)
    return replace(write_outputs(folder, unsaved.index, outcomes, plots), measured=unsaved.measured)


def write_outputs(folder: Path, index: dict[str, Any], outcomes: Sequence[SetOutcome], plots: Plots | None) -> Run:
    """All is written aside first, so that a run that is stopped leaves the folder as it was."""
    root = outcomes[0].engine.root
    with staging(folder) as staged:
        files = [RESULTS_FILE, *(name for outcome in outcomes for name in _write_set_files(staged, outcome))]
        if plots:
            from evalframe.runs.reporting import write_report  # its libraries take a second to load

            files += write_report(staged, index["results"], outcomes, plots.title, plots.formats)
            index = index | {"plots": vars(plots)}
        index = index | {
            "store": as_noted(root, folder),
            "files": files,
        }
        for name, content in ((RESULTS_FILE, index["results"]), (INDEX_FILE, index)):
            (staged / name).write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")
        move_in(staged, folder, files, [outcome.trial_set for outcome in outcomes])
    outcomes[0].engine.usage.keep_for(folder)
    return open_run(folder)


def hard_record(hard: HardOutcome | None, held: dict[str, Artifact]) -> dict[str, Any]:
    """Part of a set's entry in run.json."""
    if not hard:
        return {"hard_list": None, "hard_table": None, "hard_warnings": []}
    table = hard.listed and _references({"table": hard.listed}, held)["table"]
    return {"hard_list": hard.entry["list"]["file"], "hard_table": table, "hard_warnings": hard.warnings}


def _write_set_files(folder: Path, outcome: SetOutcome) -> Iterator[str]:
    trial_set, suffix = outcome.trial_set, outcome.trial_set.suffix
    if not trial_set.labelled:
        return
    if hard := outcome.hard:
        common = f"common-hard-trials{suffix}.tsv"
        for name, listed in {hard.entry["list"]["file"]: hard.listed, common: hard.common}.items():
            write_hard_list(outcome, listed, folder / name, of_study=name != common)
            yield name
    for kind, table in _figure_tables(outcome):
        write_figures(table, folder / (name := f"{kind}{suffix}.tsv"))
        yield name


def _figure_tables(outcome: SetOutcome) -> Iterator[tuple[str, pl.DataFrame]]:
    for kind, groups in outcome.hard.groups.items() if outcome.hard else ():
        yield f"hard-{kind}", groups
    for side in outcome.trial_set.breakdown.sides:
        systems = {f"{name} eer": system.artifacts[f"per_{side}"] for name, system in outcome.systems.items()}
        yield f"per-{side}", per_id_table(outcome.trials.pairs, side, systems)
    if outcome.trial_set.of_languages:
        yield "confusion", _confusion_table({name: one.entry["confusion"] for name, one in outcome.systems.items()})


def _confusion_table(confusions: Mapping[str, Any]) -> pl.DataFrame:
    """The systems' matrices, one below another."""
    rows = [[name, language, *row] for name, one in confusions.items() for language, row in confusion_rows(one).items()]
    columns = ["name of the system", "language of the test", *next(iter(confusions.values()))["languages"]]
    return pl.DataFrame(rows, columns, orient="row", infer_schema_length=None)
