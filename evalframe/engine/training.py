"""The systems that evalframe trains: from their lists to each one's stored column of scores."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from evalframe.engine import scoring
from evalframe.engine.artifact import Artifact
from evalframe.engine.enrolment import StoredBackground, enroll, prepare_background, same_speaker
from evalframe.engine.pools import Pools
from evalframe.engine.scoring import Scorer
from evalframe.engine.shapes import Engine
from evalframe.engine.tables import Tables
from evalframe.engine.trials import StoredTrials
from evalframe.plan.checks import check_sizes, unusable_error
from evalframe.plan.jobs import Job, Plan
from evalframe.plan.sources import Source
from evalframe.stage import Trained


def extract_vectors(engine: Engine, plan: Plan) -> tuple[Plan, dict[tuple[int, str], Tables]]:
    """The plan without whatever proved unusable, and the vectors of each group's number and system."""
    pools = _pools(engine, plan)
    unusable = dict(plan.unusable)
    for (name, _), system_pools in pools.items():
        with engine.working_for(name):
            unusable |= system_pools.load()
    plan = _dropping(
        plan, unusable, "features" if any(s.features for s in plan.experiment.trained.values()) else "vectors"
    )

    tables = {}
    for number, group in enumerate(plan.groups):
        for job in group.jobs:
            with engine.working_for(job.name):
                own = pools[job.name, job.source]
                vectors = own.extract(job.lists, pl.concat(group.utterance_lists(job)), others_too=True)
                tables[number, job.name] = Tables(engine, own, vectors)
    faults = {
        utt: why for table in tables.values() for utt, why in table.extracted.unusable.items() if utt not in unusable
    }
    return _dropping(plan, faults, "vectors"), tables


def _pools(engine: Engine, plan: Plan) -> dict[tuple[str, Source], Pools]:
    lists: dict[tuple[str, Source], list[pl.Series]] = {}
    for group in plan.groups:
        for job in group.jobs:
            lists.setdefault((job.name, job.source), []).extend(group.utterance_lists(job))
    systems = plan.experiment.trained
    return {(name, source): Pools(engine, systems[name], source, utts) for (name, source), utts in lists.items()}


def _dropping(plan: Plan, unusable: Mapping[str, str], stage: str) -> Plan:
    if not unusable:
        return plan
    if not plan.experiment.drop_unusable:
        raise unusable_error(unusable, stage)
    check_sizes(plan := plan.without(unusable))
    return plan


def score_system(engine: Engine, job: Job, tables: Tables, trials: StoredTrials) -> dict[str, Artifact]:
    """`scores`, `models` and each role's vectors."""
    models_named, tests = trials.models.to_list(), trials.tests.to_list()
    model, norm, lists = job.system.model, job.system.norm, job.lists
    for position, transform in enumerate(job.system.transforms):
        tables.add_transform(transform, *(lists.get(f"transforms.{position}.{role}") for role in ("train", "adapt")))
    roles = {role: table["utt"].unique().sort() for role, table in lists.items() if "." not in role}
    roles["test"] = trials.tests
    vectors = {role: tables.table(utts, role != "background") for role, utts in roles.items()}

    background = StoredBackground()
    if model.needs_background:
        background = prepare_background(engine, model, vectors["background"])
    if isinstance(model, Trained) and not model.extractor:
        background = replace(
            background, state=tables.train(model, lists.get("model.train"), lists.get("model.adapt"))[1]
        )
    elif model.extractor:
        background = replace(background, state=tables.extracted.state)
    enrolment, enrolled = lists["enroll"], vectors["enroll"]
    if model.averages_first:
        enrolment, enrolled = enrolment.with_columns(utt="model"), tables.means(enrolment, before_transforms=True)
    models = enroll(engine, model, enrolment, enrolled, background)

    def scorer(models: Artifact, role: str) -> Scorer:
        return Scorer(model, models, tables.frames(roles[role]) if model.reads_frames else vectors[role], background)

    scores = scoring.score_trials(engine, scorer(models, "test"), trials)
    statistics = {}
    if norm and norm.per_model:
        nothing = np.empty((0, 2), np.int64)
        statistics["model"] = scoring.model_statistics(engine, scorer(models, "z_cohort"), models_named, nothing)
    if norm and norm.per_test:
        cohort = lists["t_cohort"]
        own_speech = same_speaker(cohort, lists["background"]) if model.needs_background else None
        cohort_models = enroll(engine, model, cohort, vectors["t_cohort"], background, own_speech)
        cohort_statistics = None
        if norm.per_model:
            # A cohort model's scores on its own speaker are no impostor scores.
            own_speech = same_speaker(cohort, lists["z_cohort"])
            names = cohort["model"].unique().sort().to_list()
            cohort_statistics = scoring.model_statistics(engine, scorer(cohort_models, "z_cohort"), names, own_speech)
        statistics["test"] = scoring.test_statistics(engine, scorer(cohort_models, "test"), tests, cohort_statistics)
    if statistics:
        scores = scoring.normalize(engine, scores, trials, statistics)
    return vectors | {"models": models, "scores": scores}
