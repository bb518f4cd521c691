"""Writing scores and keys. Tables have model, test, label and score, and the test's `name` and `side`."""

from pathlib import Path

import polars as pl

from evalframe.errors import InputError, some

# A list with a side column spells a test in two cells; any other keeps its own spelling.
_TEST = pl.when(pl.col("side") == "").then("name").otherwise("test").alias("test")


def write_kaldi(trials: pl.DataFrame, path: Path) -> None:
    _write_plain(trials.select("model", _TEST, "score"), path, " ", header=False)


def write_voxsrc(trials: pl.DataFrame, path: Path) -> None:
    _write_plain(trials.select("score", "model", _TEST), path, " ", header=False)


def write_nist(trials: pl.DataFrame, path: Path) -> None:
    """The system output of SRE16 and later."""
    _write_plain(trials.select(*_sided(trials, "modelid", "segmentid"), LLR="score"), path, "\t", header=True)


def write_key(trials: pl.DataFrame, path: Path) -> None:
    label = pl.when("label").then(pl.lit("target")).otherwise(pl.lit("nontarget"))
    trials.select(*_sided(trials, "model", "test"), label=label).write_csv(path, separator="\t")


def _sided(trials: pl.DataFrame, model: str, test: str) -> list[pl.Expr]:
    columns = [pl.col("model").alias(model), pl.col("name").alias(test)]
    return [*columns, pl.col("side")] if (trials["side"] != "").any() else columns


def _write_plain(table: pl.DataFrame, path: Path, separator: str, header: bool) -> None:
    """These formats have no quoting, so an id that holds the separator cannot be written."""
    for column in table.select(pl.col(pl.String)):
        ids = column.unique().sort()
        if len(broken := ids.filter(ids.str.contains(r"\s" if separator == " " else r"[\t\r\n]"))):
            raise InputError(f"This format cannot hold ids with white space: {some(broken.to_list())}.")
    table.write_csv(path, separator=separator, include_header=header, quote_style="never")


WRITERS = {"kaldi": write_kaldi, "voxsrc": write_voxsrc, "nist": write_nist}
