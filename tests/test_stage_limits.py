"""Sizes that would exhaust memory or take days are refused, and a long utterance costs in proportion to its length."""

import tracemalloc

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from evalframe.errors import InputError, UnusableUtterance
from evalframe.experiment.schema import System
from evalframe.frontend.fbank import Fbank
from evalframe.frontend.mfcc import Mfcc
from evalframe.frontend.sdc import Sdc
from evalframe.models.frame_ratios import as_terms, mean_ratios
from evalframe.registry import REGISTRY, is_built_in, load_built_in_stages
from evalframe.settings import validate
from evalframe.vectors.glds import monomial_sums
from evalframe.vectors.nap import Nap
from evalframe.vectors.ngram_counts import merged
from evalframe.vectors.onnx import Onnx
from evalframe.vectors.xvector import SHARD_BYTES, Xvector
from tests.mixtures import random_mixture

WIDE = {"kind": "fbank", "filters": 126, "window_ms": 100}


def peak_bytes(work, *arguments):
    tracemalloc.start()
    try:
        work(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_every_count_among_the_settings_has_an_upper_bound():
    load_built_in_stages()
    counts = [
        (stage.kind, name, field)
        for slot in REGISTRY.values()
        for stage in filter(is_built_in, slot.values())
        for name, field in stage.model_fields.items()
        if name != "seed" and (field.annotation in (int, int | None) or name.endswith(("_ms", "epochs")))
    ]
    unbounded = []
    for kind, name, field in counts:
        try:
            TypeAdapter(field.rebuild_annotation()).validate_python(1_000_000)
            unbounded.append(f"{kind}.{name}")
        except ValidationError:
            pass
    assert len(counts) > 50 and unbounded == []


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ({"features": {"kind": "sdc", "shape": "25-1-3-50"}}, "1,250 values, and the limit is 1,024"),
        ({"features": WIDE, "model": {"kind": "gmm", "components": 2048}}, "258,048 dimensions"),
        ({"features": WIDE, "vectors": {"kind": "ivector", "components": 2048}}, "258,048 dimensions"),
        (
            {"features": WIDE | {"kind": "mfcc", "ceps": 125, "mapping": {"components": 2048, "channels": 2}}},
            "256,000 dimensions",
        ),
    ],
)
def test_frames_and_mixtures_that_are_too_large_are_refused(system, message):
    with pytest.raises(InputError, match=message):
        validate(System, System.with_default_stages(system))


def test_mapping_refuses_a_column_that_names_no_channels():
    mapping = Mfcc(mapping={"by": "speaker"}).steps[1]
    mapping.check_training(5000, 100)
    with pytest.raises(InputError, match="101 values of speaker"):
        mapping.check_training(5000, 101)


def test_x_vectors_refuse_before_training_what_would_end_at_the_limit_of_passes():
    assert Xvector(rounds=999, jobs=2).batch_count(20 * SHARD_BYTES) == 20
    with pytest.raises(InputError, match="10,001 passes"):
        Xvector(rounds=1000, jobs=2).batch_count(20 * SHARD_BYTES)


def test_x_vectors_say_that_a_huge_network_or_step_needs_much_memory():
    assert Xvector().training_bytes(80) < 5e8
    assert Xvector(channels=4096, width="double").training_bytes(80) > 3e10
    assert Xvector(chunk_frames=10_000, chunks_per_step=4096).training_bytes(80) > 1e12


def test_nap_refuses_many_long_vectors():
    assert Nap().basis.gathered_bytes(10**6, 512) < 1e7
    with pytest.raises(InputError, match="60,000 of 77,824"):
        Nap().basis.gathered_bytes(60_000, 77_824)


def test_too_many_distinct_ngrams_are_refused(monkeypatch):
    monkeypatch.setattr("evalframe.vectors.ngram_counts.MAX_DISTINCT", 4)
    first, second, third = ({"keys": np.arange(at, at + 3), "counts": np.ones(3, int)} for at in range(3))
    assert merged(first, second)["counts"].tolist() == [1, 2, 2, 1]
    with pytest.raises(InputError, match="more than 4 distinct n-grams"):
        merged(first, third)


def test_an_onnx_model_is_not_given_hours_at_once():
    with pytest.raises(UnusableUtterance, match=r"720,000 frames.*give segments"):
        Onnx(path="model.onnx").extract({}, np.broadcast_to(np.float32(0), (720_000, 80)))


@pytest.mark.parametrize("front_end", [Mfcc(compensate=["cmn", "rasta", "warp"]), Sdc(), Fbank(rate=8000, filters=40)])
def test_a_front_end_holds_a_few_times_its_samples(front_end):
    samples = np.random.default_rng(0).standard_normal(120 * 8000, np.float32)
    front_end.frames(samples[:8000])
    assert peak_bytes(front_end.frames, samples) < 3 * samples.nbytes


def test_memory_beside_the_frames_does_not_grow_with_them():
    frames, ubm = np.random.default_rng(0).standard_normal((120_000, 4), np.float32), random_mixture(16, 4, 0)
    for work in (
        lambda some: monomial_sums(some, 3, True),
        lambda some: ubm.moments(some, 2),
        lambda some: mean_ratios(ubm, as_terms(np.ones((3, 16, 4))), some, 5),
    ):
        assert peak_bytes(work, frames) < 1.2 * peak_bytes(work, frames[:30_000])
