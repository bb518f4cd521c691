"""Keeping as many jobs as the work needs, and leaving none behind.

Dask's cluster classes never learn that a job died before it joined, and scale only one kind of worker.
"""

import json
import logging
import re
import subprocess
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import count

from distributed import LocalCluster

from evalframe.engine import worker
from evalframe.engine.cluster.choice import JOB_MEMORY, JOB_WORKERS, Cluster, Pool
from evalframe.engine.cluster.jobs import Launcher, Order
from evalframe.engine.cluster.remote import Distributed
from evalframe.errors import SharedFault

log = logging.getLogger("evalframe")

STEP_SECONDS = 0.5
IDLE_SECONDS = 60.0  # a job stays this long after it was last needed, since the next graph may need it
SLOWEST_POLL_SECONDS = 30
RETRY_SECONDS = 5
MAX_FAILURES = 3
MAX_FRUITLESS_JOBS = 5  # for each place; Dask gives a task up once it has killed four workers
NANNY_MEMORY = 256 << 20
# Runs the last whole line that it was sent once its input closes, which it does even if the driver is killed.
JANITOR = 'trap "" HUP INT TERM; while IFS= read -r line; do last=$line; done; eval "$last"'


class _Crew:
    """A pool's workers, spread evenly over places that hold one job each. On SSH a place is a host."""

    def __init__(self, pool: Pool, is_gpu: bool) -> None:
        self.pool, self.is_gpu = pool, is_gpu
        self.most = pool.workers or len(pool.hosts) or (1 if is_gpu else JOB_WORKERS)
        self.fewest = self.most if pool.hosts else min(max(pool.min_workers, 0 if is_gpu else 1), self.most)
        self.memory = pool.memory or (None if pool.hosts else JOB_MEMORY)
        places = min(len(pool.hosts), self.most) or -(-self.most // pool.workers_per_job)
        self.sizes = [len(range(place, self.most, places)) for place in range(places)]
        self.needs: deque[tuple[float, int]] = deque()
        self.has_served = False
        self.failures, self.retry_at = 0, 0.0

    def target(self, needed: int) -> int:
        self.needs.append((now := time.monotonic(), needed))
        while self.needs[0][0] < now - IDLE_SECONDS:
            self.needs.popleft()
        return min(max(self.fewest, *(need for _, need in self.needs)), self.most)


@dataclass(eq=False)
class _Job:
    name: str
    id: str
    crew: _Crew
    place: int
    connected: int = 0
    has_joined: bool = False
    is_retiring: bool = False

    @property
    def size(self) -> int:
        return self.crew.sizes[self.place]


class Fleet:
    def __init__(self, cluster: Cluster, launcher: Launcher, local: LocalCluster, scheduler: Distributed) -> None:
        self._cluster, self._launcher, self._local, self._scheduler = cluster, launcher, local, scheduler
        self.crews = [_Crew(cluster, False), *([_Crew(cluster.completed(cluster.gpu), True)] if cluster.gpu else [])]
        self.is_ready = False
        self._jobs: list[_Job] = []
        self._numbers = count(1)
        self._stopped = threading.Event()
        self._poll_at, self._poll_seconds, self._said = 0.0, 1.0, ""
        self._progress, self._fruitless = 0, 0

    @contextmanager
    def running(self) -> Iterator[None]:
        self._janitor = subprocess.Popen(
            ["sh", "-c", JANITOR],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        thread = threading.Thread(target=self._supervise, name="evalframe-fleet", daemon=True)
        with self._janitor:
            thread.start()
            try:
                yield
            finally:
                self._stopped.set()
                thread.join()
                if self._cluster.hosts:
                    self._launcher.stop([job.id for job in self._jobs])

    def _brief_janitor(self) -> None:
        stopping = self._launcher.stopping([job.id for job in self._jobs]) if self._jobs else ":"
        assert self._janitor.stdin
        self._janitor.stdin.write(f"{self._launcher.withdrawing_key()}; {stopping}\n".encode(errors="surrogateescape"))

    def _supervise(self) -> None:
        try:
            self._brief_janitor()
            self._launcher.share_key(worker.key_line(self._local.security))
            while True:
                self._step()
                if self._stopped.wait(STEP_SECONDS):
                    return
        except Exception as error:
            self._scheduler.end(error)

    async def _look(self) -> int:
        """Runs in the scheduler's thread. Returns how many workers Dask would have."""
        scheduler = self._local.scheduler
        joined = Counter(str(one.name).partition(":")[0] for one in scheduler.workers.values())
        retiring = scheduler.get_metadata([worker.RETIRING], {})
        for job in self._jobs:
            job.connected, job.is_retiring = joined[job.name], job.name in retiring
            if (job.connected or job.is_retiring) and not job.has_joined:
                job.has_joined = job.crew.has_served = True
                job.crew.failures = 0
        return scheduler.adaptive_target()

    def _step(self) -> None:
        states = self._poll()  # first, so that a job which has joined and left since is not taken for a failure
        advised = self._local.sync(self._look)
        for job in [job for job in self._jobs if job.id in states and not job.connected]:
            if (state := states[job.id]) is None or re.search(self._launcher.hopeless, state):
                self._bury(job, state)
        for crew in self.crews:
            tasks = self._scheduler.unfinished[crew.is_gpu]
            self._scale(crew, crew.target(tasks if crew.is_gpu else min(tasks, advised)))
        if self._cluster.hosts:  # there is no queue to wait for, so every host is checked before work starts
            self.is_ready |= all(job.connected == job.size for job in self._jobs)
        else:
            self.is_ready = self.crews[0].has_served

    def _poll(self) -> dict[str, str | None]:
        """The states of the jobs without a worker, or None for those no longer listed. The queue is seldom asked."""
        if time.monotonic() < self._poll_at or not (absent := [job for job in self._jobs if not job.connected]):
            return {}
        self._poll_at = time.monotonic() + self._poll_seconds
        self._poll_seconds = min(self._poll_seconds * 1.3, SLOWEST_POLL_SECONDS)
        try:
            states = self._launcher.states()
        except OSError as error:
            self._say(f"Cannot tell how the jobs are doing: {error}")
            return {}
        starved = (job for job in absent if not self._serving(job.crew) and job.id in states)
        if self._poll_seconds > 5 and (first := next(starved, None)):
            self._say(f"Waiting for the job {first.id}: {states[first.id]}")
        return {job.id: states.get(job.id) for job in absent}

    def _say(self, message: str) -> None:
        if message != self._said:
            log.info(message)
        self._said = message

    def _serving(self, crew: _Crew) -> bool:
        return any(job.connected for job in self._jobs if job.crew is crew)

    def _bury(self, job: _Job, state: str | None) -> None:
        story = "" if job.is_retiring else self._launcher.log_end(job.name)
        self._drop(job)
        if not job.has_joined:
            ending = f"cannot run, or has failed ({state})" if state else "ended before its workers joined"
            return self._failed(job.crew, f"The job {job.id} {ending}. {story}")
        if not job.is_retiring:
            log.warning(f"The job {job.id} ended early. Its log is {self._launcher.log_file(job.name)}")
        is_stuck = self._scheduler.unfinished.total() and self._scheduler.finished == self._progress
        self._progress, self._fruitless = self._scheduler.finished, self._fruitless + 1 if is_stuck else 0
        if self._fruitless >= MAX_FRUITLESS_JOBS * sum(len(crew.sizes) for crew in self.crews):
            raise OSError(f"{self._fruitless} jobs ended and no task did. Is the walltime too short? {story}")

    def _failed(self, crew: _Crew, message: str) -> None:
        """A bad node, or a limit on jobs, need not end a run that has other workers."""
        crew.failures += 1
        if not (self.is_ready and crew.has_served):
            raise SharedFault(message)
        if crew.failures >= MAX_FAILURES and not self._serving(crew):
            raise OSError(message)
        crew.retry_at = time.monotonic() + RETRY_SECONDS * 2 ** min(crew.failures, 7)
        log.warning(message)

    def _drop(self, job: _Job) -> None:
        self._launcher.stop([job.id])
        self._jobs.remove(job)
        self._brief_janitor()

    def _scale(self, crew: _Crew, target: int) -> None:
        own = [job for job in self._jobs if job.crew is crew and not job.is_retiring]
        workers = 0
        for job in sorted(own, key=lambda job: not job.connected):
            if workers < target:
                workers += job.size
            elif not self._stopped.is_set():
                self._dismiss(job)
        for place in sorted(set(range(len(crew.sizes))) - {job.place for job in own}):
            if workers < target and time.monotonic() >= crew.retry_at and not self._stopped.is_set():
                self._launch(crew, place)
                workers += crew.sizes[place]

    def _dismiss(self, job: _Job) -> None:
        names = [f"{job.name}:{number}" for number in range(job.size)]
        with suppress(TimeoutError):  # results that were not handed over are computed again
            self._local.sync(self._local.scheduler.retire_workers, names=names, close_workers=True, callback_timeout=10)
        self._drop(job)

    def _launch(self, crew: _Crew, place: int) -> None:
        cluster, pool, size = self._cluster, crew.pool, crew.sizes[place]
        name = f"{self._launcher.folder.name}-{next(self._numbers)}"
        hours, minutes, seconds = map(int, pool.walltime.split(":"))
        duty = worker.Duty(
            scheduler=self._local.scheduler_address,
            job=name,
            workers=size,
            memory=crew.memory,
            gpu=crew.is_gpu,
            seconds=3600 * hours + 60 * minutes + seconds if self._launcher.has_walltime else None,
            interface=cluster.interface,
            scratch=cluster.scratch,
            paths=self._launcher.import_paths,
        )
        arguments = ["-m", worker.__name__, json.dumps(asdict(duty))]
        memory, host = size * (crew.memory or 0) + NANNY_MEMORY, pool.hosts[place] if pool.hosts else ""
        try:
            job_id = self._launcher.start(Order(name, arguments, pool, size, memory, host))
        except OSError as error:
            return self._failed(crew, f"A job was refused. {error}")
        self._jobs.append(_Job(name, job_id, crew, place))
        self._brief_janitor()
        self._poll_at, self._poll_seconds = time.monotonic() + 1, 1.0
