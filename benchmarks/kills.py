"""Kill a run at random moments, run it again until it finishes, and compare all that it gives with a clean run's.

python benchmarks/kills.py [--kills 50] [--seed 0] [--speakers 40] [--clusters embedded local scheduler]

The speech is simulated. Each round has a fresh store and up to five kills, at moments drawn over the time that a clean
run works for; a run that is started again is given its start-up time on top. It needs Linux or another Unix.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from common import OwnCluster, evalframe_command

import evalframe
from evalframe.api.simulation import simulate_corpus

VICTIMS = {
    "embedded": ["whole run"],
    "local": ["worker", "client", "whole run"],
    "scheduler": ["worker", "client", "scheduler"],
}
KILLS_PER_STORE = 5
SECONDS_TO_END, SECONDS_TO_FINISH = 60, 300
SYSTEMS = """
[systems.glds]
transforms = [{ kind = "nap", rank = 4 }]
norm = "t"

[systems.supervector]
vectors = { kind = "supervector", components = 16, ubm_iterations = 5 }

[systems.file]
scores = "scores.tsv"

[fusions.all]
kind = "logistic"
systems = ["glds", "supervector", "file"]
folds = 3
"""


class Fault(Exception):
    pass


def write_experiment(folder, speakers):
    simulate_corpus(folder / "audio", speakers=speakers, seconds=speakers / 8)
    experiment = evalframe.init(folder / "audio", out=folder)
    trials = pl.read_csv(folder / "trials.tsv", separator="\t")
    scores = np.random.default_rng(0).normal(2 * (trials["label"] == "target").to_numpy())
    trials.select("model", "test", score=scores).write_csv(folder / "scores.tsv", separator="\t")
    experiment.write_text(experiment.read_text().partition("[systems.")[0] + "ci = true\ndraws = 250\n" + SYSTEMS)
    return experiment


def visible_files(out):
    paths = (path.relative_to(out) for path in out.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in paths if not path.parts[0].startswith("."))


def outcome(out):
    """Every figure as text that keeps all its bits, every stored score, and the lists and plots."""
    run, files = evalframe.open_run(out), visible_files(out)
    found = {"the names of the files": files} | {key: json.dumps(run.results[key]) for key in ("hard", "comparisons")}
    for system in run.results["systems"]:
        found[f"{system['name']}'s figures"] = json.dumps(system | {"cpu_seconds": None})
        found[f"{system['name']}'s scores"] = run.scores(system["name"]).to_numpy().tobytes()
    return found | {name: (out / name).read_bytes() for name in files if name.endswith((".tsv", ".png"))}


class Job:
    """Runs of the experiment, one after another, on one store and one kind of cluster."""

    def __init__(self, experiment, folder, kind, cluster):
        self.experiment, self.folder, self.kind, self.cluster = experiment, folder, kind, cluster
        self.out, self.store, self.process = folder / "out", folder / "store", None
        self.lost_a_worker = False

    def start(self):
        self.lost_a_worker = False
        where = ["--cluster", self.cluster.address] if self.cluster else ["--workers", "2"]
        where += ["--cluster", "local"] * (self.kind == "local")
        with (self.folder / "messages").open("w") as messages:
            self.process = subprocess.Popen(
                evalframe_command(self.experiment, self.out, "--store", self.store, *where),
                stdout=subprocess.DEVNULL,
                stderr=messages,
                env=os.environ | {"TMPDIR": str(self.folder)},
                start_new_session=True,
            )

    @property
    def is_running(self):
        return self.process and self.process.poll() is None

    @property
    def is_finished(self):
        return (self.out / "run.json").exists()

    @property
    def stages(self):
        return len(list(self.store.glob("*/manifest.json")))

    def processes(self):
        """The run's own, which keep its session even when they have lost their parent."""
        found = []
        for pid in psutil.pids() if self.process else ():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == self.process.pid and (one := psutil.Process(pid)).status() != "zombie":
                    found.append((one, " ".join(one.cmdline())))
        return found

    def kill(self, victim, random):
        """Whether there was such a process."""
        if victim == "whole run":
            os.killpg(self.process.pid, signal.SIGKILL)
        elif victim == "client":
            self.process.kill()
        elif victim == "scheduler":
            self.cluster.processes[0].kill()
        elif self.cluster:
            random.choice([one for one in self.cluster.processes[1:] if one.poll() is None]).kill()
            self.cluster.add_worker()
        elif workers := [one for one, command in self.processes() if "--multiprocessing-fork" in command]:
            workers[random.integers(len(workers))].kill()
        else:
            return False
        self.lost_a_worker = victim == "worker"
        return True

    def wait(self, seconds):
        """Until the run and all that it started have ended. Returns its exit status."""
        try:
            status = self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise Fault(f"The run did not end within {seconds} s.") from None
        deadline = time.monotonic() + SECONDS_TO_END
        while left := self.processes():
            if time.monotonic() > deadline:
                raise Fault(f"Processes were left behind: {[command for _, command in left]}")
            time.sleep(0.05)
        if not self.is_finished and (files := visible_files(self.out)):
            raise Fault(f"The output folder is half-written: {files}")
        return status

    def ends_well(self):
        """Losing a worker may end a run, as it does while the cluster starts. Nothing else may."""
        if status := self.wait(SECONDS_TO_FINISH):
            if not self.lost_a_worker:
                raise Fault(f"The run ended by itself with status {status}.")
            print(f"{self.kind}: that ended the run: {self.messages.strip().splitlines()[-1]}", flush=True)
        return not status

    @property
    def messages(self):
        return (self.folder / "messages").read_text()


@contextmanager
def fresh_job(experiment, kind):
    with (
        tempfile.TemporaryDirectory(dir=experiment.parent) as folder,
        OwnCluster(Path(folder), 2) if kind == "scheduler" else nullcontext() as cluster,
    ):
        job = Job(experiment, Path(folder), kind, cluster)
        try:
            yield job
        except Fault as fault:
            sys.exit(f"{kind}: {fault}\n{job.messages[-3000:]}")
        finally:
            for process, _ in job.processes():
                process.kill()


def clean_run(job):
    """Its outcome, the seconds until it has stored its first stage, and those from there to its end."""
    job.start()
    start = time.monotonic()
    while job.is_running and not job.stages:
        time.sleep(0.02)
    first = time.monotonic()
    job.ends_well()
    seconds = first - start, time.monotonic() - first
    return outcome(job.out), *seconds


def kill_in_turn(job, victims, moments, start_up, random):
    """Yields each victim that died before the run had finished, and the stages that were stored by then."""
    for pause in np.diff(moments, prepend=0):
        if not job.is_running:
            job.start()
            pause += start_up
        with suppress(subprocess.TimeoutExpired):
            job.process.wait(pause)
        if not job.is_running:
            job.ends_well()
        if job.is_finished:
            return
        if not job.is_running or not job.kill(victim := victims[0], random):
            continue
        stages, was_in_time = job.stages, not job.is_finished
        if victim != "worker":  # which a run outlives
            job.wait(SECONDS_TO_END)
        if victim == "scheduler":
            job.cluster.__exit__()
            job.cluster.__enter__()
        if was_in_time:
            victims.append(victims.pop(0))
            yield victim, stages
        if job.is_finished:
            return


def compare(found, expected):
    if differing := [name for name in expected | found if found.get(name) != expected.get(name)]:
        raise Fault(f"These differ from the clean run: {', '.join(differing)}.")


def main(experiment, kills, kinds, seed):
    random, counts, seconds, expected = np.random.default_rng(seed), Counter(), {}, None
    victims = {kind: list(VICTIMS[kind]) for kind in kinds}
    for kind in kinds:
        with fresh_job(experiment, kind) as job:
            found, *seconds[kind] = clean_run(job)
            compare(found, expected := expected or found)
            print(f"{kind}: a clean run stores {job.stages} stages in {sum(seconds[kind]):.1f} s", flush=True)
    for kind in cycle(kinds):
        if not (left := kills - counts.total()):
            break
        start_up, work = seconds[kind]
        moments = np.sort(random.uniform(0, work, min(left, KILLS_PER_STORE)))
        with fresh_job(experiment, kind) as job:
            for victim, stages in kill_in_turn(job, victims[kind], moments, start_up, random):
                counts[kind, victim] += 1
                print(f"{kind}: killed the {victim} with {stages} stages stored", flush=True)
            if not (job.is_running and job.ends_well()) and not job.is_finished:
                job.start()
                job.ends_well()
            job.wait(0)
            compare(outcome(job.out), expected)
    for (kind, victim), count in sorted(counts.items()):
        print(f"{count:4}  {kind}, {victim}")
    print(f"{counts.total()} kills: no figure or score differed, no process was left, no output was half-written.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--speakers", type=int, default=40)
    parser.add_argument("--clusters", nargs="+", choices=VICTIMS, default=list(VICTIMS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(write_experiment(Path(scratch), options.speakers), options.kills, options.clusters, options.seed)
