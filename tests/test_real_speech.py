import tomllib
from pathlib import Path

import evalframe

# EER of a plain python_speech_features and scikit-learn script on the same lists.
PLAIN_SCRIPT = {"svc": 0.1396, "svc-t": 0.1340, "svr": 0.1340, "svr-t": 0.1333, "sum": 0.1333}


def test_the_main_job_is_within_half_a_point_of_a_plain_script(real_data, tmp_path, monkeypatch):
    experiment = tomllib.loads((Path(__file__).parent.parent / "protocols/glds-svm.toml").read_text())
    monkeypatch.chdir(real_data / "speaker")
    run = evalframe.run(experiment, out=tmp_path, progress=False)
    assert not run.results["warnings"]
    for name, floor in PLAIN_SCRIPT.items():
        assert (run.figures(name)["trials"], run.figures(name)["targets"]) == (82_655, 2426)
        assert run.figures(name)["eer"] <= floor + 0.005


def test_the_classic_language_systems_are_within_a_point_of_a_plain_script(real_data, tmp_path, monkeypatch):
    floors = {"mfcc": 0.348, "mfcc-t": 0.347, "sdc": 0.315, "sdc-t": 0.311, "mfcc+sdc": 0.285}
    experiment = tomllib.loads((Path(__file__).parent.parent / "protocols/language-systems.toml").read_text())
    chosen = {
        key: {name: experiment[key][name] for name in floors.keys() & experiment[key]} for key in ("systems", "fusions")
    }
    monkeypatch.chdir(real_data / "language")
    run = evalframe.run({"protocol": experiment["protocol"], **chosen}, out=tmp_path, progress=False)
    assert not run.results["warnings"]
    for name, floor in floors.items():
        assert (run.figures(name)["trials"], run.figures(name)["targets"]) == (15_640, 782)
        assert run.figures(name)["eer"] <= floor + 0.01
