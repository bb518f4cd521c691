"""The commands on score files."""

from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import evalframe
from evalframe.cli.shared import (
    AsJson,
    Cluster,
    Enroll,
    Ids,
    Memory,
    Meta,
    PlotFormats,
    Report,
    Store,
    Workers,
    say,
    show,
)
from evalframe.errors import InputError

Scores = Annotated[list[Path], Argument(metavar="SCORES", help="Score files, one for each system.")]
Key = Annotated[
    Path | None, Option("--key", "--trials", help="The trials and their labels. Default: the first score file's.")
]
Names = Annotated[list[str] | None, Option("--name", help="A name for each system, in order.")]
Format = Annotated[str | None, Option(metavar="NAME", help="The format, where the content leaves a doubt.")]
Columns = Annotated[str | None, Option(metavar="LIST", help="In order (model,test,-,score) or by header (score=llr).")]
TrialBy = Annotated[list[str] | None, Option(metavar="COLUMN", help="A further column that is part of a trial.")]
DropUnusable = Annotated[bool, Option("--drop-unusable", help="Leave out trials that lack a finite score.")]
Task = Annotated[str | None, Option(metavar="speaker|language", help="Default: language, if the files are an LRE's.")]
Likelihoods = Annotated[
    bool | None,
    Option("--likelihoods/--ratios", help="Whether languages' scores are log-likelihoods. Default: in a table."),
]
CostName = Annotated[str | None, Option("--cost", metavar="NAME", help="As in sre08, sre21, voxsrc, lre07 or lre17.")]
PTarget = Annotated[
    list[float] | None, Option(metavar="P", help="Default: 0.01, and 0.5 for languages. Several are averaged.")
]
UnitCost = Annotated[float | None, Option(metavar="C", help="Default: 1.")]
Equalize = Annotated[str | None, Option(metavar="LIST", help="Columns whose partitions weigh alike, or none.")]
Eer = Annotated[str, Option(metavar="interpolated|hull|kaldi", help="The definition of the EER.")]
Where = Annotated[str | None, Option(metavar="EXPRESSION", help="As in: mlang = tlang and duration > 10")]
Intervals = Annotated[bool, Option("--ci", help="Confidence intervals and paired tests, by resampling speakers.")]


def _cost(
    name: str | None, p_target: list[float] | None, c_miss: float | None, c_fa: float | None, equalize: str | None
) -> dict[str, Any]:
    given: dict[str, Any] = {"preset": name, "p_target": p_target or None, "c_miss": c_miss, "c_fa": c_fa}
    if equalize is not None:
        given["equalize"] = [] if equalize.lower() == "none" else [one.strip() for one in equalize.split(",")]
    return {setting: value for setting, value in given.items() if value is not None}


def _systems(scores: list[Path], names: list[str] | None) -> list[Path] | dict[str, Path]:
    if names and not len(set(names)) == len(names) == len(scores):
        raise InputError(f"Give a different --name for each of the {len(scores)} score files.")
    return dict(zip(names, scores, strict=True)) if names else scores


def evaluate(
    scores: Scores,
    key: Key = None,
    embeddings: Annotated[
        bool,
        Option("--embeddings", help="Each system is a file, folder or quoted glob of vectors. Scores are cosines."),
    ] = False,
    enroll: Enroll = None,
    task: Task = None,
    likelihoods: Likelihoods = None,
    cost: CostName = None,
    p_target: PTarget = None,
    c_miss: UnitCost = None,
    c_fa: UnitCost = None,
    equalize: Equalize = None,
    eer: Eer = "interpolated",
    miss_at: Annotated[
        list[float] | None, Option(metavar="RATE", help="The miss rate at this false-alarm rate.")
    ] = None,
    false_alarm_at: Annotated[list[float] | None, Option(metavar="RATE", help="The reverse.")] = None,
    by: Annotated[list[str] | None, Option(metavar="COLUMN", help="Figures for each of its values.")] = None,
    durations: Annotated[str | None, Option(metavar="LIST", help="Figures between these seconds, as in 5,20.")] = None,
    where: Where = None,
    condition: Annotated[list[str] | None, Option(metavar="NAME=EXPRESSION", help="Or a preset, as in sre08.")] = None,
    meta: Meta = None,
    ci: Intervals = False,
    draws: Annotated[int, Option(help="For --ci.")] = 1000,
    seed: Annotated[int, Option(help="For --ci.")] = 0,
    ids: Ids = "exact",
    trial_by: TrialBy = None,
    system_by: Annotated[str | None, Option(metavar="COLUMN", help="Each of its values is a system.")] = None,
    drop_unusable: DropUnusable = False,
    name: Names = None,
    format: Format = None,
    columns: Columns = None,
    key_format: Format = None,
    key_columns: Columns = None,
    out: Annotated[Path | None, Option(help="Also write results, the report and its tables here.")] = None,
    store: Store = None,
    report: Report = True,
    plot_format: PlotFormats = "png",
    title: Annotated[str, Option(help="Of the report and the plots.")] = "",
    as_json: AsJson = False,
    workers: Workers = None,
    memory: Memory = None,
    cluster: Cluster = None,
) -> None:
    """Give the error rates and costs of any toolkit's scores or embeddings."""
    show(evalframe.eval(**_as_keywords(locals())), as_json)


def hard(
    context: Context,
    scores: Annotated[list[Path], Argument(metavar="SCORES", help="Score files, or the folder of a finished run.")],
    method: Annotated[str | None, Option(metavar="threshold|svm", help="Default: threshold.")] = None,
    system: Annotated[list[str] | None, Option(metavar="NAME", help="Takes part. Default: all but fusions.")] = None,
    at: Annotated[str | None, Option(metavar="eer|min_dcf|act_dcf", help="The thresholds. Default: eer.")] = None,
    at_least: Annotated[int | None, Option(metavar="K", help="List trials hard for K systems. Default: all.")] = None,
    c: Annotated[float | None, Option("--C", "-C", help="The SVM's cost of an error. Default: 1.")] = None,
    balanced: Annotated[bool | None, Option(help="Whether the SVM weighs the classes equally. Default: yes.")] = None,
    tolerance: Annotated[float | None, Option(help="The SVM's relative duality gap. Default: 1e-8.")] = None,
    select: Annotated[str | None, Option(metavar="misclassified|support", help="The SVM's hard trials.")] = None,
    eer_ratios: Annotated[str | None, Option(metavar="LIST", help="Non-targets per target, as in 1,10,100.")] = None,
    **of_eval: Any,
) -> None:
    """Find the trials that systems get wrong together, and what they have in common."""
    study: dict[str, Any] = {"method": method, "systems": system, "at": at, "at_least": at_least, "C": c}
    study |= {"balanced": balanced, "tolerance": tolerance, "select": select}
    study["eer_ratios"] = eer_ratios and eer_ratios.split(",")
    # A finished run refuses most of eval's options, so those left at their defaults must not look given.
    sources: dict[str, Any] = {name: context.get_parameter_source(name) for name in of_eval}
    given = {name: None if sources[name].name == "DEFAULT" else one for name, one in of_eval.items()}
    show(evalframe.hard(**_as_keywords(given | {"scores": scores}), **study), of_eval["as_json"])


_OWN, _OF_EVAL = ([*signature(command).parameters.values()] for command in (hard, evaluate))
hard.__signature__ = Signature([*_OWN[:-1], *_OF_EVAL[1:]])  # type: ignore[attr-defined]


def _as_keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    """The options of `eval`, as its function takes them."""
    options = _passed_on(arguments)
    if durations := options.pop("durations", None):
        options["durations"] = durations.split(",")
    if "plot_format" in options:
        options["plot_formats"] = options.pop("plot_format")
    if named := [text.partition("=") for text in options.pop("condition", [])]:
        options["conditions"] = [
            {label.strip(): expression} if equals else label for label, equals, expression in named
        ]
    return options


def fuse(
    scores: Scores,
    out: Annotated[Path, Option(help="The score file to write.")],
    key: Key = None,
    task: Task = None,
    likelihoods: Likelihoods = None,
    method: Annotated[str | None, Option(metavar="sum|logistic", help="Default: logistic if it can learn.")] = None,
    weights: Annotated[str | None, Option(metavar="LIST", help="For a sum, as in 0.7,0.3.")] = None,
    norm: Annotated[str | None, Option(metavar="t", help="T-normalize a sum by the other languages.")] = None,
    train: Annotated[list[Path] | None, Option(metavar="FILE", help="Each system's development scores.")] = None,
    train_key: Annotated[Path | None, Option(help="Their key.")] = None,
    folds: Annotated[int | None, Option(help="Learn by cross-validation over speakers instead.")] = None,
    prior: Annotated[float | None, Option(help="Weighs the classes in learning. Default: the cost's.")] = None,
    out_format: Annotated[str, Option(metavar="NAME", help="As for export.")] = "kaldi",
    cost: CostName = None,
    p_target: PTarget = None,
    c_miss: UnitCost = None,
    c_fa: UnitCost = None,
    equalize: Equalize = None,
    eer: Eer = "interpolated",
    where: Where = None,
    meta: Meta = None,
    ci: Intervals = False,
    ids: Ids = "exact",
    trial_by: TrialBy = None,
    drop_unusable: DropUnusable = False,
    name: Names = None,
    format: Format = None,
    columns: Columns = None,
    key_format: Format = None,
    key_columns: Columns = None,
    as_json: AsJson = False,
    workers: Workers = None,
    memory: Memory = None,
    cluster: Cluster = None,
) -> None:
    """Fuse several score files, or calibrate one, and write the result."""
    options = _passed_on(locals(), "weights")
    show(evalframe.fuse(**options, weights=weights.split(",") if weights else None), as_json)  # type: ignore[arg-type]
    say(f"Wrote {out}")


def _passed_on(arguments: dict[str, Any], *handled: str) -> dict[str, Any]:
    """The options that `eval` and `fuse` share, as their functions take them."""
    options = {name: value for name, value in arguments.items() if name not in (*handled, "as_json")}
    options["cost"] = _cost(*(options.pop(name) for name in ("cost", "p_target", "c_miss", "c_fa", "equalize"))) or None
    options["scores"] = _systems(options["scores"], options.pop("name"))
    return {name: value for name, value in options.items() if value is not None}
