"""Real runs on the Slurm, the sshd and the network namespaces that cluster/testbed starts."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import tomllib
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import evalframe
from tests import clusters
from tests.clusters import ROOT, SETUP, ended, jobs_of, wait_until, write_toml
from tests.protocols import figures

hindered, hindered_experiment = clusters.hindered, clusters.hindered_experiment


class Bed:
    def __init__(self, folder):
        self.folder = folder
        self.enter = [folder / "enter"] if (folder / "enter").exists() else []

    def cluster(self, **settings):
        own = tomllib.loads((self.folder / "cluster.toml").read_text())
        return "--cluster", write_toml(self.folder / "test.toml", **own | {"setup": SETUP} | settings)

    def call(self, *command, cwd=None):
        return subprocess.run([*self.enter, *command], capture_output=True, text=True, cwd=cwd, timeout=240)

    def queue(self):
        listed = self.call("squeue", "--all", "--noheader", "--format=%T")
        assert listed.returncode == 0, listed.stderr
        return sorted(listed.stdout.split())


@contextmanager
def started(name):
    script = ROOT / f"cluster/testbed/{name}.sh"
    with tempfile.TemporaryDirectory() as folder:  # pytest's are too long for a socket
        done = subprocess.run([script, "start", folder], capture_output=True, text=True)
        if done.returncode and (": needs " in done.stderr or "Operation not permitted" in done.stderr):
            pytest.skip(done.stderr.strip())
        assert done.returncode == 0, done.stderr
        try:
            yield Bed(Path(folder))
        finally:
            subprocess.run([script, "stop", folder], check=True)


@pytest.fixture(scope="module")
def slurm_bed():
    with started("slurm") as bed:
        yield bed


@pytest.fixture
def slurm(slurm_bed, hindered):
    """Whatever a test does, the queue must then empty by itself, and no key be left."""
    yield slurm_bed
    wait_until(lambda: not slurm_bed.queue() and not list(hindered.logs.glob("*/key")), 30)


def test_a_submitted_driver_gives_the_same_figures(slurm, hindered):
    _, cluster = slurm.cluster(driver={"walltime": "00:10:00"})
    arguments = hindered.arguments(out := "it's $(submitted)")
    done = slurm.call(sys.executable, "-m", "evalframe", "submit", cluster, *arguments, cwd=hindered.folder)
    assert done.returncode == 0 and done.stdout.strip().isdigit(), done.stderr
    wait_until(lambda: not slurm.queue())
    assert "Wrote results.json" in Path(done.stderr.partition("Its output: ")[2].strip()).read_text()
    assert hindered.stored(out) == hindered.clean


def test_a_cancelled_driver_job_takes_its_waiting_workers_along(slurm, hindered):
    _, cluster = slurm.cluster(queue="stopped", driver={"queue": "main"})
    submit = [sys.executable, "-m", "evalframe", "submit", cluster, *hindered.arguments("cancelled")]
    job = slurm.call(*submit, cwd=hindered.folder).stdout.strip()
    wait_until(lambda: slurm.queue() == ["PENDING", "RUNNING"])
    slurm.call("scancel", job)
    wait_until(lambda: not slurm.queue(), 30)


def test_a_worker_retires_before_its_walltime_and_is_replaced(slurm, hindered):
    driver, worker = hindered.held("retiring", *slurm.cluster(workers=1, walltime="00:00:24"), enter=slurm.enter)
    job = worker.parent()
    log = next(log for log in hindered.logs.glob("*/*.log") if f'"{log.stem}"' in job.cmdline()[-1])
    started_at = job.create_time()
    wait_until(lambda: not worker.is_running())
    hindered.release()
    assert "ended early" not in ended(driver, 0)
    assert "Retiring before the walltime" in log.read_text()
    assert log.stat().st_mtime - started_at < 25  # a process's start is known only to a second
    assert hindered.stored("retiring") == hindered.clean


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_driver_stopped_at_work_leaves_no_job(slurm, hindered, number, status):
    cluster = slurm.cluster(workers=1, gpu={"min_workers": 1, "queue": "stopped"})
    driver, _ = hindered.held(f"slurm-{number.name}", *cluster, enter=slurm.enter)
    assert slurm.queue() == ["PENDING", "RUNNING"]
    os.killpg(driver.pid, number)
    ended(driver, status, 20)
    wait_until(lambda: not slurm.queue(), 30)
    hindered.release()
    assert hindered.figures(f"slurm-{number.name}") == hindered.clean


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_driver_stopped_while_it_waits_leaves_no_job(slurm, hindered, number):
    driver = hindered.start("waiting", *slurm.cluster(queue="stopped"), enter=slurm.enter)
    wait_until(slurm.queue)
    driver.send_signal(number)
    ended(driver, 128 + number, 20)
    assert not slurm.queue()


def test_workers_leave_by_themselves_if_nothing_cancels_them(slurm, hindered):
    """As when the driver's machine fails."""
    driver, _ = hindered.held("orphans", *slurm.cluster(workers=1), enter=slurm.enter)
    (janitor,) = [one for one in psutil.Process(driver.pid).children() if one.cmdline()[:2] == ["sh", "-c"]]
    janitor.kill()
    driver.kill()
    wait_until(lambda: not slurm.queue(), 30)
    next(hindered.logs.glob("*/key")).unlink()


@pytest.mark.parametrize(("queue", "message"), [("unknown", "invalid partition"), ("short", "PartitionTimeLimit")])
def test_a_job_that_slurm_will_not_run_is_a_clear_error(slurm, hindered, queue, message):
    assert message in ended(hindered.start("refused", *slurm.cluster(queue=queue), enter=slurm.enter), 2)


def test_workers_by_ssh_give_the_same_figures(hindered):
    with started("ssh") as bed:
        assert hindered.figures("ssh", *bed.cluster()) == hindered.clean
        wait_until(lambda: not jobs_of(hindered.logs), 20)
        (bed.folder / "user.pub").write_text("")
        assert "Permission denied (publickey)" in ended(hindered.start("ssh", *bed.cluster()), 2)


def test_workers_in_other_network_namespaces_give_the_same_figures_if_they_see_the_audio(audio_experiment):
    folder = audio_experiment.parent
    expected = figures(evalframe.run(audio_experiment, out=folder / "embedded", report=False, progress=False).results)
    with started("namespaces") as bed:
        run = [sys.executable, "-m", "evalframe", "run", audio_experiment, "--no-report", "--json", *bed.cluster()]
        done = bed.call(*run, "--out", "seen", cwd=folder)
        assert done.returncode == 0, done.stderr
        assert figures(json.loads(done.stdout)) == expected
        logs = "".join(path.read_text() for path in folder.glob("evalframe-logs/*/*.log"))
        assert "tls://10.213.0.1:" in logs and "tls://10.213.0.2:" in logs and "tcp://" not in logs

        # Each sshd has mounts of its own, so this hides a folder from the second host alone.
        sshd = (bed.folder / "host2/sshd.process").read_text().split()[0]
        hidden = folder / "audio/speaker03"
        subprocess.run(["nsenter", "--mount", "--target", sshd, "mount", "-t", "tmpfs", "none", hidden], check=True)
        done = bed.call(*run, "--out", "unseen", cwd=folder)
        assert done.returncode == 2
        assert re.search(rf"Error: Worker tls://10.213.0.2:\d+ on .*: it cannot see {hidden}/", done.stderr)
        assert not list(folder.glob("unseen/store/features-*"))
        wait_until(lambda: not jobs_of(folder / "evalframe-logs"), 20)
