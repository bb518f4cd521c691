"""The commands as a user meets them."""

import json
import re
import shutil
import subprocess
import sys
from itertools import combinations, product
from pathlib import Path

import polars as pl
import pytest

import evalframe
from evalframe import InputError
from tests.protocols import command

ROOT = Path(__file__).parent.parent


def test_the_demo_ends_with_a_table_and_a_plot(tmp_path):
    done = command("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Simulated" in done.stdout
    assert "features: " in done.stderr
    results = json.loads((tmp_path / "evalframe-demo/run/results.json").read_text())
    for system in results["systems"]:
        assert 0 < system["eer"] < 0.25
        assert re.search(rf"{system['name']} +{100 * system['eer']:.3f}", done.stdout)
    assert (tmp_path / "evalframe-demo/run/det.png").read_bytes().startswith(b"\x89PNG")


def test_a_folder_serves_as_the_manifest(audio_experiment):
    listed, found = (evalframe.check(audio_experiment, overrides=one) for one in ({}, {"protocol.audio": "audio"}))
    assert (listed.sets, listed.systems, listed.warnings) == (found.sets, found.systems, found.warnings)


def test_check_run_and_export(audio_experiment):
    folder = audio_experiment.parent
    shutil.copy(ROOT / "protocols/glds-svm.toml", folder)
    assert json.loads(command("check", "glds-svm.toml", "--json", cwd=folder).stdout)["sets"][0]["trials"] == 32
    assert not (folder / "runs").exists()
    done = command("run", "glds-svm.toml", "--json", "--no-report", "--override", "svr.model.epsilon=0.3", cwd=folder)
    results = json.loads(done.stdout)
    assert results == json.loads((folder / "runs/glds-svm/results.json").read_text())
    assert results["systems"][2]["settings"]["model.epsilon"] == 0.3
    assert not list(folder.glob("runs/glds-svm/*.png"))
    command("export", "runs/glds-svm", "--system", "sum", "--format", "kaldi", "--out", "sum.txt", cwd=folder)
    assert len((folder / "sum.txt").read_text().splitlines()) == 32


def test_help_and_evaluate_load_no_heavy_library():
    code = "import sys, evalframe.cli, evalframe; evalframe.evaluate([1, 0], [1, 0]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"dask", "zarr", "xarray", "sklearn", "matplotlib", "numba", "boto3"} & set(loaded)


@pytest.mark.parametrize(
    "layout",
    [
        "{speaker}/{session}/{take}.wav",
        "{speaker}/{session}/microphone/{take}.wav",
        "LibriSpeech/part{half}/{speaker}/{session}/{take}.flac",
        "wav/{speaker}/{session}_{take}.mp3",
    ],
)
def test_init_keeps_speakers_and_sessions_apart(tmp_path, layout):
    for speaker, session, take in product(range(15), range(3), range(4)):
        path = tmp_path / "audio" / layout.format(speaker=f"s{speaker}", session=session, take=take, half=speaker % 2)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    folder = evalframe.init(tmp_path / "audio", out=tmp_path / "lists").parent
    lists = {path.stem: pl.read_csv(path, separator="\t", infer_schema=False) for path in folder.glob("*.tsv")}
    manifest = lists["manifest"]
    assert all((folder / path).exists() for path in manifest["path"])
    trials = lists["trials"].join(manifest, left_on="test", right_on="utt")
    speakers = [set(trials["speaker"]), set(lists["background"]["speaker"]), set(lists["cohort"]["speaker"])]
    assert set.union(*speakers) == {f"s{number}" for number in range(15)}
    assert all(one and other and not one & other for one, other in combinations(speakers, 2))
    assert ((trials["model"] == trials["speaker"]) == (trials["label"] == "target")).all()
    enrolled = lists["enroll"].join(manifest, on="utt")
    assert not set(enrolled["utt"]) & set(trials["test"])
    assert set(enrolled["session"]) & set(trials["session"]) <= {None}


def test_init_overwrites_nothing_and_explains_a_folder_that_cannot_serve(audio_experiment):
    folder = audio_experiment.parent
    assert evalframe.init(folder / "audio", out=folder) == audio_experiment
    audio_experiment.write_text("# mine")
    with pytest.raises(InputError, match=r"already has a different experiment\.toml"):
        evalframe.init(folder / "audio", out=folder)
    assert audio_experiment.read_text() == "# mine"
    with pytest.raises(InputError, match="needs 6 speakers"):
        evalframe.init(folder / "audio/speaker00", out=folder / "other")
