"""Jobs that are too large are refused early. The inputs are small, and so is the memory that is allowed."""

import re
import tracemalloc
import weakref
from functools import reduce

import numpy as np
import pytest

import evalframe
from evalframe.engine.cluster import choose_cluster
from evalframe.engine.storage.artifact import last_per_process
from evalframe.engine.systems import limits
from evalframe.errors import InputError
from evalframe.stage import Batch
from evalframe.support import machine
from evalframe.vectors import scatter
from evalframe.vectors.nap import Nap
from evalframe.vectors.scaling import Rank

COSINE = {"model": {"kind": "cosine"}}
NAP = COSINE | {"transforms": [{"kind": "nap", "rank": 2}]}


@pytest.fixture
def allow(monkeypatch):
    return lambda size: monkeypatch.setattr("evalframe.engine.cluster.choice.machine_memory", lambda: size)


def stored_kinds(out):
    return {path.name.rpartition("-")[0] for path in (out / "store").iterdir()}


@pytest.mark.parametrize(
    ("system", "said"),
    [
        # 4 × 160 × (24 + 160) bytes in 70%, where 4 × 31 × (24 + 31) fit and 4 × 32 × (24 + 32) do not.
        ({}, r"background \(160 vectors of 24 dimensions\) needs a worker of 168.2 kB, .* at most 31 of them"),
        (COSINE | {"transforms": [{"kind": "rank"}]}, r"Training 'rank' .* at most 36 of them"),
        ({"transforms": [{"kind": "lda", "dimension": 5}]}, r"background \(160 vectors of 5 dimensions\)"),
    ],
)
def test_what_cannot_fit_is_refused_before_a_vector_is_read(protocol, allow, system, said):
    allow(10_000)
    with pytest.raises(InputError, match=f"System a: .*{said}"):
        protocol.run({"a": system})
    assert "archive" not in stored_kinds(protocol.folder / "out")


def test_audio_is_not_read_for_a_background_that_cannot_fit(audio_experiment, allow):
    allow(100_000)
    with pytest.raises(InputError, match=r"vectors of [\d,]{5,} dimensions\) needs a worker"):
        evalframe.run(audio_experiment, out=(out := audio_experiment.parent / "out"), progress=False)
    assert "features" not in stored_kinds(out)


def test_a_length_that_is_only_known_later_is_checked_then(protocol, allow, monkeypatch):
    allow(10_000)
    with pytest.raises(InputError, match=r"The background \(160 vectors of 24"):
        protocol.run({"a": {"transforms": [{"kind": "lda"}]}})
    monkeypatch.setattr(limits, "_foreseen_length", lambda job: None)
    with pytest.raises(InputError, match=r"Training 'nap' \(160 vectors of 24 dimensions\)"):
        protocol.run({"a": NAP})


def test_check_warns_and_names_memory_that_is_enough(protocol, allow, monkeypatch):
    allow(10_000)
    for name in ("LIBRARY_BYTES", "CACHE_BYTES"):
        monkeypatch.setattr(f"evalframe.engine.forecast.{name}", 0)
    size = evalframe.check(protocol.experiment())
    assert re.fullmatch("System svm looks too large for this machine. The background .*", size.warnings[-1])
    allow(size.needs["worker_bytes"])
    assert not evalframe.check(protocol.experiment()).warnings


def test_only_the_points_past_the_limit_fail(protocol, allow):
    allow(10_000)
    sweep = {"a.subset.background.speakers": [7, 8]}  # of four utterances each
    fitting, refused = protocol.run({"a": {}}, sweep=sweep).results["systems"]
    assert fitting["error"] is None and refused["error"].startswith("The background (32 vectors")


def test_a_model_is_enrolled_whole(protocol, allow, monkeypatch):
    allow(700)
    monkeypatch.setattr(limits, "SMALL_LIST_BYTES", 0)
    warning = evalframe.check(protocol.experiment({"a": COSINE})).warnings[-1]
    assert re.search(r"Enrolling e0007 \(3 vectors .* at most 2 of them", warning)


def test_check_refuses_what_no_machine_may_run(protocol, monkeypatch):
    monkeypatch.setattr(scatter, "MAX_DIMENSION", 23)
    with pytest.raises(InputError, match="System a: 'plda' needs a full covariance"):
        evalframe.check(protocol.experiment({"a": {"model": {"kind": "plda"}}}))
    monkeypatch.setattr(limits, "MAX_UTTERANCES", 159)
    with pytest.raises(InputError, match="background list has 160 utterances, and the limit is 159"):
        evalframe.check(protocol.experiment())


@pytest.mark.parametrize(
    ("stage", "rows", "length"), [(Nap(rank=2), 128, 4000), (Nap(rank=2), 400, 400), (Rank(), 400, 500)]
)
def test_the_memory_of_training_is_near_what_is_measured(stage, rows, length):
    vectors = np.random.default_rng(0).standard_normal((rows, length), np.float32)
    halves = np.split(vectors, 2)
    stage.update({}, stage.accumulate({}, Batch(vectors[:9, :9], np.zeros(9))))  # loads its libraries
    tracemalloc.start()
    try:
        stage.update(
            {}, reduce(stage.merge, (stage.accumulate({}, Batch(one.copy(), np.zeros(len(one)))) for one in halves))
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak == pytest.approx(stage.gathered_bytes(rows, length), rel=0.1)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/job/step", {"job/memory.max": 5000, "job/step/memory.max": "max"}, 5000),
        ("0::/hidden/by/a/container", {"memory.max": 6000}, 6000),
        ("3:cpu:/\n2:memory:/a:b\n0::/", {"memory/a:b/memory.limit_in_bytes": 7000}, 7000),
        ("2:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
        (None, {}, None),
    ],
)
def test_threads_have_no_more_memory_than_their_cgroup(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    for name, content in (files | ({"own": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert choose_cluster(None, 2, 2**61).memory_for(2) == (expected or machine.psutil.virtual_memory().total)


def test_a_background_goes_before_the_next_is_loaded():
    loaded = []

    @last_per_process
    def load(size):
        assert not any(one() is not None for one in loaded)
        loaded.append(weakref.ref(array := np.zeros(size)))
        return array

    assert [len(load(size)) for size in (1, 1, 2, 1)] == [1, 1, 2, 1] and len(loaded) == 3
