"""Stored results as tables and as xarray objects with ids for coordinates."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from evalframe.engine.lists.trials import UNUSED, values_of
from evalframe.engine.storage.artifact import Artifact, Damaged, forget_loaded
from evalframe.engine.storage.locations import locate
from evalframe.engine.storage.store import withdraw_damage
from evalframe.errors import InputError
from evalframe.formats.declarations import TARGET
from evalframe.stage import Arrays

if TYPE_CHECKING:
    import xarray

LISTED_AT_ONCE = 1 << 22
MOST_PASSES = 16  # over the listing, or the time would grow with the square of its length

Tables = tuple[Artifact, Artifact, Artifact]  # a set's pairs, labels and listing


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except Damaged as damage:
        with suppress(OSError):  # a reader may have no right to write
            withdraw_damage(locate(damage.folder))
        raise InputError(f"{damage.folder} is missing or damaged. Run the experiment again to repair it.") from damage
    finally:
        forget_loaded()


def listed_places(listing: Artifact) -> Iterator[np.ndarray]:
    """The places of a set's trials in the order of the user's list, a stretch of it at a time."""
    if "place" in listing:  # run format 1
        yield listing.read("place")
        return
    blocks = range(listing.block_count)
    last = max(int(listing.read("line", [block]).max()) for block in blocks)
    step = max(LISTED_AT_ONCE * last // listing.rows, LISTED_AT_ONCE, -(-last // MOST_PASSES))
    for start in range(0, last, step):
        places, lines = [], []
        for block in blocks:
            line = listing.read("line", [block])
            chosen = np.flatnonzero((line > start) & (line <= min(start + step, last)))
            places.append(chosen + block * listing.block_rows)
            lines.append(line[chosen])
        ordered = np.concatenate(places)[np.concatenate(lines).argsort()]
        yield from np.array_split(ordered, len(ordered) // LISTED_AT_ONCE + 1)


def trial_columns(tables: Tables) -> dict[str, Artifact]:
    """The columns that tell which trial a row is, and the table of each."""
    return {name: table for table in tables for name in table.array_names if name not in ("line", "place", "variant")}


def rows_at(tables: Tables, places: np.ndarray) -> Arrays:
    return {name: table.take(name, places) for name, table in trial_columns(tables).items()}


def name_rows(tables: Tables, rows: Mapping[str, np.ndarray]) -> pl.DataFrame:
    """Trials as the user's list spells them: model, test, #name, label, and any side and record."""
    pairs, _, listing = tables
    tests, test = pairs.names("test_id"), rows["test"]
    table = pl.DataFrame(
        {
            "model": pairs.names("model_id").gather(rows["model"]),
            "test": tests.gather(test),
            "#name": (listing.names("test_name") if "test_name" in listing else tests).gather(test),
            "label": pl.Series(rows["label"]).replace(UNUSED, None) == TARGET,
        }
    )
    if "test_side" in listing and ((sides := listing.names("test_side")) != "").any():
        table = table.with_columns(side=sides.gather(test))
    if "record" in listing:
        record = values_of(listing, "record").select(pl.all().gather(rows["record"]))
        table = table.with_columns(record.select(pl.exclude(table.columns)))
    return table


def listed_rows(tables: Tables, listed: Artifact | None, blocks: list[int] | None = None) -> Arrays:
    """Some blocks of a hard list, or all, without its scores. An empty list has no table."""
    if not listed:
        return rows_at(tables, none := np.empty(0, np.int64)) | {"hard_for": none}
    return {name: listed.read(name, blocks) for name in [*trial_columns(tables), "hard_for"]}


def hard_table(tables: Tables, listed: Artifact | None) -> pl.DataFrame:
    rows = listed_rows(tables, listed)
    trials = name_rows(tables, rows).select("model", "test", target="label")
    return trials.with_columns(hard_for=rows["hard_for"].astype(np.int64)).sort("model", "test", maintain_order=True)


def per_id_table(pairs: Artifact, side: str, systems: Mapping[str, Artifact]) -> pl.DataFrame:
    """A row for each model, or test, of a set: its trials, its targets, and each system's EER or null."""
    counts = next(iter(systems.values())).read("counts")
    columns = {
        side: pairs.names(f"{side}_id"),
        "trials": counts.sum(axis=1, dtype=np.int64),
        "targets": counts[:, TARGET].astype(np.int64),
    }
    eers = {name: pl.Series(one.read("eer"), nan_to_null=True) for name, one in systems.items()}
    return pl.DataFrame(columns | eers).filter(pl.col("trials") > 0).sort(side)


def scores_array(pairs: Artifact, labels: Artifact, listing: Artifact, scores: Artifact) -> "xarray.DataArray":
    import pandas as pd
    import xarray

    place = np.concatenate(list(listed_places(listing)))
    index = pd.MultiIndex(
        levels=[pairs.ids("model_id"), pairs.ids("test_id")],
        codes=[pairs.read("model")[place], pairs.read("test")[place]],
        names=["model", "test"],
    )
    coordinates = xarray.Coordinates.from_pandas_multiindex(index.remove_unused_levels(), "trial")
    array = xarray.DataArray(scores.read("score")[place], coordinates, ["trial"], name="score")
    label = labels.read("label")[place]
    return array if label[0] == UNUSED else array.assign_coords(target=("trial", label == TARGET))


def vectors_array(table: Artifact) -> "xarray.DataArray":
    """Lazy, with one Dask chunk per stored block, each checked as it is read."""
    import dask
    import dask.array
    import xarray

    shapes = [tuple(record["arrays"]["vectors"]["shape"]) for record in table.manifest["blocks"]]
    blocks = [
        dask.array.from_delayed(dask.delayed(_vectors_block)(table, block), shape, np.float32)
        for block, shape in enumerate(shapes)
    ]
    coordinates = {"utt": table.ids("utt")}
    return xarray.DataArray(dask.array.concatenate(blocks), coordinates, ["utt", "dimension"], name="vectors")


def _vectors_block(table: Artifact, block: int) -> np.ndarray:
    try:
        return table.read("vectors", [block])
    except Damaged:
        with reading():
            raise
