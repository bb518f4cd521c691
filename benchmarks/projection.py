"""A model of a job's time on any number of workers, from the record of one worker. It measures nothing.

A job takes the client's serial time, and then each graph's in turn. A graph takes a fixed delay and the longest of:

- its tasks, each given to the first free worker once its inputs are done, and lengthened by a cost per task;
- the scheduler's processor time for so many tasks;
- its bytes of files at the store's bandwidth, which is assumed.

The delay and the cost per task are fitted to the time in which the one worker ran no task. A job that is `factor` times
as large has that many copies of the tasks of every graph with more than one start, and deeper trees of merges.

Left out: starting the workers, the network's latency, slow or lost workers, that every worker loads its libraries and
the background for itself, and that a regrouping's reads grow as blocks × blocks.
"""

import heapq
import math

from scipy.optimize import nnls


def total(graph, name):
    return sum(task[name] for task in graph["tasks"])


def list_schedule(tasks, workers, cost_per_task, copies=1):
    """When the last task ends. Tasks are handed out level by level."""
    levels = []
    for task in tasks:
        levels.append(1 + max((levels[at] for at in task["inputs"]), default=0))
    free, ends = [0.0] * workers, {}
    for _, copy, at in sorted((level, copy, at) for copy in range(copies) for at, level in enumerate(levels)):
        start = max([free[0], *(ends[copy, one] for one in tasks[at]["inputs"])])
        ends[copy, at] = start + tasks[at]["seconds"] + cost_per_task
        heapq.heapreplace(free, ends[copy, at])
    return max(free)


class Model:
    def __init__(self, record, bandwidth):
        self.graphs, self.serial, self.bandwidth = record["graphs"], record["serial_seconds"], bandwidth
        counts = [len(graph["tasks"]) for graph in self.graphs]
        idle = [graph["seconds"] - total(graph, "seconds") for graph in self.graphs]
        self.delay, self.cost_per_task = nnls([[1, count] for count in counts], idle)[0]
        self.scheduler_per_task = sum(graph["scheduler_seconds"] for graph in self.graphs) / sum(counts)

    def limits(self, graph, workers, factor):
        tasks = graph["tasks"]
        copies = factor if sum(not task["inputs"] for task in tasks) > 1 else 1
        merge = max((task["seconds"] + self.cost_per_task for task in tasks if len(task["inputs"]) > 1), default=0)
        return {
            "tasks": list_schedule(tasks, workers, self.cost_per_task, copies) + merge * math.ceil(math.log2(copies)),
            "scheduler": copies * len(tasks) * self.scheduler_per_task,
            "store": copies * (total(graph, "read") + total(graph, "written")) / self.bandwidth,
        }

    def seconds(self, workers, factor=1):
        """By what limits them. The serial time is the measured job's."""
        parts = {"client": self.serial, "tasks": self.delay * len(self.graphs), "scheduler": 0, "store": 0}
        for graph in self.graphs:
            limits = self.limits(graph, workers, factor)
            parts[max(limits, key=limits.get)] += max(limits.values())
        return parts
