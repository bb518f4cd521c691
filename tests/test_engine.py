"""The engine's shapes, shown with stages that the package does not have."""

import json
import subprocess
import sys
import time
import weakref
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import ClassVar

import numpy as np
import pytest
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_info, threadpool_limits

from evalframe.engine.cluster import choose_cluster, connect
from evalframe.engine.storage.store import Block, Grid, open_store
from evalframe.engine.work.shapes import Engine, Recipe
from evalframe.report.progress import progress_bars
from evalframe.stage import Transform, register

FIRST_CENTRES = np.eye(3, 24)


@register
class Codebook(Transform):
    """k-means by Lloyd's iterations. A vector becomes its offset from the nearest centre."""

    kind = "codebook"
    passes: ClassVar[list[int]] = []
    fail_at: ClassVar[int | None] = None

    def start(self):
        return {"centres": FIRST_CENTRES, "passes": np.array([0])}

    def _nearest(self, state, vectors):
        return np.square(vectors[:, None] - state["centres"]).sum(axis=2).argmin(axis=1)

    def accumulate(self, state, batch):
        members = np.eye(3)[self._nearest(state, batch.items)]
        return {"sums": members.T @ batch.items, "counts": members.sum(axis=0)}

    def update(self, state, statistics):
        if state["passes"][0] == self.fail_at:
            raise ConnectionError("interrupted")
        self.passes.append(state["passes"][0])
        centres = statistics["sums"] / statistics["counts"][:, None]
        return {"centres": centres, "passes": state["passes"] + 1}, np.array_equal(centres, state["centres"])

    def apply(self, state, vectors):
        return vectors - state["centres"][self._nearest(state, vectors)]


@contextmanager
def engine_on(folder, cluster=None, workers=2):
    root = open_store(folder)
    with connect(choose_cluster(cluster, workers, None), root) as scheduler, progress_bars(False) as bars:
        yield Engine(root, scheduler, bars)


@pytest.mark.parametrize("cluster", [None, "local"])
def test_an_iterative_stage_from_outside_matches_scikit_learn(protocol, monkeypatch, cluster):
    monkeypatch.setattr("evalframe.engine.systems.pools.BLOCK_ROWS", 25)
    run = protocol.run({"svm": {"transforms": ["codebook"]}}, options={"cluster": cluster, "workers": 2})
    stored = run.vectors("svm", "background")
    background = protocol.matrix(stored.utt.values)
    oracle = KMeans(3, init=FIRST_CENTRES, n_init=1, tol=0).fit(background)
    assert oracle.n_iter_ > 3
    np.testing.assert_allclose(stored, background - oracle.cluster_centers_[oracle.labels_], atol=1e-6)


def test_an_interrupted_fit_resumes_at_its_last_pass(protocol, monkeypatch):
    monkeypatch.setattr(Codebook, "passes", [])
    with monkeypatch.context() as broken, pytest.raises(ConnectionError):
        broken.setattr(Codebook, "fail_at", 2)
        protocol.run({"svm": {"transforms": ["codebook"]}})
    assert Codebook.passes == [0, 1]
    protocol.run({"svm": {"transforms": ["codebook"]}})
    assert Codebook.passes == list(range(max(len(Codebook.passes), 4)))


def test_an_outside_stage_is_keyed_by_its_source():
    assert "Lloyd's iterations" in Codebook().identity()["source"][0]


def test_finished_blocks_of_an_unfinished_stage_are_kept(tmp_path):
    made, broken = [], {2}

    def make(number):
        if number in broken:
            time.sleep(0.2)
            raise ConnectionError("interrupted")
        made.append(number)
        return Block({"value": np.array([number])})

    recipe = Recipe("numbers", [], Grid("item", 6, 1), [partial(make, number) for number in range(6)])
    with pytest.raises(ConnectionError), engine_on(tmp_path) as engine:
        engine.map(recipe)
    assert made
    broken.clear()
    with engine_on(tmp_path) as engine:
        assert engine.map(recipe)[0].read("value").tolist() == sorted(made) == list(range(6))


def test_a_reduction_keeps_its_order_and_few_partial_results(tmp_path):
    alive, most = weakref.WeakValueDictionary(), []

    def part(number):
        alive[number] = array = np.array([number])
        most.append(len(alive))
        return array

    with engine_on(tmp_path) as engine:
        parts = [partial(part, number) for number in range(101)]
        joined = engine.reduce(Recipe("joined", []), parts, lambda a, b: np.r_[a, b], lambda array: {"all": array})
        assert joined.read("all").tolist() == list(range(101))
    assert max(most) < 20


def blas_threads():
    return Block({"threads": np.array([max(pool["num_threads"] for pool in threadpool_info())])})


@pytest.mark.parametrize("cluster", [None, "local"])
def test_every_task_has_one_blas_thread_and_the_caller_keeps_its_own(tmp_path, cluster):
    before = threadpool_info()
    with engine_on(tmp_path, cluster) as engine:
        (threads,) = engine.map(Recipe("threads", [], Grid("item", 4, 1), [blas_threads] * 4))
        assert threads.read("threads").tolist() == [1] * 4
    assert threadpool_info() == before


def test_runs_that_overlap_keep_one_blas_thread_until_the_last_ends(tmp_path):
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2), ExitStack() as first:
        first.enter_context(engine_on(tmp_path))
        with engine_on(tmp_path):
            first.close()
            assert counts() == {1}
        assert counts() == {2}


def test_a_library_that_a_run_loads_has_its_threads_afterwards(protocol):
    script = (
        "import json, sys, evalframe, threadpoolctl; "
        "evalframe.run(json.loads(sys.argv[1]), out=sys.argv[2], report=False); "
        "print(*(pool['num_threads'] for pool in threadpoolctl.threadpool_info() if pool['user_api'] == 'blas'))"
    )
    words = [sys.executable, "-c", script, json.dumps(protocol.experiment()), protocol.folder / "out"]
    assert len(set(subprocess.check_output(words).split())) == 1
