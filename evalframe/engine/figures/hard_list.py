"""A stored hard list as a key. Workers name the trials and write the text, and this process only joins their files."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from operator import or_
from pathlib import Path

import numpy as np
import polars as pl

from evalframe.engine.figures.outcomes import SetOutcome
from evalframe.engine.lists.trials import UNUSED, values_of
from evalframe.engine.lists.views import Tables, listed_rows, name_rows, rows_at
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.scratch import Scratch
from evalframe.formats.files import Reader
from evalframe.formats.scores import key_text
from evalframe.plan.full import SIDES
from evalframe.stage import Arrays


def write_hard_list(outcome: SetOutcome, table: Artifact | None, path: Path, of_study: bool) -> None:
    """A study's list also keeps the set's own speakers, and the columns that it is reported by."""
    engine, tables, mark = outcome.engine, outcome.tables, "hard_for" if of_study else None
    parts: Sequence[Callable[[], Arrays]] = []
    if table and of_study and outcome.trial_set.of_languages:
        parts, mark = _whole_tests(outcome, table), "listed"
    elif table:
        parts = [partial(listed_rows, tables, table, [block]) for block in range(table.block_count)]
    with engine.scratch() as scratch, path.open("wb") as file:
        write = partial(_part, scratch, tables, outcome.trial_set.own_cell_columns, mark)
        for read in engine.each("hard-list", [partial(write, rows) for rows in (None, *parts)]):
            file.write(read())


def _whole_tests(outcome: SetOutcome, table: Artifact) -> list[Callable[[], Arrays]]:
    """A language's score is set against the others' on the same test, so part of a test would score differently."""
    assert outcome.hard
    tests, starts = outcome.trials.keying.tests, outcome.hard.starts
    parts = [partial(_listed_tests, table, tests, block) for block in range(table.block_count)]
    is_hard = outcome.engine.fold("hard-list", parts, or_)
    return [
        partial(_of_tests, outcome.tables, table, is_hard, starts[at : at + 2], at) for at in range(len(starts) - 1)
    ]


def _listed_tests(table: Artifact, tests: int, block: int) -> np.ndarray:
    return np.bincount(table.read("test", [block]), minlength=tests) > 0


def _of_tests(tables: Tables, table: Artifact, is_hard: np.ndarray, listed: np.ndarray, block: int) -> Arrays:
    pairs, labels, _ = tables
    chosen = is_hard[pairs.read("test", [block])] & (labels.read("label", [block]) != UNUSED)
    places = np.flatnonzero(chosen) + block * pairs.block_rows
    is_listed = np.isin(places, table.take("place", np.arange(*listed)))
    return rows_at(tables, places) | {"listed": np.where(is_listed, "yes", "no")}


def _part(
    scratch: Scratch,
    tables: Tables,
    cell_columns: Mapping[str, str],
    mark: str | None,
    make_rows: Callable[[], Arrays] | None,
) -> Reader:
    """With no rows to make, it is the header. Only a study's list has a last column, `mark`."""
    (_, labels, listing), rows = tables, make_rows() if make_rows else listed_rows(tables, None)
    trials = name_rows(tables, rows)
    if mark:
        speakers = {side: f"{side}_speaker" for side in SIDES if f"{side}_speaker" in listing}
        trials = trials.with_columns(
            **{name: listing.names(name).gather(rows[side]) for side, name in speakers.items()}
        )
        if carried := {name: cell for cell, name in cell_columns.items() if name not in trials}:
            cells = values_of(labels, "cell").select(**carried)
            trials = trials.with_columns(cells.select(pl.all().gather(rows["cell"])))
        name = next(name for extra in count() if (name := mark + "_" * extra) not in trials)  # the key's own stays
        trials = trials.with_columns(pl.Series(name, rows.get(mark, [])))
    return scratch.park(key_text(trials.sort("model", "test", maintain_order=True), header=not make_rows))
