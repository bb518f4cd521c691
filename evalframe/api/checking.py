"""`check`: every problem in an experiment's inputs, and the size of its job."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalframe.api.running import default_out, noting_drops, read_sets, with_systems
from evalframe.engine.cluster import choose_cluster, connect
from evalframe.engine.figures.outcomes import SetOutcome
from evalframe.engine.forecast import Forecast
from evalframe.engine.lists.views import reading
from evalframe.engine.storage.locations import locate
from evalframe.errors import Problems
from evalframe.experiment.overrides import with_sweep
from evalframe.experiment.studies import ExperimentSource
from evalframe.plan.size import measure
from evalframe.sweep.points import failure_messages

Rows = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, repr=False)
class JobSize:
    """A row for each trial set, trained system and kind of stage, and what a run would warn of.

    `needs` estimates the `disk_bytes` and `files` that a run adds to its store, and its `worker_bytes` of memory.
    `failing` says why points of a sweep would fail, by their labels.
    """

    sets: Rows
    systems: Rows
    warnings: list[str]
    stages: Rows
    needs: Mapping[str, int]
    failing: Mapping[str, str]

    def __repr__(self) -> str:
        from evalframe.report.tables import size_text

        notes = [*(f"Warning: {text}" for text in self.warnings), *failure_messages(self.failing, "would fail")]
        return "\n".join([size_text(vars(self)), *notes])


def check(
    experiment: ExperimentSource,
    *,
    protocol: str | Path | None = None,
    out: str | Path | None = None,
    store: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Any] | None = None,
    allow_commands: bool = False,
) -> JobSize:
    """The size of the job, or InputError with every problem in its inputs. Computes and keeps nothing."""
    plan = read_sets(experiment, protocol, with_sweep(overrides, sweep), allow_commands, Problems())
    kept = locate(store or Path(out or default_out(experiment, protocol)).expanduser() / "store")
    with (
        tempfile.TemporaryDirectory(prefix="evalframe-") as folder,
        connect(choose_cluster(None, None, None), Path(folder)) as scheduler,
        reading(),
    ):
        engine = Forecast(Path(folder), scheduler, kept)
        plan, outcomes = engine.go_through(with_systems(plan, engine, Problems(), allow_commands))
        sets = [_set_row(outcomes[name]) for name in plan.experiment.trial_sets()]
    stages = [{"stage": kind, **vars(expected)} for kind, expected in engine.expected.items()]
    needs = {"disk_bytes": sum(one["bytes"] for one in stages), "files": sum(one["files"] for one in stages)}
    needs["worker_bytes"] = engine.worker_bytes
    warnings = [*noting_drops(plan).warnings, *(text for one in outcomes.values() for text in one.warnings)]
    return JobSize(sets, measure(plan), warnings, stages, needs, plan.failures.reasons)


def _set_row(outcome: SetOutcome) -> dict[str, Any]:
    return {
        "set": outcome.trial_set.name,
        **{f"{side}s": int(present.sum()) for side, present in outcome.present.items()},
        "trials": outcome.stored.trials,
        "targets": outcome.stored.targets if outcome.trial_set.labelled else None,
        "dropped": sum(outcome.stored.left_out.values()),
    }
