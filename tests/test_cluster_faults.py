"""Each fault ends in a clean run's figures, at once or on a rerun, or else in a clear error."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module

import psutil
import pytest

from evalframe import InputError
from evalframe.engine.cluster import choose_cluster, connect
from evalframe.engine.cluster.admission import Requirements
from evalframe.engine.work.scheduler import Task, WorkersDied
from evalframe.formats.stamps import stamps_of
from evalframe.plugins import source_digest
from tests import clusters
from tests.clusters import ended, is_gone, results_of, separate_cluster, start_worker, wait_until

hindered, hindered_experiment = clusters.hindered, clusters.hindered_experiment

LOCAL = ("--cluster", "local", "--workers", "1")


def test_a_killed_worker_changes_no_figure(hindered):
    driver, worker = hindered.held("worker", *LOCAL)
    worker.kill()
    hindered.release()
    ended(driver, 0)
    assert hindered.stored("worker") == hindered.clean


def test_a_worker_out_of_memory_is_named_as_that(hindered):
    (hindered.folder / "hog").touch()
    said = ended(hindered.start("memory", *LOCAL, "--memory", "500MB"), 1)
    assert "Error: Workers died on the task" in said and "out of memory" in said
    hindered.release()
    assert hindered.figures("memory") == hindered.clean


def test_a_point_that_kills_workers_fails_alone(hindered):
    (hindered.folder / "hog").touch()
    sweep = "--override", f"sweep.cosine.transforms=[[], [{{kind='hindrance', folder='{hindered.folder}'}}]]"
    said = ended(hindered.start("point", *LOCAL, "--memory", "500MB", *sweep), 1)
    hindered.release()
    assert "1 point failed: WorkersDied" in said and "1 of 2 points failed" in said


def test_a_killed_scheduler_is_a_clear_error(hindered, tmp_path):
    import_plugin = ("--preload", "import sys; sys.path.append('tests')")
    with separate_cluster(tmp_path, *import_plugin, workers=1) as (address, (scheduler, _)):
        driver, _ = hindered.held("scheduler", "--cluster", address)
        scheduler.kill()
        assert f"Error: Lost the scheduler at {address}" in ended(driver, 1, 20)
    hindered.release()
    assert hindered.figures("scheduler") == hindered.clean


SWEEP = ("--override", "sweep.cosine.norm=['s', 't']")


@pytest.mark.parametrize(
    ("number", "status", "options"), [(signal.SIGINT, 130, ()), (signal.SIGINT, 130, SWEEP), (signal.SIGKILL, -9, ())]
)
def test_a_stopped_driver_leaves_no_process_and_a_store_that_resumes(hindered, number, status, options):
    out = f"{number.name}-{len(options)}"
    driver, _ = hindered.held(out, *LOCAL, *options)
    children = psutil.Process(driver.pid).children(recursive=True)
    (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)  # a terminal signals the whole group
    assert "KeyboardInterrupt" not in ended(driver, status, 20)
    wait_until(lambda: all(map(is_gone, children)), 10)
    hindered.release()
    assert hindered.figures(out) == hindered.clean


def test_only_the_graph_that_kills_workers_fails_and_a_blocked_one_ends_with_the_cluster(tmp_path):
    with ThreadPoolExecutor() as threads:
        with connect(choose_cluster("local", 1, None), tmp_path) as scheduler:
            scheduler.client.cluster.scheduler.allowed_failures = 0  # the first death then blames all that it held
            guilty = threads.submit(results_of, scheduler, "guilty", lambda: time.sleep(1) or os._exit(1))
            time.sleep(0.3)
            innocent = threads.submit(results_of, scheduler, "innocent", partial(abs, -1), partial(abs, -2))
            assert innocent.result(60) == [1, 2]
            assert isinstance(guilty.exception(60), WorkersDied)

            sums = [threads.submit(results_of, scheduler, "sum", *[partial(abs, n)] * 30) for n in range(6)]
            assert [sum(one.result(60)) for one in sums] == [30 * n for n in range(6)]
            wait_until(lambda: not scheduler.client.cluster.scheduler.tasks, 10)

            blocked = threads.submit(results_of, scheduler, "slow", *[partial(time.sleep, 0.5)] * 200)
            time.sleep(0.3)
        with pytest.raises(OSError, match="stopped"):
            blocked.result(5)


def test_a_blocked_run_ends_with_the_embedded_scheduler():
    started = threading.Event()
    with ThreadPoolExecutor() as threads:
        with connect(choose_cluster(None, 2, None), None) as scheduler:
            tasks = [Task("slow", lambda: started.set() or time.sleep(0.1)) for _ in range(500)]
            blocked = threads.submit(scheduler.run, tasks, lambda: None)
            started.wait()
        assert blocked.exception(5)


def test_a_worker_of_another_version_is_named_and_runs_no_task_even_if_it_joins_late(tmp_path):
    older = ("--preload", "import evalframe.version; evalframe.version.__version__ = '0.1'")
    named = r"Worker tcp://127.0.0.1:\d+ on .*: it runs evalframe 0.1, not "
    with separate_cluster(tmp_path, workers=1) as (address, processes):
        with connect(choose_cluster(address, None, None), tmp_path) as scheduler:
            processes[1].kill()
            processes.append(start_worker(tmp_path, *older))
            with pytest.raises(InputError, match=named):
                results_of(scheduler, "late", (tmp_path / "ran").touch)
        assert not (tmp_path / "ran").exists()
        with pytest.raises(InputError, match=named), connect(choose_cluster(address, None, None), tmp_path):
            pass


def test_what_a_worker_lacks_is_named(tmp_path):
    (audio := tmp_path / "a.wav").write_text("four")
    met = Requirements(tmp_path, files=stamps_of([audio, tmp_path]), plugins={"json": source_digest("json")})
    assert met.fault("w") is None
    for lack, changed in {
        f"cannot see the store, {tmp_path}/none": {"store": tmp_path / "none"},
        f"cannot see {tmp_path}/b.wav": {"files": {str(tmp_path / "b.wav"): (4, 0)}},
        f"another size or time at {audio}": {"files": {str(audio): (4, 0)}},
        "plug-in json": {"plugins": {"json": "other"}},
        "plug-in no_such.module": {"plugins": {"no_such.module": "other"}},
    }.items():
        assert lack in replace(met, **changed).fault("w")


def test_a_plug_in_edited_after_a_worker_imported_it_is_another_version(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (source := tmp_path / "edited_later.py").write_text("x = 1")
    first = source_digest("edited_later")
    source.write_text("x = 2")
    assert (imported := source_digest("edited_later")) != first
    import_module("edited_later")
    source.write_text("x = 3")
    assert source_digest("edited_later") == imported
