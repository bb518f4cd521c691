"""Clusters to test on, and a small experiment that can be held up or made to fail."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from evalframe.engine.work.scheduler import Task
from tests.protocols import VectorProtocol, figures

ROOT = Path(__file__).parent.parent
# What lets a job's Python import this checkout, and the tests' tasks.
SETUP = [f"export PYTHONPATH={ROOT}"]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(one)}" for key, one in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value, default=str)


def write_toml(path, **settings):
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))
    return path


def results_of(scheduler, label, *calls):
    tasks = [Task(label, call) for call in calls]
    return scheduler.run(tasks, lambda: None, tasks)


def listening(*processes):
    processes = processes or [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {one.laddr for process in processes for one in process.net_connections() if one.status == "LISTEN"}


def jobs_of(logs):
    """The processes, ssh included, of the worker jobs that have their logs there."""
    runs = [folder.name for folder in logs.glob("ef-*")]
    found = ((one, " ".join(one.info["cmdline"] or [])) for one in psutil.process_iter(["cmdline"]))
    return [one for one, line in found if "evalframe.engine.worker" in line and any(run in line for run in runs)]


def start_worker(folder, *options):
    return _dask(folder, "worker", "--no-nanny", "--nthreads", "1", *options)


def _dask(folder, *options):
    private = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "dask", *options, *private, "--scheduler-file", folder / "scheduler.json"]
    return subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL)


@contextmanager
def separate_cluster(folder, *options, workers=2):
    """`dask scheduler` and workers without nannies, on loopback, started as a user would. Yields its processes too."""
    contact = folder / "scheduler.json"
    processes = [_dask(folder, "scheduler", "--port", "0", *options)]
    processes += [start_worker(folder, *options) for _ in range(workers)]
    try:
        wait_until(lambda: contact.exists() and contact.read_text().endswith("}"))
        yield json.loads(contact.read_text())["address"], processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


class Hindered:
    """Runs the commands on simulated vectors, through the stage of tests/hindrance.py."""

    def __init__(self, folder):
        self.folder, self.logs = folder, folder / "evalframe-logs"
        system = {"model": "cosine", "norm": "s", "transforms": [{"kind": "hindrance", "folder": str(folder)}]}
        write_toml(folder / "experiment.toml", **VectorProtocol(folder).experiment({"cosine": system}))
        self._drivers = []
        self.clean = self.figures("clean")

    def arguments(self, out):
        return ["run", "experiment.toml", "--out", out, "--no-report", "--plugin", ROOT / "tests/hindrance.py"]

    def start(self, out, *options, enter=()):
        command = [*enter, sys.executable, "-m", "evalframe", *self.arguments(out), *options]
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        self._drivers.append(subprocess.Popen(command, cwd=self.folder, start_new_session=True, **streams))
        return self._drivers[-1]

    def held(self, *arguments, **options):
        """A driver, and the process that has come to a stand in its stage."""
        (self.folder / "hold").touch()
        driver = self.start(*arguments, **options)
        wait_until(lambda: driver.poll() is not None or list(self.folder.glob("held-*")))
        assert driver.poll() is None, driver.stderr.read()
        return driver, psutil.Process(int(next(self.folder.glob("held-*")).name.removeprefix("held-")))

    def release(self):
        for path in [*self.folder.glob("ho[lg]*"), *self.folder.glob("held-*")]:
            path.unlink()

    def figures(self, out, *options, **more):
        ended(self.start(out, *options, **more), 0)
        return self.stored(out)

    def stored(self, out):
        return figures(json.loads((self.folder / out / "results.json").read_text()))

    def close(self):
        for driver in self._drivers:
            driver.kill()
            driver.wait()
        self.release()


def ended(driver, status, seconds=120):
    """What a driver said, given that it ends with this status and no traceback."""
    said = driver.communicate(timeout=seconds)[1]
    assert driver.returncode == status and "Traceback" not in said, f"Status {driver.returncode}: {said}"
    return said


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture(scope="module")
def hindered_experiment(tmp_path_factory):
    return Hindered(tmp_path_factory.mktemp("hindered"))


@pytest.fixture
def hindered(hindered_experiment):
    yield hindered_experiment
    hindered_experiment.close()
