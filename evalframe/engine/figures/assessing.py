"""A set's figures, hard trials and intervals, once all its systems have scores."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from evalframe.engine.figures.measuring import measure
from evalframe.engine.figures.outcomes import SetOutcome, SystemOutcome
from evalframe.engine.figures.resampling import Bootstrap, resample
from evalframe.engine.figures.study import study_hard
from evalframe.engine.lists.columns import Columns
from evalframe.engine.storage.artifact import Artifact
from evalframe.errors import InputError, counted, some
from evalframe.formats.languages import LanguageKey
from evalframe.metrics.figures import GROUPED_FIGURES, unmeasured
from evalframe.metrics.intervals import LEVEL, RESAMPLED, compare, corrected_interval
from evalframe.plan.trial_set import TrialSet

FEW_UNITS = 30
REVERSED_EER = 0.6


def assess(outcome: SetOutcome, name: str) -> None:
    """One system's figures, and their intervals."""
    engine, trial_set, stored, system = outcome.engine, outcome.trial_set, outcome.stored, outcome.systems[name]
    if not trial_set.labelled:
        system.entry |= unmeasured(stored.trials) | dict.fromkeys(GROUPED_FIGURES) | {"conditions": []}
        return
    with engine.working_for(name, named=False):
        system.measured = measure(engine, system.artifacts["scores"], outcome.trials, stored, trial_set)
    system.entry |= system.measured["figures"]
    system.artifacts = system.artifacts | {
        key: one for key, one in system.measured.items() if isinstance(one, Artifact)
    }
    if trial_set.protocol.ci:
        _add_intervals(outcome, name, system)


def compare_systems(outcome: SetOutcome) -> None:
    """What concerns a set's systems together. Of a sweep, only the chosen points take part."""
    trial_set = outcome.trial_set
    for name, system in outcome.systems.items() if trial_set.labelled else ():
        outcome.warnings += _warnings(name, system, trial_set)
    outcome.hard = study_hard(outcome)
    if trial_set.labelled and trial_set.protocol.ci:
        units, about = outcome.units
        if units.count < FEW_UNITS:
            few = counted(units.count, about["unit"])
            outcome.warnings.append(f"{trial_set.title} has only {few}, so its intervals are rough.")
        for pair in combinations(outcome.systems, 2):
            systems = [outcome.systems[name] for name in pair]
            compared = compare([one.entry for one in systems], [one.draws for one in systems])
            outcome.comparisons.append({"set": trial_set.name, "systems": list(pair)} | compared)


def _warnings(name: str, system: SystemOutcome, trial_set: TrialSet) -> Iterator[str]:
    if (columns := trial_set.breakdown.equalized) and not any(cost["equalized"] for cost in system.entry["costs"]):
        yield f"{trial_set.title} has nothing to equalize by {', '.join(columns)}, so its figures are pooled."
    if trial_set.of_languages:
        yield from _language_warnings(system.entry, trial_set)
    if edges := len(set(trial_set.protocol.durations)):
        timed = sum(one["trials"] for one in system.entry["conditions"][-edges - 1 :])
        if untimed := system.entry["trials"] - timed:
            yield f"{trial_set.title} has {counted(untimed, 'trial')} in no row of durations, for lack of one."
    if system.measured["constant"]:
        yield f"{name} gives every trial of {trial_set.mention} the same score."
    if system.entry["eer_pooled"] > REVERSED_EER:
        yield f"{name} is worse than chance. A higher score must favour the target: negate distances."
    if seen := system.entry.get("trained_on_trials"):
        yield (
            f"{name} learnt from {seen:,} of the {counted(system.entry['trials'], 'trial')} of {trial_set.mention} "
            "or more, so its figures there are optimistic."
        )


def _language_warnings(entry: dict[str, Any], trial_set: TrialSet) -> Iterator[str]:
    confusion = entry["confusion"]
    outside, key = round(sum(confusion["out_of_set"])), trial_set.key
    if lost := key.unusable.get("model"):
        yield f"{trial_set.title} lost {counted(len(lost), 'language')}, whose tests are now out of set: {some(lost)}."
    elif outside and not isinstance(key.file, LanguageKey):  # such a key's own warning names their languages
        yield f"{trial_set.title} has {counted(outside, 'test')} with no target trial, which count as out of set."
    if idle := [name for name, row in zip(confusion["languages"], confusion["tests"], strict=True) if not any(row)]:
        yield f"{trial_set.title} has no test in {counted(len(idle), 'language')}, which Cavg leaves out: {some(idle)}."
    if entry["cavg_forms"]["lre07-closed"] is None:
        yield f"{trial_set.title} has no Cavg, which needs two languages, and tests of each that meet every other."
    elif entry["cavg"] is None:
        yield f"{trial_set.title} has no open-set Cavg, which needs tests in a language that has no model."


def _add_intervals(outcome: SetOutcome, name: str, system: SystemOutcome) -> None:
    trial_set, (units, about) = outcome.trial_set, outcome.units
    protocol, noun = trial_set.protocol, about["unit"]
    if units.count < 2:
        raise InputError(f"{trial_set.title} names one {noun} or none, so there is nothing to resample for intervals.")
    bootstrap = Bootstrap(units, protocol.draws, protocol.seed, protocol.eer)
    whole = next(trial_set.breakdown.conditions(outcome.stored.cells, system.measured["counts"], np.empty(0)))
    columns = Columns(system.artifacts["scores"], outcome.trials.pairs, outcome.stored.labels)
    with outcome.engine.working_for(name):
        system.draws = resample(outcome.engine, columns, bootstrap, whole, system.measured["corners"])
    intervals = {
        figure: corrected_interval(system.draws[figure], system.entry[figure], units.count) for figure in RESAMPLED
    }
    system.entry["ci"] = about | {"draws": protocol.draws, "level": LEVEL} | intervals
