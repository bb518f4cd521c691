"""Every kind of stage passes the one conformance check, and so does the manual's system from outside the package."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from evalframe.conformance import check_system
from evalframe.experiment.loading import load_experiment
from evalframe.models.cosine import Cosine
from evalframe.registry import REGISTRY
from evalframe.stage import register
from tests.protocols import command, write_table

SMALL = {"kind": "glds", "degree": 2}
UBM = {"components": 8, "ubm_iterations": 2}
TOKENS = {"kind": "gmm", "components": 64, "ubm_iterations": 2}
SYSTEMS = {
    "glds": {},
    "warped": {"features": {"kind": "mfcc", "compensate": ["warp"]}},
    "sdc": {
        "features": {"kind": "sdc", "shape": "12-1-3-2", "statics": True},
        "vectors": SMALL,
        "model": {"kind": "svc", "targets": "codebook", "codebook_size": 2},
    },
    "gaussian": {"vectors": SMALL, "model": "gaussian"},
    "nu-svc": {"vectors": SMALL, "transforms": ["rank"], "model": "nu-svc"},
    "nu-svr": {"vectors": SMALL, "transforms": ["minmax"], "model": {"kind": "nu-svr", "kernel": "rbf"}},
    "one-class": {"vectors": SMALL, "transforms": ["center", "length"], "model": "one-class"},
    "cosine": {"vectors": SMALL, "transforms": ["center", "wccn"], "model": {"kind": "cosine", "average": "before"}},
    "supervector": {
        "vectors": {"kind": "supervector", **UBM},
        "transforms": [{"kind": "nap", "rank": 4}],
        "model": "epsilon-svr",
    },
    "gmm-frames": {"model": {"kind": "gmm", "scoring": "frames", **UBM}},
    "gmm-linear": {
        "features": {"kind": "mfcc", "mapping": {"components": 4, "channels": 2}},
        "model": {"kind": "gmm", "scoring": "linear", **UBM},
    },
    "ivector": {"vectors": {"kind": "ivector", "rank": 20, "iterations": 3, **UBM}, "transforms": ["whiten", "length"]},
    "xvector": {"vectors": {"kind": "xvector", "channels": 32, "epochs": 8}, "transforms": ["lda", "length"]},
}
PHONOTACTIC = {"prlm": {"model": {"kind": "prlm", "order": 1}}, "ngrams": {"vectors": {"kind": "ngrams", "order": 1}}}
PAGE = (Path(__file__).parent.parent / "docs/new-systems.md").read_text()
PLUGIN, CHECK = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return tmp_path_factory.mktemp("conformance")


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_built_in_system_conforms(bench, name):
    check_system(SYSTEMS[name], bench)


@pytest.mark.parametrize("name", PHONOTACTIC)
def test_a_phonotactic_system_conforms(bench, name):
    """The tokenizer learns from languages, so it gets a list in which the background's speakers have one."""
    rows = [(f"speaker{speaker}/session0/{take}", "simulated") for speaker in range(16, 40) for take in range(2)]
    write_table(train := bench / "languages.tsv", "utt language", rows)
    check_system({"tokens": TOKENS | {"train": str(train)}, **PHONOTACTIC[name]}, bench)


def test_no_kind_of_stage_is_left_out():
    systems = SYSTEMS | {name: {"tokens": TOKENS, **one} for name, one in PHONOTACTIC.items()}
    described = (system.describe() for system in load_experiment({"systems": systems}).systems.values())
    used = {value for settings in described for key, value in settings.items() if key.endswith(".kind")}
    slots = ("features", "tokens", "vectors", "transforms", "model")
    kinds = {stage.kind for slot in slots for stage in REGISTRY[slot].values() if "evalframe" in stage.__module__}
    assert kinds - used == {"file", "onnx", "fbank", "pocketsphinx"}


@register
class CentredOnItsTile(Cosine):
    kind = "centred-on-its-tile"

    def score(self, models, tests, background):
        scores = super().score(models, tests, background)
        return scores - scores.mean(axis=0)


@register
class Unseeded(Cosine):
    kind = "unseeded"

    def enroll(self, targets, background):
        models = super().enroll(targets, background)
        return models | {"weights": models["weights"] * np.float32(np.random.default_rng().uniform(1, 2))}


@pytest.mark.parametrize(("kind", "rule"), [("centred-on-its-tile", "same scores"), ("unseeded", "the workers")])
def test_a_faulty_system_is_caught(bench, kind, rule):
    with pytest.raises(AssertionError, match=rule):
        check_system({"vectors": SMALL, "transforms": ["center"], "model": kind}, bench)


def test_the_manuals_system_runs_as_a_plug_in_on_a_cluster_and_conforms(audio_experiment):
    folder = audio_experiment.parent
    assert len([line for line in PLUGIN.splitlines() if line.strip()]) <= 30
    (folder / "moments.py").write_text(PLUGIN)
    protocol = audio_experiment.read_text().split("[systems")[0]
    audio_experiment.write_text(protocol + re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    assert "unknown kind 'moments'" in command("check", audio_experiment).stderr
    options = "--plugin", folder / "moments.py", "--cluster", "local", "--workers", 2, "--json", "--no-report"
    done = command("run", audio_experiment, "--out", folder / "run", *options)
    assert json.loads(done.stdout)["systems"][0]["settings"]["model.power"] == 1, done.stderr
    # With -c there is no source file, as in a notebook.
    checked = subprocess.run([sys.executable, "-c", PLUGIN + CHECK], cwd=folder, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr


@pytest.mark.parametrize(
    ("name", "message"), [("absent.py", "must be a file"), ("absent", "neither"), ("json.py", "another module")]
)
def test_a_plug_in_that_cannot_be_loaded_is_explained(tmp_path, name, message):
    (tmp_path / "json.py").touch()
    done = command("check", "experiment.toml", "--plugin", tmp_path / name if name.endswith(".py") else name)
    assert done.returncode == 2
    assert message in done.stderr
