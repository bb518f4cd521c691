"""The files that workers read."""

from pathlib import Path

from evalframe.plan.jobs import Plan


def read_by_workers(plan: Plan) -> list[Path]:
    return [file.path for trial_set in plan.sets for file in trial_set.files]
