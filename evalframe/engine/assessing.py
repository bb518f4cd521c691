"""A set's figures, hard trials and intervals, once all its systems have scores."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from evalframe.engine.artifact import Artifact
from evalframe.engine.columns import Columns
from evalframe.engine.measuring import measure
from evalframe.engine.outcomes import SetOutcome, SystemOutcome
from evalframe.engine.resampling import Bootstrap, resample
from evalframe.engine.shapes import Engine
from evalframe.engine.study import study_hard
from evalframe.errors import InputError, counted, some
from evalframe.formats.languages import LanguageKey
from evalframe.metrics.figures import GROUPED_FIGURES, unmeasured
from evalframe.metrics.intervals import LEVEL, RESAMPLED, compare, corrected_interval
from evalframe.plan.jobs import TrialSet

FEW_UNITS = 30
REVERSED_EER = 0.6


def assess(engine: Engine, outcome: SetOutcome) -> None:
    trial_set, stored = outcome.trial_set, outcome.stored
    for name, system in outcome.systems.items():
        if not trial_set.labelled:
            system.entry |= unmeasured(stored.trials) | dict.fromkeys(GROUPED_FIGURES) | {"conditions": []}
            continue
        with engine.working_for(name, named=False):
            system.measured = measure(engine, system.artifacts["scores"], outcome.trials, stored, trial_set)
        system.entry |= system.measured["figures"]
        system.artifacts = system.artifacts | {
            key: one for key, one in system.measured.items() if isinstance(one, Artifact)
        }
        outcome.warnings += _warnings(name, system, trial_set)
    outcome.hard = study_hard(outcome)
    if trial_set.labelled and trial_set.protocol.ci:
        _add_intervals(engine, outcome)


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


def _add_intervals(engine: Engine, outcome: SetOutcome) -> None:
    trial_set, (units, about), draws = outcome.trial_set, outcome.units, {}
    protocol, noun = trial_set.protocol, about["unit"]
    if units.count < 2:
        raise InputError(f"{trial_set.title} names one {noun} or none, so there is nothing to resample for intervals.")
    if units.count < FEW_UNITS:
        outcome.warnings.append(f"{trial_set.title} has only {counted(units.count, noun)}, so its intervals are rough.")
    bootstrap = Bootstrap(units, protocol.draws, protocol.seed, protocol.eer)
    for name, system in outcome.systems.items():
        whole = next(trial_set.breakdown.conditions(outcome.stored.cells, system.measured["counts"], np.empty(0)))
        columns = Columns(system.artifacts["scores"], outcome.trials.pairs, outcome.stored.labels)
        with engine.working_for(name):
            draws[name] = resample(engine, columns, bootstrap, whole, system.measured["corners"])
        intervals = {
            figure: corrected_interval(draws[name][figure], system.entry[figure], units.count) for figure in RESAMPLED
        }
        system.entry["ci"] = about | {"draws": protocol.draws, "level": LEVEL} | intervals
    for pair in combinations(outcome.systems, 2):
        compared = compare([outcome.systems[name].entry for name in pair], [draws[name] for name in pair])
        outcome.comparisons.append({"set": trial_set.name, "systems": list(pair)} | compared)
