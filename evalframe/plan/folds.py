"""Cross-validation of a language task on its enrolment list."""

from collections.abc import Callable

import numpy as np
import polars as pl

from evalframe.errors import InputError, some
from evalframe.experiment.schema import Protocol
from evalframe.plan.languages import list_meta, read_enrolment
from evalframe.plan.speakers import unit_of


def deal_folds(protocol: Protocol) -> pl.DataFrame:
    """Each `utt` with its `unit` and `fold`. Units are dealt out language by language, so that folds are alike."""
    enrolment = read_enrolment(protocol.enroll, list_meta(protocol), [protocol.fold_by])
    if "fold_by" in protocol.model_fields_set and enrolment[protocol.fold_by].is_null().all():
        raise InputError(f"fold_by: neither {protocol.enroll} nor the manifest has a column '{protocol.fold_by}'.")
    table = enrolment.select("utt", "language", unit_of(protocol.fold_by))
    units = table.group_by("unit").agg(pl.col("language").mode().min()).sort("unit")
    lots = pl.Series(np.random.default_rng(protocol.seed).permutation(len(units)))
    units = units.sort("language", lots).select("unit", fold=pl.int_range(pl.len()) % protocol.folds + 1)
    return table.join(units, on="unit").drop("language")


def in_folds(
    table: pl.DataFrame, folds: pl.DataFrame, column: str, recordings: Callable[[pl.Series], pl.Series]
) -> pl.DataFrame:
    """Any list with the `fold` for which each utterance must be left out, or null. Lists may spell it otherwise."""
    folds = folds.with_columns(recording=recordings(folds["utt"]))
    dealt, units = folds.drop_nulls("recording").unique(["recording", "fold"]), folds.unique("unit")
    if len(torn := dealt.filter(pl.col("recording").is_duplicated())["utt"].sort()):
        raise InputError(f"Some utterances of different folds are one recording: {some(torn.to_list())}. Keep one.")
    by_recording = pl.lit(recordings(table["utt"])).replace_strict(dealt["recording"], dealt["fold"], default=None)
    by_unit = unit_of(column).replace_strict(units["unit"], units["fold"], default=None)
    return table.with_columns(fold=pl.coalesce(by_recording, by_unit))
