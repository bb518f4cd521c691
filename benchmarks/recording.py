"""The evalframe command on a running scheduler, noting what each graph and task took. scaling.py calls it (Linux).

python benchmarks/recording.py RECORD SCHEDULER_PID START_TIME run EXPERIMENT --cluster ADDRESS ...
"""

import json
import sys
import threading
import time
from functools import partial
from pathlib import Path

import cloudpickle

from evalframe import cli
from evalframe.engine.cluster import remote  # noqa: F401 (every kind of scheduler must be defined)
from evalframe.engine.work import scheduler


def bytes_moved():
    """Read from and written to files by this thread. What is mapped into memory is not among them."""
    counts = dict(line.split(": ") for line in Path("/proc/thread-self/io").read_text().splitlines())
    return int(counts["rchar"]), int(counts["wchar"])


def measured(function, key, log, *inputs):
    before, start = bytes_moved(), time.perf_counter()
    result = function(*inputs)
    seconds, (read, written) = time.perf_counter() - start, bytes_moved()
    with log.open("a") as file:
        print(
            json.dumps([key, {"seconds": seconds, "read": read - before[0], "written": written - before[1]}]), file=file
        )
    return result


class Recorder:
    """Graphs are made to run one after another, so that each one's time is its own."""

    def __init__(self, log, scheduler_pid):
        self.log, self.scheduler_pid, self.graphs, self.lock = log, scheduler_pid, [], threading.Lock()

    def watch(self, kind):
        if run := vars(kind).get("run"):
            kind.run = lambda *given, **named: self.run(run, *given, **named)
        for subclass in kind.__subclasses__():
            self.watch(subclass)

    def scheduler_seconds(self):
        threads = Path(f"/proc/{self.scheduler_pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

    def run(self, run, engine_scheduler, tasks, advance, wanted=()):
        copies = {}

        def copy(task):
            if task not in copies:
                function = partial(measured, task.function, task.key, self.log)
                copies[task] = scheduler.Task(label_of(task), function, *map(copy, task.inputs))
            return copies[task]

        asked = [copy(task) for task in tasks], advance, [copy(task) for task in wanted]
        with self.lock:
            busy, start = self.scheduler_seconds(), time.perf_counter()
            results = run(engine_scheduler, *asked)
            spent = {"seconds": time.perf_counter() - start, "scheduler_seconds": self.scheduler_seconds() - busy}
        self.graphs.append((list(copies), results, spent))
        return results

    def record(self):
        """Tasks come after their inputs, which they name by their places."""
        noted = dict(map(json.loads, self.log.read_text().splitlines()))
        for tasks, results, spent in self.graphs:
            places = {task: at for at, task in enumerate(tasks)}
            yield spent | {
                "label": label_of(tasks[0]),
                "scheduler_bytes": sum(len(cloudpickle.dumps(one)) for one in (results, *(t.function for t in tasks))),
                "tasks": [noted[task.key] | {"inputs": [places[one] for one in task.inputs]} for task in tasks],
            }


def label_of(task):
    return task.key.rpartition("-")[0]


if __name__ == "__main__":
    path, pid, started, *sys.argv[1:] = sys.argv[1:]
    recorder = Recorder(Path(path).with_suffix(".tasks"), pid)
    recorder.watch(scheduler.Scheduler)
    try:
        cli.main()
    except SystemExit as ending:
        if ending.code:
            raise
    serial = time.time() - float(started) - sum(spent["seconds"] for *_, spent in recorder.graphs)
    Path(path).write_text(json.dumps({"serial_seconds": serial, "graphs": list(recorder.record())}))
