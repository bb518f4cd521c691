"""A run as a sequence of graphs: from a plan to every system's stored scores and figures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from evalframe.engine.figures.assessing import assess, compare_systems
from evalframe.engine.figures.fusions import fused
from evalframe.engine.figures.outcomes import SetOutcome, SystemOutcome
from evalframe.engine.figures.selection import Selection
from evalframe.engine.lists.matrix import store_matrix
from evalframe.engine.lists.rows import whole_tests
from evalframe.engine.lists.score_files import join_scores, scored_trials, without_unscored
from evalframe.engine.lists.trials import StoredTrials, store_trials
from evalframe.engine.work.points import alone, for_each
from evalframe.engine.work.shapes import Engine, Facts
from evalframe.errors import InputError, Problems, counted
from evalframe.plan.full import FullSet
from evalframe.plan.jobs import Group, Plan
from evalframe.sweep.points import MEMBER_FAULT

Outcomes = dict[str | None, SetOutcome]


@dataclass(frozen=True)
class Executed:
    """The plan as it ran, without whatever was dropped; the sets in the experiment's order; and a sweep's choices."""

    engine: Engine
    plan: Plan
    outcomes: list[SetOutcome]
    choices: list[Facts]


def execute(engine: Engine, plan: Plan) -> Executed:
    plan, outcomes, selection = score_all(engine, plan)
    fuse_all(engine, plan, outcomes, fused)
    for outcome in outcomes.values():
        for_each(engine, plan, list(outcome.systems), partial(assess, outcome))
    choices = selection.choose() if selection else []
    for outcome in outcomes.values():
        compare_systems(outcome)
    return Executed(engine, plan, [outcomes[name] for name in plan.experiment.trial_sets()], choices)


def score_all(engine: Engine, plan: Plan) -> tuple[Plan, Outcomes, Selection | None]:
    """The plan without whatever was dropped, each set with its systems' scores, and what chooses among points."""
    experiment = plan.experiment
    if experiment.trained:
        from evalframe.engine.systems import training, vectorizing

        if experiment.score_files:  # their faults should not wait for the training
            join_all(engine, plan.usable())
        plan, tables = vectorizing.extract_vectors(engine, plan)
    outcomes = join_all(engine, plan)
    selection = Selection(plan, outcomes) if experiment.sweep.points else None

    def score(name: str) -> None:
        for group, of_group in zip(plan.groups, tables, strict=True):
            own, job = [outcomes[trial_set.name] for trial_set in group.sets], group.job(name)
            artifacts = training.score_system(engine, group, job, of_group, own[0].trials)
            for outcome in own:
                outcome.systems[name] = SystemOutcome(artifacts, {"settings": job.system.describe()})

    for_each(engine, plan, list(experiment.trained), score, by_vectors=True)
    alive = [entry for entry in experiment.systems if entry not in plan.failures]
    for outcome in outcomes.values():
        outcome.compared = [name for entry in alive for name in outcome.trial_set.systems_of(entry)]
        outcome.systems = {name: outcome.systems[name] for name in outcome.compared}
        for name in filter(partial(plan.gives_likelihoods, outcome.trial_set), outcome.compared):
            with alone(plan, name), engine.working_for(name):
                outcome.systems[name] = outcome.as_ratios(outcome.systems[name])
    return plan, outcomes, selection


def fuse_all(engine: Engine, plan: Plan, outcomes: Outcomes, fuse: Callable[..., SystemOutcome]) -> None:
    for name, fusion in plan.experiment.fusions.items():
        with alone(plan, name), engine.working_for(name):
            if any(member in plan.failures for member in fusion.systems):
                raise InputError(MEMBER_FAULT)
            for outcome in outcomes.values():
                outcome.systems[name] = fuse(engine, name, fusion, outcome, outcomes)


def join_all(engine: Engine, plan: Plan) -> Outcomes:
    """Every set's trials with its score files joined to them, or InputError with the faults of all."""
    outcomes: Outcomes = {}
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


def _join_group(engine: Engine, group: Group, may_drop: bool, problems: Problems) -> Outcomes:
    trials: StoredTrials
    if full := [one for one in group.sets if isinstance(one, FullSet)]:
        trials = store_matrix(engine, full, group.jobs)
    else:
        trials = store_trials(engine, {one.name: one.key for one in group.sets}, by_name=bool(group.jobs))
    outcomes = {one.name: SetOutcome(engine, one, trials, trials.sets[one.name]) for one in group.sets}
    for outcome in outcomes.values():
        trial_set, incomplete = outcome.trial_set, []
        trial_set.check_models(trials.keying.models)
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
            scored_in = partial(whole_tests, outcome.rows) if trial_set.of_languages else scored_trials
            outcome.stored = without_unscored(engine, trials, outcome.stored, partial(scored_in, incomplete))
        stored = outcome.stored
        if causes := [f"{count:,} {cause}" for cause, count in stored.left_out.items() if cause != "unusable"]:
            outcome.warnings.append(f"{trial_set.title} leaves out these trials: {', '.join(causes)}.")
        with problems.caught():
            trial_set.check_classes(stored.trials, stored.targets, sum(stored.left_out.values()))
    return outcomes
