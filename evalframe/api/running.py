"""Running an experiment."""

import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from evalframe.engine.cluster import Cluster, choose_cluster, connect
from evalframe.engine.lists.listed import read_lists
from evalframe.engine.pipeline import execute
from evalframe.engine.storage.locations import Location
from evalframe.engine.storage.store import open_store
from evalframe.engine.storage.usage import in_use
from evalframe.engine.work.in_memory import MemoryEngine
from evalframe.engine.work.scheduler import Direct
from evalframe.engine.work.shapes import Engine
from evalframe.errors import InputError, Problems, counted, suggestion
from evalframe.experiment.loading import load_experiment
from evalframe.experiment.overrides import with_sweep
from evalframe.experiment.studies import ExperimentSource, name_of
from evalframe.plan.inputs import read_by_workers
from evalframe.plan.jobs import Plan, describe_unusable
from evalframe.plan.reading import read_plan
from evalframe.runs.outputs import Plots, saved_run, unsaved_run
from evalframe.runs.results import Run
from evalframe.runs.run_folder import output_folder
from evalframe.support.threads import one_thread

log = logging.getLogger("evalframe")

PLOT_FORMATS = ("png", "svg", "pdf")
DIRECT_LINES = 1_500_000  # up to here, Dask's threads gain less than loading it costs
BYTES_PER_LINE = 250  # of memory, with room for a list that has a new id on every line


def run(
    experiment: ExperimentSource,
    *,
    protocol: str | Path | None = None,
    out: str | Path | None = None,
    store: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Any] | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    cluster: str | Path | None = None,
    report: bool = True,
    plot_formats: Sequence[str] = ("png",),
    progress: bool = True,
    title: str | None = None,
    allow_commands: bool = False,
) -> Run:
    """Run an experiment file, or a dictionary of the same shape, reusing whatever the store holds.

    `overrides` gives settings one value, as in {"svc.model.C": 1}, and `sweep` several, as in {"svc.model.C": [1, 10]}.
    """
    name = name_of(experiment, protocol)
    problems = Problems()
    with problems.caught():
        where = choose_cluster(cluster, workers, memory)
    with problems.caught():
        plots = choose_plots(report, name if title is None else title, plot_formats)
    plan = read_sets(experiment, protocol, with_sweep(overrides, sweep), allow_commands, problems)
    return carry_out(plan, where, out or default_out(experiment, protocol), store, plots, progress, allow_commands)


def default_out(experiment: ExperimentSource, protocol: str | Path | None) -> Path:
    return Path("runs", name_of(experiment, protocol))


def choose_plots(report: bool, title: str, formats: str | Sequence[str]) -> Plots | None:
    endings = [
        one.strip(". ").lower()
        for text in ([formats] if isinstance(formats, str) else formats)
        for one in text.split(",")
    ]
    if unknown := [one for one in endings if one not in PLOT_FORMATS]:
        raise InputError(f"Unknown plot format '{unknown[0]}'. {suggestion(unknown[0], PLOT_FORMATS)}")
    return Plots(title, list(dict.fromkeys(endings))) if report and endings else None


def carry_out(
    plan: Plan,
    where: Cluster,
    out: str | Path | None,
    store: str | Path | None,
    plots: Plots | None,
    progress: bool,
    allow_commands: bool = False,
) -> Run:
    """With neither `out` nor `store`, nothing outlasts the result: it is in memory, or in a temporary store."""
    logged: set[str] = set()

    def warn(warnings: Sequence[str]) -> None:
        for warning in warnings:
            if warning not in logged:
                log.warning(warning)
        logged.update(warnings)

    warn(plan.warnings)
    folder = temporary = None
    if out:
        folder = output_folder(out, plan.sets)
        store = store or folder / "store"
    elif not store and (where.kind != "embedded" or plan.experiment.trained or not _fits_in_memory(plan, where)):
        store = (temporary := tempfile.TemporaryDirectory(prefix="evalframe-")).name

    with _engine(plan, where, open_store(store) if store else None, progress) as engine:

        def work() -> Run:
            engine.scheduler.require_files(partial(read_by_workers, plan))
            planned = with_systems(plan, engine, Problems(), allow_commands)
            engine.scheduler.require_files(partial(read_by_workers, planned))
            warn(planned.warnings)
            executed = execute(engine, planned)
            if folder:
                return saved_run(folder, replace(executed, plan=noting_drops(executed.plan)), plots)
            return replace(unsaved_run(executed), temporary_store=temporary)

        finished = engine.repairing(work)
    warn(finished.results["warnings"])
    return finished


def _lines(plan: Plan) -> int:
    return sum(file.lines for trial_set in plan.sets for file in trial_set.files)


def _fits_in_memory(plan: Plan, where: Cluster) -> bool:
    return _lines(plan) * BYTES_PER_LINE < where.memory_for(where.workers or 1) // 2


@contextmanager
def _engine(plan: Plan, where: Cluster, root: Location | None, progress: bool) -> Iterator[Engine]:
    is_small = where.kind == "embedded" and not plan.experiment.trained and _lines(plan) <= DIRECT_LINES
    if is_small and not root:
        # Finding BLAS's libraries can take as long as a small job, so only one that uses them does it.
        studies = (one.protocol.hard for one in plan.sets)
        uses_blas = plan.experiment.fusions or any(hard and hard.method == "svm" for hard in studies)
        with one_thread() if uses_blas else nullcontext():
            yield MemoryEngine(Direct())
        return
    with connect(where, root) as scheduler:
        if not root:
            yield MemoryEngine(scheduler)
            return
        from evalframe.report.progress import progress_bars

        with progress_bars(progress and not is_small) as bars, in_use(root) as usage:
            yield Engine(root, scheduler, bars, usage)


@contextmanager
def _passing_engine(plan: Plan) -> Iterator[Engine]:
    """An engine that keeps nothing."""
    where = choose_cluster(None, None, None)
    with (
        tempfile.TemporaryDirectory(prefix="evalframe-") as folder,
        _engine(plan, where, None if _fits_in_memory(plan, where) else Path(folder), False) as engine,
    ):
        yield engine


def read_sets(
    experiment: ExperimentSource,
    protocol: str | Path | None,
    overrides: Mapping[str, Any] | None,
    allow_commands: bool,
    problems: Problems,
) -> Plan:
    """The plan of the sets, or InputError with the earlier `problems` and all of the experiment's."""
    with problems.caught():
        plan = read_plan(load_experiment(experiment, overrides, problems, protocol), problems)
        if problems.found and plan.experiment.trained:
            with _passing_engine(plan) as engine:
                with_systems(plan, engine, problems, allow_commands)
    problems.raise_if_any()
    return plan


def with_systems(plan: Plan, engine: Engine, problems: Problems, allow_commands: bool) -> Plan:
    """The engine reads the trial lists, so that this process never holds one."""
    if not plan.experiment.trained:
        return plan
    from evalframe.plan.systems import with_trained_systems  # score files need none of its libraries

    return with_trained_systems(plan, partial(read_lists, engine), problems, allow_commands)


def noting_drops(plan: Plan) -> Plan:
    if not plan.unusable:
        return plan
    note = f"Left out {counted(len(plan.unusable), 'unusable utterance')}:{describe_unusable(plan.unusable)}"
    return replace(plan, warnings=[*plan.warnings, note])
