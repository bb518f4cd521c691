"""The scaling benchmark's model, on jobs whose time can be worked out by hand."""

import pytest

from benchmarks.projection import Model


def graph(seconds, inputs=None, size=0):
    """As one worker would have run it, with a delay of 2 s, a cost of 1 s a task, and a scheduler that takes 0.1 s."""
    inputs = inputs or [[]] * len(seconds)
    tasks = [
        {"seconds": one, "inputs": own, "read": size, "written": 0} for one, own in zip(seconds, inputs, strict=True)
    ]
    return {"tasks": tasks, "seconds": 2 + sum(seconds) + len(tasks), "scheduler_seconds": 0.1 * len(tasks)}


def test_each_graph_takes_the_time_of_what_limits_it():
    tree = graph([9, 9, 9, 9, 1, 1, 1], [[], [], [], [], [0, 1], [2, 3], [4, 5]])
    model = Model({"serial_seconds": 5, "graphs": [graph([19]), tree, graph([4] * 10, size=100)]}, bandwidth=100)
    assert model.seconds(1) == pytest.approx({"client": 5, "tasks": 6 + 20 + 46 + 50, "scheduler": 0, "store": 0})
    assert model.seconds(2) == pytest.approx({"client": 5, "tasks": 6 + 20 + 24 + 25, "scheduler": 0, "store": 0})
    assert model.seconds(100) == pytest.approx({"client": 5, "tasks": 6 + 20 + 14, "scheduler": 0, "store": 10})
    assert model.seconds(100, 4) == pytest.approx({"client": 5, "tasks": 6 + 20 + 18, "scheduler": 0, "store": 40})
    assert model.seconds(1000, 100) == pytest.approx({"client": 5, "tasks": 6 + 20, "scheduler": 70, "store": 1000})
