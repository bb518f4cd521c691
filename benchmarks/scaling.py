"""Two workers against one as whole commands, and a projection to 100 and 1,000 workers (Linux).

python benchmarks/scaling.py [JOB...] [--size 1] [--repeats 1] [--factor 100] [--bandwidth 10] [--only speed|projection]

A JOB is an experiment file, or the simulated `sre06` or `matrix`. Every run has a fresh store and writes its report.
With n workers, all of a run's processes are pinned to n cores: the client and the scheduler, too. Polars sizes its pool
by the cores that it may use, and no other thread can leave them either. projection.py states the model.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from common import OwnCluster, evalframe_command, on_cores, write_list
from goals import matrix
from projection import Model, total

from evalframe.api.simulation import simulate_corpus

HERE = Path(__file__).parent
MODELS, TESTS, BACKGROUND, COHORT, TRIALS_PER_TEST = 808, 3735, 3841, 200, 15
SPEAKERS, SESSIONS, RECORDED_SECONDS, SECONDS = 60, 3, 60, 30
MATRIX_TRIALS, MATRIX_TARGETS = 5e9, 5e5


def sre06(folder, size):
    """Shaped like SRE06. Utterances are overlapping cuts of a few recordings, so the error rates mean nothing."""
    simulate_corpus(folder, speakers=SPEAKERS, sessions=SESSIONS, files=1, seconds=RECORDED_SECONDS)
    random, manifest = np.random.default_rng(0), []

    def utterances(role, count, speakers, sessions):
        chosen = {f"{role}{at}": speakers[at % len(speakers)] for at in range(max(round(count * size), 8))}
        for utt, speaker in chosen.items():
            start = round(random.uniform(0, RECORDED_SECONDS - SECONDS), 3)
            path = f"speaker{speaker:02}/session{random.choice(sessions)}/0.wav"
            manifest.append(f"{utt} {path} {start} {start + SECONDS:.3f}")
        return chosen

    models, tests = utterances("m", MODELS, range(25), [0]), utterances("t", TESTS, range(25), range(1, SESSIONS))
    for name, count, speakers in (("background", BACKGROUND, range(25, 50)), ("cohort", COHORT, range(50, SPEAKERS))):
        write_list(folder / f"{name}.tsv", "utt", utterances(name, count, speakers, range(SESSIONS)))
    trials = [
        f"{model} {test} {int(models[model] == speaker)}"
        for test, speaker in tests.items()
        for model in random.permutation(list(models))[:TRIALS_PER_TEST]
    ]
    write_list(folder / "trials.tsv", "model test label", trials)
    write_list(folder / "enroll.tsv", "model utt", (f"{model} {model}" for model in models))
    write_list(folder / "manifest.tsv", "utt path start end", manifest)
    return shutil.copy(HERE.parent / "protocols" / "glds-svm.toml", folder)


def full_matrix(folder, size):
    matrix.simulate(folder, round((MATRIX_TRIALS * size) ** 0.5), MATRIX_TARGETS * size)
    return folder / "experiment.toml"


def run(experiment, folder, cores, *options, through=()):
    """The seconds of one command. `through` takes the place of `-m evalframe`."""
    with tempfile.TemporaryDirectory(dir=folder) as out:
        command, start = evalframe_command(experiment, out, *options), time.perf_counter()
        if through:
            command[1:3] = map(str, [*through, time.time()])
        done = subprocess.run(command, capture_output=True, text=True, preexec_fn=partial(on_cores, cores))
        if done.returncode:
            sys.exit(done.stderr)
        return time.perf_counter() - start


def speed(experiment, folder, repeats, kinds):
    for name in kinds:
        where = () if name == "threads" else ("--cluster", name)
        turns = [[run(experiment, folder, n, "--workers", str(n), *where) for n in (1, 2)] for _ in range(repeats)]
        one, two = np.min(turns, axis=0)
        print(f"Measured, {name}: one worker {one:.1f} s, two {two:.1f} s: {one / two:.2f}x (goal 1.8x)", flush=True)


def describe(model):
    by_label = defaultdict(list)
    for graph in model.graphs:
        by_label[graph["label"]].append(graph)
    print("Measured with one worker. Files are the store's and the inputs.")
    heads = "graphs", "tasks", "task s", "longest s", "read MB", "written MB", "scheduler MB", "its ms a task"
    print(f"{'':22}", *(f"{head:>14}" for head in heads), sep="")
    for label, graphs in [*by_label.items(), ("all", model.graphs)]:
        together = {"tasks": [task for graph in graphs for task in graph["tasks"]]}
        values = (
            total(together, "seconds"),
            max(task["seconds"] for task in together["tasks"]),
            *(total(together, name) / 1e6 for name in ("read", "written")),
            sum(graph["scheduler_bytes"] for graph in graphs) / 1e6,
            1e3 * sum(graph["scheduler_seconds"] for graph in graphs) / len(together["tasks"]),
        )
        print(f"{label:22}{len(graphs):14}{len(together['tasks']):14}", *(f"{one:14.2f}" for one in values), sep="")
    print(
        f"The client's serial time is {model.serial:.1f} s. Fitted: a delay of {1e3 * model.delay:.0f} ms a graph, and "
        f"a cost of {1e3 * model.cost_per_task:.1f} ms a task."
    )


def project(experiment, folder, options):
    record = folder / "record.json"
    with OwnCluster(folder, 1, preexec_fn=partial(on_cores, 1)) as cluster:
        through = HERE / "recording.py", record, cluster.processes[0].pid
        one = run(experiment, folder, 1, "--cluster", cluster.address, through=through)
    with OwnCluster(folder, 2, preexec_fn=partial(on_cores, 2)) as cluster:
        two = run(experiment, folder, 2, "--cluster", cluster.address)
    describe(model := Model(json.loads(record.read_text()), options.bandwidth * 1e9))
    for workers, seconds in ((1, one), (2, two)):
        predicted = sum(model.seconds(workers).values())
        print(
            f"{'Fit' if workers == 1 else 'Check'}, {workers} on a running scheduler: modelled {predicted:.1f} s, "
            f"measured {seconds:.1f} s ({predicted / seconds - 1:+.0%})"
        )
    print(f"PROJECTION, not measured. It assumes a store of {options.bandwidth:g} GB/s.")
    for factor in dict.fromkeys([1, options.factor]):
        alone = sum(model.seconds(1, factor).values())
        for workers in (100, 1000):
            seconds = sum((parts := model.seconds(workers, factor)).values())
            grown = f"; {seconds + (factor - 1) * model.serial:.0f} s if all the client's time grows" * (factor > 1)
            print(
                f"  {factor} x the job, {workers:,} workers: {seconds:.0f} s, {alone / seconds:.1f}x one worker "
                f"({', '.join(f'{name} {part:.0f} s' for name, part in parts.items())}){grown}",
                flush=True,
            )


if __name__ == "__main__":
    simulated = {"sre06": sre06, "matrix": full_matrix}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=list(simulated), metavar="JOB")
    parser.add_argument("--size", type=float, default=1, help="of the simulated jobs; sre06 needs about 4 GB at 1")
    parser.add_argument("--repeats", type=int, default=1, help="of each timing of speed, of which the best counts")
    parser.add_argument("--factor", type=int, default=100, help="how many times as large the projected job is")
    parser.add_argument("--bandwidth", type=float, default=10, help="of the store for all workers together, in GB/s")
    parser.add_argument("--on", nargs="+", choices=["threads", "local"], default=["threads", "local"])
    parser.add_argument("--only", choices=["speed", "projection"])
    options = parser.parse_args()
    for job in options.jobs:
        print(f"\n{job}" + f", simulated, at size {options.size:g}" * (job in simulated), flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            experiment = simulated[job](Path(scratch), options.size) if job in simulated else job
            if options.only != "projection":
                speed(experiment, Path(scratch), options.repeats, options.on)
            if options.only != "speed":
                project(experiment, Path(scratch), options)
