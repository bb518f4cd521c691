"""A run's results, and what it leaves in its output folder."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from evalframe.engine.artifact import Artifact
from evalframe.engine.computed import Computed
from evalframe.engine.hard_list import write_hard_list
from evalframe.engine.outcomes import SetOutcome
from evalframe.engine.shapes import Engine
from evalframe.engine.views import per_id_table
from evalframe.errors import InputError
from evalframe.formats.files import replacing
from evalframe.formats.scores import write_figures
from evalframe.metrics.languages import confusion_rows
from evalframe.plan.jobs import Plan
from evalframe.reopening import record_of
from evalframe.results import ENTRY_DEFAULTS, INDEX_FILE, RESULTS_FILE, RUN_FORMAT, Run, open_run
from evalframe.version import __version__

WRITTEN_ENDINGS = (".png", ".svg", ".pdf", ".tsv", ".html", ".csv", ".md", ".tex")


@dataclass(frozen=True)
class Plots:
    title: str
    formats: Sequence[str]


def unsaved_run(engine: Engine, plan: Plan, outcomes: Sequence[SetOutcome]) -> Run:
    """A run that holds its artifacts itself."""
    results = {
        "systems": [_system_entry(engine, outcome, name) for outcome in outcomes for name in outcome.systems],
        "hard": [outcome.hard.entry for outcome in outcomes if outcome.hard],
        "comparisons": [comparison for outcome in outcomes for comparison in outcome.comparisons],
        "eer_definition": outcomes[0].trial_set.protocol.eer,
        "stages": engine.stage_counts(),
        "warnings": list(
            dict.fromkeys([*plan.warnings, *(text for outcome in outcomes for text in _warnings(outcome))])
        ),
        "unusable": dict(sorted(plan.unusable.items())),
        "version": __version__,
    }
    held: dict[str, Artifact] = {}
    sets = [
        {
            "name": outcome.trial_set.name,
            "list": outcome.trial_set.key.file.path.name,
            "bayes_threshold": outcome.trial_set.protocol.cost.priors[0].bayes_threshold,
            **_references(
                {"pairs": outcome.trials.pairs, "labels": outcome.stored.labels, "listing": outcome.stored.listing},
                held,
            ),
            **_hard_record(outcome, held),
            "systems": {system: _references(own.artifacts, held) for system, own in outcome.systems.items()},
        }
        for outcome in outcomes
    ]
    return Run(Path.cwd(), {"format": RUN_FORMAT, "files": [], "sets": sets, "results": results}, held)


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


def _system_entry(engine: Engine, outcome: SetOutcome, name: str) -> dict[str, Any]:
    entry = {"name": name, "set": outcome.trial_set.name, **outcome.systems[name].entry}
    entry |= {"dropped": sum(outcome.stored.left_out.values()), "cpu_seconds": engine.cpu_seconds(name)}
    return entry | {key: value for key, value in ENTRY_DEFAULTS.items() if key not in entry}


def _earlier_files(folder: Path) -> list[str]:
    with suppress(InputError):
        return open_run(folder).index["files"]
    return []


def refuse_own_outputs(folder: Path, plan: Plan) -> None:
    """A hard list that serves as a key would be replaced, or removed."""
    earlier = {folder / name for name in _earlier_files(folder)}
    for path in (file.path for trial_set in plan.sets for file in trial_set.files):
        if path.resolve() in earlier:
            raise InputError(
                f"{path} belongs to the run in {folder}, which this one would replace. Give another --out."
            )


def write_outputs(folder: Path, index: dict[str, Any], outcomes: Sequence[SetOutcome], plots: Plots | None) -> Run:
    """Write the run's files, its index last, and remove those of an earlier run that it did not replace."""
    earlier = _earlier_files(folder)
    files = [name for outcome in outcomes for name in _write_set_files(folder, outcome)]
    if plots:
        from evalframe.reporting import write_report  # its libraries take a second to load

        files += write_report(folder, index["results"], outcomes, plots.title, plots.formats)
        index = index | {"title": plots.title}
    root, noted = (
        outcomes[0].engine.root,
        {one.trial_set.name: record_of(one) | _hard_record(one, {}) for one in outcomes},
    )
    index = index | {
        "store": str(root.relative_to(folder) if root.is_relative_to(folder) else root),
        "files": [RESULTS_FILE, *files],
        "sets": [entry | noted.get(entry["name"], {}) for entry in index["sets"]],
    }
    for name, content in ((RESULTS_FILE, index["results"]), (INDEX_FILE, index)):
        with replacing(folder / name) as path:
            path.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")
    stale = {*earlier} - {*index["files"]}
    for path in [*folder.iterdir(), *folder.glob("tables/*")]:
        if path.relative_to(folder).as_posix() in stale and path.suffix in WRITTEN_ENDINGS:
            path.unlink()
    return open_run(folder)


def _hard_record(outcome: SetOutcome, held: dict[str, Artifact]) -> dict[str, Any]:
    if not (hard := outcome.hard):
        return {"hard_list": None, "hard_table": None, "hard_warnings": []}
    table = hard.listed and _references({"table": hard.listed}, held)["table"]
    return {"hard_list": hard.entry["list"]["file"], "hard_table": table, "hard_warnings": hard.warnings}


def _write_set_files(folder: Path, outcome: SetOutcome) -> Iterator[str]:
    trial_set, pairs, suffix = outcome.trial_set, outcome.trials.pairs, outcome.trial_set.suffix
    if not trial_set.labelled:
        return
    if hard := outcome.hard:
        common = f"common-hard-trials{suffix}.tsv"
        for name, table in {hard.entry["list"]["file"]: hard.listed, common: hard.common}.items():
            with replacing(folder / name) as path:
                write_hard_list(outcome, table, path, with_systems=name != common)
            yield name
        for kind, groups in hard.groups.items():
            with replacing(folder / (name := f"hard-{kind}{suffix}.tsv")) as path:
                write_figures(groups, path)
            yield name
    for side in trial_set.breakdown.sides:
        systems = {f"{name} eer": system.artifacts[f"per_{side}"] for name, system in outcome.systems.items()}
        with replacing(folder / (name := f"per-{side}{suffix}.tsv")) as path:
            write_figures(per_id_table(pairs, side, systems), path)
        yield name
    confusions = {name: one.entry["confusion"] for name, one in outcome.systems.items() if trial_set.of_languages}
    if confusions:
        with replacing(folder / (name := f"confusion{suffix}.tsv")) as path:
            write_figures(_confusion_table(confusions), path)
        yield name


def _confusion_table(confusions: Mapping[str, Any]) -> pl.DataFrame:
    """The systems' matrices, one below another."""
    rows = [[name, language, *row] for name, one in confusions.items() for language, row in confusion_rows(one).items()]
    columns = ["name of the system", "language of the test", *next(iter(confusions.values()))["languages"]]
    return pl.DataFrame(rows, columns, orient="row", infer_schema_length=None)
