"""What the store asks of the place where its files lie, and how a file system does it."""

import os
import shutil
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from evalframe.formats.disks import writing
from evalframe.formats.files import replacing

BLOCKS, RECORD, ATTEMPT = "blocks", "record.json", "attempt-"
UNREADABLE = "?"  # stands for the files of a folder that cannot be listed

Parts = Iterable[Any]  # a file's bytes, in pieces
Stamp = dict[str, Any]  # a file's `size`, and something that changes whenever it is written
Describe = Callable[[Mapping[str, Stamp], dict[str, Any]], bytes]  # a block's record, from stamps and further entries


class Entry(NamedTuple):
    """A folder's name ends in a slash. `modified` is in seconds, by the clock of `Folder.now`."""

    name: str
    size: int
    modified: float


class Folder(ABC):
    """The files below one place, by their relative names. An instance may remember a listing, so it serves one step."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def read_into(self, name: str, target: np.ndarray, start: int = 0) -> bool:
        """Whether the file had enough bytes to fill the target."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """The file appears whole or not at all."""

    @abstractmethod
    def create(self, name: str, parts: Parts) -> Stamp | None:
        """Write a new file in a folder that was made. None if it exists."""

    @abstractmethod
    def make(self) -> None:
        """Make the folder itself, where there is such a thing."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """A file, if it exists."""

    @abstractmethod
    def clear(self) -> None:
        """Remove the folder with all that is in it."""

    @abstractmethod
    def walk(self) -> Iterator[Entry]:
        """Everything at every depth. Links are not followed."""

    @abstractmethod
    def stamp(self, name: str) -> Stamp | None:
        """None if there is no such file."""

    @abstractmethod
    def now(self) -> float:
        """The time by the clock that dates the files, which need not be this machine's."""

    @abstractmethod
    def blocks(self) -> set[str]:
        """The names of an artifact's committed blocks."""

    @abstractmethod
    def commit(self, block: str, files: Mapping[str, Parts], describe: Describe) -> None:
        """Store a block's files and its record, unless another attempt came first. `settle` completes it."""

    @abstractmethod
    def settle(self, block: str, record: Mapping[str, Any]) -> None:
        """Put a committed block's files in their places. Any process can, at any time."""

    @abstractmethod
    def withdraw(self, block: str) -> None:
        """Undo a commit."""

    def each[Item, Value](self, function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
        """Calls that mostly wait for the files."""
        return list(map(function, items))

    def require_safe_commits(self, name: str, content: bytes) -> None:  # noqa: B027
        """Given a file that exists, raise InputError if two attempts could both commit."""


def record_name(block: str) -> str:
    return f"{BLOCKS}/{block}/{RECORD}"


def attempt_name() -> str:
    return f"{BLOCKS}/{ATTEMPT}{uuid4().hex}"


class LocalFolder(Folder):
    """An attempt writes into a folder of its own, and commits by renaming that to `blocks/N`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def _writing(self) -> AbstractContextManager[None]:
        return writing(self.path, "`evalframe store --clean` frees space, and --store names another place.")

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return (self.path / name).read_bytes()
        return None

    def read_into(self, name: str, target: np.ndarray, start: int = 0) -> bool:
        with suppress(FileNotFoundError), (self.path / name).open("rb") as file:
            file.seek(start)
            return file.readinto(target.data) == len(target)
        return False

    def write(self, name: str, content: bytes) -> None:
        with self._writing(), replacing(self.path / name) as path:
            path.write_bytes(content)

    def create(self, name: str, parts: Parts) -> Stamp | None:
        with self._writing(), suppress(FileExistsError):
            with (self.path / name).open("xb") as file:
                file.writelines(parts)
            return self.stamp(name)
        return None

    def make(self) -> None:
        with self._writing():
            self.path.mkdir(parents=True, exist_ok=True)

    def delete(self, name: str) -> None:
        with self._writing():
            (self.path / name).unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        with self._writing(), suppress(FileNotFoundError):  # another process may be removing it too
            shutil.rmtree(self.path)

    def walk(self, below: str = "") -> Iterator[Entry]:
        with suppress(FileNotFoundError), os.scandir(self.path / below) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        yield Entry(name := f"{below}{entry.name}/", 0, status.st_mtime)
                        is_readable = os.access(entry, os.R_OK | os.X_OK)
                        yield from self.walk(name) if is_readable else [Entry(name + UNREADABLE, 0, status.st_mtime)]
                    else:
                        yield Entry(below + entry.name, status.st_size, status.st_mtime)

    def stamp(self, name: str) -> Stamp | None:
        with suppress(FileNotFoundError):
            status = (self.path / name).stat()
            return {"size": status.st_size, "modified_ns": status.st_mtime_ns}
        return None

    def now(self) -> float:
        with suppress(OSError), tempfile.TemporaryFile(dir=self.path) as file:
            return os.fstat(file.fileno()).st_mtime
        return time.time()

    def blocks(self) -> set[str]:
        return {path.name for path in self.path.glob(f"{BLOCKS}/*") if not path.name.startswith(ATTEMPT)}

    @contextmanager
    def _attempt(self) -> Iterator[str]:
        name = attempt_name()
        try:
            with self._writing():
                yield name
        finally:
            shutil.rmtree(self.path / name, ignore_errors=True)

    def commit(self, block: str, files: Mapping[str, Parts], describe: Describe) -> None:
        with self._attempt() as attempt:
            (self.path / attempt).mkdir(parents=True)
            stamps = {path: self.create(f"{attempt}/{at}", files[path]) or {} for at, path in enumerate(files)}
            self.create(f"{attempt}/{RECORD}", [describe(stamps, {})])
            try:
                (self.path / attempt).rename(self.path / BLOCKS / block)
            except OSError:
                if not (self.path / BLOCKS / block).exists():
                    raise
            else:
                self.settle(block, {"objects": files})

    def settle(self, block: str, record: Mapping[str, Any]) -> None:
        for number, path in enumerate(record["objects"]):
            if (committed := self.path / BLOCKS / block / str(number)).exists():
                with self._writing(), suppress(FileNotFoundError):  # another process moved it first
                    (self.path / path).parent.mkdir(parents=True, exist_ok=True)
                    committed.replace(self.path / path)

    def withdraw(self, block: str) -> None:
        with self._attempt() as withdrawn, suppress(FileNotFoundError):
            (self.path / BLOCKS / block).rename(self.path / withdrawn)
