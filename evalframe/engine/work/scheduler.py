"""Task graphs, and running them on Dask's threads in this process. A small job needs no Dask."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from evalframe.support.threads import limit_threads


class Task:
    """A function of other tasks' results. Dask neither looks into it nor hashes it."""

    def __init__(self, label: str, function: Callable[..., Any], *inputs: "Task") -> None:
        self.key = f"{label.replace('-', '_')}-{uuid4().hex}"
        self.function = function
        self.inputs = inputs
        self.node = (partial(_on_one_thread, function), *(one.key for one in inputs))


def _on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    limit_threads()
    return function(*arguments)


def task_graph(tasks: Sequence[Task]) -> dict[str, Any]:
    graph, waiting = {}, list(tasks)
    while waiting:
        if (task := waiting.pop()).key not in graph:
            graph[task.key] = task.node
            waiting += task.inputs
    return graph


class WorkersDied(OSError):
    """A task killed one worker after another. The cluster can still do other work."""


class Scheduler(ABC):
    """`slots` is how many tasks can run at once. `run` may be called from several threads."""

    worker_memory: int
    slots = 1

    def require_files(self, files: Callable[[], Sequence[Path]]) -> None:  # noqa: B027
        """Raise InputError that names each worker which cannot see these."""

    @abstractmethod
    def run(self, tasks: Sequence[Task], advance: Callable[[], None], wanted: Sequence[Task] = ()) -> list[Any]:
        """Run the tasks and what they depend on, calling `advance` as each ends. Returns the `wanted` ones' results."""


class Direct(Scheduler):
    """Plain calls, one after another."""

    worker_memory = sys.maxsize

    def run(self, tasks: Sequence[Task], advance: Callable[[], None], wanted: Sequence[Task] = ()) -> list[Any]:
        def result(task: Task) -> Any:
            return task.function(*map(result, task.inputs))

        covered = task_graph(wanted).keys() | task_graph([one for task in tasks for one in task.inputs]).keys()
        return [result(task) for task in [*wanted, *(task for task in tasks if task.key not in covered)]][: len(wanted)]


class Embedded(Scheduler):
    """Its threads share their `memory`."""

    def __init__(self, threads: int, memory: int) -> None:
        self.worker_memory, self.slots = memory, threads
        self.pool = ThreadPoolExecutor(threads, "evalframe")

    def run(self, tasks: Sequence[Task], advance: Callable[[], None], wanted: Sequence[Task] = ()) -> list[Any]:
        import dask.threaded

        watched = {task.key for task in tasks}
        asked = [*wanted, *_markers(tasks)]
        # Dask's five hooks, of which only the one after each task is used.
        hooks = (None, None, None, lambda key, *_: advance() if key in watched else None, None)
        results = dask.threaded.get(task_graph(asked), [task.key for task in asked], pool=self.pool, callbacks=[hooks])
        return list(results[: len(wanted)])


def _markers(tasks: Sequence[Task]) -> list[Task]:
    """Asking Dask for a task itself would pin its result in memory. Asking for a marker after it does not."""
    return [Task("done", _nothing, task) for task in tasks]


def _nothing(_: object) -> None:
    return None
