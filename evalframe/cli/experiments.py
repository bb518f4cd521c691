"""The commands on experiment files and their runs."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import evalframe
from evalframe.cli.shared import (
    AllowCommands,
    AsJson,
    Cluster,
    Memory,
    Overrides,
    PlotFormats,
    Plugins,
    Report,
    Store,
    Sweeps,
    Workers,
    load_plugins,
    parsed_changes,
    say,
    show,
)

Experiment = Annotated[
    Path, Argument(help="The experiment file (TOML), the folder that init wrote, or a study's name.")
]
Out = Annotated[Path | None, Option(help="Where results go. Default: runs/<the experiment's name>.")]
Protocol = Annotated[Path | None, Option(metavar="FILE", help="Take [protocol] and [sets] from this file.")]


def demo(out: Annotated[Path, Option(help="Where the corpus and the run go.")] = Path("evalframe-demo")) -> None:
    """Run the whole pipeline on a small simulated corpus."""
    finished = evalframe.demo(out)
    print("Simulated speech: these figures say nothing about real recordings.\n")
    show(finished, as_json=False)


def check(
    experiment: Experiment,
    protocol: Protocol = None,
    out: Out = None,
    store: Store = None,
    override: Overrides = None,
    sweep: Sweeps = None,
    as_json: AsJson = False,
    allow_commands: AllowCommands = False,
    plugin: Plugins = None,
) -> None:
    """Name every problem in an experiment's inputs, and say what a run would compute and need. Computes nothing."""
    from evalframe.report.tables import size_text
    from evalframe.sweep.points import failure_messages

    load_plugins(plugin)
    where: dict[str, Any] = {"protocol": protocol, "out": out, "store": store}
    size = evalframe.check(experiment, allow_commands=allow_commands, **parsed_changes(override, sweep), **where)
    for warning in size.warnings:
        say(f"Warning: {warning}")
    print(json.dumps(vars(size), indent=1) if as_json else size_text(vars(size)))
    if size.failing:
        raise evalframe.InputError(*failure_messages(size.failing, "would fail"))


def run(
    experiment: Experiment,
    protocol: Protocol = None,
    out: Out = None,
    store: Store = None,
    override: Overrides = None,
    sweep: Sweeps = None,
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
    load_plugins(plugin)
    where: dict[str, Any] = {"protocol": protocol, "workers": workers, "memory": memory, "cluster": cluster}
    where |= {"out": out, "store": store, "report": report, "plot_formats": plot_format}
    show(evalframe.run(experiment, allow_commands=allow_commands, **parsed_changes(override, sweep), **where), as_json)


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
    say(f"Wrote {evalframe.export(run_dir, system=system, format=format, out=out, set=set, **records)}")
