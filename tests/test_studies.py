"""The shipped studies, shrunk and run on miniature simulated protocols, and how a study meets a protocol."""

import re
import tomllib
from math import prod
from pathlib import Path

import pytest

import evalframe
from evalframe import InputError
from evalframe.experiment.loading import load_experiment
from evalframe.experiment.schema import Protocol
from evalframe.experiment.studies import PATH_KEYS, name_of, shipped_studies
from tests import corpora

STUDIES = {name: tomllib.loads(path.read_text()) for name, path in shipped_studies().items()}
SMALL_STAGES = {
    "mfcc": {"ceps": 5, "rate": 8000},
    "sdc": {"ceps": 3, "k": 3},
    "fbank": {"filters": 8, "rate": 8000},
    "glds": {"degree": 2},
    "supervector": {"components": 8, "ubm_iterations": 1},
    "ivector": {"components": 2, "ubm_iterations": 1, "rank": 3, "iterations": 1},
    "xvector": {"channels": 8, "epochs": 1, "rounds": 1, "chunk_frames": 30},
    "gmm": {"components": 2, "ubm_iterations": 1},
    "nap": {"rank": 2},
}


@pytest.fixture(scope="module")
def protocols(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protocols")
    speakers = corpora.simulate(corpora.sitw, folder / "sitw")
    languages = corpora.simulate(corpora.three_languages, folder / "languages")
    return {
        "speaker": evalframe.init(speakers.folder, protocol="sitw", out=folder / "lists"),
        "language": languages.folder / "experiment.toml",
        "store": folder / "store",
    }


def shrinking(study):
    """Overrides that make every stage small."""
    overrides = {}
    for name, system in study["systems"].items():
        if "background" in system.get("subset", {}):
            overrides[f"{name}.subset.background.share"] = 0.5
        for slot, stages in system.items():
            listed = (
                {f"{slot}.{at}": one for at, one in enumerate(stages)} if isinstance(stages, list) else {slot: stages}
            )
            for key, stage in listed.items():
                stage = stage if isinstance(stage, dict) else {"kind": stage}
                small = SMALL_STAGES.get(stage.get("kind"), {})
                small = small | ({"mapping": {"channels": 2, "components": 2}} if "mapping" in stage else {})
                overrides |= {f"{name}.{key}.{setting}": value for setting, value in small.items()}
    return {key: value for key, value in overrides.items() if key not in study.get("sweep", ())}


def test_the_manual_maps_every_study_and_every_table_of_the_thesis():
    manual = (Path(__file__).parent.parent / "docs/protocols.md").read_text()
    assert [name for name in STUDIES if f"`{name.removeprefix('thesis/')}`" not in manual] == []
    covered = set()
    for name in (name for name in STUDIES if name.startswith("thesis/")):
        header = " ".join(re.findall(r"^# (.*)", shipped_studies()[name].read_text(), re.MULTILINE))
        tables = re.search(r"sections? [\d. and]+, tables? ((?:\d+(?:, | and | to )?)+)", header)
        for first, last in re.findall(r"(\d+)(?: to (\d+))?", tables[1] if tables else ""):
            covered |= {*range(int(first), int(last or first) + 1)}
    assert covered == {*range(2, 62)}


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_is_valid_at_its_full_size_and_takes_the_protocols_lists(name, protocols):
    protocol = protocols[STUDIES[name]["protocol"].get("task", "speaker")]
    own, experiment = load_experiment(protocol).trial_sets(), load_experiment(name, protocol=protocol)
    for set_name, expected in own.items():
        found = experiment.trial_sets()[set_name]
        assert all(getattr(found, key) == getattr(expected, key) for key in (*PATH_KEYS, "cost"))
    assert list(experiment.trial_sets()) == [*own, *STUDIES[name].get("sets", {})]


@pytest.mark.parametrize("name", [name for name in STUDIES if not name.endswith("-systems")])
def test_a_study_runs(name, protocols, tmp_path):
    study = STUDIES[name]
    protocol, overrides = protocols[study["protocol"].get("task", "speaker")], shrinking(study)
    # A sweep's ends stand for it. NAP cannot remove more than a few directions from so little speech.
    sweep = {key: [1, 2] if key.endswith("rank") else [one[0], one[-1]] for key, one in study.get("sweep", {}).items()}
    overrides |= {"sweep": sweep} if sweep else {}
    options = {"out": tmp_path, "store": protocols["store"], "report": False, "progress": False}
    results = evalframe.run(name, protocol=protocol, overrides=overrides, **options).results
    points = [prod(2 for key in sweep if key.startswith(f"{system}.")) for system in study["systems"]]
    assert len(results["systems"]) == sum(points) + len(study.get("fusions", ()))
    assert all(entry["trials"] == 72 and 0 <= entry["eer"] <= 1 for entry in results["systems"])
    if method := study["protocol"].get("hard"):
        (hard,) = results["hard"]
        assert (len(hard["systems"]), hard["list"]["method"]) == (8, method)


def test_each_files_paths_are_its_own_and_the_studys_keys_win(tmp_path):
    for folder in ("corpus", "mine"):
        (tmp_path / folder).mkdir()
    (protocol := tmp_path / "corpus/experiment.toml").write_text(
        'drop_unusable = true\n[protocol]\ntrials = "all"\ntests = "t.tsv"\nmeta = ["m.tsv"]\ncost = "sitw"\n'
        '[sets.dev]\ntests = "dev.tsv"\n[systems.theirs]\n'
    )
    (study := tmp_path / "mine/study.toml").write_text(
        '[protocol]\ncost = "sre10"\ncohort = "c.tsv"\n[sets.women]\nwhere = "gender = \'f\'"\n'
        '[systems.mine]\nbackground = "b.tsv"\n'
    )
    experiment = load_experiment(study, protocol=protocol.parent)
    sets = experiment.trial_sets()
    assert list(experiment.systems) == ["mine"] and list(sets) == [None, "dev", "women"] and experiment.drop_unusable
    dev = sets["dev"]
    assert (dev.trials, dev.tests, dev.meta) == ("all", tmp_path / "corpus/dev.tsv", (tmp_path / "corpus/m.tsv",))
    assert (dev.cost.preset, dev.cohort) == ("sre10", tmp_path / "mine/c.tsv")
    assert experiment.systems["mine"].background == tmp_path / "mine/b.tsv"
    overridden = load_experiment("thesis/cost", {"protocol.background": "all.tsv"}, protocol=protocol)
    assert overridden.protocol.background == tmp_path / "corpus/all.tsv"
    assert (name_of("thesis/cost", protocol), name_of(study, protocol)) == ("corpus-thesis-cost", "corpus-study")


def test_every_path_of_a_protocol_is_anchored():
    assert {name for name, field in Protocol.model_fields.items() if "Path" in str(field.annotation)} == {*PATH_KEYS}


def test_a_file_wins_over_a_name_and_mistakes_are_explained(protocols, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    speaker = protocols["speaker"]
    Path("broken.toml").write_text("sets = 3")
    for study, protocol, message in [
        ("thesis/epsilom", speaker, "Did you mean 'thesis/epsilon'"),
        ("thesis/epsilon", None, "needs --protocol"),
        ("thesis/epsilon", "sre06", "evalframe init CORPUS --protocol sre06"),
        ("sre06", None, "evalframe init CORPUS --protocol sre06"),
        ("thesis/language-cost", speaker, "task is language"),
        ("thesis/cost", "absent.toml", "No such file"),
        ("thesis/cost", "broken.toml", "must be a table"),
    ]:
        with pytest.raises(InputError, match=message):
            evalframe.check(study, protocol=protocol)
    Path("glds-svm").write_text("[systems.mine]")
    assert list(load_experiment("glds-svm", protocol=speaker).systems) == ["mine"]
