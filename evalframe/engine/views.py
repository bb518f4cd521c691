"""Stored results as tables and as xarray objects with ids for coordinates."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from evalframe.engine.artifact import Artifact, Damaged, forget_loaded
from evalframe.engine.store import withdraw_damage
from evalframe.engine.trials import TARGET, UNUSED
from evalframe.errors import InputError

if TYPE_CHECKING:
    import xarray


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except Damaged as damage:
        with suppress(OSError):  # a reader may have no right to write
            withdraw_damage(Path(damage.folder))
        raise InputError(f"{damage.folder} is missing or damaged. Run the experiment again to repair it.") from damage
    finally:
        forget_loaded()


def named_trials(pairs: Artifact, labels: Artifact, listing: Artifact, places: np.ndarray) -> pl.DataFrame:
    """The stored trials at `places`, as the user's list spells them: model, test, name, side and label."""
    test = pairs.read("test")[places]
    return pl.DataFrame(
        {
            "model": pl.Series(pairs.ids("model_id")).gather(pairs.read("model")[places]),
            "test": pl.Series(pairs.ids("test_id")).gather(test),
            "name": pl.Series(listing.ids("test_name")).gather(test),
            "side": pl.Series(listing.ids("test_side")).gather(test),
            "label": labels.read("label")[places] == TARGET,
        }
    )


def scores_array(pairs: Artifact, labels: Artifact, listing: Artifact, scores: Artifact) -> "xarray.DataArray":
    import pandas as pd
    import xarray

    place = listing.read("place")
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
