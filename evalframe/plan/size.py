"""How big a job is."""

from typing import Any

import polars as pl

from evalframe.plan.jobs import Group, Job, Plan


def measure(plan: Plan) -> list[dict[str, Any]]:
    """A row for each trained system and group of sets. That of a swept system has the largest of its points' sizes."""
    sweep, rows = plan.experiment.sweep, []
    for group in plan.groups:
        sets = {"sets": ", ".join(one.name or "(protocol)" for one in group.sets)} if len(plan.groups) > 1 else {}
        sizes: dict[str, list[dict[str, Any]]] = {}
        for job in group.jobs:
            sizes.setdefault(sweep.name_of(job.name), []).append(_sizes(group, job))
        for name, own in sizes.items():
            largest = {key: max((one[key] for one in own), key=lambda size: size or 0) for key in own[0]}
            points = {"points": len(sweep.labels.get(name, [name]))} if sweep.points else {}
            rows.append({"system": name, **sets, **points, **largest})
    return rows


def _sizes(group: Group, job: Job) -> dict[str, Any]:
    utts = pl.concat(group.utterance_lists(job)).unique()
    audio = job.manifest if job.manifest in job.sources.values() else None
    seconds = [audio.found[utt][1].seconds for utt in utts.sort().to_list()] if audio else [0]
    cohort_models = job.lists["t_cohort"]["model"].n_unique() if "t_cohort" in job.lists else 0
    models = job.lists["enroll"]["model"].n_unique()
    if job.of_languages and job.system.norm and job.system.norm.per_test:
        cohort_models += models - 1
    learning = (len(one) for role, one in job.lists.items() if role.endswith(("background", "train")))
    return {
        "utterances": len(utts),
        "hours": round(sum(seconds) / 3600, 2) if all(seconds) else None,
        "background": max(learning, default=0),
        "models": models,
        "cohort_models": cohort_models,
    }
