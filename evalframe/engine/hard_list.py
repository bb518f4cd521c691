"""A stored hard list as a key. Workers name the trials and write the text, and this process only joins their files."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from evalframe.engine.artifact import Artifact
from evalframe.engine.outcomes import SetOutcome
from evalframe.engine.scratch import Scratch
from evalframe.engine.trials import UNUSED, values_of
from evalframe.engine.views import named_trials
from evalframe.formats.files import Reader
from evalframe.formats.scores import key_text
from evalframe.plan.full import SIDES

Rows = Callable[[], pl.DataFrame]  # each trial's `place`, and any further columns to write


def write_hard_list(outcome: SetOutcome, table: Artifact | None, path: Path, of_study: bool) -> None:
    """It keeps the list's own speakers, and the columns that the set is reported by."""
    engine, stored = outcome.engine, (outcome.trials.pairs, outcome.stored.labels, outcome.stored.listing)
    parts: Sequence[Rows] = [partial(_listed, table, of_study, at) for at in range(table.block_count if table else 1)]
    if table and of_study and outcome.trial_set.of_languages:
        parts = _whole_tests(outcome, table)
    with engine.scratch() as scratch, path.open("wb") as file:
        write = partial(_part, scratch, stored, outcome.trial_set.own_cell_columns)
        for read in engine.each("hard-list", [partial(write, rows, at == 0) for at, rows in enumerate(parts)]):
            file.write(read())


def _listed(table: Artifact | None, of_study: bool, block: int) -> pl.DataFrame:
    names = {"place": "place"} | ({"hard_for": "systems"} if of_study else {})
    return pl.DataFrame({new: table.read(old, [block]) if table else np.empty(0, int) for new, old in names.items()})


def _whole_tests(outcome: SetOutcome, table: Artifact) -> list[Rows]:
    """A language's score is set against the others' on the same test, so part of a test would score differently."""
    assert outcome.hard
    is_hard, starts = np.zeros(outcome.trials.keying.tests, bool), outcome.hard.starts
    for block in range(table.block_count):
        is_hard[table.read("test", [block])] = True
    stored = outcome.trials.pairs, outcome.stored.labels, table
    return [partial(_of_tests, *stored, is_hard, starts[at : at + 2], at) for at in range(len(starts) - 1)]


def _of_tests(
    pairs: Artifact, labels: Artifact, table: Artifact, is_hard: np.ndarray, rows: np.ndarray, block: int
) -> pl.DataFrame:
    chosen = is_hard[pairs.read("test", [block])] & (labels.read("label", [block]) != UNUSED)
    places = np.flatnonzero(chosen) + block * pairs.block_rows
    listed = np.isin(places, table.take("place", np.arange(*rows)))
    return pl.DataFrame({"place": places, "listed": pl.Series(["no", "yes"]).gather(listed.view(np.uint8))})


def _part(
    scratch: Scratch,
    stored: tuple[Artifact, Artifact, Artifact],
    cell_columns: Mapping[str, str],
    make_rows: Rows,
    header: bool,
) -> Reader:
    (pairs, labels, listing), rows = stored, make_rows()
    trials = named_trials(*stored, places := rows["place"].to_numpy())
    for side in SIDES:
        if (name := f"{side}_speaker") in listing:
            trials = trials.with_columns(listing.names(name).gather(pairs.take(side, places)).alias(name))
    if carried := {name: cell for cell, name in cell_columns.items() if name not in trials}:
        cells = values_of(labels, "cell").select(**carried)
        trials = trials.with_columns(cells.select(pl.all().gather(labels.take("cell", places))))
    trials = trials.with_columns(rows.drop("place").get_columns())
    return scratch.park(key_text(trials.sort("model", "test", maintain_order=True), header))
