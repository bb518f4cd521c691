"""`analyze_answers`: listeners' accuracy, overall and broken down."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from evalframe.errors import InputError, counted, some
from evalframe.experiment.schema import FileFormat
from evalframe.formats.answers import read_answers
from evalframe.formats.files import replacing
from evalframe.formats.ids import folded
from evalframe.formats.scores import write_figures
from evalframe.listening.database import is_database, stored_answers
from evalframe.listening.inputs import File, protocol_of
from evalframe.listening.intervals import accuracy_interval
from evalframe.listening.labelling import labelled, with_conditions
from evalframe.listening.text import analysis_text
from evalframe.metrics.intervals import LEVEL
from evalframe.plan.conditions import MAX_CONDITIONS
from evalframe.settings import validate
from evalframe.version import __version__

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Analysis:
    """`results` is what `--json` prints, and `answers` has a row for each answer that counted."""

    results: dict[str, Any]
    answers: pl.DataFrame

    def __repr__(self) -> str:
        return analysis_text(self.results)


def analyze_answers(
    answers: File,
    *,
    key: File | None = None,
    by: str | Sequence[str] = (),
    same: str | Sequence[str] = (),
    where: str | None = None,
    meta: File | Sequence[File] = (),
    audio: File | None = None,
    enroll: File | None = None,
    ids: str | None = None,
    columns: Any = None,
    key_format: str | None = None,
    key_columns: Any = None,
    export: File | None = None,
) -> Analysis:
    """The accuracy in a listening test's SQLite file, or in a table of answers.

    `by` names columns to report by, and `same` columns in which a pair's two recordings agree or not.
    """
    path = Path(answers).expanduser()
    given: dict[str, Any] = {"by": by, "where": where, "meta": meta, "audio": audio, "enroll": enroll, "ids": ids}
    protocol = protocol_of(key, format=key_format, columns=key_columns, **given)
    columns = validate(FileFormat, {"columns": columns}).columns
    read = labelled(stored_answers(path) if is_database(path) else read_answers(path, columns), protocol)
    rows, conditions, notes = with_conditions(read, protocol, [same] if isinstance(same, str) else same)
    results = _results(rows, conditions)
    results["warnings"] = [*read.notes, *notes, *_doubts(path, rows)]
    for warning in results["warnings"]:
        log.warning("%s", warning)
    rows = rows.select(name for name in rows.columns if not name.startswith("#"))
    if export:
        inputs = [path, protocol.trials, protocol.audio, protocol.enroll, *protocol.meta]
        with replacing(_free_to_write(Path(export).expanduser(), inputs)) as temporary:
            write_figures(rows, temporary)
    return Analysis(results, rows)


def _free_to_write(path: Path, inputs: Sequence[File | None]) -> Path:
    if path.exists() and (is_database(path) or any(path.samefile(one) for one in inputs if one)):
        raise InputError(f"{path} is one of the inputs, or a database. Choose another file to write.")
    if path.suffix not in (".tsv", ".csv", ".txt"):
        raise InputError(f"Answers are written as text. End the name of {path} in .tsv or .csv.")
    return path


def _doubts(path: Path, rows: pl.DataFrame) -> Iterator[str]:
    pairs = rows.select(pair=pl.col("model") + " " + pl.col("test")).unique(maintain_order=True)
    if len(alike := pairs.filter(folded(pl.col("pair")).is_duplicated())["pair"]):
        yield f"{path}: these count as different pairs, so spell them alike if they are not: {some(alike.to_list())}."
    if "listener" not in rows:
        yield f"{path} names no listeners, so the answers are taken for one's. If not, the intervals are too narrow."
    elif again := len(rows) - rows.select(folded(pl.col("listener")), "model", "test").n_unique():
        yield f"{path}: a listener met a pair again in {counted(again, 'answer')}. All of them count."


def _results(rows: pl.DataFrame, conditions: Mapping[str, pl.Series]) -> dict[str, Any]:
    names = rows["listener"] if "listener" in rows else pl.repeat("", len(rows), eager=True)
    table = rows.select(
        "label",
        correct=(pl.col("answer") == "same") == (pl.col("label") == "target"),
        listener=folded(pl.lit(names)).rank("dense").cast(pl.Int64),
        pair=pl.struct("model", "test").rank("dense").cast(pl.Int64),
    )

    def by_label(part: pl.DataFrame) -> dict[str, Any]:
        own = {label: part.filter(label=label) for label in ("target", "nontarget")}
        return {"all": _figures(part)} | {label: _figures(one) if len(one) else None for label, one in own.items()}

    return {
        "overall": by_label(table),
        "conditions": [
            {"column": column, "value": value, **by_label(part)}
            for column, values in conditions.items()
            for value, part in _groups(table, values.alias(column))
        ],
        "listeners": [{"listener": name, **by_label(part)} for name, part in _groups(table, names) if name],
        "level": LEVEL,
        "version": __version__,
    }


def _groups(table: pl.DataFrame, values: pl.Series) -> Iterator[tuple[str, pl.DataFrame]]:
    """Numbers in their order, then words. Spellings that differ in letter case are one group, named by the first."""
    if (count := values.n_unique()) > MAX_CONDITIONS:
        raise InputError(f"'{values.name}' has {count:,} values, and the limit is {MAX_CONDITIONS:,}.")
    table = table.with_columns(value=values.str.normalize("NFKC")).with_columns(group=folded(pl.col("value")))
    table = table.sort(pl.col("group").cast(pl.Float64, strict=False), "group", nulls_last=True, maintain_order=True)
    return ((part["value"][0], part) for part in table.partition_by("group"))


def _figures(part: pl.DataFrame) -> dict[str, Any]:
    correct, listeners, pairs = (part[name].to_numpy() for name in ("correct", "listener", "pair"))
    of_pairs = part.group_by("pair", maintain_order=True).agg(pl.col("correct").mean())["correct"]
    return {
        "answers": len(part),
        "correct": int(correct.sum()),
        "pairs": len(of_pairs),
        "listeners": part["listener"].n_unique(),
        "accuracy": float(correct.mean()),
        "interval": accuracy_interval(correct, listeners, pairs),
        "accuracy_per_pair": of_pairs.mean(),
    }
