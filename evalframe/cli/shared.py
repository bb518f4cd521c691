"""The options and the output that several commands have."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import evalframe

Overrides = Annotated[list[str] | None, Option("--override", metavar="KEY=VALUE", help="As in glds.model.C=1.")]
Sweeps = Annotated[list[str] | None, Option("--sweep", metavar="KEY=VALUES", help="As in glds.model.C=0.1,1,10.")]
Enroll = Annotated[Path | None, Option(metavar="FILE", help="Each model's utterances. Default: the one of its id.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON in place of tables.")]
Workers = Annotated[int | None, Option(help="Threads or processes. Default: one per core.")]
Memory = Annotated[str | None, Option(metavar="SIZE", help="Memory per worker, as in 2GB.")]
Cluster = Annotated[
    str | None,
    Option(metavar="WHERE", help="local, slurm, pbs, sge, a scheduler's address or a cluster file. Default: threads."),
]
PlotFormats = Annotated[str, Option("--plot-format", metavar="LIST", help="Any of png, svg and pdf, with commas.")]
AllowCommands = Annotated[bool, Option("--allow-commands", help="Run the commands of a wav.scp, without a shell.")]
Plugins = Annotated[list[str] | None, Option("--plugin", metavar="FILE.py|MODULE", help="Defines further stages.")]
Store = Annotated[str | None, Option(help="The folder, or s3:// address, of stored stages. Default: <out>/store.")]
Report = Annotated[bool, Option(help="Write the report, its tables and the plots.")]
Ids = Annotated[str, Option(metavar="exact|loose", help="loose: id1/abc/01.wav is also ID1-abc-01.")]
Meta = Annotated[list[Path] | None, Option(metavar="FILE", help="Describes recordings, models or speakers.")]


def say(message: str) -> None:
    print(message, file=sys.stderr)


def parsed_changes(overrides: list[str] | None, sweeps: list[str] | None) -> dict[str, Any]:
    """As `run` and `check` take them."""
    from evalframe.experiment.overrides import parse_override, parse_sweep

    return {"overrides": dict(map(parse_override, overrides or [])), "sweep": dict(map(parse_sweep, sweeps or []))}


def load_plugins(plugins: list[str] | None) -> None:
    from evalframe.plugins import load_plugin

    for plugin in plugins or []:
        load_plugin(plugin)


def show(finished: "evalframe.Run", as_json: bool) -> None:
    stages, files = finished.results["stages"], finished.index["files"]
    if files:
        say(f"Stages: {stages['computed']} computed, {stages['reused']} reused.")
    print(json.dumps(finished.results, indent=1) if as_json else finished)
    if files:
        named = sorted(
            dict.fromkeys(re.sub("/.*", "/", name) for name in files), key=lambda name: name != "report.html"
        )
        say(f"Wrote {', '.join(named)} in {finished.folder}")
    if (sweep := finished.results["sweep"]) and sweep["failed"]:
        say(f"Error: {len(sweep['failed']):,} of {sweep['points']:,} points failed.")
        raise Exit(1)
