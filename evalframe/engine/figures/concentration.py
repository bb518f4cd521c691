"""The recordings, models, speakers and conditions in which a hard list concentrates.

A trial belongs to the groups of both its sides, and counts once if they are the same.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from evalframe.engine.figures.outcomes import SetOutcome, SystemOutcome
from evalframe.engine.lists.columns import Columns
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.scratch import Held
from evalframe.engine.work.shapes import Engine
from evalframe.formats.declarations import NONTARGET, TARGET
from evalframe.formats.ids import gather_found
from evalframe.formats.numbering import factorize, places
from evalframe.metrics.hard import surprise
from evalframe.plan.full import SIDES
from evalframe.stage import Arrays

SHOWN = 20

Tally = tuple[np.ndarray, np.ndarray]  # distinct keys, and their counts


def concentration(
    outcome: SetOutcome, system: SystemOutcome, listed: Artifact | None, by_cell: np.ndarray
) -> tuple[dict[str, Any], dict[str, pl.DataFrame]]:
    """The rows for results.json, and whole tables of the groups that have a hard trial."""
    counts = system.measured["counts"]
    rates = by_cell.sum(axis=1) / counts.sum(axis=1)
    _, *conditions = outcome.trial_set.breakdown.conditions(outcome.stored.cells, counts, np.empty(0))
    trials, hard = (
        np.array([one.pooled.total(own) for one in conditions], np.int64).reshape(-1, 2) for own in (counts, by_cell)
    )
    names = pl.Series([one.heading["name"] for one in conditions], dtype=pl.String)
    rows = {
        "recordings": [],
        "models": [],
        "speakers": [],
        "conditions": _table(names, trials, hard, rates).drop("surprise").to_dicts(),
    }
    tables = {}
    if listed:
        ids, speakers = outcome.ids, outcome.speakers
        others = speakers
        if outcome.trial_set.of_languages:
            others = speakers | {"test": gather_found(ids["model"], outcome.partners()["test"])}
        partners = _Groups({side: others[side].fill_null(ids[side]) for side in SIDES})
        # Models have far more trials than tests, and in one ranking would hide them.
        is_recording, models = places(ids["model"], ids["test"].filter(outcome.present["test"])) >= 0, ids["model"]
        kinds = {
            "recordings": ids | {"model": models.set(pl.Series(~is_recording), None)},
            "models": {"model": models.set(pl.Series(is_recording), None), "test": ids["test"].clear(len(ids["test"]))},
            "speakers": speakers,
        }
        for kind, named in kinds.items():
            tables[kind], rows[kind] = _concentrated(outcome, system, listed, _Groups(named), partners, rates)
    return rows, tables


class _Groups:
    """The `names` of groups, and the `numbers` of each model's and each test's. The name "" is no group."""

    def __init__(self, names: Mapping[str, pl.Series]) -> None:
        self.names, codes = factorize(pl.concat([names[side].fill_null("").alias("name") for side in SIDES]))
        self.numbers = dict(zip(SIDES, np.split(codes.astype(np.int32), [len(names["model"])]), strict=True))


def _table(names: pl.Series, trials: np.ndarray, hard: np.ndarray, rates: np.ndarray) -> pl.DataFrame:
    """From counts (group, class)."""
    return pl.DataFrame(
        {
            "name": names,
            "trials": trials.sum(axis=1),
            "targets": trials[:, TARGET],
            "hard": hard.sum(axis=1),
            "hard_targets": hard[:, TARGET],
            "expected": (trials * rates).sum(axis=1),
            "surprise": surprise(hard, trials, rates),
        }
    )


def _concentrated(
    outcome: SetOutcome, system: SystemOutcome, listed: Artifact, groups: _Groups, partners: _Groups, rates: np.ndarray
) -> tuple[pl.DataFrame, list[dict[str, Any]]]:
    engine, is_named = outcome.engine, (groups.names != "").to_numpy()
    own = Columns(listed, listed, listed)
    whole = Columns(system.artifacts["scores"], outcome.trials.pairs, outcome.stored.labels)
    hard, trials = (np.zeros((len(groups.names), 2), np.int64) for _ in range(2))
    for side in SIDES:
        np.add.at(trials, groups.numbers[side], system.artifacts[f"per_{side}"].read("counts"))
    with engine.scratch() as scratch:
        held = scratch.hold(groups.numbers | {f"{side} partner": one for side, one in partners.numbers.items()})
        np.add.at(hard.ravel(), *_tally(engine, own, partial(_side_keys, held)))
        if all(is_named[numbers].any() for numbers in groups.numbers.values()):
            np.subtract.at(trials.ravel(), *_tally(engine, whole, partial(_twice_keys, held)))
        met = np.flatnonzero(hard.any(axis=1) & is_named)
        table = _table(groups.names.gather(met), trials[met], hard[met], rates).with_columns(group=met)
        table = table.sort("surprise", "name", descending=[True, False])
        shown = table.head(SHOWN)
        keys, counts = _tally(engine, own, partial(_partner_keys, held, shown["group"].to_numpy()))
    confusions = {"group": keys >> 32, "confused_with": partners.names.gather(keys & 0xFFFFFFFF), "confused": counts}
    most = pl.DataFrame(confusions).sort("confused", "confused_with", descending=[True, False])
    shown = shown.join(most.unique("group", keep="first"), on="group", how="left", maintain_order="left")
    return table.drop("group"), shown.drop("group").with_columns(pl.col("confused").fill_null(0)).to_dicts()


def _tally(engine: Engine, trials: Columns, keys_of: Callable[[Arrays], np.ndarray]) -> Tally:
    return engine.fold("hard-groups", [partial(_distinct, trials, keys_of, at) for at in trials.blocks], _united)


def _distinct(trials: Columns, keys_of: Callable[[Arrays], np.ndarray], block: int) -> Tally:
    return np.unique(keys_of(trials.read(block, *SIDES)), return_counts=True)


def _united(first: Tally, second: Tally) -> Tally:
    keys, place = np.unique(np.r_[first[0], second[0]], return_inverse=True)
    return keys, np.bincount(place, np.r_[first[1], second[1]]).astype(np.int64)


def _groups_of(held: Held, trials: Arrays) -> list[np.ndarray]:
    return [np.asarray(held.view(side)).take(trials[side]) for side in SIDES]


def _side_keys(held: Held, trials: Arrays) -> np.ndarray:
    """2 × group + label, for each group that a trial belongs to."""
    first, second = (groups * np.int64(2) + trials["label"] for groups in _groups_of(held, trials))
    return np.r_[first, second[first != second]]


def _twice_keys(held: Held, trials: Arrays) -> np.ndarray:
    """The same for the trials that the counts of both their model and their test hold."""
    first, second = _groups_of(held, trials)
    same = np.flatnonzero(first == second)
    return first[same] * np.int64(2) + trials["label"][same]


def _partner_keys(held: Held, shown: np.ndarray, trials: Arrays) -> np.ndarray:
    """For each non-target of a shown group: that group, and in the lower 32 bits who is on the other side."""
    first, second = _groups_of(held, trials)
    keys, is_nontarget = [], trials["label"] == NONTARGET
    for own, other, counts in ((first, "test", is_nontarget), (second, "model", is_nontarget & (first != second))):
        rows = np.flatnonzero(counts & np.isin(own, shown))
        keys.append(own[rows].astype(np.int64) << 32 | held.view(f"{other} partner")[trials[other][rows]])
    return np.concatenate(keys)
