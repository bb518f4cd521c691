"""A finished run's scores and models in other tools' formats."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import polars as pl

from evalframe.engine.views import listed_places, named_trials, reading
from evalframe.errors import InputError, suggestion
from evalframe.formats.declarations import NO_DECISION
from evalframe.formats.files import replacing
from evalframe.formats.scores import RECORDS, SCORE_FORMATS, write_scores
from evalframe.results import Run, open_run
from evalframe.stage import REGISTRY

CONDITIONS_IN_A_NAME = re.compile(r"([a-z0-9]+)-([a-z0-9]+)\.(?:ndx|trial)", re.IGNORECASE)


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
    run, out, format = run if isinstance(run, Run) else open_run(run), Path(out), format.lower()
    check_export(format, out)
    with reading():
        if format == "libsvm":
            _export_models(run, system, set, out)
            return out
        stretches = _scored_trials(run, system, set, format)
        if format in RECORDS:
            stretches = _as_records(stretches, run.set_entry(set), threshold, train_condition, test_condition)
        with replacing(out) as path:
            write_scores(stretches, format, path)
    return out


def check_export(format: str, out: Path) -> None:
    if format.lower() not in (known := [*SCORE_FORMATS, "libsvm"]):
        raise InputError(f"Unknown format '{format}'. {suggestion(format, known)}")
    if out.exists() and out.is_dir() != (format == "libsvm"):
        raise InputError(f"{out} must be a {'folder' if format == 'libsvm' else 'file'} for this format.")


def _scored_trials(run: Run, system: str, set: str | None, format: str) -> Iterator[pl.DataFrame]:
    (pairs, labels, listing), scores = run.trial_artifacts(set), run.stored_scores(system, set)
    if "variant_id" in pairs and format != "parquet":
        extra = {*pairs.ids("variant_columns")} - {*RECORDS.get(format, ())}
        if extra:
            raise InputError(
                f"The format {format} cannot tell trials apart by {', '.join(sorted(extra))}. Use parquet."
            )
    for places in listed_places(listing):
        trials = named_trials(pairs, labels, listing, places).with_columns(score=scores.take("score", places))
        if "decision" in scores:
            trials = trials.with_columns(
                decision=pl.Series(scores.take("decision", places)).replace(NO_DECISION, None) > 0
            )
        yield trials


def _as_records(
    stretches: Iterator[pl.DataFrame], stored: dict, threshold: float | None, train: str | None, test: str | None
) -> Iterator[pl.DataFrame]:
    """Conditions come from the options, the list's columns or its name, and decisions from a threshold or the file."""
    in_name = CONDITIONS_IN_A_NAME.search(stored["list"]) or (None, None, None)
    warned = False
    for trials in stretches:
        for column, given, fallback in (
            ("mcond", train, in_name[1]),
            ("tcond", test, in_name[2]),
            ("adapt", None, "n"),
        ):
            if given or column not in trials or trials[column].has_nulls():
                if not (given or fallback):
                    raise InputError(
                        "NIST's records name the conditions. Give the trial list mcond and tcond columns, or give "
                        "export --train-condition and --test-condition."
                    )
                trials = trials.with_columns(pl.lit(given or fallback).alias(column))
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
    from evalframe.engine.enrolment import StoredBackground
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
            with replacing(folder / f"{quote(name, safe='')}.model") as path:
                path.write_text(text)
