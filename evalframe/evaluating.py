"""`eval` and `fuse`: short ways to write an experiment whose systems are score files."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalframe.engine.cluster import choose_cluster
from evalframe.errors import InputError, counted
from evalframe.experiment import Experiment
from evalframe.exporting import check_export, export
from evalframe.loading import load_experiment
from evalframe.plan.jobs import Plan
from evalframe.plan.reading import read_plan
from evalframe.results import Run
from evalframe.running import carry_out, choose_plots
from evalframe.settings import SettingsError

File = str | Path
Files = File | Sequence[File] | Mapping[str, File]
FUSED = "fused"
SETTING_PATH = re.compile(r"^(?:\w+\.)+([A-Za-z_]+)(?:\.\d+)?:")  # protocol.cost.p_target.0 is the option p_target
ENDINGS = re.compile(r"(?<=.)(\.(txt|tsv|csv|scores?|parquet|h5|hdf5|table))?(\.gz)?$", re.IGNORECASE)


def eval(
    scores: Files,
    *,
    key: File | None = None,
    format: str | None = None,
    columns: Any = None,
    system_by: str | None = None,
    likelihoods: bool | None = None,
    key_format: str | None = None,
    key_columns: Any = None,
    meta: Files = (),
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

    Further keywords are those of an experiment's [protocol], such as task, cost, eer, by, where, ci and ids.
    """
    where, plots = choose_cluster(cluster, workers, memory), choose_plots(report, title, plot_formats)
    named = _named(scores)
    reading = {"format": format, "columns": columns, "system_by": system_by, "likelihoods": likelihoods}
    with _readable() as readable:
        settings = {
            "protocol": {
                "trials": key and readable(key),
                "format": key_format,
                "columns": key_columns,
                "meta": [*map(readable, listed_files(meta))],
                **protocol,
            },
            "systems": [{"scores": readable(path), **reading} for path in named.values()],
            "drop_unusable": drop_unusable,
        }
        plan = read_plan(_experiment(settings, list(named)))
        _require_labels(plan, None, "--key")
        return carry_out(plan, where, out, store, plots, progress)


def fuse(
    scores: Files,
    *,
    out: File,
    key: File | None = None,
    method: str | None = None,
    weights: Sequence[float] | None = None,
    train: Files = (),
    train_key: File | None = None,
    folds: int | None = None,
    prior: float | None = None,
    norm: str | None = None,
    out_format: str = "kaldi",
    format: str | None = None,
    columns: Any = None,
    likelihoods: bool | None = None,
    key_format: str | None = None,
    key_columns: Any = None,
    meta: Files = (),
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
    where, named, development = choose_cluster(cluster, workers, memory), _named(scores), listed_files(train)
    learns = bool(development or train_key or folds)
    method = (method or ("logistic" if learns else "sum")).lower()
    if method == "logistic" and bool(development) == bool(folds):
        raise InputError("Logistic regression learns either from --train files (with --train-key), or in --folds.")
    if method == "sum" and (learns or prior):
        raise InputError("A sum learns nothing. Use --method logistic, or leave out --train, --folds and --prior.")
    if method == "logistic" and (weights or norm):
        raise InputError("Logistic regression learns its weights. Leave out --weights and --norm, or use --method sum.")
    if development and len(development) != len(named):
        raise InputError(f"Give one --train file for each of the {counted(len(named), 'score file')}, in their order.")
    if method == "sum" and len(named) < 2:
        raise InputError("A sum needs two score files. To calibrate one, give --train or --folds.")
    if any(
        Path(out).resolve() == Path(one).resolve()
        for one in [*named.values(), *development, *listed_files(meta), key, train_key]
        if one
    ):
        raise InputError(f"{out} is one of the inputs. Choose another file to write.")
    check_export(out_format, Path(out))

    options = {"weights": weights, "folds": folds, "prior": prior, "norm": norm, "on": "train" if development else None}
    fusion = {"kind": method, **{name: value for name, value in options.items() if value is not None}}
    with _readable() as readable:
        files: list[Any] = [readable(path) for path in named.values()]
        trials = {"trials": key and readable(key)}
        settings: dict[str, Any] = {
            "protocol": {
                "format": key_format,
                "columns": key_columns,
                "meta": [*map(readable, listed_files(meta))],
                **protocol,
            }
        }
        if development:
            files = [{"eval": own, "train": readable(other)} for own, other in zip(files, development, strict=True)]
            settings["sets"] = {"train": {"trials": train_key and readable(train_key)}, "eval": trials}
        else:
            settings["protocol"] |= trials
        reading = {"format": format, "columns": columns, "likelihoods": likelihoods}
        settings["systems"] = [{"scores": one, **reading} for one in files]
        experiment = _experiment(settings | {"drop_unusable": drop_unusable}, list(named), fusion)
        if learns:  # read without the fusion first, so that missing labels are reported in the command's own terms
            unfused = read_plan(experiment.model_copy(update={"fusions": {}}))
            _require_labels(unfused, *(("train", "--train-key") if development else (None, "--key")))
        plan = read_plan(experiment)
        # Scores to be submitted have no labels, and that needs no warning.
        plan = replace(plan, warnings=[text for text in plan.warnings if "has no label column" not in text])
        finished = carry_out(plan, where, None, None, None, progress)
    export(finished, system=FUSED, format=out_format, out=out, set="eval" if development else None)
    return finished


def listed_files(files: Files) -> list[File]:
    return [files] if isinstance(files, str | Path) else list(files.values() if isinstance(files, Mapping) else files)


def _named(scores: Files) -> dict[str, File]:
    """A file is named by as much of the end of its path as tells it from the others."""
    if not (files := listed_files(scores)):
        raise InputError("Give at least one score file.")
    if isinstance(scores, Mapping):
        return dict(scores)
    parts = [Path(file).absolute().parts for file in files]
    for depth in range(1, max(map(len, parts)) + 1):
        whole = ["/".join(own[-depth:]) for own in parts]
        for names in ([ENDINGS.sub("", name, 1) for name in whole], whole):
            if len({*names} - {FUSED}) == len(files):
                return dict(zip(names, files, strict=True))
    return {f"{Path(file).name} ({number})": file for number, file in enumerate(files, 1)}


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


def _require_labels(plan: Plan, set_name: str | None, option: str) -> None:
    trial_set = next(one for one in plan.sets if one.name == set_name)
    if not trial_set.labelled:
        file = trial_set.key.file
        raise InputError(f"{file.path}, read as {file.description}, has no labels. Give a key that has, with {option}.")


@contextmanager
def _readable() -> Iterator[Callable[[File], Path]]:
    """Files are read more than once, so a pipe such as <(sort scores) is saved first."""
    with tempfile.TemporaryDirectory(prefix="evalframe-") as folder:
        pipes: dict[str, str] = {}

        def readable(file: File) -> Path:
            if not (path := Path(file).expanduser()).is_fifo():
                return path
            with path.open("rb") as pipe, (saved := Path(tempfile.mkdtemp(dir=folder), path.name)).open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
            pipes[str(saved)] = str(path)
            return saved

        try:
            yield readable
        except InputError as error:
            if not pipes:
                raise
            named = (
                re.sub("|".join(map(re.escape, pipes)), lambda copy: pipes[copy[0]], one) for one in error.problems
            )
            raise InputError(*named) from error
