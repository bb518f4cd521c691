"""What the engine owes any stage: it learns from its own list alone, and its faults never become numbers."""

import numpy as np
import pytest
import soundfile

import evalframe
from evalframe import InputError
from evalframe.errors import UnusableUtterance
from evalframe.formats.kaldi_models import read_matrix, read_vector
from evalframe.frontend.mfcc import Mfcc
from evalframe.models.cosine import Cosine
from evalframe.settings import UserPath
from evalframe.stage import Extractor, Model, register
from tests.protocols import write_table

UBM = {"components": 4, "ubm_iterations": 1}
LEARNERS = {
    "mapped": {
        "features": {"kind": "mfcc", "mapping": {"components": 2, "channels": 2}},
        "model": {"kind": "gmm", **UBM},
    },
    "ivector": {"vectors": {"kind": "ivector", "rank": 3, "iterations": 2, **UBM}, "model": "cosine"},
    "xvector": {"vectors": {"kind": "xvector", "channels": 8, "epochs": 2, "rounds": 2}, "model": "cosine"},
}


def run_on(audio_experiment, systems, out="out", **more):
    folder = audio_experiment.parent
    protocol = {name: folder / f"{name}.tsv" for name in ("enroll", "trials", "background")}
    experiment = {"protocol": protocol | {"audio": folder / "manifest.tsv"}, "systems": systems, **more}
    return evalframe.run(experiment, out=folder / out, report=False, progress=False)


def background_of(audio_experiment):
    return [line.split("\t")[:2] for line in (audio_experiment.parent / "background.tsv").read_text().splitlines()[1:]]


def test_what_is_learnt_does_not_depend_on_other_lists(audio_experiment, monkeypatch):
    monkeypatch.setattr("evalframe.vectors.ubm.FRAMES_PER_COMPONENT_WHILE_GROWING", 50)
    write_table(some := audio_experiment.parent / "some.tsv", "utt speaker", background_of(audio_experiment)[::2])
    alone = run_on(audio_experiment, LEARNERS, sets={"b": {}})
    after_another = run_on(audio_experiment, LEARNERS, "other", sets={"a": {"background": some}, "b": {}})
    for name in LEARNERS:
        np.testing.assert_allclose(after_another.scores(name, "b"), alone.scores(name, "b"), atol=1e-4)


def test_systems_with_one_training_list_share_a_ubm_whatever_their_background(audio_experiment):
    write_table(some := audio_experiment.parent / "some.tsv", "utt speaker", background_of(audio_experiment)[::2])
    stored = []
    for system in (
        {"model": {"kind": "gmm", "train": some, **UBM}},
        {"vectors": {"kind": "supervector", "train": some, **UBM}},
    ):
        stored.append(set(run_on(audio_experiment, {"a": system}).folder.glob("store/statistics-training-*")))
    assert stored[0] == stored[1] != set()


@register
class Scaled(Cosine):
    kind = "scaled"
    adapt: bool = False
    files: tuple[UserPath, ...] = ()

    def score(self, models, tests, background):
        factor = (2 if self.adapt else 1) * np.prod([float(file.read_text()) for file in self.files])
        return factor * super().score(models, tests, background)


def test_every_setting_and_file_of_a_stage_is_in_its_key(protocol):
    def scores(**settings):
        return protocol.run({"a": {"model": {"kind": "scaled", **settings}}}).scores("a").values

    plain, file = scores(), protocol.folder / "factor"
    np.testing.assert_allclose(scores(adapt=True), 2 * plain)
    for factor in (4, 8):
        file.write_text(str(factor))
        np.testing.assert_allclose(scores(files=[file]), factor * plain)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"kind": "plda"}, "is that of evalframe.models.plda.Plda"),
        ({}, "needs a kind of its own"),
        ({"kind": "Upper"}, "in lower case"),
        ({"kind": "learner", "accumulate": lambda *_: {}}, "must also subclass Trained"),
    ],
)
def test_a_stage_that_would_be_mistaken_is_not_registered(attributes, message):
    with pytest.raises(InputError, match=message):
        register(type("Mine", (Cosine,), {"__module__": __name__, **attributes}))


@register
class Faulty(Model):
    kind = "faulty"
    fault: str

    def enroll(self, targets, background):
        if self.fault == "background":
            return {"mean": targets.means() - background.vectors.mean(axis=0)}
        return {"rows": {"mean": targets.vectors}, "bare": targets.means()}.get(self.fault, {"mean": targets.means()})

    def score(self, models, tests, background):
        return tests @ models["mean"].T

    def score_pairs(self, models, tests, background, model_rows, test_rows):
        return (models["mean"][model_rows] * tests[test_rows]).sum()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("background", "must set needs_background"),
        ("rows", r"enroll gave the shape \(20, 24\), where \(8, 24\)"),
        ("bare", "must return a dictionary of arrays"),
        ("tile", r"score gave the shape \(32, 8\), where \(8, 32\)"),
        ("pairs", r"score_pairs gave the shape \(\)"),
    ],
)
def test_a_wrong_shape_is_named_and_not_broadcast(protocol, monkeypatch, fault, message):
    monkeypatch.setattr("evalframe.engine.systems.parts.DENSE_SHARE", 2 * (fault == "pairs"))
    with pytest.raises(InputError, match=message):
        protocol.run({"a": {"model": {"kind": "faulty", "fault": fault}}})


@register
class Choosy(Mfcc):
    """Gives no frames for one recording, and marks the frames of another."""

    kind = "choosy"

    def frames(self, samples):
        frames = super().frames(samples)
        return {4000: frames[:0], 5000: frames + 1000}.get(len(samples), frames)


@register
class Refusing(Extractor):
    kind = "refusing"

    def extract(self, state, frames):
        if frames.min() > 500:
            raise UnusableUtterance("it is marked")
        return frames.std(axis=0)


def test_a_stage_may_find_an_utterance_unusable(audio_experiment):
    for (utt, _), length in zip(background_of(audio_experiment), (4000, 5000), strict=False):
        path = audio_experiment.parent / f"audio/{utt}.wav"
        soundfile.write(path, soundfile.read(path, length)[0], 8000)
    systems = {"a": {"features": "choosy", "vectors": "refusing"}}
    unusable = run_on(audio_experiment, systems, drop_unusable=True).results["unusable"]
    assert sorted(unusable.values()) == ["it gives no frames", "it is marked"]


def test_kaldis_text_may_have_a_byte_order_mark_and_a_vector_is_no_matrix(tmp_path):
    (path := tmp_path / "mean.vec").write_text(" [ 1 2.5 ]\r\n", encoding="utf-8-sig")
    assert read_vector(path).tolist() == [1, 2.5]
    with pytest.raises(InputError, match="a vector in place of a matrix"):
        read_matrix(path)
