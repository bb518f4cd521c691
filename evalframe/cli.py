"""The command line. Results go to standard output, and progress and messages to standard error."""

import gc
import json
import logging
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import evalframe
from evalframe.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Experiment = Annotated[Path, Argument(help="The experiment file (TOML).")]
Overrides = Annotated[list[str] | None, Option("--override", metavar="KEY=VALUE", help="As in glds.model.C=1.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON in place of tables.")]
Workers = Annotated[int | None, Option(help="Threads or processes. Default: one per core.")]
Memory = Annotated[str | None, Option(metavar="SIZE", help="Memory per worker, as in 2GB.")]
Cluster = Annotated[
    str | None, Option(metavar="WHERE", help="'local', a scheduler's address, or a cluster file. Default: threads.")
]
PlotFormats = Annotated[str, Option("--plot-format", metavar="LIST", help="Any of png, svg and pdf, with commas.")]
AllowCommands = Annotated[bool, Option("--allow-commands", help="Run the commands of a wav.scp, without a shell.")]
Plugins = Annotated[list[str] | None, Option("--plugin", metavar="FILE.py|MODULE", help="Defines further stages.")]
Store = Annotated[str | None, Option(help="The folder of stored stages. Default: <out>/store.")]
Report = Annotated[bool, Option(help="Draw the plots.")]

Scores = Annotated[list[Path], Argument(metavar="SCORES", help="Score files, one for each system.")]
Key = Annotated[Path | None, Option(help="The trials and their labels. Default: the first score file's.")]
Names = Annotated[list[str] | None, Option("--name", help="A name for each system, in order.")]
Format = Annotated[str | None, Option(metavar="NAME", help="The format, where the content leaves a doubt.")]
Columns = Annotated[str | None, Option(metavar="LIST", help="In order (model,test,-,score) or by header (score=llr).")]
Ids = Annotated[str, Option(metavar="exact|loose", help="loose: id1/abc/01.wav is also ID1-abc-01.")]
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
Meta = Annotated[list[Path] | None, Option(metavar="FILE", help="Describes recordings, models or speakers.")]
Intervals = Annotated[bool, Option("--ci", help="Confidence intervals and paired tests, by resampling speakers.")]


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def _overrides(texts: list[str] | None) -> dict[str, Any]:
    from evalframe.experiment import parse_override

    return dict(map(parse_override, texts or []))


def _load(plugins: list[str] | None) -> None:
    from evalframe.plugins import load_plugin

    for plugin in plugins or []:
        load_plugin(plugin)


def _show(finished: "evalframe.Run", as_json: bool) -> None:
    stages, files = finished.results["stages"], finished.index["files"]
    if files:
        _say(f"Stages: {stages['computed']} computed, {stages['reused']} reused.")
    print(json.dumps(finished.results, indent=1) if as_json else finished)
    if files:
        _say(f"Wrote {', '.join(files)} in {finished.folder}")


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


def _print_version(asked: bool) -> None:
    if asked:
        print(evalframe.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Batch evaluation of speaker and language recognition systems, on a laptop or a cluster."""


@app.command()
def demo(out: Annotated[Path, Option(help="Where the corpus and the run go.")] = Path("evalframe-demo")) -> None:
    """Run the whole pipeline on a small simulated corpus."""
    finished = evalframe.demo(out)
    print("Simulated speech: these figures say nothing about real recordings.\n")
    _show(finished, as_json=False)


@app.command()
def init(
    audio_dir: Annotated[Path, Argument(help="A folder of speaker/[session/]file audio.")],
    out: Annotated[Path, Option(help="Where the lists and the experiment file go.")],
    seed: Annotated[int, Option(min=0, help="Chooses the split of speakers.")] = 0,
) -> None:
    """Write a speaker-disjoint protocol and an experiment file for a folder of recordings."""
    experiment = evalframe.init(audio_dir, out=out, seed=seed)
    print(f"Wrote {experiment} and its lists. Next: evalframe run {shlex.quote(str(experiment))}")


@app.command()
def check(
    experiment: Experiment,
    override: Overrides = None,
    as_json: AsJson = False,
    allow_commands: AllowCommands = False,
    plugin: Plugins = None,
) -> None:
    """Name every problem in an experiment's inputs, and give the size of the job. Computes nothing."""
    from evalframe.report.tables import records_text

    _load(plugin)
    size = evalframe.check(experiment, overrides=_overrides(override), allow_commands=allow_commands)
    for warning in size.warnings:
        _say(f"Warning: {warning}")
    tables = "\n\n".join(records_text(rows) for rows in (size.sets, size.systems) if rows)
    print(json.dumps(vars(size), indent=1) if as_json else tables)


@app.command()
def run(
    experiment: Experiment,
    out: Annotated[Path | None, Option(help="Where results go. Default: runs/<the file's name>.")] = None,
    store: Store = None,
    override: Overrides = None,
    report: Report = True,
    plot_format: PlotFormats = "png",
    allow_commands: AllowCommands = False,
    plugin: Plugins = None,
    as_json: AsJson = False,
    workers: Workers = None,
    memory: Memory = None,
    cluster: Cluster = None,
) -> None:
    """Run an experiment, reusing every stage that the store already holds."""
    _load(plugin)
    where: dict[str, Any] = {"workers": workers, "memory": memory, "cluster": cluster}
    where |= {"out": out, "store": store, "report": report, "plot_formats": plot_format}
    _show(evalframe.run(experiment, overrides=_overrides(override), allow_commands=allow_commands, **where), as_json)


@app.command("eval")
def evaluate(
    scores: Scores,
    key: Key = None,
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
    out: Annotated[Path | None, Option(help="Also write results, tables and plots here.")] = None,
    store: Store = None,
    report: Report = True,
    plot_format: PlotFormats = "png",
    title: Annotated[str, Option(help="Of the plots.")] = "",
    as_json: AsJson = False,
    workers: Workers = None,
    memory: Memory = None,
    cluster: Cluster = None,
) -> None:
    """Give the error rates and costs of score files from any toolkit."""
    options = _passed_on(locals(), "condition", "plot_format")
    options |= {"durations": durations.split(",")} if durations else {}
    named = [text.partition("=") for text in condition or []]
    conditions = [{label.strip(): expression} if equals else label for label, equals, expression in named]
    _show(evalframe.eval(**options, conditions=conditions, plot_formats=plot_format), as_json)


@app.command()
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
    _show(evalframe.fuse(**options, weights=weights.split(",") if weights else None), as_json)  # type: ignore[arg-type]
    _say(f"Wrote {out}")


def _passed_on(arguments: dict[str, Any], *handled: str) -> dict[str, Any]:
    """The options that `eval` and `fuse` share, as their functions take them."""
    options = {name: value for name, value in arguments.items() if name not in (*handled, "as_json")}
    options["cost"] = _cost(*(options.pop(name) for name in ("cost", "p_target", "c_miss", "c_fa", "equalize")))
    options["scores"] = _systems(options["scores"], options.pop("name"))
    return {name: value for name, value in options.items() if value is not None}


@app.command()
def export(
    run_dir: Annotated[Path, Argument(help="The --out folder of a finished run.")],
    system: Annotated[str, Option(help="A system or fusion of the run.")],
    format: Annotated[
        str, Option(help="kaldi, voxsrc, nist, sre04 to sre10, lre05 to lre17, parquet; or libsvm for models.")
    ],
    out: Annotated[Path, Option(help="The file to write; for libsvm, a folder.")],
    set: Annotated[str | None, Option(help="The trial set. Default: the list in [protocol].")] = None,
    threshold: Annotated[float | None, Option(help="For the decisions in NIST's records.")] = None,
    train_condition: Annotated[str | None, Option(help="For NIST's records, as in short2.")] = None,
    test_condition: Annotated[str | None, Option(help="For NIST's records, as in short3.")] = None,
) -> None:
    """Write a system's scores or models in another tool's format."""
    records: dict[str, Any] = {
        "threshold": threshold,
        "train_condition": train_condition,
        "test_condition": test_condition,
    }
    _say(f"Wrote {evalframe.export(run_dir, system=system, format=format, out=out, set=set, **records)}")


class _Messages(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def main() -> None:
    gc.set_threshold(200_000)  # the default has the collector rescan the libraries again and again as they load
    handler = logging.StreamHandler()
    handler.setFormatter(_Messages())
    logging.getLogger("evalframe").addHandler(handler)
    logging.getLogger("evalframe").setLevel(logging.INFO)
    try:
        app(prog_name="evalframe")
    except (InputError, OSError) as error:
        _say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # and once more at exit
