"""Replacing a run's files in its folder, without losing any that are the user's."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from evalframe.errors import InputError
from evalframe.plan.jobs import TrialSet
from evalframe.results import INDEX_FILE, open_run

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


def move_in(staged: Path, folder: Path, files: Sequence[str], sets: Sequence[TrialSet]) -> None:
    """The staged files, and then the index, take the place of all of an earlier run's."""
    earlier = _earlier_files(folder)
    _refuse_inputs(folder, files, sets)
    for name in [*files, INDEX_FILE]:
        (path := folder / name).parent.mkdir(exist_ok=True)
        if name not in earlier and path.exists():
            aside = next(one for at in count(1) if not (one := path.with_name(f"{path.name}.{at}.bak")).exists())
            path.rename(aside)
            logging.getLogger("evalframe").warning("%s was no run's file, and is now %s.", path, aside.name)
        (staged / name).replace(path)
    stale = earlier - {*files}
    for path in [*folder.iterdir(), *folder.glob("tables/*")]:
        if path.relative_to(folder).as_posix() in stale and path.suffix in WRITTEN_ENDINGS:
            path.unlink()


def _earlier_files(folder: Path) -> set[str]:
    with suppress(InputError):
        return {*open_run(folder).index["files"], INDEX_FILE}
    return set()


def _inputs(trial_set: TrialSet) -> Iterator[Path]:
    yield from (*trial_set.key.meta.paths, *(file.path for file in trial_set.files))
    yield from (one for _, one in trial_set.protocol if isinstance(one, Path))


def _refuse_inputs(folder: Path, names: Iterable[str], sets: Sequence[TrialSet]) -> None:
    replaced = {folder / name for name in names}
    for path in (path for trial_set in sets for path in _inputs(trial_set)):
        if path.resolve() in replaced:
            raise InputError(f"{path} is an input, which a run in {folder} would replace. Give another --out.")
