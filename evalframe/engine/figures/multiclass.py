"""Multiclass calibration of a language set's scores: its training as passes over rows, and its use."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from evalframe.engine.figures.fusing import Members
from evalframe.engine.lists.rows import Rows, Sheet, row_column
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.work.shapes import Engine, trained_state
from evalframe.errors import InputError
from evalframe.formats.ids import match_ids
from evalframe.metrics.intervals import Units
from evalframe.scores.multiclass import Multiclass, weights_and_offsets
from evalframe.stage import Arrays, Batch


def folds_of_tests(units: Units, count: int, seed: int) -> np.ndarray:
    if units.count < count:
        raise InputError(f"{count} folds need as many speakers, and there are {units.count}.")
    return np.r_[np.random.default_rng(seed).permutation(units.count) % count, 0][units.test]


def train(engine: Engine, members: Members, folds: np.ndarray | None) -> tuple[Arrays, bool]:
    """For each fold the `weights`, the `offsets` and which languages were `taught`; and whether they were separable."""
    regressions = Multiclass(np.ones((1, 1), bool) if folds is None else ~np.eye(folds.max() + 1, dtype=bool))
    inputs = Rows.of(members.trials, members.stored), members.columns, folds
    batches = [partial(_batch, *inputs, tests) for tests in inputs[0].stretches]
    state = trained_state(engine.fit(regressions, inputs, batches))
    weights, offsets = weights_and_offsets(state)
    return {"weights": weights, "offsets": offsets, "taught": state["shares"] > 0}, regressions.separates(state)


def _batch(rows: Rows, columns: Sequence[Artifact], folds: np.ndarray | None, tests: range) -> Batch:
    languages = rows.keying.models
    scores, classes = [np.empty((len(columns), 0, languages), np.float32)], [np.empty(0, np.int64)]
    for sheet in rows.sheets(tests, columns):
        in_set = (truth := rows.truth(sheet)) < languages
        scores.append(sheet.scores[:, in_set])
        classes.append((truth if folds is None else truth + languages * folds[sheet.tests])[in_set])
    return Batch(np.concatenate(scores, axis=1), np.concatenate(classes))


def for_languages_of(learned: Arrays, teacher: Members, members: Members) -> Arrays:
    """What was learnt on one set, by the numbers that another gives its languages."""
    found = match_ids(members.trials.models, teacher.trials.models, "caseless")
    known = found >= 0
    return learned | {"offsets": learned["offsets"][:, found] * known, "taught": learned["taught"][:, found] & known}


def calibrate(engine: Engine, learned: Arrays, folds: np.ndarray | None, members: Members) -> Artifact:
    """Log-likelihoods."""
    rows, make = Rows.of(members.trials, members.stored), partial(_likelihoods, learned, folds)
    return row_column(engine, "fused", [learned, folds], members.trials, rows, members.columns, make)


def _likelihoods(learned: Arrays, folds: np.ndarray | None, sheet: Sheet) -> np.ndarray:
    own = [0] if folds is None else folds[sheet.tests]
    fused = (learned["weights"][own].T[..., None] * sheet.scores).sum(axis=0) + learned["offsets"][own]
    return fused - np.nanmax(fused, axis=1, keepdims=True)  # large common terms would cost float32 its digits
