"""What a run leaves in its output folder."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from evalframe.engine.artifact import Artifact
from evalframe.engine.pipeline import SetOutcome
from evalframe.engine.shapes import Engine
from evalframe.engine.views import named_trials
from evalframe.errors import InputError
from evalframe.formats.files import replacing
from evalframe.formats.scores import write_key
from evalframe.metrics.hard import summarize_hard
from evalframe.plan.jobs import Plan
from evalframe.results import INDEX_FILE, RESULTS_FILE, RUN_FORMAT, Run, open_run
from evalframe.version import __version__


def write_outputs(
    folder: Path, engine: Engine, plan: Plan, outcomes: Sequence[SetOutcome], plot_title: str | None
) -> Run:
    """Write the run's files, its index last, and remove those of an earlier run that it did not replace."""
    results = {
        "systems": [_system_entry(engine, plan, outcome, name) for outcome in outcomes for name in outcome.systems],
        "hard": [
            {
                "set": outcome.trial_set.name,
                "systems": list(plan.experiment.systems),
                **summarize_hard(outcome.hard),
                "svm": None,
            }
            for outcome in outcomes
            if outcome.hard
        ],
        "eer_definition": "interpolated",
        "stages": engine.stage_counts(),
        "warnings": plan.warnings,
        "unusable": dict(sorted(plan.unusable.items())),
        "version": __version__,
    }
    earlier: list[str] = []
    with suppress(InputError):
        earlier = open_run(folder).index["files"]
    files = [name for outcome in outcomes for name in _write_set_files(folder, plan, outcome, plot_title)]
    store = engine.root.relative_to(folder) if engine.root.is_relative_to(folder) else engine.root
    index = {
        "format": RUN_FORMAT,
        "store": str(store),
        "files": [RESULTS_FILE, *files],
        "sets": [_set_index(outcome) for outcome in outcomes],
        "results": results,
    }
    for name, content in ((RESULTS_FILE, results), (INDEX_FILE, index)):
        with replacing(folder / name) as path:
            path.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")
    for path in [*folder.glob("det*.png"), *folder.glob("common-hard-trials*.tsv")]:
        if path.name in earlier and path.name not in files:
            path.unlink()
    return open_run(folder)


def _system_entry(engine: Engine, plan: Plan, outcome: SetOutcome, name: str) -> dict[str, Any]:
    experiment, trial_set, figures = plan.experiment, outcome.trial_set, asdict(outcome.systems[name].figures)
    if name in experiment.systems:
        settings = experiment.systems[name].describe()
    else:
        settings = {"kind": experiment.fusions[name].kind, **experiment.fusions[name].model_dump(mode="json")}
    at_this_cost = {key: figures[key] for key in ("min_dcf", "min_dcf_raw", "act_dcf")}
    return {
        "name": name,
        "set": trial_set.name,
        "settings": settings,
        **figures,
        "dropped": trial_set.dropped,
        "act_dcf_decisions": None,
        "cavg": None,
        "costs": [trial_set.cost.model_dump() | at_this_cost],
        "conditions": [],
        "ci": None,
        "cpu_seconds": engine.cpu_seconds(name),
    }


def _set_index(outcome: SetOutcome) -> dict[str, Any]:
    def references(artifacts: dict[str, Artifact]) -> dict[str, dict[str, str]]:
        return {role: {"name": Path(one.folder).name, "digest": one.digest} for role, one in artifacts.items()}

    name = outcome.trial_set.name
    return {
        "name": name,
        **references({"pairs": outcome.trials.pairs, **vars(outcome.trials.sets[name])}),
        "systems": {system: references(own.artifacts) for system, own in outcome.systems.items()},
    }


def _write_set_files(folder: Path, plan: Plan, outcome: SetOutcome, plot_title: str | None) -> list[str]:
    trial_set, stored = outcome.trial_set, outcome.trials.sets[outcome.trial_set.name]
    suffix = f"-{trial_set.name}" if trial_set.name else ""
    files = []
    if outcome.hard:
        trials = named_trials(outcome.trials.pairs, stored.labels, stored.listing, outcome.hard["common"])
        files.append(f"common-hard-trials{suffix}.tsv")
        with replacing(folder / files[-1]) as path:
            write_key(trials.sort("model", "test"), path)
    curves = {name: system.roc for name, system in outcome.systems.items() if system.roc}
    if plot_title is not None and curves:
        from evalframe.report.det import plot_det

        files.append(f"det{suffix}.png")
        with replacing(folder / files[-1]) as path:
            plot_det(curves, trial_set.cost, ", ".join(filter(None, [plot_title, trial_set.name])), path)
    return files
