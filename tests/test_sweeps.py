"""Sweeps, on simulated vectors. The oracle of a point is a separate run of its settings."""

import json
import tomllib
from collections import Counter

import numpy as np
import pytest

import evalframe
from evalframe import InputError
from evalframe.engine.storage import store
from evalframe.engine.storage.s3 import Unavailable
from evalframe.experiment.loading import load_experiment
from evalframe.stage import Transform, register
from tests.protocols import VectorProtocol, command, figures, write_table

SVR = {"transforms": [{"kind": "nap"}], "model": {"kind": "epsilon-svr"}, "norm": "t"}
GRID = {"svr.model.epsilon": [0.05, 0.4], "svr.model.C": [0.1, 10], "svr.transforms.0.rank": [0, 2, 5]}


def kinds_stored(run):
    return Counter(path.name.rpartition("-")[0] for path in run.store.iterdir() if path.is_dir())


def labels(sweep, systems=None, overrides=None, **more):
    tables = {"systems": systems or {"a": {}, "b": {}}, "sweep": sweep, **more}
    return list(load_experiment(tables, overrides).sweep.points)


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    protocol = VectorProtocol(tmp_path_factory.mktemp("grid"))
    return protocol, protocol.run({"svr": SVR, "svc": {}}, sweep=GRID)


def test_each_point_equals_a_run_of_its_own(grid):
    protocol, swept = grid
    points = [entry for entry in swept.results["systems"] if entry["name"] == "svr"]
    assert len(points) == 12 and len({entry["min_cllr"] for entry in points}) > 6
    for entry in points[::5]:
        overrides = {f"svr.{key}": value for key, value in entry["point"].items()}
        alone = protocol.run({"svr": SVR}, out=f"alone-{points.index(entry)}", options={"overrides": overrides})
        np.testing.assert_array_equal(alone.scores("svr"), swept.scores(entry["label"]))
        assert figures(alone.results)[0][0].items() <= entry.items()


def test_each_distinct_stage_is_computed_once(grid):
    stored = kinds_stored(grid[1])
    assert (stored["nap-training"], stored["gram"], stored["models"]) == (1, 3, 2 * 12 + 1)


def test_the_dataset_has_the_swept_settings_as_dimensions(grid):
    swept = grid[1]
    dataset = swept.to_xarray()
    assert dict(dataset.sizes) == {"system": 2, "set": 1, **{key: len(values) for key, values in GRID.items()}}
    point = dataset.sel(dict(zip(GRID, (0.4, 0.1, 2), strict=True)) | {"system": "svr", "set": ""})
    entry = swept.figures("svr[model.epsilon=0.4,model.C=0.1,transforms.0.rank=2]")
    assert (point.eer, point.cllr, point.training_seconds) == (entry["eer"], entry["cllr"], entry["training_seconds"])
    assert entry["training_seconds"] >= entry["cpu_seconds"]["models"] > 0
    assert (dataset.eer.sel(system="svc") == swept.figures("svc")["eer"]).all()
    own = swept.to_xarray("svr")
    assert own.chosen.sum() == 1 and own.eer.where(own.chosen).max() == own.eer.min() == swept.figures("svr")["eer"]
    assert list(swept.to_xarray("svc").sizes) == ["set"]


def test_a_best_point_on_the_reported_trials_is_called_optimistic(grid):
    swept = grid[1]
    assert [one["label"] for one in swept.results["systems"] if one.get("optimistic")] == [
        swept.figures("svr")["label"]
    ]
    assert any("optimistic" in warning for warning in swept.results["warnings"])
    assert "best, optimistic" in str(swept) and "svr\N{DAGGER}" in str(swept)


def test_the_name_stands_for_the_chosen_point(grid, tmp_path):
    swept = grid[1]
    label = swept.figures("svr")["label"]
    files = [evalframe.export(swept, system=one, format="kaldi", out=tmp_path / one) for one in ("svr", label)]
    assert files[0].read_text() == files[1].read_text()
    assert swept.results["hard"][0]["systems"] == ["svr", "svc"]
    studied = evalframe.hard(swept.folder, out=tmp_path / "study", progress=False)
    assert studied.results["hard"][0]["common"] == swept.results["hard"][0]["common"]
    np.testing.assert_array_equal(studied.scores(label), swept.scores("svr"))


def test_a_further_value_computes_only_its_points_as_check_foresees(protocol):
    sweep, out = {"svr.model.C": [1, 10], "svr.transforms.rank": [2]}, protocol.folder / "out"
    fusions = {
        "f": {"kind": "sum", "systems": ["svr", "svc"]},
        "g": {"kind": "logistic", "systems": ["svc"], "folds": 3},
    }
    before = Counter()
    for values in ([1, 10], [1, 3, 10]):
        experiment = protocol.experiment(
            {"svr": SVR, "svc": {}}, sweep=sweep | {"svr.model.C": values}, fusions=fusions
        )
        size = evalframe.check(experiment, out=out)
        assert before or not out.exists()
        files = {path: path.stat().st_size for path in out.rglob("*") if path.is_file()}
        stored = kinds_stored(evalframe.run(experiment, out=out, report=False, progress=False))
        added = [path.stat().st_size for path in (out / "store").rglob("*") if path.is_file() and path not in files]
        for row in (row for row in size.stages if row["stage"] != "logistic-training"):
            assert (row["computed"], row["reused"]) == ((stored - before)[row["stage"]], before[row["stage"]]), row
        assert 0.5 < size.needs["files"] / len(added) < 2 and 0.4 < size.needs["disk_bytes"] / sum(added) < 2.5
        new, before = stored - before, stored
    assert (new["models"], new["gram"], new["vectors"], new["nap-training"]) == (2, 0, 0, 0)


@pytest.mark.parametrize("options", [{"workers": 1}, {"workers": 5}, {"cluster": "local", "workers": 2}])
def test_results_do_not_depend_on_the_workers(grid, options):
    protocol, swept = grid
    other = protocol.run({"svr": SVR, "svc": {}}, sweep=GRID, out=f"workers-{options['workers']}", options=options)
    assert figures(other.results) == figures(swept.results)
    assert other.results["stages"] == swept.results["stages"] and other.results["sweep"] == swept.results["sweep"]


@register
class Brittle(Transform):
    kind = "brittle"
    breaks: bool = False

    def apply(self, state, vectors):
        return vectors * (1 // (not self.breaks))


def test_points_fail_alone_whenever_their_fault_shows(protocol):
    systems = {"svr": SVR | {"transforms": [{"kind": "nap"}, {"kind": "brittle"}]}, "svc": {}}
    keys = "svr.model.epsilon, svr.transforms.0.rank, svr.transforms.1.breaks"
    sweep = {keys: [[5, 2, False], [0.1, 500, False], [0.1, 30, False], [0.1, 2, True], [0.1, 2, False]]}
    fusions = {"f": {"kind": "sum", "systems": ["svr", "svc"]}}
    run = protocol.run(systems, sweep=sweep, fusions=fusions, options={"report": True})
    points = run.results["systems"][:5]
    for entry, cause in zip(points, ["half the gap", "Lower the rank", "leaves nothing", "ZeroDivision"], strict=False):
        assert cause in entry["error"] and entry["eer"] is None and not entry["chosen"]
        assert any(cause in warning and entry["label"] in warning for warning in run.results["warnings"])
        with pytest.raises(InputError, match=cause):
            run.scores(entry["label"])
    assert points[4]["chosen"] and not points[4]["optimistic"] and len(run.results["sweep"]["failed"]) == 8
    np.testing.assert_allclose(run.scores("f"), run.scores("svr") + run.scores("svc"), atol=1e-6)
    assert np.isnan(run.to_xarray("f").eer.values.ravel()).tolist() == [True] * 4 + [False]
    assert len(evalframe.check(protocol.experiment(systems, sweep=sweep)).failing) == 2


@pytest.mark.parametrize(
    "sweep", [{"svr.model.epsilon": [5, 6]}, {"svr.transforms.rank": [400, 500]}, {"svr.transforms.rank": [30, 31]}]
)
def test_a_system_with_no_point_left_is_bad_input(protocol, sweep):
    with pytest.raises(InputError):
        protocol.run({"svr": SVR, "svc": {}}, sweep=sweep)
    assert not (protocol.folder / "out" / "results.json").exists()


@pytest.mark.parametrize("fault", [Unavailable("The store is busy."), OSError("The disk is full.")])
def test_a_fault_of_the_store_is_no_points_and_changes_no_winner(protocol, monkeypatch, fault):
    write, faults = store.write_block, [fault]

    def once_failing(folder, *block):
        if folder.name.startswith("models") and faults:
            raise faults.pop()
        write(folder, *block)

    monkeypatch.setattr(store, "write_block", once_failing)
    with pytest.raises(type(fault)):
        protocol.run(sweep={"svm.model.C": [0.1, 1, 10]})
    assert not (protocol.folder / "out" / "results.json").exists()


def test_the_command_writes_all_and_says_by_its_status_that_a_point_failed(protocol):
    protocol.experiment()
    (protocol.folder / "e.toml").write_text(
        '[protocol]\nenroll = "enroll.tsv"\ntrials = "trials.tsv"\nbackground = "background.tsv"\nci = true\n'
        '[systems.svr]\nvectors = { kind = "file", path = "vectors.ark" }\nmodel = "epsilon-svr"\n'
        "[sweep]\nsvr.model.epsilon = [0.1, 0.5, 7]\n"
    )
    checked, done = (command(verb, "e.toml", "--json", cwd=protocol.folder) for verb in ("check", "run"))
    assert checked.returncode == 2 and list(json.loads(checked.stdout)["failing"]) == ["svr[model.epsilon=7]"]
    assert done.returncode == 1 and "1 of 3 points failed" in done.stderr and "Traceback" not in done.stderr
    entries = json.loads(done.stdout)["systems"]
    assert [(one["name"], one["settings"].get("model.epsilon"), bool(one["ci"])) for one in entries] == [
        ("svr", 0.1, True),
        ("svr", 0.5, True),
        ("svr", None, False),
    ]
    out = protocol.folder / "runs" / "e"
    table = (out / "tables" / "sweep-svr.points.csv").read_text("utf-8-sig").splitlines()
    assert len(table) == 4 and "training s" in table[0] and "failed" in table[3]
    assert (out / "sweep-svr.1.png").exists() and "Against model.epsilon" in (out / "report.html").read_text("utf-8")
    assert command("run", "e.toml", "--override", "svr.model.epsilon=0.5", cwd=protocol.folder).returncode == 0
    assert not list(out.rglob("sweep-*"))


def test_lists_are_swept_for_one_system_or_for_all(protocol):
    write_table(half := protocol.folder / "half.tsv", "utt speaker", protocol.background[:80])
    whole = protocol.folder / "background.tsv"
    systems = {"a": {}, "b": {"model": {"kind": "svc", "C": 0.1}}, "own": {"background": str(whole)}}
    run = protocol.run(systems, sweep={"protocol.background": [half, whole]}, options={"report": True})
    assert Counter(entry["name"] for entry in run.results["systems"]) == {"a": 2, "b": 2, "own": 1}
    assert [len(run.vectors(f"b[protocol.background={path}]", "background")) for path in (half, whole)] == [80, 160]
    np.testing.assert_array_equal(run.scores(f"a[protocol.background={whole}]"), run.scores("own"))
    assert str(protocol.folder) not in (run.folder / "report.html").read_text("utf-8")


def test_score_files_and_fusions_are_swept(protocol):
    random = np.random.default_rng(0)
    for name, gap in {"weak": 1, "strong": 3, "other": 2}.items():
        rows = [(model, test, random.normal(gap * (label == "target"))) for model, test, label, _ in protocol.trials]
        write_table(protocol.folder / name, "model test score", rows)
    experiment = protocol.experiment() | {
        "systems": {"x": {"scores": "unused"}, "y": {"scores": protocol.folder / "other"}},
        "fusions": {"f": {"kind": "sum", "systems": ["x", "y"]}},
        "sweep": {"x.scores": [protocol.folder / "weak", protocol.folder / "strong"], "f.weights": [[1, 0], [0, 1]]},
    }
    eers = evalframe.run(experiment, out=protocol.folder / "out", report=False).to_xarray().eer.squeeze("set")
    assert eers.sel(system="x")[1, 0] < eers.sel(system="x")[0, 0]
    assert eers.sel(system="f")[:, 0].values.tolist() == eers.sel(system="x")[:, 0].values.tolist()
    assert eers.sel(system="f")[:, 1].values.tolist() == eers.sel(system="y")[:, 1].values.tolist()


def test_keys_of_one_system_are_crossed_and_linked_ones_move_together():
    assert labels({"a.model.C": [1, 2], "a.norm": ["none", "t"], "b.model.C": [3]}) == [
        *(f"a[model.C={C},norm={norm}]" for C in (1, 2) for norm in ("none", "t")),
        "b[model.C=3]",
    ]
    fusions = {"f": {"kind": "sum", "systems": ["a", "b"]}}
    assert labels({"a.model.C, b.model.C": [1, [2, 3]]}, fusions=fusions)[2:] == [
        "b[model.C=1]",
        "b[model.C=3]",
        "f[a.model.C=1,b.model.C=1]",
        "f[a.model.C=2,b.model.C=3]",
    ]
    assert labels({"a.model.C, b.model.C": [[1, 2], [1, 3]]})[:2] == [
        "a[model.C=1,b.model.C=2]",
        "a[model.C=1,b.model.C=3]",
    ]
    assert labels({"a.model.C": np.logspace(0, 1, 2), "b.features.ceps": range(12, 14)})[1:3] == [
        "a[model.C=10]",
        "b[features.ceps=12]",
    ]


def test_a_fusion_is_swept_along_the_axes_of_the_members_that_a_point_has():
    systems, fusions = {"a": {}, "b": {}, "c": {}}, {"f": {"kind": "sum"}}
    assert labels({"f.systems": [["a", "b"], ["b", "c"]], "a.model.C": [1, 2]}, systems, fusions=fusions)[2:] == [
        "f[systems=[a,b],a.model.C=1]",
        "f[systems=[a,b],a.model.C=2]",
        "f[systems=[b,c]]",
    ]


def test_whole_stages_bring_their_defaults_and_take_the_finer_keys_and_overrides():
    sweep = {"a.vectors.components": [8], "a.vectors": ["supervector", {"kind": "ivector", "rank": 5}]}
    systems = load_experiment({"systems": {"a": {}}, "sweep": sweep}, {"a.vectors.ubm_iterations": 2}).systems
    assert [(one.model.kind, one.vectors.components, one.vectors.ubm_iterations) for one in systems.values()] == [
        ("svc", 8, 2),
        ("plda", 8, 2),
    ]


def test_an_override_pins_a_key_or_replaces_its_values():
    sweep = tomllib.loads('"a.model.C" = [1, 2]\na.features.ceps = [12, 13]')
    pinned = load_experiment({"systems": {"a": {}}, "sweep": sweep}, {"a.model.C": 5}).systems
    assert {label: one.model.C for label, one in pinned.items()} == {"a[features.ceps=12]": 5, "a[features.ceps=13]": 5}
    for key in ("sweep.a.model.C", 'sweep."a.model.C"'):
        assert labels(sweep, overrides={key: [7], "a.features.ceps": 12}) == ["a[model.C=7]"]
    assert labels(sweep, overrides={"sweep": {}}) == []


@pytest.mark.parametrize(
    ("sweep", "override"),
    [
        ({"a.model": ["svc", "epsilon-svr"]}, {"a.model.kind": "nu-svr"}),
        ({"a.model.kind": ["svc", "epsilon-svr"]}, {"a.model": "nu-svr"}),
        ({"a.model.C": [1, 2]}, {"a.model": {"kind": "svc", "C": 3}}),
        ({"a.transforms.rank": [1, 2]}, {"a.transforms.0.rank": 5}),
        ({"a.transforms.0.rank": [1, 2]}, {"a.transforms.rank": 5}),
        ({"a.vectors": ["glds", "ivector"]}, {"a.vectors": "ivector"}),
        ({"a.model": ["svc", "gmm"]}, {"a.model": "gmm"}),
    ],
)
def test_an_override_pins_a_key_however_either_is_spelled(sweep, override):
    tables = {"systems": {"a": {"transforms": ["nap"] if "rank" in str(sweep) else []}}}
    pinned = load_experiment(tables | {"sweep": sweep}, override)
    assert not pinned.sweep.points and pinned.systems == load_experiment(tables, override).systems
    if (as_point := {key: [value] for key, value in override.items()}).keys() == sweep.keys():
        assert [*load_experiment(tables | {"sweep": as_point}).systems.values()] == [pinned.systems["a"]]


def test_nothing_changes_a_value_that_names_a_point():
    stages = {"a.model": [{"kind": "svc", "C": 1}, "epsilon-svr"]}
    for sweep, override in [(stages, {"a.model.C": 3}), (stages | {"a.model.C": [3, 4]}, {})]:
        with pytest.raises(InputError, match="set twice"):
            labels(sweep, overrides=override)
    assert len({*labels({"a.model.C, b.model.C": [[1, 2], [1.0, 3]]})}) == 4


def test_samples_are_seeded_and_stay_when_more_are_drawn():
    drawn = {"a.model.C": {"log_uniform": [0.01, 100]}, "a.features.ceps": {"integers": [12, 14]}}

    def values(**more):
        points = load_experiment({"systems": {"a": {}}, "sweep": drawn | more}).sweep.points.values()
        return [(one.values["model.C"], one.values["features.ceps"]) for one in points]

    many = values(samples=400)
    assert values(samples=5) == many[:5] != values(samples=5, seed=1)
    assert values(samples=5, **{"a.norm": {"choice": ["t", "z"]}}) == many[:5]
    exponents = np.log10([C for C, _ in many])
    assert np.abs(np.quantile(exponents, [0, 0.25, 0.5, 0.75, 1]) - [-2, -1, 0, 1, 2]).max() < 0.3
    assert {ceps for _, ceps in many} == {12, 13, 14}


def test_samples_are_one_dimension_and_are_plotted(protocol):
    sweep = {"samples": 4, "svm.model.C": {"log_uniform": [0.01, 10]}, "svm.norm": ["none", "t"]}
    run = protocol.run(sweep=sweep, options={"report": True})
    dataset = run.to_xarray("svm")
    assert dict(dataset.sizes) == {"set": 1, "svm.norm": 2, "sample": 4} and dataset["svm.model.C"].dims == ("sample",)
    assert len(list(run.folder.glob("sweep-svm.*.png"))) == 2


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"c.model.C": [1]}, "no system 'c'"),
        ({"a.model.c": [1, 2]}, "Did you mean 'C'"),
        ({"a.model.C": 1}, "needs a list"),
        ({"a.model.C": []}, "needs a list"),
        ({"a.model.C": [1, 1.0]}, "the value 1 twice"),
        ({"a.model.C": [float("nan")]}, "finite"),
        ({"a.model.C": [1], "systems.a.model.C": [2]}, "twice"),
        ({"a.model.C, b.model.C": [[1, 2, 3]]}, "for each of 2 keys"),
        ({"a.model.C": {"uniform": [1, 2]}}, "samples = 20"),
        ({"samples": 3, "a.model.C": {"unifrom": [1, 2]}}, "Did you mean 'uniform'|distribution"),
        ({"samples": 3, "a.model.C": {"log_uniform": [0, 2]}}, "above 0"),
        ({"samples": 3, "a.model.C": [1]}, "needs a key with a distribution"),
        ({"protocol.cost": ["sre06"]}, r"add \[sets\]"),
        ({"a.transforms.3.rank": [1, 2]}, "needs a kind|valid tuple|no position"),
        ({f"a.model.{key}": list(range(1, 200)) for key in ("C", "degree", "gamma")}, "10,000 points"),
        ([1], "is a table"),
    ],
)
def test_a_faulty_sweep_is_refused(sweep, message):
    with pytest.raises(InputError, match=message):
        labels(sweep)
