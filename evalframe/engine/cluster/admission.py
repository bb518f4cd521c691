"""What a worker must have before it runs a task, whenever it joins."""

import os
import pickle
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distributed import get_worker
from distributed.utils import sync

from evalframe.engine.locations import Location
from evalframe.errors import InputError, UnfitCluster, some
from evalframe.plugins import LOADED, source_digest
from evalframe.version import __version__

_met_tickets: set[str] = set()


def size_of(path: Path) -> int | None:
    """None if it cannot be read. A folder's size depends on the file system, and counts as 0."""
    try:
        return (0 if path.is_dir() else path.stat().st_size) if os.access(path, os.R_OK) else None
    except OSError:
        return None


@dataclass(frozen=True, repr=False)  # Dask logs the calls that fail, and `environment` holds secrets
class Requirements:
    """`files` have their sizes. `environment` is given to the worker."""

    store: Location
    environment: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[Path, int | None] = field(default_factory=dict)
    plugins: Mapping[str, str | None] = field(default_factory=LOADED.copy)
    version: str = field(default_factory=lambda: __version__)

    def fault(self, address: str) -> str | None:
        """Called on the worker."""
        lack = self._lack()
        return lack and f"Worker {address} on {socket.gethostname()}: {lack}."

    def _lack(self) -> str | None:
        if self.version != __version__:
            return f"it runs evalframe {__version__}, not {self.version}"
        os.environ.update(self.environment)
        try:
            if not self.store.is_dir():
                return f"it cannot see the store, {self.store}"
        except (OSError, InputError) as error:
            return f"it cannot see the store, {self.store}: {str(error).rstrip('.')}"
        if others := [name for name, digest in self.plugins.items() if source_digest(name) != digest]:
            return f"it lacks the plug-in {some(others)}, or has another version of it"
        sizes = {path: own for path, size in self.files.items() if (own := size_of(path)) != size}
        if unseen := [path for path, size in sizes.items() if size is None]:
            return f"it cannot see {some(unseen)}"
        return f"it has a file of another size at {some(list(sizes))}" if sizes else None


def fault_of_worker(requirements: Requirements, dask_worker: Any) -> str | None:
    return requirements.fault(dask_worker.address)


def once_admitted(ticket: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a task, if this worker meets the requirements that the scheduler keeps under the ticket."""
    if ticket not in _met_tickets:
        worker = get_worker()
        requirements = pickle.loads(sync(worker.loop, worker.scheduler.get_metadata, keys=[ticket]))
        if fault := requirements.fault(worker.address):
            raise UnfitCluster(fault)
        _met_tickets.add(ticket)
    return function(*arguments)
