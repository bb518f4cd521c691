"""Training speech from several sources as one table."""

from collections.abc import Sequence

import polars as pl

MAX_DEPTH = 64
PLACE = pl.concat_str("path", *(pl.col(name).fill_null("") for name in ("side", "start")), separator=":")


def apart_from(speech: Sequence[pl.DataFrame], evaluated: Sequence[pl.DataFrame], unit: str) -> pl.DataFrame:
    """Each recording once, under an id of its own, unless it or its value of `unit` is evaluated."""
    tested = pl.concat(evaluated, how="diagonal")
    table = pl.concat([tested.clear(), *speech], how="diagonal").drop_nulls("path")
    table = table.sort(pl.col(unit).is_null(), maintain_order=True).filter(PLACE.is_first_distinct())
    is_tested = pl.col(unit).str.to_lowercase().is_in(tested[unit].str.to_lowercase().implode()).fill_null(False)
    table = table.filter(~is_tested, ~PLACE.is_in(tested.select(PLACE).to_series().implode()))
    is_taken = pl.col("utt").is_duplicated() | pl.col("utt").is_in(tested["utt"].implode())
    # No more of the path than it takes, since ids decide the draws, and those must not depend on where a corpus lies.
    for depth in range(2, MAX_DEPTH):
        if not table.select(is_taken.any()).item():
            break
        tail = PLACE.str.strip_chars_end(":").str.split("/").list.tail(depth).list.join("/")
        table = table.with_columns(utt=pl.when(is_taken).then(tail).otherwise("utt"))
    return table.sort("utt")
