"""A stored hard list as a key. Workers name the trials and write the text, and this process only joins their files."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from evalframe.engine.artifact import Artifact
from evalframe.engine.outcomes import SetOutcome
from evalframe.engine.scratch import Scratch
from evalframe.engine.trials import values_of
from evalframe.engine.views import named_trials
from evalframe.formats.files import Reader
from evalframe.formats.scores import key_text


def write_hard_list(outcome: SetOutcome, table: Artifact | None, path: Path, with_systems: bool) -> None:
    """It keeps the list's columns that the set is reported by, and `with_systems` says for how many a trial is hard."""
    engine, stored = outcome.engine, (outcome.trials.pairs, outcome.stored.labels, outcome.stored.listing)
    with engine.scratch() as scratch, path.open("wb") as file:
        part = partial(_part, scratch, stored, outcome.trial_set.own_cell_columns, table, with_systems)
        for read in engine.each("hard-list", [partial(part, at) for at in range(table.block_count if table else 1)]):
            file.write(read())


def _part(
    scratch: Scratch,
    stored: tuple[Artifact, Artifact, Artifact],
    cell_columns: Mapping[str, str],
    table: Artifact | None,
    with_systems: bool,
    block: int,
) -> Reader:
    def column(name: str) -> np.ndarray:
        return table.read(name, [block]) if table else np.empty(0, np.int64)

    trials, labels = named_trials(*stored, places := column("place")), stored[1]
    if carried := {cell: name for cell, name in cell_columns.items() if name not in trials}:
        cells = values_of(labels, "cell").select(pl.col(carried).gather(labels.take("cell", places)))
        trials = trials.with_columns(cells.rename(carried))
    if with_systems:
        trials = trials.with_columns(hard_for=column("systems"))
    return scratch.park(key_text(trials.sort("model", "test", maintain_order=True), header=block == 0))
