"""The command line. Results go to standard output, and progress and messages to standard error."""

import gc
import logging
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer
from typer import Option

import evalframe
from evalframe.cli import experiments, listen, protocols, scoring, store, submit
from evalframe.cli.shared import say
from evalframe.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": experiments.demo,
    "init": protocols.init,
    "check": experiments.check,
    "run": experiments.run,
    "export": experiments.export,
    "eval": scoring.evaluate,
    "hard": scoring.hard,
    "fuse": scoring.fuse,
    "listen": listen.listen,
    "protocols": protocols.protocols,
    "store": store.store,
    "submit": submit.submit,
}
for name, command in COMMANDS.items():
    # Left to Typer, the list of commands would cut each one's summary off.
    app.command(name, short_help=command.__doc__, context_settings=submit.CONTEXT if name == "submit" else None)(
        command
    )


def _print_version(asked: bool) -> None:
    if asked:
        print(evalframe.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", "-V", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Batch evaluation of speaker and language recognition systems, on a laptop or a cluster."""


class _Messages(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def _stop(number: int, _: object) -> None:
    """Unwind as on Ctrl-C, so that jobs are cancelled and temporary files removed."""
    signal.signal(number, signal.SIG_DFL)  # a second one does not wait for running tasks
    sys.exit(128 + number)


def main() -> None:
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup stays in force
            signal.signal(number, _stop)
    gc.set_threshold(200_000)  # the default has the collector rescan the libraries again and again as they load
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    handler = logging.StreamHandler()
    handler.setFormatter(_Messages())
    logging.getLogger("evalframe").addHandler(handler)
    logging.getLogger("evalframe").setLevel(logging.INFO)
    try:
        app(prog_name="evalframe")
    except (InputError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # and once more at exit
