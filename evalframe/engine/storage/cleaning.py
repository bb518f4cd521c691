"""Removing what no run needs, beside running jobs. usage.py has the other half of the protocol."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evalframe.engine.storage.artifact import MANIFEST
from evalframe.engine.storage.folders import BLOCKS
from evalframe.engine.storage.inventory import Holder, Item, Size, holders_of
from evalframe.engine.storage.locations import Location, folder_at
from evalframe.engine.storage.usage import CLEANERS, JOBS, LEASE_SECONDS, POLL_SECONDS, is_active, own_name, process_in
from evalframe.errors import InputError

ROUND_SECONDS = 10  # jobs wait for about so long at most
FORGETTABLE = ("missing", "stopped", "unsaved", "damaged", "older")
REMOVABLE = ("unreferenced", "unfinished", "abandoned")


@dataclass(frozen=True)
class Needs:
    """Who needs what at one moment. `forgotten` has states of holders, and folders that are missing."""

    holders: Sequence[Holder]
    forgotten: Collection[str | Path]
    now: float

    @classmethod
    def of(cls, root: Location, run_folders: Sequence[Path], forgotten: Collection[str | Path]) -> "Needs":
        return cls(holders_of(root, run_folders), forgotten, folder_at(root).now())

    def counts(self, holder: Holder) -> bool:
        if holder.state in ("running", "finished"):
            return True
        return not (holder.expired or holder.state in self.forgotten or holder.folder in self.forgotten)

    @cached_property
    def _needed(self) -> set[str]:
        return {name for holder in self.holders if self.counts(holder) for name in holder.artifacts}

    @cached_property
    def _running(self) -> list[Holder]:
        return [holder for holder in self.holders if holder.state == "running"]

    def status(self, item: Item) -> str:
        """Valid for an item that was listed before the holders were read."""
        if item.is_scratch:
            is_owned = process_in(item.name) in {process_in(job.note or "") for job in self._running}
            return "in use" if is_owned or is_active(item.name, self.now - item.modified) else "abandoned"
        if not item.is_artifact:
            return "foreign"
        if item.name in self._needed:
            return "referenced"
        if not item.tracked and "older" not in self.forgotten:
            return "older"
        return "unreferenced" if item.finished else "unfinished"

    def waste(self, item: Item) -> dict[str, Size]:
        """The folders to remove: the item, or else the attempts in it that no job is at."""
        if (status := self.status(item)) in REMOVABLE:
            return {item.name: item.size}
        is_recent = status == "older" and self.now - item.modified < LEASE_SECONDS  # such a job has no lease
        if not item.is_artifact or is_recent or any(item.name in job.artifacts for job in self._running):
            return {}
        return {f"{item.name}/{BLOCKS}/{name}": size for name, size in item.attempts.items()}


def clean(
    root: Location, items: Sequence[Item], run_folders: Sequence[Path], forgotten: Collection[str | Path]
) -> Size:
    """Works in rounds, between which waiting jobs go on. Returns how much it removed."""
    removed, waiting = Size(), list(items)
    while True:
        with _notice(root) as posted:
            needs = Needs.of(root, run_folders, forgotten)
            for holder in needs.holders:
                if holder.state == "damaged" and needs.counts(holder):
                    raise InputError(
                        f"{root}/{holder.note} is damaged, so some run's artifacts are unknown. Name the runs that "
                        "matter with --keep, and add --forget damaged."
                    )
            deadline = time.time() + ROUND_SECONDS
            while waiting:
                if time.time() - posted > LEASE_SECONDS / 2:
                    raise OSError(
                        f"Cleaning {root} was held up for so long that jobs may have gone on. Start it again."
                    )
                for name, size in needs.waste(waiting.pop()).items():
                    (folder := folder_at(root / name)).delete(MANIFEST)
                    folder.clear()
                    removed.files += size.files
                    removed.bytes += size.bytes
                if time.time() > deadline:
                    break
            if not waiting:
                _drop_notes(root, needs)
                return removed
        time.sleep(5 * POLL_SECONDS)


@contextmanager
def _notice(root: Location) -> Iterator[float]:
    """An empty file, which even a full disk takes."""
    cleaners, name, posted = folder_at(root / CLEANERS), own_name(), time.time()
    cleaners.write(name, b"")
    try:
        yield posted
    finally:
        cleaners.delete(name)


def _drop_notes(root: Location, needs: Needs) -> None:
    for note in (holder.note for holder in needs.holders if holder.note and not needs.counts(holder)):
        if note.startswith(JOBS):
            folder_at(root / note).clear()
        else:
            folder_at(root).delete(note)
    for notice in list((cleaners := folder_at(root / CLEANERS)).walk()):
        if process_in(notice.name) and not is_active(notice.name, needs.now - notice.modified):
            cleaners.delete(notice.name)
