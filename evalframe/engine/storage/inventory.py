"""What lies in a store, and who needs it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from evalframe.engine.storage.artifact import MANIFEST
from evalframe.engine.storage.chunks import unseal
from evalframe.engine.storage.folders import ATTEMPT, BLOCKS, UNREADABLE, Entry, record_name
from evalframe.engine.storage.locations import Location, folder_at
from evalframe.engine.storage.store import TRACKED
from evalframe.engine.storage.usage import (
    JOBS,
    LEASE,
    RUNS,
    USAGE,
    is_active,
    named_by_run,
    process_in,
    reference_name,
    uses_store,
)
from evalframe.errors import InputError
from evalframe.formats.files import STORE_MARKER
from evalframe.support.processes import PROCESS, is_alive

KEPT_DAYS = 7  # for a job that left no folder

HEX = "[0-9a-f]{32}"
# An item is evalframe's only if its name and all of its files' names are of these forms.
SCRATCH = re.compile(rf"scratch-(?:{PROCESS}-)?{HEX}/(?:{HEX})?")
ARTIFACT = re.compile(
    rf"[^/]+-{HEX}/(?:{MANIFEST}|\.{HEX}\.json|\.nfs\w+"
    rf"|(?:table|block-\d+)\.zarr/(?:.*/(?:zarr\.json|\d+)?|zarr\.json)?"
    rf"|{BLOCKS}/(?:(?:\d+|metadata|{ATTEMPT}{HEX})/(?:\d+|record\.json)?)?)?"
)


@dataclass
class Size:
    files: int = 0
    bytes: int = 0

    def add(self, entry: Entry) -> None:
        self.files += not entry.name.endswith("/")
        self.bytes += entry.size


@dataclass
class Item:
    """A file or folder at the top of a store. An artifact is `tracked` unless 0.5.0 or earlier wrote some of it."""

    name: str
    is_scratch: bool = True
    is_artifact: bool = True
    size: Size = field(default_factory=Size)
    attempts: dict[str, Size] = field(default_factory=lambda: defaultdict(Size))
    modified: float = 0
    finished: bool = False
    tracked: bool = True
    cpu_seconds: float = 0


@dataclass(frozen=True)
class Holder:
    """A job or run that needs some artifacts. `note` is the file, or the job's folder, in the store that says so."""

    state: str
    artifacts: frozenset[str]
    folder: Path | None = None
    host: str | None = None
    note: str | None = None
    expired: bool = False


def items_in(root: Location) -> list[Item]:
    """From one listing, and each artifact's manifest."""
    items: dict[str, Item] = {}
    for entry in (folder := folder_at(root)).walk():
        name, *inner = entry.name.split("/")
        if name not in (USAGE, STORE_MARKER):
            item = items.get(name) or items.setdefault(name, Item(name))
            item.is_scratch &= bool(SCRATCH.fullmatch(entry.name))
            item.is_artifact &= bool(ARTIFACT.fullmatch(entry.name))
            item.modified = max(item.modified, entry.modified)
            item.size.add(entry)
            if len(inner) > 2 and inner[0] == BLOCKS and inner[1].startswith(ATTEMPT):
                item.attempts[inner[1]].add(entry)
    for item in items.values():
        item.is_artifact &= not item.is_scratch
    folder.each(lambda item: _read_records(root, item), [item for item in items.values() if item.is_artifact])
    return sorted(items.values(), key=lambda item: item.name)


def _read_records(root: Location, item: Item) -> None:
    folder = folder_at(root / item.name)
    if manifest := unseal(folder.read(MANIFEST)):
        item.finished, records = True, [*manifest["blocks"], manifest["metadata"]]
    else:
        records = list(filter(None, (unseal(folder.read(record_name(block))) for block in folder.blocks())))
    item.tracked = all(TRACKED in record for record in records)
    item.cpu_seconds = sum(record.get("cpu_seconds", 0) for record in records)


def holders_of(root: Location, run_folders: Iterable[Path]) -> list[Holder]:
    """Jobs are read before runs, since a job becomes a run. The `run_folders` count even if they are not noted."""
    now = folder_at(root).now()
    holders = [*_jobs(root, now), *_runs(root, now)]
    found = {one.folder for one in holders if one.state == "finished"}
    further = [folder for folder in dict.fromkeys(run_folders) if folder not in found and uses_store(folder, root)]
    return holders + [Holder("finished", frozenset(named_by_run(folder)), folder) for folder in further]


def _is_over(name: str, idle_seconds: float) -> bool:
    process = process_in(name)
    return idle_seconds > KEPT_DAYS * 86400 and not (process and is_alive(process))


def _jobs(root: Location, now: float) -> Iterator[Holder]:
    files: dict[str, list[Entry]] = defaultdict(list)
    for entry in folder_at(root / JOBS).walk():
        if process_in(job := entry.name.partition("/")[0]):
            files[job].append(entry)
    for job, entries in files.items():
        idle = now - max(entry.modified for entry in entries)
        names = frozenset(entry.name.partition("/")[2] for entry in entries)
        if UNREADABLE in names:
            raise InputError(f"Cannot read {root / JOBS / job}, which says what another user's job needs.")
        state = "running" if is_active(job, idle) else "stopped"
        yield Holder(state, names - {"", LEASE}, note=f"{JOBS}/{job}", expired=_is_over(job, idle))


def _runs(root: Location, now: float) -> Iterator[Holder]:
    runs = folder_at(root / RUNS)
    entries = [entry for entry in runs.walk() if re.fullmatch(rf"(?:{PROCESS}|{HEX})-{HEX}", entry.name)]
    for entry, content in zip(entries, runs.each(lambda one: runs.read(one.name), entries), strict=True):
        note = f"{RUNS}/{entry.name}"
        if content is None:  # another cleaner took it
            continue
        if not (noted := unseal(content)):
            yield Holder("damaged", frozenset(), note=note)
            continue
        artifacts, folder, expired = frozenset(noted["artifacts"]), None, False
        if "folder" in noted:
            folder = Path(os.path.normpath(Path(str(root), noted["folder"])))
            is_there = uses_store(folder, root) and reference_name(root, folder) == entry.name
            artifacts |= named_by_run(folder) if is_there else set()  # two runs may have ended there at once
            state = "finished" if is_there else "missing"
        else:
            state, expired = noted["state"], _is_over(entry.name, now - entry.modified)
        yield Holder(state, artifacts, folder, noted["host"], note, expired)
