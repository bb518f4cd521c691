"""The program of a job that evalframe starts: workers that leave with the scheduler, or before the walltime.

Its argument is a `Duty` as JSON. The run's key comes on standard input, so that no command line or script holds it.
"""

import asyncio
import json
import os
import random
import signal
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import psutil
from distributed import Nanny, Security
from distributed.comm import connect
from distributed.system import MEMORY_LIMIT

from evalframe.engine.tls import TidySecurity

LOOPBACK = "127.0.0.1"
GPU = "evalframe-gpu"  # the resource that the GPU pool's workers have
RETIRING = "evalframe-retiring"  # where the scheduler notes the jobs that are near their walltime
CONNECT_SECONDS = 30
START_SECONDS = 300
CLOSE_SECONDS = 2

# Dask serves HTTP without TLS even with the dashboard off, so it is left nothing to serve.
PRIVATE_CLUSTER = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Loaded vectors are not Dask's to spill, so a paused worker would never resume.
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
    # Dask would close the nanny of a worker that is down again some seconds after it first died.
    "distributed.deploy.lost-worker-timeout": "10000h",
    # Dask's 64 kB makes glibc map and unmap every NumPy temporary, which halves a worker's speed.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 64 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
}


@dataclass(frozen=True)
class Duty:
    """`paths` are further folders to import from. A worker's name is the job's, a colon and a number."""

    scheduler: str
    job: str
    workers: int
    memory: int | None
    gpu: bool
    seconds: int | None
    interface: str | None
    scratch: str | None
    paths: list[str]


def key_line(security: Security) -> str:
    own = security.get_tls_config_for_role("worker")
    return json.dumps([own["cert"], own["key"]]) + "\n"


def scratch_folder(parent: str | None) -> tempfile.TemporaryDirectory[str]:
    """Variables such as $TMPDIR are those of the machine that calls this."""
    within = Path(os.path.expandvars(parent)).expanduser() if parent else None
    return tempfile.TemporaryDirectory(prefix="evalframe-", dir=within, ignore_cleanup_errors=True)


async def _retire_in_time(duty: Duty, nannies: list[Nanny]) -> None:
    """Dask's own `lifetime` would start anew whenever a worker is restarted, and would not wait for a successor."""
    if not duty.seconds:
        return await asyncio.Future()
    end = psutil.Process().create_time() + duty.seconds  # this process was the job's shell
    notice = min(duty.seconds / 4, 600) * random.uniform(1, 1.3)
    await asyncio.sleep(end - notice - time.time())
    print("Retiring before the walltime.", flush=True)
    scheduler = nannies[0].scheduler
    with suppress(TimeoutError, OSError):
        async with asyncio.timeout(end - min(duty.seconds / 10, 60) - time.time()):
            await scheduler.set_metadata(keys=[RETIRING, duty.job], value=True)
            while True:  # Dask refuses while no other worker can take over the results in memory
                await scheduler.retire_workers(names=[nanny.name for nanny in nannies], close_workers=True)
                await asyncio.sleep(2)


async def _serve(duty: Duty, security: Security, folder: str) -> None:
    serving = asyncio.current_task()
    assert serving
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    # Nothing is ever sent on it. It closes when the scheduler goes, however busy the workers are.
    lifeline = await connect(duty.scheduler, CONNECT_SECONDS, **security.get_connection_args("worker"))
    options: dict[str, Any] = {
        "nthreads": 1,
        "memory_limit": duty.memory or MEMORY_LIMIT // duty.workers,
        "resources": {GPU: 1} if duty.gpu else None,
        "interface": duty.interface,
        "local_directory": folder,
        "env": {"TMPDIR": folder},
        "security": security,
        "death_timeout": START_SECONDS,
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
    }
    nannies = [Nanny(duty.scheduler, name=f"{duty.job}:{number}", **options) for number in range(duty.workers)]
    try:
        await asyncio.gather(*nannies)
        endings = [[lifeline.read()], [nanny.finished() for nanny in nannies], [_retire_in_time(duty, nannies)]]
        gathered = [asyncio.gather(*ending, return_exceptions=True) for ending in endings]
        await asyncio.wait(gathered, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await asyncio.wait([asyncio.ensure_future(nanny.close(timeout=1)) for nanny in nannies], timeout=CLOSE_SECONDS)


def main() -> None:
    duty = Duty(**json.loads(sys.argv[1]))
    certificate, key = json.loads(sys.stdin.readline())
    security = TidySecurity(tls_ca_file=certificate, tls_worker_cert=certificate, tls_worker_key=key)
    sys.path += [path for path in duty.paths if path not in sys.path]
    status = 0
    try:
        with dask.config.set(PRIVATE_CLUSTER), scratch_folder(duty.scratch) as folder, suppress(asyncio.CancelledError):
            asyncio.new_event_loop().run_until_complete(_serve(duty, security, folder))
    except Exception as error:
        print(f"Error: cannot serve the scheduler at {duty.scheduler}: {error.__cause__ or ''} {error}", flush=True)
        status = 1
    # A nanny that is closed while it restarts its worker can hang, and would keep the job in the queue.
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.terminate()  # which Python's resource tracker ignores, so that it can still tidy up
    os._exit(status)


if __name__ == "__main__":
    main()
