"""How big a job is."""

from dataclasses import dataclass

from evalframe.plan.jobs import Plan
from evalframe.plan.sources import AudioSource


@dataclass(frozen=True)
class JobSize:
    """One row per trial set and per system, and what a run would warn of."""

    sets: list[dict[str, object]]
    systems: list[dict[str, object]]
    warnings: list[str]


def measure(plan: Plan) -> JobSize:
    sets: list[dict[str, object]] = []
    systems: list[dict[str, object]] = []
    for group in plan.groups:
        for one in group.sets:
            sets.append(
                {
                    "set": one.name,
                    "models": one.table["model"].n_unique(),
                    "tests": one.table["test"].n_unique(),
                    "trials": len(one.table),
                    "targets": one.table["label"].sum() if one.labelled else None,
                    "dropped": one.dropped,
                }
            )
        for job in group.jobs:
            utts = {utt for column in group.utterance_lists(job) for utt in column.unique()}
            hours = None
            if isinstance(job.source, AudioSource):
                hours = round(sum(job.source.found[utt][1].seconds for utt in utts) / 3600, 2)
            cohort_models = job.lists["t_cohort"]["model"].n_unique() if "t_cohort" in job.lists else 0
            systems.append(
                {
                    "system": job.name,
                    "utterances": len(utts),
                    "hours": hours,
                    "background": len(job.lists.get("background", ())),
                    "models": job.lists["enroll"]["model"].n_unique(),
                    "cohort_models": cohort_models,
                }
            )
    return JobSize(sets, systems, plan.warnings)
