"""Exact figures of a stored column of any length, in passes whose cost is linear in it.

Scores are regrouped into ranges. Each range is ranked alone, knowing only how many trials lie below it, and keeps
the few corners of the ROC that can decide a figure. Per-model and per-test figures regroup by id instead.
"""

from collections.abc import Sequence
from functools import partial
from operator import add

import numpy as np

from evalframe.engine.lists.columns import Columns
from evalframe.engine.lists.trials import StoredSet, StoredTrials
from evalframe.engine.storage.scratch import Held, Scratch, collect, sample_of, sample_share, splitters
from evalframe.engine.work.regrouping import CutRun, Pieces, both_added, condensed
from evalframe.engine.work.shapes import Engine
from evalframe.formats.declarations import NO_DECISION, NONTARGET, TARGET
from evalframe.metrics.curves import plot_thresholds
from evalframe.metrics.figures import Findings, Sums, log_loss
from evalframe.metrics.roc import EerDefinition, Roc
from evalframe.metrics.views import Scores, Summary, View
from evalframe.plan.conditions import Breakdown
from evalframe.plan.full import SIDES
from evalframe.stage import Arrays, added
from evalframe.support.sorting import selection, sort_in_place

CLASSES = (NONTARGET, TARGET)
SAMPLED = ("extremes", "score", *(f"sample{label}" for label in CLASSES), *SIDES)


def rank_list(
    engine: Engine, columns: Columns, trials: StoredTrials, stored: StoredSet, breakdown: Breakdown
) -> Findings:
    cells, share = stored.cells, sample_share(stored.trials)
    parts_of_survey = [partial(_survey, columns, len(cells), breakdown.sides, share, at) for at in columns.blocks]
    survey = condensed(
        engine, "counting", parts_of_survey, partial(added, joined=SAMPLED), partial(_without_samples, stored.trials)
    )
    sums = Sums(survey["counts"], survey["loss"], None if survey["undecided"] else survey["accepted"])
    thresholds = survey["thresholds"]
    conditions = list(breakdown.conditions(cells, sums.counts, thresholds))
    views = [view for condition in conditions for view in condition.views]
    ranked = _rank(engine, columns, views, sums.counts, survey["score edges"])
    per_id = {}
    for side in breakdown.sides:
        edges = np.r_[0, survey[f"{side} edges"], getattr(trials.keying, f"{side}s")]
        per_id[side] = _per_id(engine, columns, side, np.unique(edges), breakdown.wanted.eer)
    is_constant = bool(survey["is_constant"])
    return Findings(sums, thresholds, conditions, dict(zip(views, ranked, strict=True)), per_id, is_constant)


def _survey(columns: Columns, cells: int, sides: Sequence[str], share: float, block: int) -> Arrays:
    trials = columns.read(block, "score", "decision", "cell", *sides)
    score, decision = trials["score"], trials.get("decision")
    undecided = len(score) if decision is None else np.count_nonzero(decision == NO_DECISION)
    sums = {"counts": np.zeros((2, cells), np.int64), "loss": np.zeros((2, cells)), "accepted": np.zeros((2, cells))}
    samples = {name: sample_of(trials[name], share) for name in ("score", *sides)}
    for label in CLASSES:
        rows = selection(trials["label"] == label)
        own = score[rows]
        cell = trials["cell"][rows] if cells > 1 else None
        samples[f"sample{label}"] = sample_of(own, share)
        sums["counts"][label] = len(own) if cell is None else np.bincount(cell, minlength=cells)
        weights = {"loss": log_loss(-own if label == TARGET else own)}
        weights |= {} if undecided or decision is None else {"accepted": decision[rows]}
        for name, each in weights.items():
            sums[name][label] = each.sum() if cell is None else np.bincount(cell, each, cells)
    extremes = np.array([score.min(), score.max()]) if len(score) else score
    return sums | samples | {"undecided": np.array(undecided), "extremes": extremes}


def _without_samples(trials: int, survey: Arrays) -> Arrays:
    """The sums, and what the samples were taken for."""
    return {name: one for name, one in survey.items() if name not in SAMPLED} | {
        **{f"{name} edges": splitters(survey[name], trials) for name in ("score", *SIDES) if name in survey},
        "thresholds": plot_thresholds([survey[f"sample{label}"] for label in CLASSES]),
        "is_constant": np.array(survey["extremes"].min() == survey["extremes"].max()),
    }


def _rank(
    engine: Engine, columns: Columns, views: Sequence[View], counts: np.ndarray, edges: np.ndarray
) -> list[Summary]:
    """Ranges lie strictly between the edges. Scores equal to an edge are only counted, however many tie there."""
    with engine.scratch() as scratch:
        calls = [partial(_score_runs, scratch, columns, counts.shape[1], edges, block) for block in columns.blocks]
        stretches = condensed(engine, "sorting", calls, both_added, partial(_stretches, scratch))
        parts = [partial(_range, views, counts, *stretches, *one) for one in enumerate([*edges, None])]
        return condensed(engine, "ranking", parts, add, partial(_joined, len(views)))


def _stretches(scratch: Scratch, found: tuple[list[list[CutRun]], np.ndarray]) -> tuple[list[Pieces], Held]:
    """Ranges and edges take turns. Each class's pieces, and the trials in and below each (stretch, class, cell)."""
    runs, sizes = found
    counts = {"sizes": sizes.ravel(), "lower": (np.cumsum(sizes, axis=0) - sizes).ravel()}
    return [Pieces.of(scratch, own) for own in zip(*runs, strict=True)], scratch.hold(counts)


def _joined(views: int, ranges: Sequence[dict[int, Summary]]) -> list[Summary]:
    return [Summary.joined([one[at] for one in ranges if at in one]) for at in range(views)]


def _score_runs(
    scratch: Scratch, columns: Columns, cells: int, edges: np.ndarray, block: int
) -> tuple[list[list[CutRun]], np.ndarray]:
    """Each class's sorted scores and their cuts, and the trials by (stretch, class, cell)."""
    trials, runs, sizes = columns.read(block, "score", "cell"), [], []
    for label in CLASSES:
        chosen = selection(trials["label"] == label)
        run = {"score": trials["score"][chosen]}
        if cells > 1:
            order = run["score"].argsort()
            run = {"score": run["score"][order], "cell": trials["cell"][chosen][order].astype(np.int16)}
        else:
            sort_in_place(run["score"])
        cuts = np.r_[
            0,
            np.column_stack([run["score"].searchsorted(edges, side) for side in ("left", "right")]).ravel(),
            len(run["score"]),
        ]
        if cells > 1:
            sizes.append([np.bincount(part, minlength=cells) for part in np.split(run["cell"], cuts[1:-1])])
        else:
            sizes.append(np.diff(cuts)[:, None])
        runs.append((scratch.hold(run), cuts))
    return [runs], np.stack(sizes, axis=1)


def _range(
    views: Sequence[View],
    counts: np.ndarray,
    pieces: Sequence[Pieces],
    stretches: Held,
    number: int,
    edge: np.floating | None,
) -> list[dict[int, Summary]]:
    """The summaries of a range, and of the edge above it."""
    cells, own = counts.shape[1], slice(2 * number * counts.size, (2 * number + 2) * counts.size)
    sizes, lower = (one.reshape(-1, 2, cells) for one in stretches.read(["sizes", "lower"], own).values())
    classes = [collect(one.slices(2 * number), ["score", "cell"] if cells > 1 else ["score"]) for one in pieces]
    scores = [[Scores.by_cell(one["score"], one.get("cell"), cells) for one in classes]]
    if edge is not None:
        scores.append([Scores.tied(edge, size) for size in sizes[1]])
    return [_summaries(views, one, counts, below) for one, below in zip(scores, lower, strict=True)]


def _summaries(
    views: Sequence[View], classes: Sequence[Scores], counts: np.ndarray, lower: np.ndarray
) -> dict[int, Summary]:
    present = np.diff(classes[0].bounds) + np.diff(classes[1].bounds) > 0
    return {
        at: Summary.of_range(view, classes, counts, lower) for at, view in enumerate(views) if present[view.cells].any()
    }


def _per_id(
    engine: Engine, columns: Columns, side: str, edges: np.ndarray, definition: EerDefinition
) -> tuple[np.ndarray, np.ndarray]:
    """The trials (id, class) and the EER of every model, or of every test."""
    with engine.scratch() as scratch:
        calls = [partial(_id_run, scratch, columns, side, edges, block) for block in columns.blocks]
        pieces = condensed(engine, f"by-{side}", calls, add, partial(Pieces.of, scratch))
        ranges = zip(range(pieces.count), edges, edges[1:], strict=False)
        results = engine.each(f"per-{side}", [partial(_group_eers, side, definition, pieces, *one) for one in ranges])
    counts, eers = zip(*results, strict=True)
    return np.concatenate(counts), np.concatenate(eers)


def _id_run(scratch: Scratch, columns: Columns, side: str, edges: np.ndarray, block: int) -> list[CutRun]:
    trials = columns.read(block, "score", side)
    if len(edges) == 2:
        return [(scratch.hold(trials), np.array([0, len(trials[side])]))]
    piece = np.arange(len(edges) - 1, dtype=np.uint16).repeat(np.diff(edges)).take(trials[side])
    order = piece.argsort(kind="stable")
    cuts = np.r_[0, np.cumsum(np.bincount(piece, minlength=len(edges) - 1))]
    return [(scratch.hold({name: column.take(order) for name, column in trials.items()}), cuts)]


def _group_eers(
    side: str, definition: EerDefinition, pieces: Pieces, piece: int, start: int, stop: int
) -> tuple[np.ndarray, np.ndarray]:
    trials = collect(pieces.slices(piece), ["score", "label", side])
    group = trials[side] - np.intp(start)
    counts = np.bincount(2 * group + trials["label"], minlength=2 * (stop - start)).reshape(-1, 2)
    eers = np.full(len(counts), np.nan)
    if (both := np.minimum(*counts.T) > 0).any():
        eers[both] = Roc.of_groups(trials["score"], trials["label"] == TARGET, group, counts).eers(definition)
    return counts.astype(np.uint32), eers
