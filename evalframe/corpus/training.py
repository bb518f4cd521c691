"""Training speech from several sources as one table."""

import logging
from collections.abc import Sequence

import polars as pl

from evalframe.errors import counted

log = logging.getLogger("evalframe")

MAX_DEPTH = 64
# A mono file has the side a, whether or not a list says so. `file` is the path with its links resolved.
TRACK = pl.concat_str("file", pl.col("side").fill_null("a").replace({"x": "a", "1": "a", "2": "b"}), separator=":")
PLACE = pl.concat_str(TRACK, pl.col("start").fill_null(""), separator=":")
# What of a file is evaluated with any cut of it. Its two sides are two speakers, but one call.
EXTENT = {"speaker": TRACK, "call": pl.col("file")}


def apart_from(speech: Sequence[pl.DataFrame], evaluated: Sequence[pl.DataFrame], unit: str) -> pl.DataFrame:
    """Each recording once, under an id of its own, unless it or its value of `unit` is evaluated."""
    tested = pl.concat(evaluated, how="diagonal")
    offered = pl.concat([tested.clear(), *speech], how="diagonal").drop_nulls("path")
    # A source that holds an evaluated recording shows what it calls that speaker or call.
    aliases = offered.filter(_overlaps(tested, unit))
    table = offered.filter(~_overlaps(pl.concat([tested, aliases], how="diagonal"), unit))
    if count := len(offered) - len(table):
        log.info("Kept %s of evaluated %ss from training.", counted(count, "recording"), unit)
    table = table.sort(pl.col(unit).is_null(), maintain_order=True).filter(PLACE.is_first_distinct())
    is_taken = pl.col("utt").is_duplicated() | pl.col("utt").is_in(tested["utt"].implode())
    spelled = pl.concat_str("path", *(pl.col(name).fill_null("") for name in ("side", "start")), separator=":")
    # No more of the path than it takes, since ids decide the draws, and those must not depend on where a corpus lies.
    for depth in range(2, MAX_DEPTH):
        if not table.select(is_taken.any()).item():
            break
        tail = spelled.str.strip_chars_end(":").str.split("/").list.tail(depth).list.join("/")
        table = table.with_columns(utt=pl.when(is_taken).then(tail).otherwise("utt"))
    return table.sort("utt")


def _overlaps(others: pl.DataFrame, unit: str) -> pl.Expr:
    marks = EXTENT[unit], pl.col(unit).str.to_lowercase()
    return pl.any_horizontal(mark.is_in(others.select(mark).to_series().implode()).fill_null(False) for mark in marks)
