"""Checking and running an experiment."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalframe.engine.cluster import choose_cluster, connect
from evalframe.engine.pipeline import execute
from evalframe.engine.shapes import Engine
from evalframe.engine.store import open_store
from evalframe.errors import InputError, Problems, counted
from evalframe.experiment import load_experiment
from evalframe.outputs import write_outputs
from evalframe.plan.checks import describe_unusable
from evalframe.plan.jobs import Plan
from evalframe.plan.reading import read_plan
from evalframe.plan.size import JobSize, measure
from evalframe.report.progress import progress_bars
from evalframe.results import Run

log = logging.getLogger("evalframe")

ExperimentSource = str | Path | Mapping[str, Any]


def check(experiment: ExperimentSource, *, overrides: Mapping[str, Any] | None = None) -> JobSize:
    """The size of the job, or InputError with every problem in its inputs. Computes and writes nothing."""
    plan = _plan(experiment, overrides, Problems())
    return measure(_noting_drops(plan.without(plan.unusable)) if plan.unusable else plan)


def run(
    experiment: ExperimentSource,
    *,
    out: str | Path | None = None,
    store: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    cluster: str | Path | None = None,
    report: bool = True,
    progress: bool = True,
    title: str | None = None,
) -> Run:
    """Run an experiment file, or a dictionary of the same shape, reusing whatever the store holds."""
    name = "experiment" if isinstance(experiment, Mapping) else Path(experiment).stem
    problems = Problems()
    with problems.caught():
        where = choose_cluster(cluster, workers, memory)
    plan = _plan(experiment, overrides, problems)
    for warning in plan.warnings:
        log.warning(warning)

    folder = Path(out or Path("runs", name)).expanduser().resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    root = open_store(store or folder / "store")
    with connect(where, root) as scheduler, progress_bars(progress) as bars:
        engine = Engine(root, scheduler, bars)

        def work() -> Run:
            executed, outcomes = execute(engine, plan)
            return write_outputs(folder, engine, _noting_drops(executed), outcomes, (title or name) if report else None)

        finished = engine.repairing(work)
    for warning in finished.results["warnings"][len(plan.warnings) :]:
        log.warning(warning)
    return finished


def _plan(experiment: ExperimentSource, overrides: Mapping[str, Any] | None, problems: Problems) -> Plan:
    """The plan, or InputError with the earlier `problems` and all of the experiment's."""
    with problems.caught():
        plan = read_plan(load_experiment(experiment, overrides, problems))
    problems.raise_if_any()
    return plan


def _noting_drops(plan: Plan) -> Plan:
    if not plan.unusable:
        return plan
    note = f"Left out {counted(len(plan.unusable), 'unusable utterance')}:{describe_unusable(plan.unusable)}"
    return replace(plan, warnings=[*plan.warnings, note])
