"""Seeded subsets of a training list."""

import hashlib
from typing import Self

import polars as pl
from pydantic import Field, model_validator

from evalframe.errors import InputError, counted
from evalframe.settings import Settings
from evalframe.stage import CLASS


class Subset(Settings):
    """The limits apply in this order. With one seed, a smaller subset lies within a larger one."""

    speakers: int | None = Field(None, ge=1)
    each: int | None = Field(None, ge=1)
    share: float | None = Field(None, gt=0, le=1)
    utterances: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not (self.speakers or self.each or self.share or self.utterances):
            raise ValueError("give speakers, each, share or utterances")
        return self

    def of(self, table: pl.DataFrame, per_model: bool) -> pl.DataFrame:
        """Some rows of a list, in its order. Of an enrolment, each model keeps its own part, and at least one."""
        group = "model" if per_model else pl.lit(0)
        for column in ["speaker"] * bool(self.speakers) + [CLASS] * bool(self.each and not per_model):
            if missing := table[column].null_count():
                raise InputError(f"a subset by speaker needs one for every utterance, and {missing:,} have none.")
        if self.speakers:
            speakers = self._lots(table["speaker"])
            if not per_model:
                _refuse_fewer(table["speaker"].n_unique(), self.speakers, "speaker")
            table = table.filter(pl.lit(speakers).rank("dense").over(group) <= self.speakers)
        table = table.with_columns(self._lots(table["utt"]).alias("#lot"))
        place = pl.col("#lot").rank("dense")
        if self.each:
            table = table.filter(place.over("model" if per_model else CLASS) <= self.each)
        if self.share:
            most = (self.share * pl.col("#lot").n_unique()).round(mode="half_away_from_zero").clip(1)
            table = table.filter((place <= most).over(group))
        if self.utterances:
            if not per_model:
                _refuse_fewer(table["utt"].n_unique(), self.utterances, "utterance")
            table = table.filter(place.over(group) <= self.utterances)
        return table.drop("#lot")

    def _lots(self, ids: pl.Series) -> pl.Series:
        """By the id alone, so that neither the list's order nor its other rows change the draw."""
        return pl.Series([hashlib.sha256(f"{self.seed} {one}".encode()).digest()[:16] for one in ids], dtype=pl.Binary)


def _refuse_fewer(found: int, wanted: int, noun: str) -> None:
    if found < wanted:
        raise InputError(f"a subset of {counted(wanted, noun)} cannot be drawn from {found:,}.")
