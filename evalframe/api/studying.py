"""`hard`: a study of the hard trials of score files, or of a finished run's stored scores."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from evalframe.api import evaluating
from evalframe.api.arguments import File, Sources, listed
from evalframe.api.running import choose_plots, log
from evalframe.engine.cluster import choose_cluster, connect
from evalframe.engine.figures.study import study_hard
from evalframe.engine.lists.views import reading
from evalframe.engine.storage.store import open_store
from evalframe.engine.storage.usage import in_use
from evalframe.engine.work.shapes import Engine
from evalframe.errors import InputError
from evalframe.runs.outputs import hard_record, write_outputs
from evalframe.runs.reopening import reopen_sets
from evalframe.runs.results import Run, open_run
from evalframe.runs.run_folder import output_folder


def hard(
    scores: Sources | Run,
    *,
    method: str | None = None,
    systems: Sequence[str] | None = None,
    at: str | None = None,
    at_least: int | None = None,
    C: float | None = None,
    balanced: bool | None = None,
    tolerance: float | None = None,
    select: str | None = None,
    eer_ratios: Sequence[float] | None = None,
    **options: Any,
) -> Run:
    """Study score files, with any further keywords of `eval`; or every labelled set of a run, or of its folder.

    A run takes only `meta`, `out` and the keywords of the report and the cluster. By default it is updated in place.
    """
    given = {name: value for name, value in locals().items() if name not in ("scores", "options") and value is not None}
    if isinstance(scores, Run):
        return _of_run(scores, given, **options)
    if not isinstance(scores, Mapping) and not options.get("embeddings"):
        scores = listed(scores)
        if len(scores) == 1 and isinstance(path := scores[0], Path):
            if path.is_dir():
                return _of_run(open_run(path), given, **options)
            if path.suffix == ".toml":
                raise InputError(
                    f"To study an experiment, run it first, or: evalframe run {path} --override protocol.hard=true"
                )
    return evaluating.eval(scores, hard=given, **options)


def _of_run(
    run: Run,
    given: dict[str, Any],
    *,
    meta: File | Sequence[File] = (),
    out: File | None = None,
    report: bool = True,
    plot_formats: Sequence[str] | None = None,
    title: str | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    cluster: File | None = None,
    progress: bool = True,
    **others: Any,
) -> Run:
    from evalframe.report.progress import progress_bars

    if others:
        raise InputError(f"A finished run keeps its trials and figures. To change {', '.join(others)}, run it again.")
    if "store" not in run.index:
        raise InputError("This run wrote no folder. Give `hard` the score files, or make the run with `out`.")
    where = choose_cluster(cluster, workers, memory)
    drawn = run.index.get("plots", {"title": "", "formats": ["png"]})
    plots = choose_plots(report, drawn["title"] if title is None else title, plot_formats or drawn["formats"])
    if not (store := run.store).is_dir():
        raise InputError(f"The run's store, {store}, is gone. Run the experiment again.")
    root, index = open_store(store), deepcopy(run.index)
    with reading(), connect(where, root) as scheduler, progress_bars(progress) as bars, in_use(root) as usage:
        usage.build_on(run.folder)
        engine = Engine(root, scheduler, bars, usage)
        outcomes = reopen_sets(engine, run, given, [Path(file).absolute() for file in listed(meta)])
        folder, results = output_folder(out or run.folder, [one.trial_set for one in outcomes]), index["results"]
        outdated = {text for entry in index["sets"] for text in entry["hard_warnings"]}
        results |= {"hard": [], "warnings": [text for text in results["warnings"] if text not in outdated]}
        for outcome in outcomes:
            outcome.hard = study_hard(outcome)
            assert outcome.hard
            results["hard"].append(outcome.hard.entry)
            results["warnings"] += outcome.hard.warnings
            next(one for one in index["sets"] if one["name"] == outcome.trial_set.name).update(
                hard_record(outcome.hard, {})
            )
        results["stages"] = engine.stage_counts()
        finished = write_outputs(folder, index, outcomes, plots)
    for warning in finished.results["warnings"]:
        log.warning(warning)
    return finished
