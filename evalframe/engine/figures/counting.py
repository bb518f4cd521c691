"""Exact figures of a full matrix whose scores need not be stored, in two passes over its panels.

The first takes the target scores. The second counts the non-targets against them: for each view, model and test.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from evalframe.engine.lists.matrix import Layout, MatrixSet
from evalframe.engine.storage.artifact import Artifact, grouped
from evalframe.engine.storage.scratch import Held
from evalframe.engine.storage.store import Grid
from evalframe.engine.work.regrouping import condensed
from evalframe.engine.work.shapes import Engine
from evalframe.formats.declarations import NONTARGET
from evalframe.metrics.curves import plot_thresholds
from evalframe.metrics.figures import Findings, Sums, log_loss
from evalframe.metrics.roc import Ranked, group_keys
from evalframe.metrics.tallies import add_tally, group_corners, tallied_groups, tallied_summary
from evalframe.metrics.views import Scores, View
from evalframe.plan.conditions import Breakdown
from evalframe.plan.full import SIDES
from evalframe.stage import Arrays, added
from evalframe.support.sorting import sort_in_place

PANELS_PER_TASK = 128
TASKS_WANTED = 16
TRIALS_PER_TARGET = 25  # in a task, which returns counts for every target: sending them must cost less than counting
SORTED_AT_LEAST = 1 << 18
SAMPLED = 1 << 16


def count_matrix(engine: Engine, scores: Artifact, stored: MatrixSet, breakdown: Breakdown, cllr: bool) -> Findings:
    layout, counts = stored.layout, stored.layout["counts"]
    with_targets = np.unique(layout["targets"] // layout.panels.size).tolist()
    calls = [partial(_targets, scores, layout, some, len(with_targets)) for some in _runs(with_targets)]
    merge = partial(added, joined=("score", "sample"))
    score, thresholds = condensed(engine, "targets", calls, merge, _with_thresholds)
    pairs = layout.panels.pairs(layout["targets"])
    cell = layout["cells"][layout["model_class"][pairs["model"]], layout["test_class"][pairs["test"]]]
    conditions = list(breakdown.conditions(stored.cells, counts, thresholds))
    views = [view for condition in conditions for view in condition.views]
    by_cell = Scores.by_cell(score, cell if counts.shape[1] > 1 else None, counts.shape[1])
    ranked = [by_cell.ranked(view.cells, None if view.weights is None else view.weights[1]) for view in views]
    sides = {side: _Side.of(pairs.pop(side), score, layout[f"{side}_counts"]) for side in SIDES}

    with engine.scratch() as scratch:
        corners = scratch.hold(
            {f"view {at}": np.unique(one.score) for at, one in enumerate(ranked)}
            | {name: one for side, own in sides.items() for name, one in own.for_counting(side).items()}
        )
        runs = _runs(range(layout.panels.count), -(-TRIALS_PER_TARGET * len(score) // layout.panels.size))
        calls = [partial(_count, scores, layout, views, corners, cllr, some) for some in runs]
        counted = engine.fold("counting", calls, _both_counted)
    per_id = {
        side: (layout[f"{side}_counts"].astype(np.uint32), sides.pop(side).eers(counted.pop(side), breakdown))
        for side in SIDES
    }
    summaries = {
        view: tallied_summary(view, own, counted.pop(f"view {at}"), counted[f"thresholds {at}"], view.total(counts))
        for at, (view, own) in enumerate(zip(views, ranked, strict=True))
    }
    loss = np.array([counted["loss"], np.bincount(cell, log_loss(-score), counts.shape[1])]) if cllr else None
    is_constant = bool(np.ptp(np.r_[counted["extremes"], score.min(), score.max()]) == 0)
    return Findings(Sums(counts, loss, None), thresholds, conditions, summaries, per_id, is_constant)


def _both_counted(first: Arrays, second: Arrays) -> Arrays:
    counted = added(first, second, joined=["extremes"])
    extremes = np.sort(counted["extremes"])
    return counted | {"extremes": np.r_[extremes[:1], extremes[-1:]]}


def _runs(blocks: Sequence[int], fewest: int = 1) -> list[Sequence[int]]:
    step = max(min(-(-len(blocks) // TASKS_WANTED), PANELS_PER_TASK), fewest)
    return [blocks[own] for own in Grid.even("panel", len(blocks), step).slices()]


def _targets(scores: Artifact, layout: Layout, blocks: Sequence[int], of_so_many: int) -> Arrays:
    """The target scores, and for the plots a sample of the others."""
    found, sampled = [], []
    for block in blocks:
        values = scores.read("score", [block])
        found.append(values[layout.within("targets", block)])
        chosen = np.random.default_rng(block).integers(len(values), size=-(-SAMPLED // of_so_many))
        sampled.append(values[chosen[layout.labels(block)[chosen] == NONTARGET]])
    return {"score": np.concatenate(found), "sample": np.concatenate(sampled)}


def _with_thresholds(found: Arrays) -> tuple[np.ndarray, np.ndarray]:
    score, sample = found["score"], found["sample"]
    return score, plot_thresholds([sample if len(sample) else score, score])


@dataclass(frozen=True)
class _Side:
    """The models, or tests. Those that have `both` classes are numbered anew, and `keys` stand for their targets."""

    counts: np.ndarray
    both: np.ndarray
    keys: np.ndarray
    lowest: np.ndarray

    @classmethod
    def of(cls, ids: np.ndarray, scores: np.ndarray, counts: np.ndarray) -> "_Side":
        both, lowest = counts.min(axis=1) > 0, np.full(len(counts), np.inf, np.float32)
        ids, scores = ids[both[ids]], scores[both[ids]]
        np.minimum.at(lowest, ids, scores)
        return cls(counts, both, group_keys((np.cumsum(both) - 1)[ids], scores), lowest)

    def for_counting(self, side: str) -> Arrays:
        corners = group_corners(self.keys, int(self.both.sum())) if len(self.keys) else self.keys
        return {side: corners, f"{side} lowest": self.lowest, f"{side} group": np.cumsum(self.both) - 1}

    def eers(self, tally: np.ndarray, breakdown: Breakdown) -> np.ndarray:
        eers = np.full(len(self.counts), np.nan)
        if len(self.keys):
            eers[self.both] = tallied_groups(self.keys, tally, self.counts[self.both]).eers(breakdown.wanted.eer)
        return eers


class _Sorter:
    """Gathers values until sorting them is worth a search for every corner."""

    def __init__(self, count: Callable[[np.ndarray], None], enough: int) -> None:
        self._count, self._enough, self._size = count, enough, 0
        self._parts: list[np.ndarray] = []

    def add(self, values: np.ndarray) -> None:
        self._parts.append(values)
        self._size += len(values)
        if self._size >= self._enough:
            self.flush()

    def flush(self) -> None:
        if self._size:
            values = self._parts[0] if len(self._parts) == 1 else np.concatenate(self._parts)
            self._parts, self._size = [], 0
            sort_in_place(values)
            self._count(values)


def _count(
    scores: Artifact, layout: Layout, views: Sequence[View], held: Held, cllr: bool, blocks: Sequence[int]
) -> Arrays:
    cells, corners = layout["counts"].shape[1], {name: np.asarray(held.view(name)) for name in held.content}
    counted: Arrays = {side: np.zeros((2, len(corners[side])), np.uint32) for side in SIDES}
    counted |= {"loss": np.zeros(cells), "extremes": np.empty(0, np.float32)}
    takers = defaultdict(list)
    for at, view in enumerate(views):
        dtype = np.min_scalar_type(layout["counts"].sum()) if view.weights is None else np.float64
        counted[f"view {at}"] = np.zeros((2, len(corners[f"view {at}"])), dtype)
        counted[f"thresholds {at}"] = np.zeros(len(view.thresholds), np.int64 if view.weights is None else dtype)
        for place, cell in enumerate(view.cells.tolist()):
            takers[cell].append((at, None if view.weights is None else view.weights[0, place]))

    def count_cell(cell: int, ordered: np.ndarray) -> None:
        ordered = ordered[ordered.searchsorted(ordered.dtype.type(-np.inf), side="right") :]
        counted["extremes"] = np.r_[counted["extremes"], ordered[:1], ordered[-1:]]
        counted["loss"][cell] += log_loss(ordered).sum() if cllr else 0
        for at, weight in takers[cell]:
            add_tally(counted[f"view {at}"], corners[f"view {at}"], ordered, weight)
            reached = len(ordered) - Ranked(ordered).under(views[at].thresholds)
            counted[f"thresholds {at}"] += reached if weight is None else weight * reached

    enough = max(SORTED_AT_LEAST, len(layout["targets"]))
    by_cell = [_Sorter(partial(count_cell, cell), max(2 * enough // cells, 4096)) for cell in range(cells)]
    by_side = {side: _Sorter(partial(add_tally, counted[side], corners[side]), enough) for side in SIDES}
    for block in blocks:
        values = _nontargets(scores, layout, block)
        for side, span in zip(SIDES, layout.panels.spans(block), strict=True):
            lowest, group = (corners[f"{side} {name}"][span] for name in ("lowest", "group"))
            by_side[side].add(_relevant_keys(values, lowest, group, side == "model"))
        for cell, own in _by_cell(values, layout, block):
            by_cell[cell].add(own)
    for sorter in [*by_cell, *by_side.values()]:
        sorter.flush()
    return counted


def _nontargets(scores: Artifact, layout: Layout, block: int) -> np.ndarray:
    """A panel's scores (model, test), in which all other trials lie below every threshold."""
    values = scores.read("score", [block])
    values[layout.within("targets", block)] = values[layout.within("own", block)] = -np.inf
    values = np.ascontiguousarray(layout.panels.cropped(values, block))
    if layout["cells"].min() < 0:
        np.putmask(values, layout.cells(block) < 0, -np.inf)
    return values


def _relevant_keys(values: np.ndarray, lowest: np.ndarray, group: np.ndarray, by_row: bool) -> np.ndarray:
    """Most non-targets lie below every target of their model, or test, and count at no corner."""
    places = np.flatnonzero(values >= (lowest[:, None] if by_row else lowest))
    rows = places // values.shape[1]
    return group_keys(group[rows if by_row else places - rows * values.shape[1]], values.take(places))


def _by_cell(values: np.ndarray, layout: Layout, block: int) -> Iterator[tuple[int, np.ndarray]]:
    if layout["counts"].shape[1] == 1:
        yield 0, values.ravel()
        return
    models, tests = layout.classes(block)
    for kind, rows in grouped(models):
        own = values[rows]
        for cell, columns in grouped(layout["cells"][kind, tests]):
            if cell >= 0:
                yield cell, own.take(columns, axis=1).ravel()
