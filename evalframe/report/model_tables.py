"""Each model's own EER, in tables whose size does not grow with the number of models."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import polars as pl

from evalframe.errors import counted
from evalframe.formats.declarations import TARGET
from evalframe.report.cells import Row, Table, count, percent, shaded, system_columns

BAND_ENDS = (0, 1, 2, 5, 10, 20, 50, 100)  # in %; a band holds its upper end
WORST_SHOWN = 20


def model_tables(ids: pl.Series, counts: np.ndarray, eers: Mapping[str, np.ndarray], file: str) -> list[Table]:
    """From the trials (model, class), and each system's EERs, which are NaN for a model that lacks a class."""
    places = np.flatnonzero(counts.all(axis=1))
    if not len(places):
        return []
    return [_spread_table(places, eers), _worst_table(ids, counts, places, eers, file)]


def _spread_table(places: np.ndarray, eers: Mapping[str, np.ndarray]) -> Table:
    rows: list[Row] = []
    for name, own in eers.items():
        own = own[places]
        # An EER of exactly 10% may be stored a rounding error above it.
        bands = np.diff([0, *(np.count_nonzero(own <= end / 100 * (1 + 1e-6)) for end in BAND_ENDS)]).tolist()
        rows.append([name, percent(float(np.median(own))), *(shaded(count(one), one, len(own)) for one in bands)])
    header = ["system", "median EER %", "0%", *(f"{low}-{high}%" for low, high in pairwise(BAND_ENDS))]
    title = f"{counted(len(places), 'model')} with both classes, counted by their own EER"
    return Table("model-eers", title, header, rows, 1, ["A band includes its upper end."])


def _worst_table(
    ids: pl.Series, counts: np.ndarray, places: np.ndarray, eers: Mapping[str, np.ndarray], file: str
) -> Table:
    means = sum(own[places].astype(np.float64) for own in eers.values()) / len(eers)
    models = pl.DataFrame({"mean": means, "trials": counts[places].sum(axis=1), "place": places})
    descending = [True, True, False]
    worst = models.lazy().sort(models.columns, descending=descending).head(WORST_SHOWN).collect()
    most = max(float(own[worst["place"].to_numpy()].max()) for own in eers.values())
    rows = [
        [
            ids[place],
            count(trials),
            count(int(counts[place, TARGET])),
            *(shaded(percent(eer), eer, most) for eer in (float(own[place]) for own in eers.values())),
        ]
        for _, trials, place in worst.rows()
    ]
    headings, key = system_columns(list(eers))
    notes = [f"These are {len(rows)} of {len(places):,} models. {file} has all."] * (len(rows) < len(places))
    notes += ["They are ranked by the mean over the systems."] * (len(eers) > 1) + key
    header = ["model", "trials", "targets", *headings]
    return Table("worst-models", "EER % of the worst models", header, rows, 1, notes)
