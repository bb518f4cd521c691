"""The recordings, speakers and conditions in which a hard list concentrates.

A trial belongs to the groups of both its sides, and counts once if they are the same.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from evalframe.engine.artifact import Artifact
from evalframe.engine.columns import Columns
from evalframe.engine.outcomes import SetOutcome, SystemOutcome
from evalframe.engine.scratch import Held
from evalframe.engine.shapes import Engine
from evalframe.formats.declarations import NONTARGET, TARGET
from evalframe.formats.numbering import factorize
from evalframe.metrics.hard import surprise
from evalframe.plan.full import SIDES

SHOWN = 20


def concentration(
    outcome: SetOutcome, system: SystemOutcome, listed: Artifact | None, by_cell: np.ndarray
) -> tuple[dict[str, Any], dict[str, pl.DataFrame]]:
    """The rows for results.json, and whole tables of the `recordings` and `speakers` that have a hard trial."""
    counts = system.measured["counts"]
    rates = by_cell.sum(axis=1) / counts.sum(axis=1)
    _, *conditions = outcome.trial_set.breakdown.conditions(outcome.stored.cells, counts, np.empty(0))
    trials, hard = (
        np.array([one.pooled.total(own) for one in conditions], np.int64).reshape(-1, 2) for own in (counts, by_cell)
    )
    names = pl.Series([one.heading["name"] for one in conditions], dtype=pl.String)
    rows = {
        "recordings": [],
        "speakers": [],
        "conditions": _table(names, trials, hard, rates).drop("surprise").to_dicts(),
    }
    tables = {}
    if listed:
        ids, speakers = outcome.ids, outcome.speakers
        partners = _Groups({side: speakers[side].fill_null(ids[side]) for side in SIDES})
        for kind, groups in (("recordings", _Groups(ids)), ("speakers", _Groups(speakers))):
            tables[kind], rows[kind] = _concentrated(outcome, system, listed, groups, partners, rates)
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
    engine, pairs, size = outcome.engine, outcome.trials.pairs, len(groups.names)
    inputs = [listed, pairs, outcome.stored.labels, groups.numbers]
    whole = Columns(system.artifacts["scores"], pairs, outcome.stored.labels)
    own = Columns(listed, listed, listed)
    with engine.scratch() as scratch:
        held = scratch.hold(groups.numbers | {f"{side} partner": one for side, one in partners.numbers.items()})
        hard, twice, trials = (np.zeros((size, 2), np.int64) for _ in range(3))
        _tallied(engine, "hard", inputs, partial(_hard_keys, held, own), listed.block_count, hard)
        if (groups.names != "").any():
            _tallied(engine, "twice", inputs[1:], partial(_twice_keys, held, whole), pairs.block_count, twice)
        for side in SIDES:
            np.add.at(trials, groups.numbers[side], system.artifacts[f"per_{side}"].read("counts"))
        met = np.flatnonzero(hard.any(axis=1) & (groups.names != "").to_numpy())
        table = _table(groups.names.gather(met), (trials - twice)[met], hard[met], rates).with_columns(group=met)
        table = table.sort("surprise", "name", descending=[True, False])
        first = table.head(SHOWN)
        shown = first["group"].to_numpy()
        keys = partial(_partner_keys, held, own, shown)
        found = _tally(engine, "partners", [inputs, partners.numbers, shown], keys, listed.block_count)
    confusions = pl.DataFrame(
        {
            "group": found["keys"] >> 32,
            "confused_with": partners.names.gather(found["keys"] & 0xFFFFFFFF),
            "confused": found["counts"],
        }
    )
    most = confusions.sort("confused", "confused_with", descending=[True, False]).unique("group", keep="first")
    first = first.join(most, on="group", how="left", maintain_order="left").with_columns(
        pl.col("confused").fill_null(0)
    )
    return table.drop("group"), first.drop("group").to_dicts()


def _tally(
    engine: Engine, what: str, inputs: object, keys_of: Callable[[int], np.ndarray], blocks: int
) -> dict[str, np.ndarray]:
    """The distinct `keys` of all blocks, and their `counts`."""
    parts = [partial(_distinct, keys_of, block) for block in range(blocks)]
    return engine.reduce("hard-groups", [what, inputs], parts, _united).arrays()


def _tallied(
    engine: Engine, what: str, inputs: object, keys_of: Callable[[int], np.ndarray], blocks: int, into: np.ndarray
) -> None:
    found = _tally(engine, what, inputs, keys_of, blocks)
    into.ravel()[found["keys"]] = found["counts"]


def _distinct(keys_of: Callable[[int], np.ndarray], block: int) -> dict[str, np.ndarray]:
    return dict(zip(("keys", "counts"), np.unique(keys_of(block), return_counts=True), strict=True))


def _united(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    keys, place = np.unique(np.r_[first["keys"], second["keys"]], return_inverse=True)
    return {"keys": keys, "counts": np.bincount(place, np.r_[first["counts"], second["counts"]]).astype(np.int64)}


def _groups_of(held: Held, trials: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    return [np.asarray(held.view(side)).take(trials[side]) for side in SIDES]


def _hard_keys(held: Held, listed: Columns, block: int) -> np.ndarray:
    first, second = _groups_of(held, trials := listed.read(block, *SIDES))
    return np.r_[first * np.int64(2) + trials["label"], (second * np.int64(2) + trials["label"])[first != second]]


def _twice_keys(held: Held, whole: Columns, block: int) -> np.ndarray:
    """Of the trials that both their model's and their test's counts hold."""
    first, second = _groups_of(held, trials := whole.read(block, *SIDES))
    same = np.flatnonzero(first == second)
    return first[same] * np.int64(2) + trials["label"][same]


def _partner_keys(held: Held, listed: Columns, shown: np.ndarray, block: int) -> np.ndarray:
    """A shown group, and above 32 bits of it who is on the other side, for each of its hard non-targets."""
    first, second = _groups_of(held, trials := listed.read(block, *SIDES))
    keys, is_nontarget = [], trials["label"] == NONTARGET
    for own, other, counts in ((first, "test", is_nontarget), (second, "model", is_nontarget & (first != second))):
        rows = np.flatnonzero(counts & np.isin(own, shown))
        keys.append(own[rows].astype(np.int64) << 32 | held.view(f"{other} partner")[trials[other][rows]])
    return np.concatenate(keys)
