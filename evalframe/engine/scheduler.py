"""Running task graphs on Dask: on threads of this process, or on a distributed cluster."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import dask.threaded
import scipy.linalg  # noqa: F401 (loads SciPy's BLAS now, so that the thread limit reaches it)
from threadpoolctl import ThreadpoolController

if TYPE_CHECKING:
    from distributed import Client


@lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    return ThreadpoolController()


class Task:
    """A function of other tasks' results. Dask neither looks into it nor hashes it.

    It runs on one BLAS thread, so that tasks never compete for cores and no result depends on how many there are.
    """

    def __init__(self, label: str, function: Callable[..., Any], *inputs: "Task") -> None:
        self.key = f"{label.replace('-', '_')}-{uuid4().hex}"
        self.inputs = inputs
        self.node = (partial(_on_one_thread, function), *(one.key for one in inputs))


def _on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    _thread_pools(len(sys.modules)).limit(limits=1)
    return function(*arguments)


def _graph(tasks: Sequence[Task]) -> dict[str, Any]:
    graph, waiting = {}, list(tasks)
    while waiting:
        if (task := waiting.pop()).key not in graph:
            graph[task.key] = task.node
            waiting += task.inputs
    return graph


class Scheduler(ABC):
    worker_memory: int

    @abstractmethod
    def run(self, tasks: Sequence[Task], advance: Callable[[], None]) -> None:
        """Run the tasks, and what they depend on, for their effect on the store. Call `advance` as each ends."""


class Embedded(Scheduler):
    def __init__(self, threads: int, memory: int) -> None:
        self.worker_memory = memory
        self.pool = ThreadPoolExecutor(threads, "evalframe")

    def run(self, tasks: Sequence[Task], advance: Callable[[], None]) -> None:
        watched = {task.key for task in tasks}
        markers = _markers(tasks)
        # Dask's five hooks, of which only the one after each task is used.
        hooks = (None, None, None, lambda key, *_: advance() if key in watched else None, None)
        dask.threaded.get(_graph(markers), [marker.key for marker in markers], pool=self.pool, callbacks=[hooks])


class Distributed(Scheduler):
    def __init__(self, client: "Client") -> None:
        self.client = client
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        self.worker_memory = min((worker["memory_limit"] or sys.maxsize for worker in workers), default=sys.maxsize)

    def run(self, tasks: Sequence[Task], advance: Callable[[], None]) -> None:
        from distributed import KilledWorker, as_completed

        markers = _markers(tasks)
        futures = self.client.get(_graph(markers), [marker.key for marker in markers], sync=False)
        try:
            for future in as_completed(futures, loop=self.client.loop):
                if future.status != "finished":
                    future.result()
                advance()
        except KilledWorker as error:
            raise OSError(
                f"Workers died on the task {error.task}, most likely out of memory. Finished blocks are kept."
            ) from error
        finally:
            self.client.cancel(futures)


def _markers(tasks: Sequence[Task]) -> list[Task]:
    """Asking Dask for a task itself would pin its result in memory. Asking for a marker after it does not."""
    return [Task("done", _nothing, task) for task in tasks]


def _nothing(_: object) -> None:
    return None
