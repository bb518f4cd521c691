"""Noticing that an input changed after it went into a key of the store, so that new content is never filed there."""

import os
import stat
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from evalframe.errors import SharedFault

Stamps = Mapping[str, tuple[int, int] | None]  # the size and time of each file, or None if it is missing


def stamps_of(paths: Iterable[str | Path]) -> Stamps:
    return {os.fspath(path): _stamp(path) for path in paths}


def _stamp(path: str | Path) -> tuple[int, int] | None:
    """A folder's is the sums of its files'."""
    try:
        if stat.S_ISDIR((status := os.stat(path)).st_mode):  # noqa: PTH116 (far faster)
            files = [one.stat() for one in Path(path).rglob("*") if one.is_file()]
            return sum(one.st_size for one in files), sum(one.st_mtime_ns for one in files)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def require_unchanged(stamps: Stamps) -> None:
    for path, stamp in stamps.items():
        if _stamp(path) != stamp:
            raise SharedFault(
                f"{path} changed during the run, or a worker sees another file there. Run again when it is complete."
            )


def from_unchanged[Value](stamps: Stamps, read: Callable[[], Value]) -> Value:
    """A change also takes the place of whatever error it caused."""
    try:
        return read()
    finally:
        require_unchanged(stamps)
