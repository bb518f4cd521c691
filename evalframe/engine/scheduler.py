"""Running task graphs on Dask: on threads of this process, or on a distributed cluster."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import scipy.linalg  # noqa: F401 (loads SciPy's BLAS now, so that the thread limit reaches it)
from dask.base import compute
from dask.delayed import Delayed, delayed
from threadpoolctl import ThreadpoolController

if TYPE_CHECKING:
    from distributed import Client


@lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    return ThreadpoolController()


class _Call:
    """A function that Dask neither looks into nor hashes, run on one BLAS thread.

    Tasks then never compete for cores, and a result does not depend on how many there are.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        _thread_pools(len(sys.modules)).limit(limits=1)
        return self.function(*arguments)


def task(label: str, function: Callable[..., Any], *inputs: Delayed) -> Delayed:
    name = label.replace(" ", "_")
    return delayed(_Call(function), name=name, pure=False)(*inputs, dask_key_name=f"{name}-{uuid4().hex}")


class Scheduler(ABC):
    worker_memory: int

    @abstractmethod
    def run(self, results: Sequence[Delayed], watched: Sequence[Delayed], advance: Callable[[], None]) -> list[Any]:
        """Compute `results`, and call `advance` as each of the `watched` tasks ends."""


class Embedded(Scheduler):
    def __init__(self, threads: int, memory: int) -> None:
        self.worker_memory = memory
        self.pool = ThreadPoolExecutor(threads, "evalframe")

    def run(self, results: Sequence[Delayed], watched: Sequence[Delayed], advance: Callable[[], None]) -> list[Any]:
        keys = {one.key for one in watched}
        # Dask's five hooks; only the one after each task is used.
        hooks = (None, None, None, lambda key, *_: advance() if key in keys else None, None)
        return list(compute(*results, scheduler="threads", pool=self.pool, callbacks=[hooks], optimize_graph=False))


class Distributed(Scheduler):
    def __init__(self, client: "Client") -> None:
        self.client = client
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        self.worker_memory = min((worker["memory_limit"] or sys.maxsize for worker in workers), default=sys.maxsize)

    def run(self, results: Sequence[Delayed], watched: Sequence[Delayed], advance: Callable[[], None]) -> list[Any]:
        from distributed import as_completed

        # Waiting on a task itself would pin its result in memory; a marker after it does not.
        markers = [task("done", _nothing, one) for one in watched]
        futures = self.client.compute([*results, *markers], optimize_graph=False)
        try:
            for marker in as_completed(futures[len(results) :], loop=self.client.loop):
                marker.result()
                advance()
            return self.client.gather(futures[: len(results)])
        finally:
            self.client.cancel(futures)


def _nothing(_: object) -> None:
    return None
