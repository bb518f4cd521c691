import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from evalframe.errors import InputError, UnusableUtterance
from evalframe.frontend.phones import Phones
from evalframe.registry import REGISTRY
from evalframe.settings import validate
from evalframe.support.clock import thread_seconds

pocketsphinx = pytest.importorskip("pocketsphinx")
SHIPPED = Path(pocketsphinx.get_model_path("en-us"))
PHONE_LM = SHIPPED / "en-us-phone.lm.bin"


def babble(seed):
    """A second of vowel-like sounds in noise, at 16 kHz and in whole 16-bit steps."""
    random, times = np.random.default_rng(seed), np.arange(2000) / 16_000
    harmonics = 120 * np.arange(1, 30)
    gains = np.exp(-(((harmonics - random.uniform(300, 3000, (8, 3, 1))) / 150) ** 2)).sum(axis=1)
    sounds = gains @ np.sin(2 * np.pi * harmonics[:, None] * times) * random.uniform(0, 0.05, (8, 1))
    noisy = sounds.ravel() + random.normal(0, 0.001 * (seed + 1), sounds.size)
    return (np.round(noisy * 32768) / 32768).astype(np.float32)


def by_a_new_decoder(samples, **options):
    decoder = pocketsphinx.Decoder(**{"allphone": str(PHONE_LM), "beam": 1e-20, "pbeam": 1e-20, "lw": 2.0} | options)
    decoder.start_utt()
    decoder.process_raw(np.round(samples * 32768).clip(-32768, 32767).astype(np.int16).tobytes(), full_utt=True)
    decoder.end_utt()
    return decoder.hyp().hypstr


@pytest.fixture(scope="module")
def phones():
    return Phones()


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(SHIPPED / "en-us", tmp_path / "model")


def test_it_is_a_tokenizer(phones):
    assert REGISTRY["tokens"]["pocketsphinx"] is Phones and phones.dimension == 2


def test_strings_depend_on_neither_earlier_utterances_nor_threads(phones):
    utterances = [babble(seed) for seed in range(3)] + [30 * babble(3)]
    expected = [phones.tokens(by_a_new_decoder(one)).tolist() for one in utterances]
    assert len(set(map(str, expected))) == 4
    assert [phones.frames(one).tolist() for one in utterances[::-1]] == expected[::-1]
    with ThreadPoolExecutor(2) as pool:
        assert [frames.tolist() for frames in pool.map(phones.frames, utterances)] == expected


def test_real_speech(phones, real_data):
    for language in ("de", "en", "ja"):
        samples = soxr.resample(*soundfile.read(min((real_data / "language" / language).iterdir()), dtype="f4"), 16_000)
        frames = phones.frames(samples)
        assert 3 < len(frames) / (len(samples) / 16_000) < 20
        np.testing.assert_array_equal(frames, phones.tokens(by_a_new_decoder(samples)))


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"language_weight": 0.5}, {"lw": 0.5}),
        ({"beam": 0.01}, {"beam": 0.01}),
        ({"phone_beam": 0.01}, {"pbeam": 0.01}),
        ({"context_dependent": True, "beam": 1e-8}, {"allphone_ci": False, "beam": 1e-8}),
    ],
)
def test_settings_reach_the_decoder(phones, settings, options):
    frames = Phones(**settings).frames(babble(0)).tolist()
    assert frames == phones.tokens(by_a_new_decoder(babble(0), **options)).tolist()
    assert frames != phones.frames(babble(0)).tolist()


def test_a_named_model_has_a_flat_loop_unless_it_gets_a_language_model(phones, model):
    expected = phones.frames(babble(0))
    np.testing.assert_array_equal(Phones(model=model, phone_lm=PHONE_LM).frames(babble(0)), expected)
    assert len(Phones(model=model).frames(babble(0))) > len(expected)


def test_dither_repeats(model):
    with (model / "feat.params").open("a") as file:
        file.write("-dither yes\n")
    phones, faint = Phones(model=model), babble(0) / 200
    np.testing.assert_array_equal(phones.frames(faint), phones.frames(faint))


def test_identity_follows_content_and_version(phones, model, monkeypatch):
    named, before = Phones(model=model, phone_lm=PHONE_LM), phones.identity()
    assert named.identity() == before != Phones(model=model).identity()
    (model / "feat.params").write_text((model / "feat.params").read_text().replace("noise yes", "noise no"))
    assert named.identity() != before
    monkeypatch.setattr("importlib.metadata.version", lambda _: "99")
    assert phones.identity() != before


def test_the_decoder_s_time_is_booked_to_its_thread(phones):
    before = thread_seconds() - time.thread_time()
    phones.frames(babble(0))
    assert thread_seconds() - time.thread_time() > before + 0.005


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.zeros(8000), "silent"),
        (np.full(8000, 0.25), "silent"),
        (babble(0)[:100], "less than one"),
        (babble(0)[:400], "finds no phone"),
        (np.r_[babble(0), np.nan, babble(1)], "non-finite"),
        (np.r_[babble(0), np.inf], "non-finite"),
        (np.ones((8000, 2)), "several channels"),
    ],
)
def test_unusable_audio(phones, samples, message):
    with pytest.raises(UnusableUtterance, match=message):
        phones.frames(samples.astype(np.float32))


@pytest.mark.parametrize("name", ["mdef", "means", "variances", "transition_matrices", "sendump"])
def test_a_damaged_model_is_refused_and_the_process_lives(model, name):
    phones, content = Phones(model=model), (model / name).read_bytes()
    (model / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match="pocketsphinx cannot decode"):
        validate(Phones, {"model": model})
    with pytest.raises(InputError, match="pocketsphinx cannot decode") as caught:
        phones.frames(babble(0))
    assert not isinstance(caught.value, UnusableUtterance)


def test_other_faults_show_at_validation(model, tmp_path, monkeypatch):
    (tmp_path / "bad.lm").write_text("no language model\n")
    with (model / "feat.params").open("a") as file:
        file.write("-samprate 22050\n")
    for settings, message in [
        ({"model": tmp_path}, "holds no mdef, means"),
        ({"phone_lm": tmp_path / "absent"}, "is no file"),
        ({"phone_lm": tmp_path / "bad.lm"}, "cannot decode with .*bad.lm"),
        ({"phone_lm": SHIPPED / "en-us.lm.bin"}, "does not have SIL"),
        ({"rate": 8000}, "made for rate = 8000"),
        ({"model": model}, "set rate = 22050"),
    ]:
        with pytest.raises(InputError, match=message):
            validate(Phones, settings)
    monkeypatch.setitem(sys.modules, "pocketsphinx", None)
    with pytest.raises(InputError, match=r"pip install .*\[phones\]"):
        validate(Phones, {})
