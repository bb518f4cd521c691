"""What the benchmarks share: timing, and writing and running experiments."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

AS_LOCAL_CLUSTER = {
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


def best_of(repeats, *functions):
    """Each function's shortest wall time and last result. They take turns, so that noise hits all alike."""
    times, results = [np.inf] * len(functions), [None] * len(functions)
    for _ in range(repeats):
        for at, function in enumerate(functions):
            start = time.perf_counter()
            results[at] = function()
            times[at] = min(times[at], time.perf_counter() - start)
    return times, results


def write_archive(path, ids, vectors):
    with Path(path).open("wb") as file:
        for key, vector in zip(ids, vectors, strict=True):
            file.write(f"{key} \0BFV \4".encode() + len(vector).to_bytes(4, "little") + vector.astype("<f4").tobytes())


def write_list(path, header, rows):
    Path(path).write_text("\n".join([header, *map(str, rows)]) + "\n")


def markov_chains(random, languages, phones, spread):
    """Transitions (language, from, to): one shared set, whose logarithms each language moves by this deviation."""
    chains = np.exp(random.normal(size=(phones, phones)) + spread * random.normal(size=(languages, phones, phones)))
    return chains / chains.sum(axis=2, keepdims=True)


def markov_strings(random, chains, spoken, length):
    bounds, strings = chains.cumsum(axis=2)[..., :-1], np.zeros((len(spoken), length), int)
    for at in range(1, length):
        strings[:, at] = (bounds[spoken, strings[:, at - 1]] < random.random((len(spoken), 1))).sum(axis=1)
    return strings


def evalframe_command(experiment, out, *options):
    return [sys.executable, "-m", "evalframe", "run", str(experiment), "--out", str(out), *options]


def on_cores(count):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def watching_memory(command):
    """A command's output and wall time, and each of its processes' peak resident bytes (Linux)."""
    start, peaks = time.perf_counter(), {}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        process = psutil.Popen(command, stdout=output, stderr=messages)
        while process.poll() is None:
            try:
                for one in [process, *process.children(recursive=True)]:
                    status = Path(f"/proc/{one.pid}/status").read_text()
                    peaks[one.pid] = 1024 * int(status.split("VmHWM:")[1].split()[0])
            except psutil.Error, OSError, IndexError:
                pass  # a process ended between the listing and the read
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        output.seek(0)
        messages.seek(0)
        if process.returncode:
            sys.exit(messages.read())
        return output.read(), seconds, list(peaks.values())


class OwnCluster:
    """A Dask scheduler and workers of one thread on loopback, started as a user would. `options` are Popen's."""

    def __init__(self, folder, workers, **options):
        self.folder, self.count, self.options, self.processes = folder, workers, options, []

    def __enter__(self):
        from distributed import Client

        contact = self.folder / "scheduler.json"
        contact.unlink(missing_ok=True)
        try:
            self._start("scheduler", "--port", "0", "--scheduler-file", contact)
            while not (contact.exists() and contact.read_text().endswith("}")):
                if self.processes[0].poll() is not None:
                    sys.exit("The scheduler did not start.")
                time.sleep(0.05)
            self.address = json.loads(contact.read_text())["address"]
            for _ in range(self.count):
                self.add_worker()
            with Client(self.address, set_as_default=False) as client:
                client.wait_for_workers(self.count, timeout=120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        while self.processes:
            (process := self.processes.pop()).kill()
            process.wait()

    def add_worker(self):
        self._start("worker", self.address, "--no-nanny", "--nthreads", "1", "--memory-limit", "0")

    def _start(self, *arguments):
        private = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        loaded = (
            "--preload",
            "evalframe.api.running",
            "--preload",
            "evalframe.engine.systems.training",
            "--preload",
            "evalframe.engine.systems.vectorizing",
        )  # as after any earlier job
        self.processes.append(
            subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *private, *loaded],
                stderr=subprocess.DEVNULL,
                env=os.environ | AS_LOCAL_CLUSTER | {"TMPDIR": str(self.folder)},
                **self.options,
            )
        )
