"""What a run notes of each set, so that its stored scores can be studied without the files that they came from."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evalframe.engine.figures.measuring import measure
from evalframe.engine.figures.outcomes import SetOutcome, SystemOutcome
from evalframe.engine.lists.join import Keying
from evalframe.engine.lists.matrix import MatrixSet
from evalframe.engine.lists.trials import StoredSet, StoredTrials
from evalframe.engine.storage.computed import Computed
from evalframe.engine.work.shapes import Engine
from evalframe.errors import InputError
from evalframe.experiment.schema import Protocol
from evalframe.formats.meta import Meta
from evalframe.metrics.hard import Hard
from evalframe.plan.conditions import Breakdown
from evalframe.plan.full import AllPairs
from evalframe.plan.keys import Key
from evalframe.plan.trial_set import TrialSet
from evalframe.runs.results import Run
from evalframe.settings import Settings, validate


class Record(Settings):
    """Part of a set's entry in run.json. `compared` are the systems that are no fusions."""

    protocol: Protocol
    breakdown: Breakdown
    meta: Meta
    own_cell_columns: dict[str, str]
    compared: list[str]
    keying: Keying
    first_keys: list[int]


def record_of(outcome: SetOutcome) -> dict[str, Any]:
    trial_set, trials = outcome.trial_set, outcome.trials
    return Record(
        protocol=trial_set.protocol,
        breakdown=trial_set.breakdown,
        meta=trial_set.key.meta,
        own_cell_columns=dict(trial_set.own_cell_columns),
        compared=outcome.compared,
        keying=trials.keying,
        first_keys=trials.first_keys.tolist(),
    ).model_dump(mode="json")


def reopen_sets(engine: Engine, run: Run, hard: Mapping[str, Any], meta: Sequence[Path]) -> list[SetOutcome]:
    """The labelled sets with their measured systems, and protocols that ask for this study."""
    labelled = dict.fromkeys(entry["set"] for entry in run.results["systems"] if entry["targets"] is not None)
    if not labelled:
        raise InputError("The run has no labels, and so no hard trials.")
    outcomes = [_reopened(engine, run, name, hard, meta) for name in labelled]
    for path in meta:
        faults = [one.trial_set.key.meta.unused(path, one.trials.models, one.trials.tests) for one in outcomes]
        if all(faults):
            raise InputError(faults[0])
    return outcomes


def _reopened(engine: Engine, run: Run, name: str | None, hard: Mapping[str, Any], meta: Sequence[Path]) -> SetOutcome:
    if "protocol" not in (entry := run.set_entry(name)):
        raise InputError(f"{run.folder} is from before evalframe 0.5. Run it again, which reuses its stored scores.")
    record = validate(Record, {field: entry[field] for field in Record.model_fields})
    study = validate(Hard, {"systems": (record.protocol.hard or Hard()).systems, **hard})
    # The list itself is not read again, so a file of no rows stands for it.
    key = Key(AllPairs.of(run.folder), meta=_still_there(record.meta, meta))
    protocol = record.protocol.model_copy(update={"hard": study})
    trial_set = TrialSet(name, protocol, key, record.breakdown, {}, own_cell_columns=record.own_cell_columns)
    pairs, labels, listing = run.trial_artifacts(name)
    sizes = run.figures(record.compared[0], name)
    stored = (MatrixSet if isinstance(labels, Computed) else StoredSet)(
        labels, listing, sizes["trials"], sizes["targets"], {}
    )
    trials = StoredTrials(pairs, record.keying, np.array(record.first_keys, np.int64), {name: stored})
    outcome = SetOutcome(engine, trial_set, trials, stored, compared=record.compared)
    for system in entry["systems"]:
        measured = measure(engine, run.stored_scores(system, name), trials, stored, trial_set)
        outcome.systems[system] = SystemOutcome(run.artifacts(system, name), run.figures(system, name), measured)
    return outcome


def _still_there(meta: Meta, more: Sequence[Path]) -> Meta:
    def present(*paths: Path | None) -> list[Path]:
        for gone in (path for path in paths if path and not path.exists()):
            logging.getLogger("evalframe").warning("%s is gone, so some speakers may be unknown. See --meta.", gone)
        return [path for path in paths if path and path.exists()]

    return replace(
        meta,
        paths=list(dict.fromkeys([*more, *present(*meta.paths)])),
        manifest=next(iter(present(meta.manifest)), None),
        enrolment=next(iter(present(meta.enrolment)), None),
        utterance_lists=present(*meta.utterance_lists),
        enrolment_lists=present(*meta.enrolment_lists),
    )
