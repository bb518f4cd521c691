"""A run's figures as an xarray dataset, with a dimension for each axis of its sweep."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import xarray

from evalframe.errors import InputError
from evalframe.metrics.figures import FIGURES, GROUPED_FIGURES
from evalframe.metrics.languages import LANGUAGE_FIGURES
from evalframe.sweep.axes import SAMPLE, as_text, is_numeric

MAX_CELLS = 2_000_000


def figures_dataset(entries: Sequence[Mapping[str, Any]], axes: Sequence[Mapping[str, Any]]) -> xarray.Dataset:
    """A system is constant along an axis that does not change it. A point that failed is NaN."""
    axes = [axis for axis in axes if any(axis["name"] in entry.get("places", ()) for entry in entries)]
    systems, sets = (list(dict.fromkeys(entry[key] or "" for entry in entries)) for key in ("name", "set"))
    coordinates: dict[str, Any] = {"system": systems, "set": sets}
    dimensions = ["system", "set", *(axis["name"] for axis in axes)]
    shape = [len(systems), len(sets), *(len(axis["rows"]) for axis in axes)]
    if prod(shape) > MAX_CELLS:
        raise InputError(
            f"All axes together have {prod(shape):,} cells. Name one system, as in to_xarray({systems[0]!r})."
        )
    for axis in axes:
        name, rows = axis["name"], axis["rows"]
        for key, column in zip(axis["keys"], zip(*rows, strict=True), strict=True):
            coordinates[key] = name, _values(column)
        if name == SAMPLE:
            coordinates[name] = np.arange(len(rows))
        elif name not in coordinates:  # linked keys, which may all take one value
            is_one = all(one == row[0] for row in rows for one in row)
            coordinates[name] = _values([row[0] if is_one else ", ".join(map(as_text, row)) for row in rows])

    names = [*FIGURES, *GROUPED_FIGURES, *LANGUAGE_FIGURES, "dropped", *["training_seconds"] * bool(axes)]
    figures = np.full((*shape, len(names)), np.nan)
    flags = {name: np.zeros(shape, bool) for name in ("chosen", "optimistic") if axes}
    for entry in entries:
        own = (entry.get("places", {}).get(axis["name"], slice(None)) for axis in axes)
        place = (systems.index(entry["name"]), sets.index(entry["set"] or ""), *own)
        figures[place] = np.array([entry.get(name) for name in names], float)
        for name, flag in flags.items():
            flag[place] = entry.get(name, False)
    variables = dict(zip(names, np.moveaxis(figures, -1, 0), strict=True)) | flags
    return xarray.Dataset({name: (dimensions, values) for name, values in variables.items()}, coordinates)


def _values(column: Sequence[Any]) -> list[Any]:
    is_plain = is_numeric(column) or all(isinstance(one, bool) for one in column)
    return list(column if is_plain else map(as_text, column))
