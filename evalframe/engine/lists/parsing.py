"""Reading a trial file block by block. Each block's ids become numbers into a dictionary of its own."""

from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from evalframe.engine.storage.scratch import Held, HeldLookup, Scratch
from evalframe.engine.work.regrouping import condensed
from evalframe.engine.work.shapes import Engine
from evalframe.errors import InputError
from evalframe.formats.ids import with_side
from evalframe.formats.limits import check_trials
from evalframe.formats.numbering import factorize
from evalframe.formats.tables import LINE, BadRows, RowFault
from evalframe.plan.keys import JOINER, MAX_CELLS, Selection

MAX_IDS = 20_000_000
LIMITS = {"model": MAX_IDS, "test": MAX_IDS, "variant": 1 << 14, "cell": MAX_CELLS, "record": 1 << 20}
SPLIT_REMEDY = "Split it into several lists, and evaluate each."
WHAT_IS_LIMITED = {
    "variant": "values of the columns that are part of a trial. Select some with --where, or split the list.",
    "cell": "combinations of the columns to report or equalize by. Take fewer, or name conditions for ranges.",
}
RECURRENCE_SAMPLE = 64


@dataclass(frozen=True)
class Part:
    """A block's `line`, its value columns, and for each dimension its codes into the dictionary `name.rest`.

    Where ids are known already, `name.numbers` has each row's number or -1, and only the latter rows have codes.
    """

    lines: int
    rows: int = 0
    held: Held = field(default_factory=lambda: Held({}))
    left_out: Mapping[str, int] = field(default_factory=dict)
    fault: RowFault | None = None


@dataclass(frozen=True)
class Parsed:
    """`values` has each dimension's distinct values that have no number yet, its columns joined."""

    selection: Selection
    parts: Sequence[Part]
    values: Mapping[str, pl.Series]

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def lines_before(self) -> list[int]:
        return np.cumsum([0, *(part.lines for part in self.parts)]).tolist()

    @property
    def left_out(self) -> dict[str, int]:
        return dict(sorted(sum((Counter(part.left_out) for part in self.parts), Counter()).items()))

    def table(self, dimension: str) -> pl.DataFrame:
        return split_values(self.values[dimension], self.selection.dimensions[dimension])


def split_values(values: pl.Series, names: Sequence[str]) -> pl.DataFrame:
    if len(names) == 1:
        table = values.alias(names[0]).to_frame()
    else:
        table = values.str.splitn(JOINER, len(names)).struct.rename_fields(list(names)).struct.unnest()
    return table.select(column.replace("", None) if (column == "").any() else column for column in table)


def ids_of(values: pl.Series, dimension: str, selection: Selection) -> pl.Series:
    """The model, test or variant that each value stands for."""
    if dimension == "variant":
        return values
    table = split_values(values, selection.dimensions[dimension])
    return table["model"] if dimension == "model" else table.select(with_side(table, "test")).to_series()


def parse(
    engine: Engine, scratch: Scratch, selection: Selection, known: Mapping[str, pl.Series] | None = None
) -> Parsed:
    """Ids that a column spells exactly as they are `known` get their numbers at once."""
    lookups = {
        name: HeldLookup.of(scratch, ids) for name, ids in (known or {}).items() if len(selection.dimensions[name]) == 1
    }
    blocks = list(selection.file.blocks(scratch.park, engine.scheduler.worker_memory))
    if len(blocks) > 1 and selection.compared_columns:
        # Whether a column compares as numbers must not depend on the block.
        texts = engine.each("typing", [partial(_text_columns, selection, block) for block in blocks])
        selection = selection.with_text_columns(dict(ChainMap(*texts)))
    parts = [partial(_parse, scratch, selection, lookups, block) for block in blocks]
    parsed = condensed(engine, "reading", parts, _merge, _without_repeats)
    check_trials(selection.file.path, parsed.lines_before[-1])
    placed = zip(parsed.parts, parsed.lines_before, strict=False)
    if faults := [part.fault.moved(lines) for part, lines in placed if part.fault]:
        raise BadRows(reduce(RowFault.with_more, (one for one in faults if one.fault == faults[0].fault)))
    return parsed


def _text_columns(selection: Selection, block: Any) -> dict[str, str]:
    try:
        return selection.text_columns(selection.file.fetch(block)[0]())
    except BadRows:  # the next pass reports them
        return {}


def _parse(scratch: Scratch, selection: Selection, known: Mapping[str, HeldLookup], block: Any) -> Parsed:
    rows, lines = selection.file.fetch(block)
    try:
        table, left_out = selection.select(rows())
    except BadRows as error:
        return Parsed(selection, [Part(lines, fault=error.fault)], {})
    content: dict[str, Any] = {"line": table[LINE].to_numpy()}
    content |= {name: table[column].to_numpy() for name, column in selection.values.items()}
    values = {}
    for dimension, names in selection.dimensions.items():
        cells = [pl.col(name).cast(pl.String).fill_null("") for name in names]
        joined = table.select(pl.concat_str(cells, separator=JOINER) if len(names) > 1 else cells[0]).to_series()
        if dimension in known:
            numbers = content[f"{dimension}.numbers"] = known[dimension].places(joined)
            joined = joined.filter(numbers < 0) + ""  # a copy, which frees the block's text
        distinct, content[dimension] = factorize(joined.alias("id"))
        values[dimension] = content[f"{dimension}.rest"] = distinct
    return _within_limits(Parsed(selection, [Part(lines, len(table), scratch.hold(content), left_out)], values))


def _merge(first: Parsed, second: Parsed) -> Parsed:
    values = {}
    for name in first.values.keys() & second.values.keys():
        values[name] = pl.concat([first.values[name], second.values[name]])
        # Where few ids recur, removing repeats at every level of the tree would only cost time. A dictionary
        # is in the order of its hashes, so those of two blocks start alike if they share ids.
        recur = (
            first.values[name]
            .head(RECURRENCE_SAMPLE**2)
            .is_in(second.values[name].head(RECURRENCE_SAMPLE).implode())
            .sum()
        )
        if 8 * recur > RECURRENCE_SAMPLE or len(values[name]) > LIMITS[name]:
            values[name] = factorize(values[name])[0]
    return _within_limits(replace(first, parts=[*first.parts, *second.parts], values=values))


def _without_repeats(parsed: Parsed) -> Parsed:
    if len(parsed.parts) == 1:
        return parsed
    return replace(parsed, values={name: factorize(one)[0] for name, one in parsed.values.items()})


def _within_limits(parsed: Parsed) -> Parsed:
    for dimension, values in parsed.values.items():
        if len(values) > LIMITS[dimension]:
            columns = ", ".join(parsed.selection.dimensions[dimension])
            what = WHAT_IS_LIMITED.get(dimension, f"distinct values of {columns}. {SPLIT_REMEDY}")
            raise InputError(f"{parsed.selection.file.path} is past the limit of {LIMITS[dimension]:,} {what}")
    return parsed
