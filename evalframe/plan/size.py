"""How big a job is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evalframe.plan.jobs import Plan


@dataclass(frozen=True)
class JobSize:
    """One row per trial set and per trained system, and what a run would warn of."""

    sets: Sequence[Mapping[str, object]]
    systems: Sequence[Mapping[str, object]]
    warnings: list[str]


def measure(plan: Plan) -> list[dict[str, object]]:
    systems: list[dict[str, object]] = []
    for group in plan.groups:
        for job in group.jobs:
            utts = {utt for column in group.utterance_lists(job) for utt in column.unique()}
            audio = job.manifest if job.manifest in job.sources.values() else None
            seconds = [audio.found[utt][1].seconds for utt in utts] if audio else [0]
            cohort_models = job.lists["t_cohort"]["model"].n_unique() if "t_cohort" in job.lists else 0
            models = job.lists["enroll"]["model"].n_unique()
            if job.of_languages and job.system.norm and job.system.norm.per_test:
                cohort_models += models - 1
            sets = {"sets": ", ".join(one.name or "(protocol)" for one in group.sets)} if len(plan.groups) > 1 else {}
            systems.append(
                {
                    "system": job.name,
                    **sets,
                    "utterances": len(utts),
                    "hours": round(sum(seconds) / 3600, 2) if all(seconds) else None,
                    "background": max(
                        (len(one) for role, one in job.lists.items() if role.endswith(("background", "train"))),
                        default=0,
                    ),
                    "models": models,
                    "cohort_models": cohort_models,
                }
            )
    return systems
