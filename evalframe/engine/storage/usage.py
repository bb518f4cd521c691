"""Which artifacts a running job and a finished run need.

A job notes its claim to an artifact and then looks for cleaners; a cleaner posts a notice and then reads the claims.
So one of the two always sees the other. A job's claims become a reference before they go.
"""

import json
import logging
import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any
from uuid import uuid4

from evalframe.engine.storage.chunks import seal, unseal
from evalframe.engine.storage.folders import Folder
from evalframe.engine.storage.locations import INDEX_FILE, Location, folder_at, locate
from evalframe.engine.storage.store import fingerprint
from evalframe.errors import InputError
from evalframe.formats.disks import writing
from evalframe.formats.files import replacing
from evalframe.support.processes import PROCESS, is_alive, this_process

log = logging.getLogger("evalframe")

USAGE = "evalframe-usage"
JOBS, RUNS, CLEANERS = (f"{USAGE}/{name}" for name in ("jobs", "runs", "cleaners"))
LEASE = "lease"
ID_FILE = ".evalframe.id"  # tells a run's folder from an earlier one of the same name
RENEW_SECONDS, LEASE_SECONDS = 30, 600
POLL_SECONDS = 0.1

OF_A_PROCESS = re.compile(rf"({PROCESS})-[0-9a-f]{{32}}")


class Usage:
    """As it is, it notes nothing."""

    def claim(self, name: str) -> None:
        """Called, from any thread, before a job first looks for an artifact."""

    def build_on(self, run_folder: Path) -> None:
        """Also need all that the run in this folder refers to."""

    def keep_for(self, run_folder: Path) -> None:
        """Called once a run that needs all that was claimed lies in this folder."""


class Job(Usage):
    def __init__(self, root: Location) -> None:
        self._root, self._name = root, own_name()
        self._claims = folder_at(root / JOBS / self._name)
        self._claimed: set[str] = set()
        self._inherited: set[str] = set()
        self._is_kept = self._has_ended = False

    def begin(self) -> bool:
        with suppress(PermissionError):
            self.renew()
            folder_at(self._root / CLEANERS).make()  # a cleaner may find the disk too full for that
            return True
        return False

    def renew(self) -> None:
        self._claims.write(LEASE, b"")

    def claim(self, name: str) -> None:
        if self._has_ended:  # a sweep's threads can outlast Ctrl-C
            raise OSError("The run was stopped.")
        if name not in self._claimed:
            self._claims.write(name, b"")
            if _is_being_cleaned(cleaners := folder_at(self._root / CLEANERS)):
                log.info("Waiting while %s is cleaned.", self._root)
                while _is_being_cleaned(cleaners):
                    time.sleep(POLL_SECONDS)
            self._claimed.add(name)

    def build_on(self, run_folder: Path) -> None:
        for name in named_by_run(run_folder):
            self.claim(name)
        self._inherited |= noted_for(self._root, run_folder)

    def keep_for(self, run_folder: Path) -> None:
        note_run(self._root, run_folder, self._claimed | self._inherited)
        self._is_kept = True

    def end(self, state: str) -> None:
        """With no folder, the results are still read through the store, or are wanted by the next try."""
        self._has_ended = True
        if self._claimed and not self._is_kept:
            _note(self._root, self._name, self._claimed, state=state)
        self._claims.clear()


@contextmanager
def in_use(root: Location) -> Iterator[Usage]:
    job, ended = Job(root), Event()
    if not job.begin():
        log.warning("%s is read-only, so this run is not noted there. Its owner may remove what the run needs.", root)
        yield Usage()
        return

    def renew() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(OSError):
                job.renew()

    (heart := Thread(target=renew, name="evalframe-lease", daemon=True)).start()
    state = "stopped"
    try:
        yield job
        state = "unsaved"
    finally:
        ended.set()
        heart.join()
        with suppress(OSError):  # its claims then stay, as a killed job's do
            job.end(state)


def own_name() -> str:
    return f"{this_process()}-{uuid4().hex}"


def process_in(name: str) -> str | None:
    found = OF_A_PROCESS.search(name)
    return found[1] if found else None


def is_active(name: str, idle_seconds: float) -> bool:
    """Whether the job or cleaner of this name is at work. On another machine, only its last sign of life tells."""
    alive = is_alive(process) if (process := process_in(name)) else None
    return idle_seconds < LEASE_SECONDS if alive is None else alive


def _is_being_cleaned(cleaners: Folder) -> bool:
    notices = [one for one in cleaners.walk() if process_in(one.name)]
    # A cleaner removes nothing under an old notice, even if it lives.
    ages = ((one.name, cleaners.now() - one.modified) for one in notices)
    return any(age < LEASE_SECONDS and is_active(name, age) for name, age in ages)


def _index(run_folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(index := json.loads((run_folder / INDEX_FILE).read_bytes()), dict):
            return index
    return {}


def uses_store(run_folder: Path, root: Location) -> bool:
    with suppress(KeyError, InputError):  # it may be another program's run.json
        store = locate(_index(run_folder)["store"], run_folder)
        return (store.resolve() if isinstance(store, Path) else store) == root
    return False


def named_by_run(run_folder: Path) -> set[str]:
    """The artifacts without which a finished run, of any format, cannot be read."""

    def names(value: Any) -> Iterator[str]:
        if isinstance(value, dict) and isinstance(value.get("digest"), str) and isinstance(value.get("name"), str):
            yield value["name"]
        for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            yield from names(inner)

    return {name for name in names(_index(run_folder)) if re.fullmatch(r"[^/\\]+-[0-9a-f]{32}", name)}


def _place(root: Location, run_folder: Path) -> str:
    """Relative if the store lies in the run's folder, so that the two can move together."""
    is_inside = isinstance(root, Path) and root.is_relative_to(run_folder)
    return os.path.relpath(run_folder, str(root)) if is_inside else str(run_folder)


def reference_name(root: Location, run_folder: Path) -> str:
    """The same for a run that takes another's place in a folder, but not if that one was first moved away."""
    identity = place = _place(root, run_folder)
    with suppress(OSError, ValueError):
        identity = (run_folder / ID_FILE).read_text()
    return f"{fingerprint(identity)}-{fingerprint(place)}"


def noted_for(root: Location, run_folder: Path) -> set[str]:
    """What is noted for a run's folder, here or where it was moved or copied from."""
    runs, identity = folder_at(root / RUNS), reference_name(root, run_folder).partition("-")[0]
    references = (unseal(runs.read(one.name)) for one in runs.walk() if one.name.startswith(identity))
    return {name for reference in references if reference for name in reference["artifacts"]}


def note_run(root: Location, run_folder: Path, artifacts: set[str]) -> None:
    if not (run_folder / ID_FILE).exists():
        with suppress(PermissionError), writing(run_folder, ""), replacing(run_folder / ID_FILE) as path:
            path.write_text(uuid4().hex)
    artifacts = artifacts | named_by_run(run_folder)
    _note(root, reference_name(root, run_folder), artifacts, folder=_place(root, run_folder))


def _note(root: Location, name: str, artifacts: set[str], **facts: str) -> None:
    folder_at(root / RUNS).write(name, seal({**facts, "host": socket.gethostname(), "artifacts": sorted(artifacts)}))
