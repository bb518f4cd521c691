"""PBS, SGE and Kubernetes, through stand-ins for their programs. The workers and their TLS are real."""

import os
import stat
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from distributed import Client, Security, get_worker

from evalframe import InputError
from evalframe.engine.cluster import choose_cluster, connect
from tests.clusters import ROOT, SETUP, jobs_of, listening, results_of, wait_until, write_toml
from tests.protocols import figures

SECRET = "not-a-real-secret-of-the-test"


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """Makes a cluster file of a kind. Afterwards no job and no key may be left."""
    (folder := tmp_path / "queue").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("evalframe.engine.cluster.fleet.RETRY_SECONDS", 0)
    logs = tmp_path / "the user's $(logs)"

    def cluster_file(kind, **settings):
        for program in ("qsub", "qstat", "qdel", "kubectl"):
            stand_in = f"{sys.executable} -IS {ROOT}/tests/stand_in_queue.py {folder} {kind} {program}"
            (folder / program).write_text(f'#!/bin/sh\nexec {stand_in} "$@"\n')
            (folder / program).chmod(0o755)
        usual = {"workers": 1, "interface": "lo", "logs": logs, "setup": SETUP, "python": sys.executable}
        image = {"image": "evalframe", "namespace": "speech"} if kind == "kubernetes" else {}
        return write_toml(tmp_path / "cluster.toml", kind=kind, **usual | image | settings)

    @contextmanager
    def connected(kind, **settings):
        with connect(choose_cluster(cluster_file(kind, **settings), None, None), tmp_path) as scheduler:
            yield scheduler

    connected.file, connected.logs = cluster_file, logs
    yield connected
    assert not [*logs.glob("*/key"), *folder.glob("*.secret")]
    wait_until(lambda: not jobs_of(logs), 20)


def worker_name(seconds=0):
    time.sleep(seconds)
    return get_worker().name


def test_pods_give_the_same_figures(queue, protocol):
    systems = {"cosine": {"model": "cosine", "norm": "s"}}
    on_pods = protocol.run(systems, options={"cluster": queue.file("kubernetes")})
    assert figures(on_pods.results) == figures(protocol.run(systems, out="embedded").results)


def test_jobs_are_private_and_get_their_settings(queue, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    (scratch := tmp_path / "local disk").mkdir()
    setup = [*SETUP, f"export DISK='{scratch}'", "cat"]
    with queue("sge", workers=2, workers_per_job=2, memory="1GB", scratch="$DISK", setup=setup) as scheduler:
        assert (scheduler.slots, scheduler.worker_memory) == (2, 10**9)
        (environment,) = results_of(scheduler, "environment", lambda: dict(os.environ))
        assert environment["AWS_SECRET_ACCESS_KEY"] == SECRET
        assert (environment["OPENBLAS_NUM_THREADS"], environment["MALLOC_TRIM_THRESHOLD_"]) == ("1", str(64 << 20))
        assert Path(environment["TMPDIR"]).parent == scratch

        wait_until(lambda: len(scheduler.workers()) == 2)
        (job,), (key,), own = jobs_of(queue.logs), queue.logs.glob("*/key"), scheduler.client.security
        assert (stat.S_IMODE(key.stat().st_mode), stat.S_IMODE(key.parent.stat().st_mode)) == (0o600, 0o700)
        public = [*job.cmdline(), *(path.read_text() for path in key.parent.glob("ef-*"))]
        assert not [text for text in public if SECRET in text or own.tls_worker_key.splitlines()[1] in text]
        assert {address.ip for address in listening(job, *job.children())} == {"127.0.0.1"}
        assert all(address.startswith("tls://") for address in scheduler.workers())
        other = Security.temporary()
        other.tls_ca_file = own.tls_ca_file
        with pytest.raises(OSError):
            Client(scheduler.client.scheduler.address, security=other, timeout=0.5, set_as_default=False)
    wait_until(lambda: not list(scratch.iterdir()), 20)


def test_jobs_come_and_go_with_the_work_and_the_gpu_pool_takes_its_stages(queue, monkeypatch):
    """The pool has no GPU: this is a test of the routing."""
    with queue("pbs", workers=2, gpu={"workers": 1, "memory": "3GB"}) as scheduler:
        assert (scheduler.slots, scheduler.worker_memory) == (3, 3 * 10**9)
        (first,) = results_of(scheduler, "features", worker_name)
        assert len(jobs_of(queue.logs)) == 1
        labels = ("xvector", "xvector-training", "onnx")
        (on_gpu,) = {name for label in labels for name in results_of(scheduler, label, *[worker_name] * 6)}
        assert on_gpu != first

        monkeypatch.setattr("evalframe.engine.cluster.fleet.IDLE_SECONDS", 1)
        wait_until(lambda: [one["name"] for one in scheduler.workers().values()] == [first])
        monkeypatch.setattr("evalframe.engine.cluster.fleet.IDLE_SECONDS", 60)

        def until_there_are_two():
            name = worker_name(0.2 if len(list(queue.logs.glob("*.seen"))) < 2 else 0)
            (queue.logs / f"{name}.seen").touch()
            return name

        names = set(results_of(scheduler, "features", *[until_there_are_two] * 200))
        assert len(names) == 2 and on_gpu not in names


def test_a_job_that_the_queue_kills_is_replaced_until_that_is_hopeless(queue, tmp_path):
    def kill_job():
        for job in jobs_of(queue.logs):
            os.killpg(job.pid, 9)

    with queue("pbs", setup=[*SETUP, f"test -e {tmp_path}/broken && echo the node is broken && exit"]) as scheduler:
        (first,) = results_of(scheduler, "name", worker_name)
        kill_job()
        assert results_of(scheduler, "name", worker_name) != [first]
        (tmp_path / "broken").touch()
        kill_job()
        with pytest.raises(OSError, match="the node is broken"):
            results_of(scheduler, "name", partial(worker_name, 1))


def test_a_task_longer_than_the_walltime_is_not_tried_for_ever(queue, monkeypatch):
    monkeypatch.setattr("evalframe.engine.cluster.fleet.MAX_FRUITLESS_JOBS", 1)
    with pytest.raises((OSError, InputError), match="walltime"), queue("pbs", walltime="00:00:06") as scheduler:
        results_of(scheduler, "slow", partial(time.sleep, 60))


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("pbs", {"queue": "unknown"}, "A job was refused. qsub failed: qsub: Unknown queue"),
        ("sge", {"python": "/no/python"}, r"(?s)ended before its workers joined.*\.log:.*/no/python: No such file"),
        ("kubernetes", {"scratch": "/no/disk"}, r"(?s)ended before its workers joined.*No such file.*/no/disk"),
        ("pbs", {"interface": "none0"}, "Cannot start the scheduler: 'none0' is not a valid network interface"),
    ],
)
def test_workers_that_cannot_start_are_a_clear_error(queue, kind, settings, message):
    with pytest.raises(InputError, match=message), queue(kind, **settings):
        pass


def test_a_missing_program_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs sbatch"), connect(choose_cluster("slurm", None, None), tmp_path):
        pass
