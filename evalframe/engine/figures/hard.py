"""Finding hard trials, by reductions over blocks of scores. The trials themselves go to the store, as tables."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from evalframe.engine.lists.trials import StoredSet, used
from evalframe.engine.lists.views import Tables, trial_columns
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.scratch import PIECE_ROWS, Held, Scratch, Slices, collect
from evalframe.engine.storage.store import Block, Grid
from evalframe.engine.work.regrouping import in_blocks
from evalframe.engine.work.shapes import Engine, Facts, Recipe
from evalframe.formats.declarations import TARGET
from evalframe.metrics.hard import Hard, Thresholds, count_hard, depths, hardest
from evalframe.metrics.hard_svm import Separator, train_svm
from evalframe.stage import Arrays, added

VERSION = 1
HARDEST_PREFIX = "hardest_"


@dataclass(frozen=True)
class Search:
    """The listed trials are those that the `svm` selects, or else those hard for `at_least` so many systems.

    Only the list of a study keeps its trials' scores. Any other may be cut at `most_kept`.
    """

    columns: Sequence[Artifact]
    tables: Tables
    thresholds: Thresholds
    at_least: int
    svm: Separator | None
    select: str
    for_study: bool
    most_kept: int | None

    @property
    def lists_the_common(self) -> bool:
        return not self.svm and self.at_least == len(self.columns)


def separate(engine: Engine, columns: Sequence[Artifact], stored: StoredSet, hard: Hard) -> Separator:
    def over_blocks(of_block: Callable[..., Arrays], merge: Callable[[Arrays, Arrays], Arrays]) -> Arrays:
        parts = [partial(_of_trials, of_block, columns, stored.labels, at) for at in range(stored.labels.block_count)]
        return engine.fold("hard-svm", parts, merge)

    settings = (stored.trials - stored.targets, stored.targets), hard.C, hard.balanced, hard.tolerance
    recipe = Recipe("hard-svm", [VERSION, columns, stored.labels, settings])
    return Separator(**engine.remembered(recipe, lambda: asdict(train_svm(over_blocks, *settings))))


def _of_trials(of_block: Callable[..., Arrays], columns: Sequence[Artifact], labels: Artifact, block: int) -> Arrays:
    rows = used(label := labels.read("label", [block]))
    return of_block([column.read("score", [block])[rows] for column in columns], label[rows] == TARGET, block)


def find_hard(engine: Engine, search: Search, cells: int) -> Facts:
    """The counts of `count_hard`, the hardest trials, and the tables `listed` and `common`, if they have rows.

    Of the list, `by_cell` counts the trials (class, cell), `inside` the common ones, and `lengths` each block's.
    """
    return engine.remembered(Recipe("hard-trials", [VERSION, search]), partial(_find, engine, search, cells))


def _find(engine: Engine, search: Search, cells: int) -> Facts:
    with engine.scratch() as scratch:
        parts = [partial(_of_block, scratch, search, cells, block) for block in range(search.columns[0].block_count)]
        counts, deepest, held = engine.fold("hard-trials", parts, _merged)

        def table(name: str, lengths: np.ndarray) -> Artifact | None:
            if not (rows := int(lengths.sum())):
                return None
            grid = Grid.even("trial", min(rows, search.most_kept or rows), PIECE_ROWS)
            blocks = [partial(_table_block, piece) for piece in in_blocks([one[name] for one in held], lengths, grid)]
            return engine.map(Recipe("hard-list", [VERSION, search, name], grid, blocks))[0]

        listed, common_lengths = table("listed", counts["lengths"]), counts.pop("common_lengths")
        common = listed if search.lists_the_common else table("common", common_lengths)
    return counts | {HARDEST_PREFIX + name: one for name, one in deepest.items()} | {"listed": listed, "common": common}


Found = tuple[Arrays, Arrays, list[dict[str, Held]]]


def _of_block(scratch: Scratch, search: Search, cells: int, block: int) -> Found:
    scores = [column.read("score", [block]) for column in search.columns]
    trials = {name: table.read(name, [block]) for name, table in trial_columns(search.tables).items()}
    label, first = trials["label"], block * search.columns[0].block_rows
    trials["hard_for"], counts = count_hard(scores, label, search.thresholds)

    def chosen(rows: np.ndarray) -> Arrays:
        return {name: column[rows] for name, column in trials.items()} | {"place": rows + first}

    if search.svm:
        rows = used(label)
        margins = search.svm.margins([one[rows] for one in scores], label[rows] == TARGET)
        counts["on_boundary"] = np.array([np.count_nonzero(margins == 0)])
        rows = np.arange(len(label))[rows][search.svm.selected(margins, search.select)]
    else:
        rows = np.flatnonzero(trials["hard_for"] >= search.at_least)
    listed, scores = chosen(rows), [one[rows] for one in scores]
    depth = depths(scores, listed["label"], search.thresholds)
    top = hardest(listed["hard_for"], depth)
    deepest = chosen(rows[top]) | {"depth": depth[top], "scores": np.array([one[top] for one in scores], float).T}
    kept_scores = {score_name(at): one for at, one in enumerate(scores) if search.for_study}
    held = {"listed": scratch.hold(listed | kept_scores)}
    if not search.lists_the_common:
        held["common"] = scratch.hold(chosen(np.flatnonzero(trials["hard_for"] == len(scores))))
    slots = listed["label"] * np.intp(cells) + listed.get("cell", 0)
    counts |= {
        "by_cell": np.bincount(slots, minlength=2 * cells).reshape(2, cells),
        "inside": np.array([np.count_nonzero(listed["hard_for"] == len(scores))]),
        "lengths": np.array([len(rows)]),
        "common_lengths": counts["exactly"][:, -1:].sum(axis=0),
    }
    return counts, deepest, [held]


def _merged(first: Found, second: Found) -> Found:
    counts = added(first[0], second[0], joined=("lengths", "common_lengths"))
    both = added(first[1], second[1], joined=first[1].keys())
    top = hardest(both["hard_for"], both["depth"])
    return counts, {name: column[top] for name, column in both.items()}, first[2] + second[2]


def _table_block(piece: Slices) -> Block:
    return Block(collect(piece, list(piece[0][0].content)))


def score_name(system: int) -> str:
    """Of a column of a study's list."""
    return f"score_{system}"


def hardest_found(found: Facts) -> dict[str, Any]:
    """Their columns in the list, with `depth` and `scores`."""
    return {name.removeprefix(HARDEST_PREFIX): one for name, one in found.items() if name.startswith(HARDEST_PREFIX)}
