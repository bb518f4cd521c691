"""Which artifacts a running job and a finished run need."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evalframe.engine.locations import Location


class Usage:
    def claim(self, name: str) -> None:
        """Called, from any thread, before a job first looks for an artifact."""

    def keep_for(self, run_folder: Path) -> None:
        """Called once a run that needs all that was claimed lies in this folder."""


@contextmanager
def in_use(root: Location) -> Iterator[Usage]:
    yield Usage()
