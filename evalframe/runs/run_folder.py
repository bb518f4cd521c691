"""Replacing a run's files in its folder, without losing any that are the user's."""

import json
import logging
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import locket

from evalframe.engine.storage.locations import INDEX_FILE
from evalframe.errors import InputError
from evalframe.formats.disks import writing
from evalframe.formats.files import replacing
from evalframe.plan.trial_set import TrialSet
from evalframe.runs.results import RESULTS_FILE, open_run
from evalframe.support.processes import PROCESS, is_alive, this_process

LOCK_FILE = ".evalframe.lock"
MOVING_FILE = ".evalframe.moving"
STAGED = re.compile(rf"\.evalframe-({PROCESS})-\w+")
STAGED_SECONDS = 7 * 86400  # no run takes so long over its files
WRITTEN_ENDINGS = (".png", ".svg", ".pdf", ".tsv", ".html", ".csv", ".md", ".tex")


def output_folder(out: str | Path, sets: Sequence[TrialSet]) -> Path:
    """Refused before any work if the sets read a file of the run that is there now, such as its hard list."""
    folder = Path(out).expanduser().resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    _refuse_inputs(folder, _earlier_files(folder), sets)
    return folder


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A folder for a run's files until all are written. Those that killed runs left there are removed."""
    with (
        writing(folder, "--out names another place."),
        tempfile.TemporaryDirectory(prefix=f".evalframe-{this_process()}-", dir=folder) as aside,
    ):
        now = Path(aside).stat().st_mtime
        for path in folder.iterdir():
            if named := STAGED.fullmatch(path.name):
                with suppress(OSError):
                    alive = is_alive(named[1])
                    if alive is False or (alive is None and now - path.stat().st_mtime > STAGED_SECONDS):
                        shutil.rmtree(path)
        yield Path(aside)


def move_in(staged: Path, folder: Path, files: Sequence[str], sets: Sequence[TrialSet]) -> None:
    """The staged files, and then the index, take the place of all of an earlier run's."""
    _refuse_inputs(folder, files, sets)
    with ExitStack() as stack:
        with suppress(OSError):  # some cluster file systems have no locks
            stack.enter_context(locket.lock_file(folder / LOCK_FILE))
        earlier, names = _earlier_files(folder), [*files, INDEX_FILE]
        for parent in {(folder / name).parent for name in names}:
            if parent.is_file():
                _set_aside(parent)
            parent.mkdir(exist_ok=True)
        for name in names:
            if (path := folder / name).is_dir() or (name not in earlier and path.exists()):
                _set_aside(path)
        # A kill between these moves must leave no index of mixed files, and none that the next run would not know.
        with replacing(folder / MOVING_FILE) as journal:
            journal.write_text(json.dumps(sorted({*earlier, *names})))
        for name in (INDEX_FILE, RESULTS_FILE):
            (folder / name).unlink(missing_ok=True)
        for name in sorted(names, key=lambda name: (name == INDEX_FILE, name == RESULTS_FILE)):
            shutil.move(staged / name, folder / name)
        for path in [*folder.iterdir(), *folder.glob("tables/*")]:
            if path.relative_to(folder).as_posix() in earlier - {*names} and path.suffix in WRITTEN_ENDINGS:
                path.unlink()
        (folder / MOVING_FILE).unlink()


def _set_aside(path: Path) -> None:
    aside = next(one for at in count(1) if not (one := path.with_name(f"{path.name}.{at}.bak")).exists())
    path.rename(aside)
    logging.getLogger("evalframe").warning("%s was no run's file, and is now %s.", path, aside.name)


def _earlier_files(folder: Path) -> set[str]:
    with suppress(OSError, ValueError, TypeError):
        return set(json.loads((folder / MOVING_FILE).read_bytes()))
    with suppress(InputError):
        return {*open_run(folder).index["files"], INDEX_FILE}
    return set()


def _inputs(trial_set: TrialSet) -> Iterator[Path]:
    yield from (*trial_set.key.meta.paths, *(file.path for file in trial_set.files))
    yield from (one for _, one in trial_set.protocol if isinstance(one, Path))


def _refuse_inputs(folder: Path, names: Iterable[str], sets: Sequence[TrialSet]) -> None:
    replaced = {(folder / name).resolve() for name in names}
    for path in (path for trial_set in sets for path in _inputs(trial_set)):
        if path.resolve() in replaced:
            raise InputError(f"{path} is an input, which a run in {folder} would replace. Give another --out.")
