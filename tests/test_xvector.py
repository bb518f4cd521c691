"""The x-vector network against its formula, and its training on simulated speakers."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import pytest

import evalframe
from evalframe.errors import InputError
from evalframe.stage import Batch
from evalframe.vectors import xvector
from evalframe.vectors.xvector import Xvector
from tests.networks import plain_embedding, random_network

torch = pytest.importorskip("torch")
tdnn = pytest.importorskip("evalframe.vectors.tdnn")

TINY = {"channels": 16, "chunk_frames": 40, "chunks_per_step": 16, "rounds": 4, "device": "cpu"}


def simulated_speakers(count, takes, seed):
    """Speakers differ in the spread of six features. Six more have a larger spread, which changes with every take."""
    random = np.random.default_rng(seed)
    classes = np.repeat(np.arange(count), takes)
    spreads = np.exp(np.c_[random.normal(0, 0.5, (count, 6))[classes], random.normal(1, 0.5, (len(classes), 6))])
    return [
        (5 + spread * random.normal(size=(random.integers(30, 200), 12))).astype("f4") for spread in spreads
    ], classes


def states_of(stage, items, classes, shards=2):
    """The state after each pass."""
    batches = [Batch(items[at::shards], classes[at::shards], at) for at in range(shards)]
    states, done = [stage.start()], False
    while not done:
        parts = [stage.accumulate(states[-1], batches[at]) for at in stage.batches_in_pass(len(states) - 1, shards)]
        state, done = stage.update(states[-1], reduce(stage.merge, parts))
        states.append(state)
    return states[1:]


def experiment_of(path, **settings):
    lists = {name: str(path.parent / f"{name}.tsv") for name in ("enroll", "trials", "background")}
    system = {
        "features": {"kind": "fbank", "rate": 8000, "filters": 20},
        "vectors": {"kind": "xvector", **TINY, **settings},
        "model": "svc",
    }
    return {"protocol": {"audio": str(path.parent / "manifest.tsv"), **lists}, "systems": {"x": system}}


@pytest.mark.parametrize("length", [15, 16, 200, 2014, 2015, 4500])
def test_embeddings_follow_the_formula_however_many_pieces_they_take(length):
    arrays = random_network(7)
    frames = (np.random.default_rng(0).normal(size=(length, 7)) + np.linspace(0, 2, length)[:, None]).astype("f4")
    np.testing.assert_allclose(tdnn.Network(arrays).embed([frames])[0], plain_embedding(arrays, frames), atol=5e-4)


@pytest.mark.parametrize(("length", "padding"), [(1, (7, 7)), (14, (0, 1))])
def test_utterances_shorter_than_the_context_repeat_their_edges(length, padding):
    arrays, frames = random_network(7), np.random.default_rng(0).normal(size=(length, 7)).astype("f4")
    expected = plain_embedding(arrays, np.pad(frames, [padding, (0, 0)], "edge"))
    np.testing.assert_allclose(tdnn.Network(arrays).embed([frames])[0], expected, atol=5e-4)


def test_steps_are_those_of_torchs_adamw():
    random, arrays = np.random.default_rng(0), random_network(7)
    chunks = random.normal(size=(3, 8, 30, 7)).astype("f4")
    steps = [tdnn.Step(one, one > -1, random.integers(5, size=8), 0.01, 0.2) for one in chunks]
    ours, theirs = tdnn.Network(arrays), tdnn.Network(arrays)
    ours.train(steps, 30, 0.5)
    weights = {name: one.requires_grad_() for name, one in theirs.tensors.items() if name.endswith(("weight", "bias"))}
    # Adam blows up gradients that are only rounding noise, so the median is compared.
    optimizer = torch.optim.AdamW(weights.values(), 0.01, tdnn.ADAM_DECAYS, weight_decay=0.5)
    for step in steps:
        optimizer.zero_grad()
        theirs._loss(step, 30).backward()
        optimizer.step()
    for name in weights:
        assert np.median(np.abs(ours.arrays()[name] - theirs.arrays()[name])) < 1e-5, name


def test_training_separates_speakers_that_it_never_saw():
    stage = Xvector(**TINY | {"channels": 32, "epochs": 16, "rounds": 8, "learning_rate": 0.01})
    first, *_, last = states_of(stage, *simulated_speakers(60, 6, seed=0))
    items, classes = simulated_speakers(20, 5, seed=1)

    def eer(state):
        vectors = tdnn.Network(state).embed(items)
        vectors -= vectors.mean(axis=0)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        one, other = np.triu_indices(len(vectors), 1)
        same = (classes[one] == classes[other])[np.argsort(np.vecdot(vectors[one], vectors[other]))]
        return np.maximum(np.cumsum(same) / same.sum(), 1 - np.cumsum(~same) / (~same).sum()).min()

    assert eer(last) < 0.2 < 0.35 < eer(first)
    assert last["losses"][-1] < last["losses"][3]  # from where the margin is full


def test_input_is_standardized_and_jobs_are_averaged_by_their_frames():
    stage, (items, classes) = Xvector(**TINY), simulated_speakers(4, 3, seed=0)
    for frames in items:
        frames[:, 0] = 0.1
    untrained, averaged, *_ = states_of(stage, items, classes)
    np.testing.assert_allclose(untrained["input.mean"], np.concatenate(items).mean(axis=0, dtype="f8"), rtol=1e-6)
    np.testing.assert_allclose(untrained["input.scale"], [0, *1 / np.concatenate(items).std(axis=0)[1:]], rtol=1e-4)
    batches = [Batch(items[at::2], classes[at::2], at) for at in range(2)]
    alone = [stage.update(untrained, stage.accumulate(untrained, batch))[0] for batch in batches]
    sizes = [sum(map(len, batch.items)) for batch in batches]
    for name in ("frame2.weight", "frame2.variance", "frame2.weight.momentum"):
        np.testing.assert_allclose(averaged[name], np.average([one[name] for one in alone], 0, sizes), atol=1e-6)


@pytest.mark.parametrize(("width", "channels"), [("double", 32), ("raw", 16), ("half", 8), ("quarter", 4)])
def test_width_scales_every_layer(width, channels):
    stage, (items, classes) = Xvector(**TINY | {"width": width, "rounds": 1}), simulated_speakers(3, 2, seed=0)
    state = states_of(stage, items, classes)[-1]
    assert [len(state[f"frame{at}.weight"]) for at in range(1, 6)] == [channels] * 4 + [round(channels * 1500 / 512)]
    assert stage.extract(state | stage.derive(state), items[0]).shape == (channels,)
    assert not any(name.startswith(("speakers", "segment2")) or name.endswith(tdnn.MOMENTS) for name in state)


@pytest.mark.parametrize(("hours", "jobs", "passes"), [(3, 2, 1), (30, 4, 1), (2000, 8, 27)])
def test_a_round_visits_every_shard_once_in_few_passes(hours, jobs, passes):
    stage = Xvector()
    shards = stage.batch_count(hours * 360_000 * 80 * 4)
    for first in (1, 1 + passes):
        visits = [stage.batches_in_pass(first + at, shards) for at in range(passes)]
        assert {len(visited) for visited in visits} == {jobs}
        assert sorted(np.concatenate(visits)) == list(range(shards))


def test_runs_are_identical_for_any_workers_and_after_an_interruption(audio_experiment, tmp_path, monkeypatch):
    monkeypatch.setattr("evalframe.engine.systems.pools.BLOCK_SECONDS", 1)
    monkeypatch.setattr(xvector, "SHARD_BYTES", 50_000)
    visits, accumulate, stop_at = [], Xvector.accumulate, []

    def watched(stage, state, batch):
        if state and len(state["losses"]) in stop_at:
            raise KeyboardInterrupt
        visits.append((len(state["losses"]) if state else -1, batch.number))
        return accumulate(stage, state, batch)

    def vectors(out, workers, seed=0):
        visits.clear()
        experiment = experiment_of(audio_experiment, jobs=2, seed=seed)
        run = evalframe.run(experiment, out=tmp_path / out, workers=workers, report=False, progress=False)
        return run.vectors("x").values

    monkeypatch.setattr(Xvector, "accumulate", watched)
    generator = torch.get_rng_state()
    expected, all_visits = vectors("one", 1), sorted(visits)
    assert len({shard for _, shard in all_visits}) > 2
    stop_at.append(3)
    with pytest.raises(KeyboardInterrupt):
        vectors("resumed", 3)
    stop_at.clear()
    np.testing.assert_array_equal(vectors("resumed", 2), expected)
    assert sorted(visits) == [visit for visit in all_visits if visit[0] >= 3]
    assert not np.allclose(vectors("one", 1, seed=1), expected)
    assert torch.equal(torch.get_rng_state(), generator)


def test_torchs_thread_count_neither_matters_nor_changes():
    def trained(threads):
        torch.set_num_threads(threads)
        state = states_of(Xvector(**TINY | {"channels": 64, "rounds": 1}), *simulated_speakers(4, 3, seed=0))[-1]
        with ThreadPoolExecutor(1) as other:
            assert torch.get_num_threads() == other.submit(torch.get_num_threads).result() == threads
        return state["frame1.weight"]

    before = torch.get_num_threads()
    try:
        np.testing.assert_array_equal(trained(1), trained(3))
    finally:
        torch.set_num_threads(before)


def test_check_names_the_missing_extra(audio_experiment, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r'pip install "\.\[torch\]"'):
        evalframe.check(experiment_of(audio_experiment))


def test_one_speaker_and_a_missing_gpu_are_refused(monkeypatch):
    with pytest.raises(InputError, match="only one"):
        Xvector().check_training(100, 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert tdnn.Network({}, "auto").device == "cpu"
    with pytest.raises(InputError, match="no CUDA device"):
        tdnn.Network({}, "cuda")
