"""What a worker must have before it runs a task, whenever it joins."""

import os
import pickle
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from distributed import get_worker
from distributed.utils import sync

from evalframe.engine.storage.locations import Location
from evalframe.errors import InputError, SharedFault, some
from evalframe.formats.stamps import Stamps, stamps_of
from evalframe.plugins import LOADED, source_digest
from evalframe.version import __version__

_met_tickets: set[str] = set()


@dataclass(frozen=True, repr=False)  # Dask logs the calls that fail, and `environment` holds secrets
class Requirements:
    """`environment` is given to the worker."""

    store: Location
    environment: Mapping[str, str] = field(default_factory=dict)
    files: Stamps = field(default_factory=dict)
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
        if unseen := [path for path in self.files if not os.access(path, os.R_OK)]:
            return f"it cannot see {some(unseen)}"
        others = [path for path, stamp in stamps_of(self.files).items() if stamp != self.files[path]]
        return f"it has a file of another size or time at {some(others)}" if others else None


def fault_of_worker(requirements: Requirements, dask_worker: Any) -> str | None:
    return requirements.fault(dask_worker.address)


def once_admitted(ticket: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a task, if this worker meets the requirements that the scheduler keeps under the ticket."""
    if ticket not in _met_tickets:
        worker = get_worker()
        requirements = pickle.loads(sync(worker.loop, worker.scheduler.get_metadata, keys=[ticket]))
        if fault := requirements.fault(worker.address):
            raise SharedFault(fault)
        _met_tickets.add(ticket)
    return function(*arguments)
