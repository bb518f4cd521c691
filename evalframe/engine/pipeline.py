"""A run as a sequence of graphs: from a plan to every system's stored scores and figures."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from evalframe.engine import scoring
from evalframe.engine.artifact import Artifact
from evalframe.engine.enrolment import StoredBackground, enroll, prepare_background, same_speaker
from evalframe.engine.reductions import find_hard, measure
from evalframe.engine.scoring import Scorer
from evalframe.engine.shapes import Engine
from evalframe.engine.trials import StoredTrials, store_trials
from evalframe.engine.vectors import Pools, Tables
from evalframe.errors import InputError
from evalframe.metrics.figures import Figures
from evalframe.metrics.roc import Roc
from evalframe.plan.checks import check_sizes, unusable_error
from evalframe.plan.jobs import Group, Job, Plan, TrialSet
from evalframe.plan.sources import Source
from evalframe.stage import Arrays


@dataclass(frozen=True)
class SystemOutcome:
    """`artifacts` has `scores` and, unless this is a fusion, `models` and each role's vectors."""

    artifacts: dict[str, Artifact]
    figures: Figures
    roc: Roc | None


@dataclass
class SetOutcome:
    trial_set: TrialSet
    trials: StoredTrials
    systems: dict[str, SystemOutcome] = field(default_factory=dict)
    hard: Arrays | None = None


def execute(engine: Engine, plan: Plan) -> tuple[Plan, list[SetOutcome]]:
    """The plan as it ran, without whatever was dropped, and each set's outcome in the experiment's order."""
    pools = _pools(engine, plan)
    unusable = dict(plan.unusable)
    for (name, _), system_pools in pools.items():
        with _working_for(engine, name):
            unusable |= system_pools.load()
    plan = _dropping(
        plan, unusable, "features" if any(s.features for s in plan.experiment.systems.values()) else "vectors"
    )

    tables = {}
    for number, group in enumerate(plan.groups):
        for job in group.jobs:
            with _working_for(engine, job.name):
                own = pools[job.name, job.source]
                vectors = own.extract(job.lists.get("vectors.train"), group.utterance_lists(job))
                tables[number, job.name] = Tables(engine, own, vectors)
    faults = {utt: why for table in tables.values() for utt, why in table.unusable.items() if utt not in unusable}
    plan = _dropping(plan, faults, "vectors")

    outcomes: dict[str | None, SetOutcome] = {}
    for number, group in enumerate(plan.groups):
        with _working_for(engine, ""):
            trials = store_trials(engine, group)
        artifacts = {}
        for job in group.jobs:
            with _working_for(engine, job.name):
                artifacts[job.name] = _score(engine, job, tables[number, job.name], trials)
        for name, fusion in plan.experiment.fusions.items():
            with _working_for(engine, name):
                columns = [artifacts[member]["scores"] for member in fusion.systems]
                artifacts[name] = {"scores": scoring.fuse(engine, fusion, columns, trials)}
        outcomes |= {one.name: _evaluate(engine, group, one, trials, artifacts) for one in group.sets}
    return plan, [outcomes[name] for name in plan.experiment.trial_sets()]


@contextmanager
def _working_for(engine: Engine, name: str) -> Iterator[None]:
    engine.owner = name
    try:
        yield
    except InputError as error:
        raise InputError(*(f"System {name}: {problem}" for problem in error.problems)) from error


def _pools(engine: Engine, plan: Plan) -> dict[tuple[str, Source], Pools]:
    lists: dict[tuple[str, Source], list[pl.Series]] = {}
    for group in plan.groups:
        for job in group.jobs:
            lists.setdefault((job.name, job.source), []).extend(group.utterance_lists(job))
    systems = plan.experiment.systems
    return {(name, source): Pools(engine, systems[name], source, utts) for (name, source), utts in lists.items()}


def _dropping(plan: Plan, unusable: Mapping[str, str], stage: str) -> Plan:
    if not unusable:
        return plan
    if not plan.experiment.drop_unusable:
        raise unusable_error(unusable, stage)
    check_sizes(plan := plan.without(unusable))
    return plan


def _score(engine: Engine, job: Job, tables: Tables, trials: StoredTrials) -> dict[str, Artifact]:
    model, norm, lists = job.system.model, job.system.norm, job.lists
    for position, transform in enumerate(job.system.transforms):
        tables.add_transform(transform, lists[f"transforms.{position}.train"])
    roles = {role: table["utt"].unique().sort().to_list() for role, table in lists.items() if "." not in role}
    vectors = {role: tables.table(utts) for role, utts in (roles | {"test": trials.tests}).items()}

    background = StoredBackground()
    if model.needs_background:
        background = prepare_background(engine, model, vectors["background"])
    models = enroll(engine, model, lists["enroll"], vectors["enroll"], background)

    def scorer(models: Artifact, role: str) -> Scorer:
        return Scorer(model, models, vectors[role], background)

    scores = scoring.score_trials(engine, scorer(models, "test"), trials)
    statistics = {}
    if norm and norm.per_model:
        nothing = np.empty((0, 2), np.int64)
        statistics["model"] = scoring.model_statistics(engine, scorer(models, "z_cohort"), trials.models, nothing)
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
        statistics["test"] = scoring.test_statistics(
            engine, scorer(cohort_models, "test"), trials.tests, cohort_statistics
        )
    if statistics:
        scores = scoring.normalize(engine, scores, trials, statistics)
    return vectors | {"models": models, "scores": scores}


def _evaluate(
    engine: Engine, group: Group, trial_set: TrialSet, trials: StoredTrials, artifacts: dict[str, dict[str, Artifact]]
) -> SetOutcome:
    outcome, labels = SetOutcome(trial_set, trials), trials.sets[trial_set.name].labels
    for name, own in artifacts.items():
        if trial_set.labelled:
            with _working_for(engine, name):
                outcome.systems[name] = SystemOutcome(
                    own, *measure(engine, own["scores"], trials, labels, trial_set.cost)
                )
        else:
            outcome.systems[name] = SystemOutcome(own, Figures(len(trial_set.table)), None)
    if trial_set.labelled and len(group.jobs) > 1:
        systems = [outcome.systems[job.name] for job in group.jobs]
        thresholds = np.array([system.figures.threshold for system in systems], np.float32)
        with _working_for(engine, ""):
            outcome.hard = find_hard(engine, [system.artifacts["scores"] for system in systems], labels, thresholds)
    return outcome
