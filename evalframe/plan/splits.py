"""Further columns of a system's lists: the classes that a stage learns, and the parts of a split system."""

from collections.abc import Collection, Sequence
from pathlib import Path

import polars as pl

from evalframe.errors import InputError, counted, some, suggestion
from evalframe.experiment.schema import Protocol
from evalframe.formats.meta import Meta
from evalframe.plan.keys import as_part, split_column
from evalframe.plan.trial_set import TrialSet


def described(utts: pl.Series, column: str, path: Path | None, protocol: Protocol) -> pl.Series:
    """A column's value for each utterance, from the metadata, its list or the manifest; or null."""
    meta = Meta(protocol.meta, protocol.audio, None, protocol.ids, [path] if path else [])
    if not (known := meta.column_named(column)):
        raise InputError(f"Neither {path} nor the manifest has a column '{column}'. {suggestion(column, meta.columns)}")
    return meta.describe(utts, known).replace("", None).alias(column)


def models_in_parts(enrolment: pl.DataFrame, column: str, sets: Sequence[TrialSet]) -> pl.DataFrame:
    """A model's part is that of its trials."""
    parts = pl.concat(one.trials.by_model(split_column(one.key, column)) for one in sets)
    parts = parts.with_columns(as_part(parts["part"])).unique()
    if len(torn := parts.filter(pl.col("model").is_duplicated())["model"].unique().sort()):
        raise InputError(
            f"A system is split by {column}, so a model's trials must agree in it, and those of "
            f"{some(torn.to_list())} do not."
        )
    table = enrolment.join(parts, on="model", how="left", maintain_order="left")
    _refuse_unknown(table, "model", column, sets[0].key.file.path)
    return table


def utterances_in_parts(
    table: pl.DataFrame, column: str, path: Path | None, protocol: Protocol, unusable: Collection[str]
) -> pl.DataFrame:
    table = table.with_columns(part=as_part(described(table["utt"], column, path, protocol)))
    _refuse_unknown(table.filter(~pl.col("utt").is_in(list(unusable))), "utt", column, path)
    return table


def _refuse_unknown(table: pl.DataFrame, ids: str, column: str, path: Path | None) -> None:
    if len(unknown := table.filter(pl.col("part").fill_null("") == "")[ids].unique().sort()):
        raise InputError(
            f"{path}: a system is split by {column}, and none is known for {counted(len(unknown), 'id')}: "
            f"{some(unknown.to_list())}. Add that column to the list or the manifest."
        )
