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


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def _overrides(texts: list[str] | None) -> dict[str, Any]:
    from evalframe.experiment import parse_override

    return dict(map(parse_override, texts or []))


def _show(finished: "evalframe.Run", as_json: bool) -> None:
    stages = finished.results["stages"]
    _say(f"Stages: {stages['computed']} computed, {stages['reused']} reused.")
    print(json.dumps(finished.results, indent=1) if as_json else finished)
    _say(f"Wrote {', '.join(finished.index['files'])} in {finished.folder}")


def _print_version(asked: bool) -> None:
    if asked:
        print(evalframe.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Batch evaluation of speaker recognition systems, on a laptop or a cluster."""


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
def check(experiment: Experiment, override: Overrides = None, as_json: AsJson = False) -> None:
    """Name every problem in an experiment's inputs, and give the size of the job. Computes nothing."""
    from evalframe.report.tables import records_text

    size = evalframe.check(experiment, overrides=_overrides(override))
    for warning in size.warnings:
        _say(f"Warning: {warning}")
    print(json.dumps(vars(size), indent=1) if as_json else f"{records_text(size.sets)}\n\n{records_text(size.systems)}")


@app.command()
def run(
    experiment: Experiment,
    out: Annotated[Path | None, Option(help="Where results go. Default: runs/<the file's name>.")] = None,
    store: Annotated[str | None, Option(help="The folder of stored stages. Default: <out>/store.")] = None,
    override: Overrides = None,
    report: Annotated[bool, Option(help="Draw the DET plots.")] = True,
    as_json: AsJson = False,
    workers: Workers = None,
    memory: Memory = None,
    cluster: Cluster = None,
) -> None:
    """Run an experiment, reusing every stage that the store already holds."""
    where: dict[str, Any] = {"workers": workers, "memory": memory, "cluster": cluster}
    _show(
        evalframe.run(experiment, out=out, store=store, overrides=_overrides(override), report=report, **where), as_json
    )


@app.command()
def export(
    run_dir: Annotated[Path, Argument(help="The --out folder of a finished run.")],
    system: Annotated[str, Option(help="A system or fusion of the run.")],
    format: Annotated[str, Option(help="Scores: kaldi, nist or voxsrc. Models: libsvm.")],
    out: Annotated[Path, Option(help="The file to write; for libsvm, a folder.")],
    set: Annotated[str | None, Option(help="The trial set. Default: the list in [protocol].")] = None,
) -> None:
    """Write a system's scores or models in another tool's format."""
    _say(f"Wrote {evalframe.export(run_dir, system=system, format=format, out=out, set=set)}")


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
