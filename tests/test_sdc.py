"""Shifted delta cepstra, and their GLDS vectors."""

from itertools import product

import numpy as np
import pytest
from sklearn.preprocessing import PolynomialFeatures

from benchmarks import peers
from evalframe import InputError
from evalframe.frontend.mfcc import Mfcc
from evalframe.frontend.sdc import Sdc
from evalframe.settings import validate
from evalframe.stage import Batch
from evalframe.vectors.glds import Glds
from tests.mixtures import trained
from tests.test_frontend import noise

WITH_A_PAUSE = np.r_[noise(4000), 1e-3 * noise(4000, 1), noise(4000, 2)]


def brute_force(cepstra, d, p, k):
    def at(time):
        return cepstra[min(max(time, 0), len(cepstra) - 1)]

    return np.array([np.hstack([at(t + i * p + d) - at(t + i * p - d) for i in range(k)]) for t in range(len(cepstra))])


def test_a_hand_worked_case():
    cepstra = np.array([[0, 1, 4, 9, 16], [5, 3, 0, 0, 1]], "f4").T
    frames = Sdc(shape="2-1-2-2", statics=True).finish(cepstra, np.array([1, 1, 0, 1, 1], bool))
    assert frames.tolist() == [[0, 5, 1, -2, 8, -3], [1, 3, 4, -5, 12, 1], [9, 0, 12, 1, 0, 0], [16, 1, 7, 1, 0, 0]]


@pytest.mark.parametrize("count", [1, 2, 9, 40])
def test_any_shape_matches_brute_force(count):
    random = np.random.default_rng(count)
    for n, d, p, k in product([1, 7], [1, 2, 5], [1, 3], [1, 2, 7]):
        cepstra, speech = random.normal(size=(count, n)).astype("f4"), random.random(count) < 0.8
        sdc = Sdc(ceps=n, d=d, p=p, k=k)
        np.testing.assert_array_equal(sdc.finish(cepstra, speech), brute_force(cepstra, d, p, k)[speech])
        assert sdc.dimension == n * k


@pytest.mark.parametrize("compensate", [[], ["cmn", "rasta"], ["cmn", "variance"], ["warp"]])
def test_compensation_comes_first_and_pauses_are_dropped_last(compensate):
    cepstra, speech = Mfcc(ceps=7, c0=True, compensate=compensate).compensated(WITH_A_PAUSE)
    assert 0.5 < speech.mean() < 0.8
    expected = np.hstack([cepstra, brute_force(cepstra, 2, 3, 7)])[speech]
    np.testing.assert_array_equal(Sdc(compensate=compensate, statics=True).frames(WITH_A_PAUSE), expected)
    np.testing.assert_array_equal(Sdc(compensate=compensate).frames(WITH_A_PAUSE), expected[:, 7:])


def test_mapping_acts_on_the_static_cepstra_and_its_identity_has_the_shape():
    settings = {"mapping": {"components": 2, "by": "channel"}, "vad": False, "statics": True}
    reader, mapping = Sdc(**settings).steps
    items = [reader.frames(noise(8000, seed)) for seed in range(4)]
    frames = mapping.apply(trained(mapping, [(items, np.arange(4) % 2)]), items[0])
    assert np.abs(frames[:, :7] - items[0][:, :7]).max() > 0.01
    np.testing.assert_array_equal(frames[:, 7:], brute_force(frames[:, :7], 2, 3, 7))
    other_reader, other_mapping = Sdc(**settings, d=1).steps
    assert other_reader.identity() == reader.identity()
    assert other_mapping.identity() != mapping.identity()


def test_frames_match_python_speech_features():
    samples = noise(8000)
    np.testing.assert_allclose(Sdc(vad=False, statics=True).frames(samples), peers.sdc_frames(samples, True), atol=5e-4)


@pytest.mark.parametrize(("statics", "dimension"), [(False, 20_825), (True, 30_856)])
def test_glds_of_sdc_matches_scikit_learn(statics, dimension):
    glds, (training, test) = Glds(orders="top"), (Sdc(statics=statics).frames(noise(8000, seed)) for seed in (0, 1))
    vector = glds.extract(glds.update({}, glds.accumulate({}, Batch([training])))[0], test)
    expand = PolynomialFeatures((3, 3), include_bias=False).fit_transform
    scale = np.sqrt(np.square(expand(training.astype(float))).mean(axis=0))
    assert len(vector) == dimension
    np.testing.assert_allclose(vector, expand(test.astype(float)).mean(axis=0) / scale, atol=1e-5)


def test_a_shape_is_only_another_spelling():
    assert Sdc(shape="7-2-3-7").identity() == Sdc().identity()
    assert Sdc(shape="9-1-4-5") == Sdc(ceps=9, d=1, p=4, k=5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shape": "7-1-3"}, "must be N-d-P-k"),
        ({"shape": "7-1-3-7", "d": 2}, "already gives d"),
        ({"shape": "7-0-3-7"}, "d: Input should be greater"),
        ({"deltas": 1}, "deltas: unknown key"),
        ({"delta_window": 2}, "delta_window: unknown key"),
    ],
)
def test_faulty_settings_are_explained(settings, message):
    with pytest.raises(InputError, match=message):
        validate(Sdc, settings)
