"""The lists of a listening test: those given, and otherwise those of the run that found the hard trials."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from evalframe.engine.storage.locations import INDEX_FILE
from evalframe.errors import InputError
from evalframe.experiment.schema import Protocol
from evalframe.listening.keys import OF_LANGUAGES
from evalframe.runs.results import Run, open_run
from evalframe.settings import validate

File = str | Path
INHERITED = ("audio", "enroll", "meta", "ids")


def protocol_of(trials: File | None, inherited: dict[str, Any] | None = None, **given: Any) -> Protocol:
    """Options that are None or empty are not given."""
    given["trials"] = trials and Path(trials).expanduser().absolute()  # or a file called all would be no path
    settings = [*(inherited or {}).items(), *given.items()]
    return validate(Protocol, {name: value for name, value in settings if value})


def served_protocol(trials: File, set_name: str | None, **given: Any) -> Protocol:
    """`trials` is a key, a run's folder, or the hard list in such a folder."""
    path, inherited = Path(trials).expanduser(), None
    if (path / INDEX_FILE).exists():
        run = open_run(path)
        entry = run.set_entry(set_name)
        inherited = _inherited(run, entry)
        if not entry.get("hard_list"):
            raise InputError(f"The run in {path} names no list of hard trials. Give a key in place of its folder.")
        path /= entry["hard_list"]
    elif set_name:
        raise InputError(f"--set chooses among the sets of a run, and {path} is no run's folder.")
    elif owner := _run_that_wrote(path):
        inherited = _inherited(*owner)
    protocol = protocol_of(path, inherited, **given)
    if not protocol.audio:
        raise InputError(
            f"Nothing says where the recordings of {path} are. Give --audio, and --enroll if it has models."
        )
    return protocol


def _run_that_wrote(path: Path) -> tuple[Run, dict[str, Any]] | None:
    with suppress(InputError):
        run = open_run(path.parent)
        return next(((run, entry) for entry in run.index["sets"] if entry.get("hard_list") == path.name), None)
    return None


def _inherited(run: Run, entry: dict[str, Any]) -> dict[str, Any]:
    protocol = entry.get("protocol") or {}
    if protocol.get("task") == "language" or any(one["confusion"] for one in run.results["systems"]):
        raise InputError(f"The run in {run.folder} {OF_LANGUAGES}")
    return {name: protocol.get(name) for name in INHERITED}
