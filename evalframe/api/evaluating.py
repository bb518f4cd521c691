"""`eval` and `fuse`: short ways to write an experiment whose systems are score files or embeddings."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalframe.api.arguments import (
    FUSED,
    Copies,
    File,
    Source,
    Sources,
    copies,
    holds_embeddings,
    is_path,
    listed,
    named,
)
from evalframe.api.exporting import check_export, export
from evalframe.api.running import carry_out, choose_plots
from evalframe.engine.cluster import choose_cluster
from evalframe.errors import InputError, counted
from evalframe.experiment.loading import load_experiment
from evalframe.experiment.schema import Experiment, ScoreFiles
from evalframe.formats.opening import open_trials
from evalframe.plan.jobs import Plan
from evalframe.plan.reading import read_plan
from evalframe.runs.results import Run
from evalframe.settings import SettingsError

SETTING_PATH = re.compile(r"^(?:\w+\.)+([A-Za-z_]+)(?:\.\d+)?:")  # protocol.cost.p_target.0 is the option p_target


def eval(
    scores: Sources,
    *,
    key: Source | None = None,
    embeddings: bool = False,
    enroll: Source | None = None,
    format: str | None = None,
    columns: Any = None,
    system_by: str | None = None,
    likelihoods: bool | None = None,
    key_format: str | None = None,
    key_columns: Any = None,
    meta: Sources = (),
    drop_unusable: bool = False,
    out: File | None = None,
    store: File | None = None,
    report: bool = True,
    plot_formats: Sequence[str] = ("png",),
    title: str = "",
    workers: int | None = None,
    memory: str | int | None = None,
    cluster: File | None = None,
    progress: bool = True,
    **protocol: Any,
) -> Run:
    """The figures of score files, or of a mapping of names to files. With no `key`, the first file's labels serve.

    A data frame or a dictionary of columns may stand for a file. With `embeddings`, each system is a file, folder or
    glob of vectors, or a dictionary of ids to vectors, and the key's trials are scored by the cosine.

    Further keywords are those of an experiment's [protocol], such as task, cost, eer, by, where, ci and ids.
    """
    where, plots = choose_cluster(cluster, workers, memory), choose_plots(report, title, plot_formats)
    systems = named(scores, globs=not embeddings)
    reading = {"format": format, "columns": columns, "system_by": system_by, "likelihoods": likelihoods}
    if embeddings and key is None:
        raise InputError("Embeddings need a trial list. Give it with --key.")
    if embeddings and (given := [name for name, value in reading.items() if value is not None]):
        raise InputError(f"{given[0]} is for score files, and not for embeddings.")
    with copies() as saved:
        settings = {
            "protocol": {
                "trials": saved.trials(key, "key"),
                **({} if enroll is None else {"enroll": saved.text(enroll, "enroll")}),
                **_protocol(saved, key_format, key_columns, meta, protocol),
            },
            "systems": [
                {"vectors": {"kind": "file", "path": saved.vectors(source, name)}, "model": "cosine"}
                if embeddings
                else {"scores": saved.trials(source, name), **reading}
                for name, source in systems.items()
            ],
            "drop_unusable": drop_unusable,
        }
        plan = _plan(_experiment(settings, list(systems)), {None: "--key"})
        try:
            return carry_out(plan, where, out, store, plots, progress)
        except InputError as error:
            if embeddings and len({re.sub(r"\d+", "", name) for name in systems}) == 1 < len(systems):
                error.args += ("Each file is a system. If they are parts of one, give their folder or a quoted glob.",)
            raise


def fuse(
    scores: Sources,
    *,
    out: File,
    key: Source | None = None,
    method: str | None = None,
    weights: Sequence[float] | None = None,
    train: Sources = (),
    train_key: Source | None = None,
    folds: int | None = None,
    prior: float | None = None,
    norm: str | None = None,
    out_format: str = "kaldi",
    format: str | None = None,
    columns: Any = None,
    likelihoods: bool | None = None,
    key_format: str | None = None,
    key_columns: Any = None,
    meta: Sources = (),
    drop_unusable: bool = False,
    workers: int | None = None,
    memory: str | int | None = None,
    cluster: File | None = None,
    progress: bool = True,
    **protocol: Any,
) -> Run:
    """Write the sum of score files, or their logistic fusion as learnt on the `train` files or in `folds`.

    The result has the system "fused", on the set "eval" if there is also the set "train". Further keywords are as
    for `eval`.
    """
    where, out = choose_cluster(cluster, workers, memory), Path(out).expanduser()
    systems, development, meta = named(scores), listed(train), listed(meta)
    learns = bool(development or folds) or train_key is not None
    method = (method or ("logistic" if learns else "sum")).lower()
    if method == "logistic" and bool(development) == bool(folds):
        raise InputError("Logistic regression learns either from --train files (with --train-key), or in --folds.")
    if method == "sum" and (learns or prior):
        raise InputError("A sum learns nothing. Use --method logistic, or leave out --train, --folds and --prior.")
    if method == "logistic" and (weights or norm):
        raise InputError("Logistic regression learns its weights. Leave out --weights and --norm, or use --method sum.")
    if development and len(development) != len(systems):
        raise InputError(
            f"Give one --train file for each of the {counted(len(systems), 'score file')}, in their order."
        )
    if method == "sum" and len(systems) < 2:
        raise InputError("A sum needs two score files. To calibrate one, give --train or --folds.")
    inputs: list[Any] = [*systems.values(), *development, *meta, key, train_key]
    if any(out.resolve() == Path(one).expanduser().resolve() for one in inputs if is_path(one)):
        raise InputError(f"{out} is one of the inputs. Choose another file to write.")
    check_export(out_format, out)

    options = {"weights": weights, "folds": folds, "prior": prior, "norm": norm, "on": "train" if development else None}
    fusion = {"kind": method, **{name: value for name, value in options.items() if value is not None}}
    with copies() as saved:
        files: list[Any] = [saved.trials(source, name) for name, source in systems.items()]
        trials = {"trials": saved.trials(key, "key")}
        settings: dict[str, Any] = {"protocol": _protocol(saved, key_format, key_columns, meta, protocol)}
        if development:
            files = [
                {"eval": own, "train": saved.trials(other, "train")}
                for own, other in zip(files, development, strict=True)
            ]
            settings["sets"] = {"train": {"trials": saved.trials(train_key, "train_key")}, "eval": trials}
        else:
            settings["protocol"] |= trials
        reading = {"format": format, "columns": columns, "likelihoods": likelihoods}
        settings["systems"] = [{"scores": one, **reading} for one in files]
        experiment = _experiment(settings | {"drop_unusable": drop_unusable}, list(systems), fusion)
        plan = _plan(experiment, {"train": "--train-key"} if development else {None: "--key"} if learns else {})
        # Scores to be submitted have no labels, and that needs no warning.
        plan = replace(plan, warnings=[text for text in plan.warnings if "has no label column" not in text])
        finished = carry_out(plan, where, None, None, None, progress)
    export(finished, system=FUSED, format=out_format, out=out, set="eval" if development else None)
    return finished


def _protocol(
    saved: Copies, format: str | None, columns: Any, meta: Sources, others: Mapping[str, Any]
) -> dict[str, Any]:
    return {"format": format, "columns": columns, "meta": [saved.text(one, "meta") for one in listed(meta)], **others}


def _experiment(settings: dict[str, Any], names: Sequence[str], fusion: dict[str, Any] | None = None) -> Experiment:
    """Systems take their names after validation, since a file's name need not be one that an experiment file allows."""
    numbered = {str(number): system for number, system in enumerate(settings["systems"], 1)}
    fusions = {FUSED: fusion | {"systems": list(numbered)}} if fusion else {}
    if fusion and FUSED in names:
        raise InputError(f"'{FUSED}' names the result. Give that system another name.")
    try:
        experiment = load_experiment(settings | {"systems": numbered, "fusions": fusions})
    except SettingsError as error:
        raise InputError(*(SETTING_PATH.sub(r"\1:", problem) for problem in error.problems)) from error
    renamed = {name: one.model_copy(update={"systems": tuple(names)}) for name, one in experiment.fusions.items()}
    return experiment.model_copy(
        update={"systems": dict(zip(names, experiment.systems.values(), strict=True)), "fusions": renamed}
    )


def _plan(experiment: Experiment, labelled: Mapping[str | None, str]) -> Plan:
    """`labelled` has the sets that need labels, and the option that gives each its key."""
    try:
        plan = read_plan(experiment)
    except InputError as error:
        if experiment.fusions:  # without it, missing labels are reported in the command's own terms
            _plan(experiment.model_copy(update={"fusions": {}}), labelled)
        hints = filter(None, map(_mistaken_for_scores, experiment.score_files.values()))
        raise InputError(*hints, *error.problems) from error
    for one in plan.sets:
        if one.name in labelled and not one.labelled:
            file, option = one.key.file, labelled[one.name]
            raise InputError(
                f"{file.path}, read as {file.description}, has no labels. Give a key that has, with {option}."
            )
    return plan


def _mistaken_for_scores(system: ScoreFiles) -> str | None:
    """What to do with its file, if that is something else."""
    if not isinstance(path := system.scores, Path) or system.format or system.columns:
        return None
    with suppress(InputError):
        open_trials(path, scores=True)
        return None
    if holds_embeddings(path):
        return f"{path} seems to hold embeddings. To score them, give eval --embeddings."
    with suppress(InputError):
        if "label" in open_trials(path, scores=False):
            return f"{path} seems to be a key. It goes after --key, as in: evalframe eval SCORES --key KEY"
    return None
