"""Working on several points of a sweep at once, each of which may fail alone."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import chain

from evalframe.engine.storage.artifact import Damaged
from evalframe.engine.work.scheduler import WorkersDied
from evalframe.engine.work.shapes import Engine
from evalframe.errors import SharedFault
from evalframe.plan.jobs import Plan

MOST_AT_ONCE = 64  # each is a thread of this process, which drives one point's graphs
SLOTS_PER_BACKGROUND = 16
WAKE_SECONDS = 0.2  # once Polars is loaded, Ctrl-C does not end a wait that has no timeout


@contextmanager
def alone(plan: Plan, label: str) -> Iterator[None]:
    """A fault of a point ends only that point, unless it is shared."""
    try:
        yield
    except Exception as error:
        if _is_shared(error):
            if label in plan.experiment.sweep.points and getattr(error, "filename", None):
                logging.getLogger("evalframe").warning("The sweep stops at the point %s.", label)
            raise
        plan.failures.add(label, error)


def _is_shared(error: Exception) -> bool:
    """A fault of the store or of the cluster would meet any other point too. A task that kills workers would not."""
    return isinstance(error, Damaged | OSError | SharedFault) and not isinstance(error, WorkersDied)


def for_each(
    engine: Engine, plan: Plan, labels: Sequence[str], work: Callable[[str], None], by_vectors: bool = False
) -> None:
    """Work for each system and each point that has not failed.

    A worker keeps one background loaded, so `by_vectors` has points wait for those that have other vectors.
    """

    def attempt(label: str) -> None:
        with alone(plan, label):
            work(label)

    alike: dict[str, list[str]] = {}
    for label in (label for label in labels if label not in plan.failures):
        if label in plan.experiment.sweep.points:
            alike.setdefault(_vectors_of(plan, label) if by_vectors else "", []).append(label)
        else:
            work(label)
    slots, batches = engine.scheduler.slots, list(alike.values())
    step = -(-slots // SLOTS_PER_BACKGROUND)
    for start in range(0, len(batches), step):
        pool = ThreadPoolExecutor(min(slots, MOST_AT_ONCE), "evalframe-point")
        try:
            waiting = {pool.submit(attempt, label) for label in chain(*batches[start : start + step])}
            while waiting:
                ended, waiting = wait(waiting, WAKE_SECONDS, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
        except Exception:
            pool.shutdown(cancel_futures=True)  # a repair must not start while the others still work
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _vectors_of(plan: Plan, label: str) -> str:
    return repr({key: value for key, value in plan.experiment.systems[label] if key not in ("model", "norm")})
