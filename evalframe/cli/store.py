"""The command on a store."""

import json
from typing import Annotated

from typer import Argument, Option

from evalframe.cli.shared import AsJson


def store(
    where: Annotated[
        str, Argument(metavar="STORE|RUN_DIR", help="A store's folder or s3:// address, or a run's folder.")
    ],
    clean: Annotated[bool, Option("--clean", help="Remove what no run or job refers to.")] = False,
    keep: Annotated[
        list[str] | None, Option(metavar="RUN_DIR", help="Note a run that the store does not know, such as a copy.")
    ] = None,
    forget: Annotated[
        list[str] | None,
        Option(metavar="WHAT", help="A missing run's folder, or: missing, stopped, unsaved, damaged, older."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List a store's artifacts, or remove those that no run refers to."""
    from evalframe.api import housekeeping

    contents = housekeeping.store(where, clean=clean, keep=keep or (), forget=forget or ())
    print(json.dumps(contents.results, indent=1) if as_json else contents)
