"""Progress on standard error: a bar per stage on a terminal, and a line per stage in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

LOG_EVERY_SECONDS = 60
SLOW_SECONDS = 2


class Bars:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def begin(self, label: str, tasks: int, minor: bool = False) -> Callable[[], None]:
        bar = self._progress.add_task(label, total=tasks)
        started = logged = time.monotonic()
        done = 0

        def advance() -> None:
            nonlocal done, logged
            done, now = done + 1, time.monotonic()
            self._progress.advance(bar)
            if done == tasks:
                self._progress.remove_task(bar)
            is_worth_a_line = done == tasks and (not minor or now - started > SLOW_SECONDS)
            if is_worth_a_line or (self._progress.disable and now - logged > LOG_EVERY_SECONDS):
                self._progress.console.out(f"{label}: {done}/{tasks} in {now - started:.1f} s", highlight=False)
                logged = now

        return advance


@contextmanager
def progress_bars(shown: bool) -> Iterator[Bars]:
    # A notebook's kernel sets FORCE_COLOR, for which Rich would redraw its bars in the cell.
    terminal = None if sys.stderr.isatty() else False
    console = Console(stderr=True, quiet=not shown, force_jupyter=False, force_terminal=terminal)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    hidden = not (shown and console.is_terminal)
    progress = Progress(
        *columns, TimeElapsedColumn(), TimeRemainingColumn(), console=console, transient=True, disable=hidden
    )
    with progress:
        yield Bars(progress)
