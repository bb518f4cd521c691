"""Figures and hard trials as reductions over blocks of scores."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from cachetools import LRUCache

from evalframe.engine.artifact import Artifact, cached_per_process
from evalframe.engine.scoring import read_columns
from evalframe.engine.shapes import Engine
from evalframe.engine.trials import NONTARGET, TARGET, UNUSED, StoredTrials
from evalframe.metrics.costs import Cost
from evalframe.metrics.figures import Figures, Tally
from evalframe.metrics.hard import count_hard
from evalframe.metrics.roc import Roc
from evalframe.stage import Arrays


def measure(
    engine: Engine, scores: Artifact, trials: StoredTrials, labels: Artifact, cost: Cost
) -> tuple[Figures, Roc]:
    columns = scores, trials.pairs, labels
    blocks = range(scores.block_count)
    parts = [partial(_trials_of_class, *columns, TARGET, block) for block in blocks]
    targets = engine.reduce("targets", columns, parts, _join)

    settings = targets, len(trials.models), len(trials.tests), cost
    parts = [partial(_count, settings, *columns, block) for block in blocks]
    counts = engine.reduce("counts", [settings, columns], parts, _add).arrays()
    tally = _tally(*settings)
    return tally.figures(counts), tally.roc(counts)


def _trials_of_class(scores: Artifact, pairs: Artifact, labels: Artifact, label: int, block: int) -> Arrays:
    chosen = np.flatnonzero(labels.read("label", [block]) == label)
    return {name: column[chosen] for name, column in (scores.arrays([block]) | pairs.arrays([block])).items()}


@cached_per_process(LRUCache(1))
def _tally(targets: Artifact, models: int, tests: int, cost: Cost) -> Tally:
    return Tally(targets.arrays(), {"model": models, "test": tests}, cost)


def _count(
    settings: tuple[Artifact, int, int, Cost], scores: Artifact, pairs: Artifact, labels: Artifact, block: int
) -> Arrays:
    return _tally(*settings).count(_trials_of_class(scores, pairs, labels, NONTARGET, block))


def find_hard(engine: Engine, columns: Sequence[Artifact], labels: Artifact, thresholds: np.ndarray) -> Arrays:
    """The counts of `count_hard`, with `common` as places among the stored trials."""
    parts = [partial(_hard, columns, labels, thresholds, block) for block in range(labels.block_count)]
    return engine.reduce("hard-trials", [columns, labels, thresholds], parts, _merge_hard).arrays()


def _hard(columns: Sequence[Artifact], labels: Artifact, thresholds: np.ndarray, block: int) -> Arrays:
    label = labels.read("label", [block])
    used = np.flatnonzero(label != UNUSED)
    counts = count_hard(read_columns(columns, block).take(used, axis=1), label[used] == TARGET, thresholds)
    return counts | {"common": used[counts["common"]] + block * labels.block_rows}


def _merge_hard(first: Arrays, second: Arrays) -> Arrays:
    common = np.concatenate([first["common"], second["common"]])
    return {name: first[name] + second[name] for name in first if name != "common"} | {"common": common}


def _join(first: Arrays, second: Arrays) -> Arrays:
    return {name: np.concatenate([first[name], second[name]]) for name in first}


def _add(first: Arrays, second: Arrays) -> Arrays:
    return {name: first[name] + second[name] for name in first}
