"""Writing scores and keys. Tables have model, test, label and score, the test's `#name`, and any side and record."""

import io
import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from evalframe.errors import InputError, counted, some
from evalframe.formats.declarations import FORMATS, MATRICES
from evalframe.formats.ids import FOLDERS, recording
from evalframe.formats.matrices import log_posteriors

SRE_RECORDS = {name: one.columns.split() for one in FORMATS if "mcond" in one.columns for name in one.names.split()[1:]}
# Of two layouts the later counts, which is the submission's.
LRE_RECORDS = {name: one.columns.split() for one in FORMATS if one.of_languages for name in one.names.split()}
RECORDS = SRE_RECORDS | LRE_RECORDS
PLAIN = {"kaldi": ["model", "test", "score"], "voxsrc": ["score", "model", "test"]}
SCORE_FORMATS = (*PLAIN, "nist", *RECORDS, *MATRICES, "parquet")
POSTERIOR_SLACK = 1e-3


def write_scores(stretches: Iterable[pl.DataFrame], format: str, path: Path, ratios: bool = False) -> None:
    """`ratios` are those of each language against the others, which a matrix holds as log-likelihoods."""
    if format in MATRICES:
        matrix = _as_matrix(stretches)
        (_as_likelihoods(matrix) if ratios else matrix).write_csv(path, separator="\t", quote_style="never")
        return
    if format == "parquet":
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            parts = []
            for number, trials in enumerate(stretches):
                parts.append(Path(folder, str(number)))
                _as_table(trials).write_parquet(parts[-1])
            pl.scan_parquet(parts, glob=False).sink_parquet(path)
        return
    with path.open("wb") as file:
        for trials in stretches:
            table, separator = _as_lines(trials, format), "\t" if format == "nist" else " "
            _refuse_separators(table, separator)
            table.write_csv(
                file, separator=separator, include_header=format == "nist" and not file.tell(), quote_style="never"
            )


def _as_lines(trials: pl.DataFrame, format: str) -> pl.DataFrame:
    if format == "nist":  # the system output of SRE16 and later
        return trials.select(*_sided(trials, "modelid", "segmentid"), LLR="score")
    if format in PLAIN:
        return trials.with_columns(test=_test_in_one_cell(trials)).select(PLAIN[format])
    decision = pl.when("decision").then(pl.lit("t")).otherwise(pl.lit("f"))
    if format in LRE_RECORDS:
        return trials.with_columns(test=_test_in_one_cell(trials), decision=decision).select(RECORDS[format])
    if "gender" not in trials or not (sex := trials["gender"].str.to_lowercase()).is_in(
        ["m", "f", "male", "female"]
    ).all(ignore_nulls=False):
        raise InputError("NIST's records give each trial's sex, so the trial list needs a gender column of m and f.")
    side = trials["test"].str.extract(r":(\w{1,2})$").fill_null("a")
    if "side" not in RECORDS[format] and (side != "a").any():
        raise InputError(f"The records of {format} have no side, and this list has several. Use sre06.")
    segment = recording(trials["test"]).str.replace(FOLDERS, "")
    return trials.with_columns(gender=sex.str.head(1), test=segment, side=side, decision=decision).select(
        RECORDS[format]
    )


def _test_in_one_cell(trials: pl.DataFrame) -> pl.Expr:
    """A list with a side column spells a test in two cells; any other keeps its own spelling."""
    return pl.when(pl.col("side") == "").then("#name").otherwise("test") if "side" in trials else pl.col("#name")


def _as_matrix(stretches: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Tests in the list's order, and models by name. A test's trials may lie in several stretches."""
    parts = []
    for trials in stretches:
        cells = trials.select("model", "score", segmentid=_test_in_one_cell(trials))
        _refuse_separators(cells, "\t")
        parts.append(cells.pivot("model", index="segmentid", values="score"))
    rows = pl.concat(parts, how="diagonal").group_by("segmentid", maintain_order=True)
    matrix = rows.agg(pl.all().drop_nulls().first())
    tests, models = matrix["segmentid"], sorted(matrix.columns[1:])
    if len(models) < 2:
        raise InputError("A matrix needs two models or more. Use kaldi or nist.")
    if gaps := sum(matrix.null_count().row(0)):
        lacking = [f"{model} {test}" for model in models for test in tests.filter(matrix[model].is_null()).head(9)]
        raise InputError(
            f"A matrix has each test's score on every model, and the list lacks {counted(gaps, 'trial')}, such as "
            f"{some(lacking[:9])}. Use kaldi or nist."
        )
    return pl.DataFrame([tests, *(matrix[model] for model in models)])


def _as_likelihoods(matrix: pl.DataFrame) -> pl.DataFrame:
    """The log posteriors under equal priors, which differ from log-likelihoods only by a constant for each test."""
    tests, ratios = matrix["segmentid"], matrix.drop("segmentid")
    logs = log_posteriors(ratios.to_numpy().astype(np.float64))
    if (astray := abs(np.exp(logs).sum(axis=1) - 1) > POSTERIOR_SLACK).any():
        logging.getLogger("evalframe").warning(
            "For %s, such as %s, no likelihoods of these %d languages give the stored ratios, so the matrix will "
            "score differently. To keep the ratios, use kaldi or nist.",
            counted(int(astray.sum()), "test"),
            tests.filter(astray)[0],
            ratios.width,
        )
    return pl.DataFrame(logs, ratios.columns, orient="row").insert_column(0, tests)


def _as_table(trials: pl.DataFrame) -> pl.DataFrame:
    """All that is known of each trial, under names that `eval` and `run` read."""
    label = pl.when("label").then(pl.lit("target")).otherwise(pl.lit("nontarget"))
    labelled = [label.alias("label")] if not trials["label"].has_nulls() else []
    return trials.select(
        *_sided(trials, "model", "test"), *labelled, pl.exclude("model", "test", "#name", "side", "label")
    )


def key_text(trials: pl.DataFrame, header: bool) -> bytes:
    _as_table(trials).write_csv(text := io.BytesIO(), separator="\t", include_header=header)
    return text.getvalue()


def write_figures(table: pl.DataFrame, path: Path) -> None:
    """For spreadsheets, which would run a cell that starts like a formula. A .csv file has all its text quoted."""
    formula = r"^([=+\-@\t\r])"
    table.columns = pl.Series(table.columns).str.replace(formula, "'$1").to_list()
    table = table.with_columns(pl.col(pl.String).str.replace(formula, "'$1"))
    if path.suffix == ".csv":
        table.write_csv(path, quote_style="non_numeric")
    else:
        table.write_csv(path, separator="\t")


def _sided(trials: pl.DataFrame, model: str, test: str) -> list[pl.Expr]:
    columns = [pl.col("model").alias(model), pl.col("#name").alias(test)]
    return [*columns, pl.col("side")] if "side" in trials else columns


def _refuse_separators(table: pl.DataFrame, separator: str) -> None:
    """These formats have no quoting, so an id that holds the separator cannot be written."""
    for column in table.select(pl.col(pl.String)):
        ids = column.unique()
        if len(broken := ids.filter(ids.str.contains(r"\s" if separator == " " else r"[\t\r\n]"))):
            raise InputError(f"This format cannot hold ids with white space: {some(broken.sort().to_list())}.")
