import pytest

from evalframe import InputError
from evalframe.experiment.loading import load_experiment
from evalframe.experiment.overrides import parse_override


def test_every_mistyped_setting_is_named_at_once_with_the_nearest_known_one(tmp_path):
    (tmp_path / "e.toml").write_text(
        """
        [protocol]
        trails = "trials.tsv"
        cost = "sre006"
        [systems.a]
        features = { kind = "mfcc", compensate = ["cmm"] }
        transforms = [{ kind = "nap", rnak = 3 }]
        model = { kind = "epsilon_svr" }
        [systems.b]
        model = { kind = "svc", c = 1, tolerance = -1 }
        """
    )
    with pytest.raises(InputError) as error:
        load_experiment(tmp_path / "e.toml")
    assert len(error.value.problems) == 7
    for expected in [
        "protocol.trails: unknown key. Did you mean 'trials'?",
        "Did you mean 'sre06'?",
        "systems.a.features.compensate.0",
        "systems.a.transforms.0.rnak: unknown key. Did you mean 'rank'?",
        "Did you mean 'epsilon-svr'?",
        "systems.b.model.c: unknown key. Did you mean 'C'?",
        "systems.b.model.tolerance",
    ]:
        assert expected in str(error.value)


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ({"model": {"kind": "epsilon-svr", "epsilon": 1}}, "below half the gap"),
        ({"model": {"kind": "nu-svr", "target_label": -2}}, "above background_label"),
        ({"model": {"kind": "svc", "target_label": 5}}, "unknown key"),
        ({"model": {"kind": "svc", "C": float("nan")}}, "finite"),
        ({"features": {"kind": "mfcc", "deltas": 2}, "vectors": {"kind": "glds", "degree": 5}}, "limit is 1,000,000"),
        ({"model": {"C": 1}}, "needs a kind"),
        ({"features": {"kind": "mfcc", "band": [300, 5000]}}, "half the rate"),
        ({"features": {"kind": "mfcc", "ceps": 26}}, "raise filters"),
        ({"features": {"kind": "mfcc", "filters": 200}}, "cover no FFT bin"),
        ({"features": "mfcc", "vectors": {"kind": "file", "path": "a.ark"}}, "take no features"),
    ],
)
def test_settings_that_cannot_work_are_refused(system, message):
    with pytest.raises(InputError, match=message):
        load_experiment({"systems": {"a": system}})


def test_names_must_resolve_and_be_safe_as_file_names():
    with pytest.raises(InputError, match=r"no system 'svn'\. Did you mean 'svm'"):
        load_experiment({"systems": {"svm": {}, "b": {}}, "fusions": {"f": {"kind": "sum", "systems": ["svn", "b"]}}})
    with pytest.raises(InputError, match="names files"):
        load_experiment({"systems": {"a": {}}, "sets": {"../x": {}}})


def test_overrides_reach_any_setting_and_paths_follow_the_file(tmp_path):
    (tmp_path / "e.toml").write_text('[systems.a]\nmodel = "svc"\ntransforms = [{ kind = "nap", train = "nap.tsv" }]')
    texts = ["a.model.C=2.5", "a.transforms.0.rank=7", "protocol.cost=sre10", "a.features.ceps=12", "a.norm=zt"]
    experiment = load_experiment(tmp_path / "e.toml", dict(map(parse_override, texts)))
    system = experiment.systems["a"]
    assert (system.model.C, system.transforms[0].rank, system.features.ceps, system.norm.kind) == (2.5, 7, 12, "zt")
    assert (experiment.protocol.cost.p_target, system.transforms[0].train) == ((0.001,), tmp_path / "nap.tsv")
    with pytest.raises(InputError, match="no system 'b'"):
        load_experiment(tmp_path / "e.toml", {"b.model.C": 1})
