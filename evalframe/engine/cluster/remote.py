"""Running task graphs on a distributed scheduler, from any number of threads."""

import asyncio
import pickle
import sys
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, cast
from uuid import uuid4

from distributed import Client, KilledWorker

from evalframe.engine.cluster.admission import Requirements, fault_of_worker, once_admitted
from evalframe.engine.storage.artifact import forget_loaded
from evalframe.engine.work.scheduler import Scheduler, Task, WorkersDied, task_graph
from evalframe.engine.worker import GPU
from evalframe.errors import SharedFault
from evalframe.formats.stamps import stamps_of

GPU_STAGES = ("xvector", "onnx")
POLL_SECONDS = 0.2


def _needs_gpu(key: str) -> bool:
    return key.partition("-")[0].partition("_")[0] in GPU_STAGES


def _resources(key: str) -> dict[str, int]:
    return {GPU: 1} if _needs_gpu(key) else {}


def _load_libraries() -> None:
    import_module("evalframe.engine.work.shapes")


class _Turns:
    """Graphs run side by side, unless one asks to be alone."""

    def __init__(self) -> None:
        self._door, self._changed = threading.Lock(), threading.Condition()
        self._inside = self._entered = 0

    @contextmanager
    def shared(self) -> Iterator[Callable[[], bool]]:
        """Yields what tells whether another graph has run beside this one."""
        with self._door, self._changed:
            self._inside, self._entered = self._inside + 1, self._entered + 1
            others, number = self._inside > 1, self._entered
        try:
            yield lambda: others or self._entered > number
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._door:
            with self._changed:
                self._changed.wait_for(lambda: not self._inside)
            yield


class Distributed(Scheduler):
    """`unfinished` counts tasks by whether they are for the GPU pool. `finished` only grows.

    `is_local` says that the workers are children of this process.
    """

    def __init__(
        self, client: Client, requirements: Requirements, has_gpu_pool: bool = False, is_local: bool = False
    ) -> None:
        self.client = client
        self.unfinished: Counter[bool] = Counter()
        self.finished = 0
        self._loop = cast("Any", client.loop).asyncio_loop
        self._address = client.scheduler.address
        self._requirements, self._ticket = requirements, ""
        self._has_gpu_pool, self._is_local = has_gpu_pool, is_local
        self._ending: Exception | None = None
        self._turns, self._counting, self._requiring = _Turns(), threading.Lock(), threading.Lock()

    def begin(self, is_ready: Callable[[], object]) -> None:
        """Wait for the first workers, and check them."""
        while not is_ready():
            self._raise_if_ended()
            time.sleep(POLL_SECONDS)
        self._require(self._requirements)
        workers = self.workers().values()
        self.worker_memory = min((worker["memory_limit"] or sys.maxsize for worker in workers), default=sys.maxsize)
        self.slots = max(sum(worker["nthreads"] for worker in workers), 1)

    def warm_up(self) -> None:
        """Have the workers load their libraries while this process plans. A failure would recur in their tasks."""
        self._start(partial(self.client.run, _load_libraries, on_error="ignore"))

    def workers(self) -> dict[str, Any]:
        return self._call(lambda: self.client.scheduler.identity(n_workers=-1))["workers"]

    def end(self, error: Exception) -> None:
        """Have every `run`, now and later, raise this."""
        self._ending = self._ending or error

    def free_workers(self) -> None:
        """Leave nothing in the memory of workers that outlast the run."""
        with suppress(OSError):
            self._call(partial(self.client.run, forget_loaded, on_error="ignore"))

    def require_files(self, files: Callable[[], Sequence[Path]]) -> None:
        with self._requiring:
            known = self._requirements.files
            if new := stamps_of(path for path in files() if str(path) not in known):
                self._require(replace(self._requirements, files={**known, **new}))

    def _require(self, requirements: Requirements) -> None:
        """Every worker checks before its next task. Local ones are like this process, so none is waited for."""
        if not self._is_local or requirements.plugins:
            self._check_workers(requirements)
        ticket = f"evalframe-{uuid4().hex}"
        self._call(partial(self.client.set_metadata, ticket, pickle.dumps(requirements)))
        self._requirements, self._ticket = requirements, ticket

    def _check_workers(self, requirements: Requirements) -> None:
        faults = self._call(partial(self.client.run, partial(fault_of_worker, requirements), on_error="return"))
        problems = []
        for address, fault in sorted(faults.items()):
            if isinstance(fault, str):
                problems.append(fault)
            elif isinstance(fault, OSError):
                if address in self.workers():  # or it has just retired
                    problems.append(f"Worker {address} does not answer the scheduler: {fault}")
            elif fault:
                problems.append(f"Worker {address}: it does not run evalframe {requirements.version}: {fault!r}.")
        if problems:
            raise SharedFault(*problems)

    def run(self, tasks: Sequence[Task], advance: Callable[[], None], wanted: Sequence[Task] = ()) -> list[Any]:
        attempt = partial(self._attempt, tasks, advance, wanted, {task.key for task in tasks})
        with self._turns.shared() as had_company:
            try:
                return attempt("")
            except WorkersDied:
                if not had_company():
                    raise
        # Dask blames every task that a dying worker held, so the culprit may be in another graph.
        with self._turns.alone():
            return attempt("-alone")

    def _attempt(
        self, tasks: Sequence[Task], advance: Callable[[], None], wanted: Sequence[Task], unseen: set[str], suffix: str
    ) -> list[Any]:
        self._raise_if_ended()
        graph = {
            key + suffix: (partial(once_admitted, self._ticket, function), *(one + suffix for one in inputs))
            for key, (function, *inputs) in task_graph([*wanted, *tasks]).items()
        }
        kept, keys = {task.key for task in wanted}, list(dict.fromkeys(task.key for task in [*wanted, *tasks]))
        resources = _resources if self._has_gpu_pool else None
        futures, pending = {}, set(keys)
        ended: SimpleQueue[Any] = SimpleQueue()
        self._count(pending, 1)
        try:
            with self._explained():
                asked = self.client.get(graph, [key + suffix for key in keys], resources=resources, sync=False)
            futures = dict(zip(keys, asked, strict=True))
            for future in asked:
                future.add_done_callback(ended.put)
            while pending:
                future = self._next(ended)
                if future.status != "finished":
                    self._call(partial(self.client.gather, future))
                pending.remove(key := future.key.removesuffix(suffix))
                self._count({key}, -1)
                if key not in kept:
                    future.release()  # or Dask would hold its result, and compute it again if its worker left
                if key in unseen:
                    unseen.remove(key)
                    advance()
            return self._call(partial(self.client.gather, [futures[task.key] for task in wanted])) if wanted else []
        finally:
            self._count(pending, -1)
            for future in futures.values():
                future.release()

    def _count(self, keys: set[str], change: int) -> None:
        with self._counting:
            self.finished += change < 0
            for key in keys:
                self.unfinished[self._has_gpu_pool and _needs_gpu(key)] += change

    def _start(self, method: Callable[[], Awaitable[Any]]) -> Future[Any]:
        async def call() -> Any:
            return await method()

        return asyncio.run_coroutine_threadsafe(call(), self._loop)

    def _call(self, method: Callable[[], Awaitable[Any]]) -> Any:
        """Dask's own blocking calls would wait for ever once the client is closed."""
        self._raise_if_ended()
        ended: SimpleQueue[Any] = SimpleQueue()
        with self._explained():
            self._start(method).add_done_callback(ended.put)
            return self._next(ended).result()

    def _next(self, queue: SimpleQueue[Any]) -> Any:
        while True:
            self._raise_if_ended()
            with suppress(Empty):
                return queue.get(timeout=POLL_SECONDS)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise WorkersDied(
                f"Workers died on the task {error.task}, most likely out of memory. Finished blocks are kept."
            ) from error
        except Exception as error:
            if type(error).__module__.startswith("distributed."):
                time.sleep(POLL_SECONDS)  # for the client to notice, if the scheduler is gone
            self._raise_if_ended()
            raise

    def _raise_if_ended(self) -> None:
        if self.client.status != "running":
            self.end(OSError(f"Lost the scheduler at {self._address}. Finished blocks are kept, so run it again."))
        if self._ending:
            raise copy(self._ending)
