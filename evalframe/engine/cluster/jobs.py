"""A job, and what it takes to start, watch and stop one on any system."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from evalframe.engine.cluster.choice import ONE_LINE, Cluster, Request
from evalframe.errors import InputError

COMMAND_SECONDS = 120
LOG_LINES = 15


@dataclass(frozen=True)
class Order:
    """A job that runs Python with these arguments. `memory` is the whole job's."""

    name: str
    arguments: Sequence[str]
    request: Request
    cores: int
    memory: int
    host: str = ""


def call(command: Sequence[str], given: str = "", folder: Path | None = None, hidden: tuple[str, ...] = ()) -> str:
    """A program's output. Its own session spares it a Ctrl-C, so that no job is made whose id is never known."""
    try:
        done = subprocess.run(
            command,
            input=given,
            capture_output=True,
            errors="replace",
            cwd=folder,
            env={name: value for name, value in os.environ.items() if not name.startswith(hidden)},
            timeout=COMMAND_SECONDS,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired as error:
        raise OSError(f"{command[0]} did not answer within {COMMAND_SECONDS} s.") from error
    if done.returncode:
        raise OSError(f"{command[0]} failed: {(done.stderr or done.stdout).strip() or f'status {done.returncode}'}")
    return done.stdout


class Launcher(ABC):
    """Jobs' scripts and logs lie in `folder`. Once a key is shared, every job reads it on its standard input."""

    program: str
    has_walltime = False
    hopeless: ClassVar[str] = "(?!)"  # the states of a listed job that will never run, or is over

    def __init__(self, cluster: Cluster, folder: Path) -> None:
        self.cluster, self.folder = cluster, folder
        self._key_input = ""
        # Where plug-ins and the caller's modules lie. Taken now, since a scheduler adds its temporary folder.
        paths, installed = (Path(path).absolute() for path in sys.path), (sys.prefix, sys.base_prefix)
        self.import_paths = [str(path) for path in paths if not any(map(path.is_relative_to, installed))]

    def prepare(self) -> None:
        if not shutil.which(self.program):
            raise InputError(f'A cluster of kind "{self.cluster.kind}" needs {self.program}, which is not on the PATH.')
        try:
            self.folder.mkdir(0o700, parents=True)
        except OSError as error:
            raise InputError(f"Cannot make {self.folder}: {error.strerror}. Set logs in the cluster file.") from error

    @abstractmethod
    def share_key(self, key: str) -> None: ...

    @abstractmethod
    def text(self, order: Order) -> str:
        """What is submitted."""

    @abstractmethod
    def start(self, order: Order) -> str:
        """The job's id, or OSError."""

    @abstractmethod
    def states(self) -> dict[str, str]:
        """By id, what the system says of the jobs that it still lists."""

    @abstractmethod
    def stopping(self, ids: Collection[str]) -> str:
        """The shell line that cancels these jobs."""

    def withdrawing_key(self) -> str:
        """The shell line that removes the key."""
        return ":"

    def stop(self, ids: Collection[str]) -> None:
        with suppress(OSError):  # they may have ended
            call(["sh", "-c", self.stopping(ids)])

    def log_file(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def where_output(self, name: str) -> str:
        return str(self.log_file(name))

    def log_end(self, name: str) -> str:
        path = self.log_file(name)
        if not (lines := path.read_text(errors="replace").strip().splitlines() if path.exists() else []):
            return f"Its log, {path}, is empty or missing. Can the job write there?"
        return "\n  ".join([f"The end of {path}:", *lines[-LOG_LINES:]])

    def _shell_lines(self, order: Order, python: str = sys.executable) -> str:
        enter = shlex.join(["cd", str(Path.cwd())])
        command = shlex.join(["exec", self.cluster.python or python, "-P", *order.arguments])
        if not re.fullmatch(ONE_LINE, enter + command + self._key_input):  # SGE finds directives even inside quotes
            raise InputError(f"A job's folder and arguments cannot hold a line break: {enter + '; ' + command!r}")
        setup = ["{ :", *order.request.setup, "} </dev/null"] if order.request.setup else []
        # Workers get absolute paths, so only the driver cannot do without the folder.
        lines = [enter if self._key_input else f"{enter} || exit", *setup, f"{command} {self._key_input}".strip()]
        return "".join(f"{line}\n" for line in lines)
