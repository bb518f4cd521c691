"""Whose speech each model and test is, for resampling and for folds."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl

from evalframe.formats.ids import gather_found
from evalframe.formats.meta import Meta
from evalframe.metrics.intervals import Units


def named_speakers(
    ids: Mapping[str, pl.Series],
    listed: Mapping[str, pl.Series],
    meta: Meta,
    target_partners: Callable[[], Mapping[str, np.ndarray]] | None,
) -> dict[str, pl.Series]:
    """Speakers `listed` in the key come first, and a target trial passes a speaker on to its other side.

    Languages have no such partners, and their models no speaker.
    """
    speakers = {side: meta.describe(own, "speaker", side) for side, own in ids.items()}
    speakers |= {side: own.replace("", None).fill_null(speakers[side]) for side, own in listed.items()}
    if not target_partners:
        return speakers | {"model": speakers["model"].clear(len(ids["model"]))}
    if 0 < sum(one.null_count() for one in speakers.values()) < sum(map(len, speakers.values())):
        partners = target_partners()
        for side, other in (("model", "test"), ("test", "model")):
            speakers[side] = speakers[side].fill_null(gather_found(speakers[other], partners[side]))
    return speakers


def speaker_units(speakers: Mapping[str, pl.Series], present: Mapping[str, np.ndarray]) -> tuple[Units, dict[str, Any]]:
    """The units of the `present` models and tests, and what to say of them.

    A model of no known speaker is a unit of its own, and such a test belongs to none.
    """
    speakers = {side: own.filter(present[side]) for side, own in speakers.items()}
    ranks = (
        pl.concat([one.alias("speaker") for one in speakers.values()])
        .rank("dense")
        .fill_null(0)
        .to_numpy()
        .astype(np.int32)
        - 1
    )
    model, test = np.split(ranks, [len(speakers["model"])])
    known, nameless = int(ranks.max()) + 1, np.count_nonzero(model < 0)
    model[model < 0] = known + np.arange(nameless)
    count = known + int(nameless)
    numbers = {side: np.full(len(own), count, np.int32) for side, own in present.items()}
    numbers["model"][present["model"]], numbers["test"][present["test"]] = model, np.where(test < 0, count, test)
    about = {
        "unit": "model" if nameless == len(model) else "speaker",
        "units": count,
        "models_without_speaker": int(nameless),
        "tests_without_speaker": int(np.count_nonzero(test < 0)),
    }
    return Units(numbers["model"], numbers["test"], count), about


def unit_of(column: str) -> pl.Expr:
    """What is resampled, or dealt to a fold, as a whole. An utterance with no value is a unit of its own."""
    return pl.coalesce("=" + pl.col(column).str.to_lowercase(), "#" + pl.col("utt")).alias("unit")


def units_of_tests(
    ids: Mapping[str, pl.Series], speakers: pl.Series, present: Mapping[str, np.ndarray]
) -> tuple[Units, dict[str, Any]]:
    """For languages, whose models belong to no speaker. A test of no known speaker is a unit of its own."""
    table = pl.DataFrame({"utt": ids["test"], "speaker": speakers})
    table = table.filter(present["test"])
    ranks = table.select(unit_of("speaker").rank("dense")).to_series().to_numpy().astype(np.int32) - 1
    count, nameless = int(ranks.max()) + 1, table["speaker"].null_count()
    model, test = (np.full(len(own), count, np.int32) for own in (ids["model"], ids["test"]))
    test[present["test"]] = ranks
    about = {"unit": "test" if nameless == len(table) else "speaker", "units": count}
    return Units(model, test, count), about | {"models_without_speaker": 0, "tests_without_speaker": nameless}
