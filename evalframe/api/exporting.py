"""A finished run's scores and models in other tools' formats."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import polars as pl

from evalframe.engine.lists.views import listed_places, name_rows, reading, rows_at
from evalframe.errors import InputError, suggestion
from evalframe.formats.declarations import MATRICES, NO_DECISION
from evalframe.formats.disks import writing
from evalframe.formats.files import replacing
from evalframe.formats.recognition import WORDS
from evalframe.formats.scores import LRE_RECORDS, RECORDS, SCORE_FORMATS, write_scores
from evalframe.registry import REGISTRY
from evalframe.runs.results import Run, open_run

CONDITIONS_IN_A_NAME = re.compile(r"([a-z0-9]+)-([a-z0-9]+)\.(?:ndx|trial)", re.IGNORECASE)
CONDITION_REMEDIES = {
    "duration": "Give the key a duration column of seconds, or export a run with --test-condition 30.",
    "set": "Give export --test-condition closed_set or open_set.",
    **dict.fromkeys(
        ("mcond", "tcond"),
        "Give the trial list mcond and tcond columns, or give export --train-condition and --test-condition.",
    ),
}

Conditions = dict[str, tuple[str | None, str | None]]  # what overrides a list's column, and what stands in for it


def export(
    run: Run | str | Path,
    *,
    system: str,
    format: str,
    out: str | Path,
    set: str | None = None,
    threshold: float | None = None,
    train_condition: str | None = None,
    test_condition: str | None = None,
) -> Path:
    """Write scores in the trial list's order, or a folder of models (libsvm). The rest is for NIST's records."""
    run, out, format = run if isinstance(run, Run) else open_run(run), Path(out).expanduser(), format.lower()
    check_export(format, out)
    with reading(), writing(out, ""):
        if format == "libsvm":
            _export_models(run, system, set, out)
            return out
        stretches = _scored_trials(run, system, set, format)
        if format in RECORDS:
            stored = run.set_entry(set)
            conditions = _conditions(format, stored["list"], train_condition, test_condition)
            stretches = _with_decisions((_with_conditions(one, conditions) for one in stretches), stored, threshold)
        entry = run.figures(system, set)
        if format in MATRICES and not entry["ratios"] and (entry["confusion"] or format != "matrix"):
            logging.getLogger("evalframe").warning(
                "A table of languages is read as log-likelihoods, and the scores of %s are none. Calibrate them with a "
                "logistic fusion, or read the table with --ratios.",
                system,
            )
        with replacing(out) as path:
            write_scores(stretches, format, path, entry["ratios"])
    return out


def check_export(format: str, out: Path) -> None:
    if format.lower() not in (known := [*SCORE_FORMATS, "libsvm"]):
        raise InputError(f"Unknown format '{format}'. {suggestion(format, known)}")
    if out.exists() and out.is_dir() != (format == "libsvm"):
        raise InputError(f"{out} must be a {'folder' if format == 'libsvm' else 'file'} for this format.")


def _scored_trials(run: Run, system: str, set: str | None, format: str) -> Iterator[pl.DataFrame]:
    tables, scores = run.trial_artifacts(set), run.stored_scores(system, set)
    pairs, _, listing = tables
    if "variant_id" in pairs and format != "parquet":
        extra = {*pairs.ids("variant_columns")} - {*RECORDS.get(format, ())}
        if extra:
            raise InputError(
                f"The format {format} cannot tell trials apart by {', '.join(sorted(extra))}. Use parquet."
            )
    for places in listed_places(listing):
        trials = name_rows(tables, rows_at(tables, places)).with_columns(score=scores.take("score", places))
        if "decision" in scores:
            trials = trials.with_columns(
                decision=pl.Series(scores.take("decision", places)).replace(NO_DECISION, None) > 0
            )
        yield trials


def _conditions(format: str, list_name: str, train: str | None, test: str | None) -> Conditions:
    if format in LRE_RECORDS:
        known: Conditions = {"duration": (test, None), "task": (None, "general_lr"), "set": (test, "closed_set")}
        return {column: values for column, values in known.items() if column in RECORDS[format]}
    in_name = CONDITIONS_IN_A_NAME.search(list_name) or (None, None, None)
    return {"mcond": (train, in_name[1]), "tcond": (test, in_name[2]), "adapt": (None, "n")}


def _with_conditions(trials: pl.DataFrame, conditions: Conditions) -> pl.DataFrame:
    for column, (given, fallback) in conditions.items():
        if given or column not in trials or trials[column].has_nulls():
            if not (given or fallback):
                raise InputError(f"NIST's records name the conditions. {CONDITION_REMEDIES[column]}")
            trials = trials.with_columns(pl.lit(given or fallback).alias(column))
        if column in ("duration", "set"):  # by which the records are recognized
            values = trials[column].unique().sort()
            if wrong := [value for value in values if not WORDS[column].fullmatch(value.lower())]:
                raise InputError(f"'{wrong[0]}' is no {column} of NIST's records. {CONDITION_REMEDIES[column]}")
    return trials


def _with_decisions(stretches: Iterator[pl.DataFrame], stored: dict, threshold: float | None) -> Iterator[pl.DataFrame]:
    """Taken at the threshold, or else the score file's own, or else taken at the Bayes threshold."""
    warned = False
    for trials in stretches:
        if threshold is not None or "decision" not in trials or trials["decision"].has_nulls():
            if threshold is None and not warned:
                logging.getLogger("evalframe").warning(
                    "Decisions are taken at the cost's Bayes threshold, %.4f, which suits calibrated log-likelihood "
                    "ratios only. For other scores give --threshold.",
                    stored["bayes_threshold"],
                )
                warned = True
            lowest = stored["bayes_threshold"] if threshold is None else threshold
            trials = trials.with_columns(decision=pl.col("score") >= pl.lit(lowest, trials["score"].dtype))
        yield trials


def _export_models(run: Run, system: str, set: str | None, folder: Path) -> None:
    from evalframe.engine.systems.enrolment import StoredBackground
    from evalframe.formats.libsvm import model_text
    from evalframe.models.svm import Svm

    described = run.figures(system, set)["settings"]
    settings = {key.removeprefix("model."): value for key, value in described.items() if key.startswith("model.")}
    stage = REGISTRY["model"].get(settings.pop("kind", ""))
    if not (stage and issubclass(stage, Svm)):
        raise InputError(f"{system} has no SVM models to export.")
    svm, artifacts = stage(**settings), run.artifacts(system, set)
    for part in (role.removeprefix("models") for role in artifacts if role.split(":")[0] == "models"):
        stored, background = artifacts[f"models{part}"], StoredBackground(artifacts.get(f"background{part}")).open(svm)
        parameters = settings | {"gamma": svm.gamma_for(artifacts[f"test{part}"].row_bytes("vectors") // 4)}
        for number, name in enumerate(stored.ids("model")):
            models, row = stored.span(number, number + 1)
            sigmoid = models["sigmoid"][row] if "sigmoid" in models else None
            support = svm.support_vectors(models, row, background)
            text = model_text(svm.libsvm_type, svm.kernel, parameters, *support, models["bias"][row], sigmoid)
            # Every fold has a model of each language.
            name += part.replace(":", ".") if part.startswith(":fold-") else ""
            with replacing(folder / f"{quote(name, safe='')}.model") as path:
                path.write_text(text)
