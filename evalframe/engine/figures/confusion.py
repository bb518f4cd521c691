"""One system's Cavg, accuracy and confusion matrix on a language set, from counts that add up over tests."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from evalframe.engine.lists.rows import Rows, Sheet
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.work.shapes import Engine
from evalframe.formats.declarations import NO_DECISION
from evalframe.metrics.figures import Condition
from evalframe.metrics.languages import THRESHOLDS, CavgForm, PairCounts, language_figures

ACCEPTED = [f"accepted {at}" for at in range(len(THRESHOLDS))]


def count_languages(
    engine: Engine, rows: Rows, scores: Artifact, conditions: Iterable[Condition], form: CavgForm
) -> list[dict[str, Any]]:
    """The figures of each condition. The first is the whole list, which also gets the `confusion`."""
    parts = [partial(_count, rows, scores, tests) for tests in rows.stretches]
    trials, choices = engine.fold("languages", parts, _added)
    counts = (_pair_counts(trials, choices, rows.keying.models, one.pooled.cells) for one in conditions)
    whole = next(counts)
    met = np.flatnonzero(whole.trials.any(axis=0))
    *chosen, outside = (
        [int(count) if count.is_integer() else count for count in row]
        for row in whole.chosen[np.ix_(np.r_[met, -1], met)].tolist()
    )
    confusion = {"languages": rows.pairs.names("model_id").gather(met).to_list(), "tests": chosen}
    about = {
        "confusion": confusion | {"out_of_set": outside},
        "cavg_by_decisions": whole.decided is not None,
    }
    return [language_figures(whole, form) | about, *(language_figures(one, form) for one in counts)]


def _count(rows: Rows, scores: Artifact, tests: range) -> list[pl.DataFrame]:
    return _added(*(_of_sheet(sheet, rows.truth(sheet)) for sheet in rows.sheets(tests, [scores])))


def _of_sheet(sheet: Sheet, truth: np.ndarray) -> list[pl.DataFrame]:
    """Counts of trials, and of the highest-scoring languages. A `pair` numbers a cell, a language and a model."""
    (test, model), score, size = sheet.cells, sheet.columns["score"][0], sheet.languages
    cell = sheet.columns.get("cell", np.zeros(len(score), np.int32)).astype(np.int64)
    decision = sheet.columns.get("decision", np.full(len(score), NO_DECISION, np.int8))
    spoken = cell * (size + 1) + truth[test]
    occurs = np.bincount(spoken) > 0
    pairs, pair = np.flatnonzero(occurs), ((np.cumsum(occurs) - 1) * size)[spoken] + model
    trials = np.bincount(pair)
    used = np.flatnonzero(trials)
    flags = {name: score >= np.float64(at) for name, at in zip(ACCEPTED, THRESHOLDS, strict=True)}
    flags |= {"decided": decision == 1, "undecided": decision == NO_DECISION}
    counts = {name: np.bincount(pair[flag], minlength=len(trials))[used] for name, flag in flags.items()}
    # A test is in the cell of its target trial, or else of its highest score.
    best = np.flatnonzero(score == np.nanmax(sheet.scores[0], axis=1)[test])
    cell_of_test, is_target = np.zeros(len(truth), np.int64), model == truth[test]
    cell_of_test[test[best]] = cell[best]
    cell_of_test[test[is_target]] = cell[is_target]
    choices = {
        "pair": (cell_of_test * (size + 1) + truth)[test[best]] * size + model[best],
        "tied": np.bincount(test[best])[test[best]],
        "tests": np.ones(len(best), np.int64),
    }
    return [
        pl.DataFrame({"pair": pairs[used // size] * size + used % size, "trials": trials[used]} | counts),
        pl.DataFrame(choices),
    ]


def _added(*parts: list[pl.DataFrame]) -> list[pl.DataFrame]:
    tables = [pl.concat(alike) for alike in zip(*filter(None, parts), strict=True)]
    return [one.group_by(keys).sum().sort(keys) for one, keys in zip(tables, ("pair", ["pair", "tied"]), strict=False)]


def _pair_counts(trials: pl.DataFrame, choices: pl.DataFrame, languages: int, cells: np.ndarray) -> PairCounts:
    size = (languages + 1) * languages
    trials, choices = (one.filter((pl.col("pair") // size).is_in(cells.tolist())) for one in (trials, choices))

    def matrix(table: pl.DataFrame, values: pl.Series) -> np.ndarray:
        return np.bincount(table["pair"].to_numpy() % size, values.to_numpy(), size).reshape(-1, languages)

    return PairCounts(
        matrix(trials, trials["trials"]),
        np.stack([matrix(trials, trials[name]) for name in ACCEPTED]),
        None if trials["undecided"].sum() else matrix(trials, trials["decided"]),
        matrix(choices, choices["tests"] / choices["tied"]).astype(np.float64),
    )
