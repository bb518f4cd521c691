"""Hard trials, as a reduction over blocks of scores."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from evalframe.engine.artifact import Artifact
from evalframe.engine.columns import read_columns
from evalframe.engine.shapes import Engine
from evalframe.engine.trials import used
from evalframe.formats.declarations import TARGET
from evalframe.metrics.hard import count_hard
from evalframe.stage import Arrays, added


def find_hard(
    engine: Engine, columns: Sequence[Artifact], labels: Artifact, thresholds: np.ndarray, most_listed: int | None
) -> Arrays:
    """The counts of `count_hard`, with `common` as places among the stored trials: the first so many, or all."""
    parts = [partial(_hard, columns, labels, thresholds, block) for block in range(labels.block_count)]
    inputs = [columns, labels, thresholds, most_listed]
    return engine.reduce("hard-trials", inputs, parts, partial(_merge, most_listed)).arrays()


def _merge(most_listed: int | None, first: Arrays, second: Arrays) -> Arrays:
    both = added(first, second, joined=["common"])
    return both | {"common": both["common"][:most_listed]}


def _hard(columns: Sequence[Artifact], labels: Artifact, thresholds: np.ndarray, block: int) -> Arrays:
    label = labels.read("label", [block])
    rows = used(label)
    counts = count_hard(read_columns(columns, block)[:, rows], label[rows] == TARGET, thresholds)
    return counts | {"common": np.arange(len(label))[rows][counts["common"]] + block * labels.block_rows}
