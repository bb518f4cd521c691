"""The command that serves a listening test, or analyses its answers."""

import json
from inspect import signature
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evalframe
from evalframe.cli.scoring import Columns, Format, Where
from evalframe.cli.shared import AllowCommands, AsJson, Meta, say
from evalframe.errors import InputError


def listen(
    trials: Annotated[Path | None, Argument(help="A labelled key, or the folder of a run with hard trials.")] = None,
    audio: Annotated[Path | None, Option(help="A manifest, a wav.scp or a folder. Default: the run's.")] = None,
    enroll: Annotated[Path | None, Option(help="Default: the run's; else a model is the utterance of its id.")] = None,
    set: Annotated[str | None, Option(help="The run's trial set.")] = None,
    answers: Annotated[Path | None, Option(help="Where answers are kept. Default: answers.sqlite.")] = None,
    pairs: Annotated[int | None, Option(metavar="N", help="Serve a sample of so many, up to 10,000.")] = None,
    balanced: Annotated[bool, Option("--balanced", help="As many targets as non-targets.")] = False,
    seed: Annotated[int | None, Option(help="Chooses the sample. Default: 0.")] = None,
    seconds: Annotated[float | None, Option(help="The most that is played of a model or test. Default: 30.")] = None,
    host: Annotated[str | None, Option(help="Default: 127.0.0.1, which only this machine reaches.")] = None,
    port: Annotated[int | None, Option(help="Default: 8377.")] = None,
    new_link: Annotated[bool, Option("--new-link", help="Replace the token, so that the old link fails.")] = False,
    allow_commands: AllowCommands = False,
    analyze: Annotated[
        Path | None, Option(metavar="ANSWERS", help="Serve nothing, but analyse this SQLite file or table.")
    ] = None,
    key: Annotated[Path | None, Option(help="The answers' labels. Default: their own.")] = None,
    by: Annotated[list[str] | None, Option(metavar="COLUMN", help="Accuracy for each of its values.")] = None,
    same: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Accuracy where both recordings share its value, and where not."),
    ] = None,
    columns: Annotated[str | None, Option(metavar="LIST", help="Of a table of answers, as in answer=reply.")] = None,
    export: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the answers as a .tsv or .csv table.")
    ] = None,
    as_json: AsJson = False,
    where: Where = None,
    meta: Meta = None,
    ids: Annotated[str | None, Option(metavar="exact|loose", help="Default: the run's, or exact.")] = None,
    key_format: Format = None,
    key_columns: Columns = None,
) -> None:
    """Serve a blind listening test of pairs of recordings, or analyse its answers."""
    options = {name: value for name, value in locals().items() if value is not None and value is not False}
    if bool(options.pop("trials", None)) == bool(options.pop("analyze", None)):
        raise InputError("Give either the trials to serve, or --analyze ANSWERS.")
    if analyze:
        taken, mode = {*signature(evalframe.analyze_answers).parameters, "as_json"} - {"answers"}, "to serving"
    else:
        taken, mode = {*signature(evalframe.listen).parameters}, "to --analyze"
    if stray := [name.removeprefix("as_").replace("_", "-") for name in options if name not in taken]:
        raise InputError(f"--{stray[0]} applies only {mode}. Leave it out.")
    if trials:
        evalframe.listen(trials, **options)
    elif analyze:
        options.pop("as_json", None)
        analysis = evalframe.analyze_answers(analyze, **options)
        print(json.dumps(analysis.results, indent=1) if as_json else analysis)
        if export:
            say(f"Wrote {export}")
