"""A run as a sequence of graphs: from a plan to every system's stored scores and figures."""

from pathlib import Path
from typing import Any

import polars as pl

from evalframe.engine import fusing
from evalframe.engine.assessing import assess
from evalframe.engine.matrix import store_matrix
from evalframe.engine.outcomes import SetOutcome, SystemOutcome
from evalframe.engine.score_files import join_scores, without_unscored
from evalframe.engine.shapes import Engine
from evalframe.engine.trials import StoredTrials, store_trials
from evalframe.errors import InputError, Problems, counted
from evalframe.plan.full import FullSet
from evalframe.plan.jobs import Group, Plan
from evalframe.scores.fusion import FixedFusion, Fusion, Logistic


def execute(engine: Engine, plan: Plan) -> tuple[Plan, list[SetOutcome]]:
    """The plan as it ran, without whatever was dropped, and each set's outcome in the experiment's order."""
    experiment = plan.experiment
    if experiment.trained:
        from evalframe.engine import training  # score files need none of its libraries

        if experiment.score_files:  # their faults should not wait for the training
            join_all(engine, plan.without(plan.unusable) if plan.unusable else plan)
        plan, tables = training.extract_vectors(engine, plan)
    outcomes = join_all(engine, plan)
    for number, group in enumerate(plan.groups):
        own = [outcomes[trial_set.name] for trial_set in group.sets]
        for job in group.jobs:
            artifacts = training.score_system(engine, group, job, tables[number], own[0].trials)
            for outcome in own:
                outcome.systems[job.name] = SystemOutcome(artifacts, {"settings": job.system.describe()})
    for outcome in outcomes.values():
        outcome.compared = [name for entry in experiment.systems for name in outcome.trial_set.systems_of(entry)]
        outcome.systems = {name: outcome.systems[name] for name in outcome.compared}
    for name, fusion in experiment.fusions.items():
        with engine.working_for(name):
            for outcome in outcomes.values():
                outcome.systems[name] = _fused(engine, name, fusion, outcome, outcomes)
    for outcome in outcomes.values():
        assess(engine, outcome)
    return plan, [outcomes[name] for name in experiment.trial_sets()]


def join_all(engine: Engine, plan: Plan) -> dict[str | None, SetOutcome]:
    """Every set's trials with its score files joined to them, or InputError with the faults of all."""
    outcomes: dict[str | None, SetOutcome] = {}
    problems = Problems()
    for group in plan.groups:
        with problems.caught():
            outcomes |= _join_group(engine, group, plan.experiment.drop_unusable, problems)
    problems.raise_if_any()
    unused: dict[Path, list[str | None]] = {}
    trained_on = [table["utt"] for group in plan.groups for job in group.jobs for table in job.lists.values()]
    for one in outcomes.values():
        meta = one.trial_set.key.meta
        for path in one.trial_set.protocol.meta:
            utts = pl.concat([one.trials.tests, *trained_on])
            unused.setdefault(path, []).append(meta.unused(path, one.trials.models, utts))
    if faults := [own[0] for own in unused.values() if all(own)]:
        raise InputError(*faults)
    return outcomes


def _join_group(engine: Engine, group: Group, may_drop: bool, problems: Problems) -> dict[str | None, SetOutcome]:
    trials: StoredTrials
    if full := [one for one in group.sets if isinstance(one, FullSet)]:
        trials = store_matrix(engine, full, group.jobs)
    else:
        trials = store_trials(engine, {one.name: one.key for one in group.sets}, by_name=bool(group.jobs))
    outcomes = {one.name: SetOutcome(engine, one, trials, trials.sets[one.name]) for one in group.sets}
    for outcome in outcomes.values():
        trial_set, incomplete = outcome.trial_set, []
        for name, scored in trial_set.scored.items():
            with problems.caught(), engine.working_for(name, named=False):
                joined = join_scores(engine, trials, outcome.stored, trial_set.key, scored.file, may_drop)
                entry = {"settings": dict(scored.settings), "outside_key": joined["outside"]}
                outcome.systems[name] = SystemOutcome({"scores": joined["scores"]}, entry)
                incomplete += [joined["scores"]] * bool(joined["unusable"])
                if joined["outside"]:
                    outcome.warnings.append(
                        f"{scored.settings['scores']}: {counted(joined['outside'], 'score')} for other trials than the "
                        f"{outcome.stored.trials:,} of {trial_set.mention} took no part."
                    )
        if incomplete:
            outcome.stored = without_unscored(engine, trials, outcome.stored, incomplete)
        stored = outcome.stored
        if causes := [f"{count:,} {cause}" for cause, count in stored.left_out.items() if cause != "unusable"]:
            outcome.warnings.append(f"{trial_set.title} leaves out these trials: {', '.join(causes)}.")
        with problems.caught():
            trial_set.check_classes(stored.trials, stored.targets, sum(stored.left_out.values()))
    return outcomes


def _fused(
    engine: Engine, name: str, fusion: Fusion, outcome: SetOutcome, outcomes: dict[str | None, SetOutcome]
) -> SystemOutcome:
    members = outcome.members(fusion.systems)
    entry: dict[str, Any] = {"settings": {"kind": fusion.kind, **fusion.model_dump(mode="json")}}
    # What a fusion is made of may have learnt from these trials, too.
    seen = max(outcome.systems[member].entry.get("trained_on_trials", 0) for member in fusion.systems)
    if isinstance(fusion, FixedFusion):
        return SystemOutcome({"scores": fusing.fuse(engine, fusion, members)}, entry | {"trained_on_trials": seen})
    assert isinstance(fusion, Logistic)
    teacher = outcome if fusion.on is None else outcomes[fusion.on]
    title, folds = outcome.trial_set.title, None
    if fusion.folds:
        units, about = outcome.units
        folds = fusing.Folds.of(units, fusion.folds, fusion.seed)
        entry["settings"]["unit"] = about["unit"]
        if about["models_without_speaker"] or about["tests_without_speaker"]:
            outcome.warnings.append(
                f"{title} has {counted(about['models_without_speaker'], 'model')} and "
                f"{counted(about['tests_without_speaker'], 'test')} of no known speaker, so the folds of {name} keep "
                "models apart, but may share speakers. Give the speakers with --meta."
            )
    else:
        shared = outcome.stored.trials
        seen = max(seen, shared if teacher is outcome else fusing.shared_trials(engine, members, teacher.members(())))
    prior = fusion.prior or teacher.trial_set.protocol.cost.effective_prior
    if name not in teacher.learned:
        teacher.learned[name], separable = fusing.train(engine, teacher.members(fusion.systems), prior, folds)
        if separable:
            teacher.warnings.append(
                f"The trials that {name} learns from are separated without error, so its likelihood ratios will be "
                "far too confident. Learn from more or harder trials."
            )
    weights = teacher.learned[name]
    entry["settings"]["prior"] = prior
    entry["learned"] = [{"weights": row[:-1], "offset": row[-1]} for row in weights.tolist()]
    return SystemOutcome(
        {"scores": fusing.calibrate(engine, weights, folds, members)}, entry | {"trained_on_trials": seen}
    )
