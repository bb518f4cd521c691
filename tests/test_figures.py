"""The figures of `eval`, however a list is stored, cut and ordered."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import roc_curve

import evalframe
from tests import oracles
from tests.protocols import command

DEFINITIONS = ("interpolated", "hull", "kaldi")
RATES = (0, 0.05, 0.25, 0.5, 1)
COST = {"p_target": (0.05, 0.5, 0.8), "c_miss": 2, "c_fa": 3}


def random_trials(seed, models=6, tests=25, step=0.5, shift=3.0, targets=0.25, **columns):
    """A sparse list in random order, with both classes. Each further column takes its values at random."""
    random = np.random.default_rng(seed)
    places = random.permutation(models * tests)[: max(2, models * tests * 4 // 5)]
    is_target = np.r_[True, False, random.random(len(places) - 2) < targets]
    scores = 2 * random.normal(size=len(places)) + shift * (is_target - 0.4)
    return pd.DataFrame(
        {
            "model": [f"m{place // tests}" for place in places],
            "test": [f"t{place % tests}" for place in places],
            "label": np.where(is_target, "target", "nontarget"),
            "score": (scores / step).round() * step,
            **{name: random.choice(values, len(places)) for name, values in columns.items()},
        }
    )


def listed(targets, nontargets):
    labels = ["target"] * len(targets) + ["nontarget"] * len(nontargets)
    tests = [f"t{number}" for number in range(len(labels))]
    return pd.DataFrame({"model": "m", "test": tests, "label": labels, "score": [*targets, *nontargets]})


def classes_of(trials):
    return [trials.score[(trials.label == "target") == wanted].to_numpy(float) for wanted in (True, False)]


def run_on(folder, trials, **options):
    """Evaluates the system "s", whose scores are in another order than the key. Parquet keeps float32."""
    answers = [name for name in ("score", "decision") if name in trials]
    trials.drop(columns=answers).to_csv(folder / "key.tsv", sep="\t", index=False)
    scores = trials[["model", "test", *answers]][::-1]
    if trials.score.dtype == np.float32:
        pl.DataFrame(scores.to_dict("list")).cast({"score": pl.Float32}).write_parquet(path := folder / "s.parquet")
    else:
        scores.to_csv(path := folder / "s.tsv", sep="\t", index=False)
    return evalframe.eval(path, key=folder / "key.tsv", **{"report": False, "progress": False, **options})


def cut_small(monkeypatch, rows=16):
    monkeypatch.setattr("evalframe.engine.lists.trials.BLOCK_TRIALS", (2 * rows + 1,) * 2)
    monkeypatch.setattr("evalframe.engine.storage.scratch.PIECE_ROWS", rows)
    monkeypatch.setattr("evalframe.formats.files.BLOCK_BYTES", 60 * rows)


def assert_has(figures, expected):
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-11)


def assert_rates(figures, points):
    misses, alarms = ([find(points, rate) for rate in RATES] for find in (oracles.miss_at, oracles.false_alarm_at))
    assert [one["miss"] for one in figures["miss_at"]] == pytest.approx(misses)
    assert [one["false_alarm"] for one in figures["false_alarm_at"]] == pytest.approx(alarms)


def eers_by_id(trials, side, definition):
    groups = {name: classes_of(own) for name, own in trials.groupby(side)}
    return {name: oracles.eer_by(definition, *own) for name, own in groups.items() if all(map(len, own))}


def check_every_figure(folder, trials, eer="interpolated", **options):
    run = run_on(folder, trials, eer=eer, cost=COST, miss_at=RATES, false_alarm_at=RATES, **options)
    figures, classes, decided = run.figures("s"), classes_of(trials), None
    if "decision" in trials:
        decided = oracles.equalized_rates(*oracles.nist_cells(trials.assign(yes=trials.decision == "t"), (), "yes"), 1)
    expected = {"act_dcf_decisions": None} | oracles.pooled_figures(*classes, eer, **COST, decided=decided)
    assert trials.score.dtype.type(figures["threshold"]) == expected.pop("threshold")
    for side in ("model", "test"):
        eers = list(eers_by_id(trials, side, eer).values())
        expected |= {f"eer_per_{side}": np.mean(eers) if eers else None, f"{side}s_with_eer": len(eers)}
    assert_has(figures, expected | {"eer_pooled": expected["eer"]})
    assert_rates(figures, points := oracles.roc_points(*classes))
    for cost, prior in zip(figures["costs"], COST["p_target"], strict=True):
        assert_has(cost, oracles.detection_costs(*([one] for one in classes), **COST | {"p_target": [prior]}))
        miss, alarm = cost["points"]["minimum"].values()
        assert 2 * prior * miss + 3 * (1 - prior) * alarm == pytest.approx(cost["min_dcf_raw"])
        assert pytest.approx((miss, alarm)) in [tuple(map(float, point)) for point in points]
    return run


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("eer", DEFINITIONS)
def test_random_lists_match_brute_force(tmp_path, monkeypatch, eer, cut):
    random = np.random.default_rng([DEFINITIONS.index(eer), cut])
    for seed in range(12):
        if cut:
            cut_small(monkeypatch, int(random.choice([3, 7, 16])))
        choices = {"models": [1, 2, 6], "tests": [2, 5, 16], "step": [1e-9, 0.3, 1, 4], "shift": [-4, 0, 3, 6, 30]}
        shape = {name: random.choice(values) for name, values in (choices | {"targets": [0, 0.3, 0.5, 1]}).items()}
        shape["tests"] += 1
        trials = random_trials(seed, **shape, **({"decision": ["t", "f"]} if seed % 3 else {}))
        check_every_figure(tmp_path, trials.astype({"score": "f4" if seed % 2 else "f8"}), eer)


@pytest.mark.parametrize("values", [[0.0], [-7.5], [0.0, -0.0], [0, 1], [-1, *[2] * 20, 3], [-1e30, 1e-30, 1e30]])
def test_few_distinct_scores_in_many_ranges(tmp_path, monkeypatch, values):
    cut_small(monkeypatch)
    trials = random_trials(1, few=np.array(values, float))
    trials["score"] = trials.pop("few")
    figures = run_on(tmp_path, trials, miss_at=RATES, false_alarm_at=RATES).figures("s")
    expected = oracles.pooled_figures(*classes_of(trials))
    assert figures["cllr"] == pytest.approx(expected.pop("cllr"))
    assert_has(figures, expected)
    assert_rates(figures, oracles.roc_points(*classes_of(trials)))


@pytest.mark.parametrize(
    ("order", "workers", "on_disk"),
    [("score", 1, True), ("label", 3, True), ("test", 1, False), (["label", "score"], 4, False)],
)
def test_any_order_workers_and_store(tmp_path, monkeypatch, order, workers, on_disk):
    cut_small(monkeypatch)
    monkeypatch.setattr("evalframe.api.running.DIRECT_LINES", 0)
    trials = random_trials(2, decision=["t", "f"]).sort_values(order)
    run = check_every_figure(tmp_path, trials, "hull", workers=workers, out=tmp_path / "out" if on_disk else None)
    assert run.artifacts("s")["scores"].block_count > 3


def test_a_local_cluster(tmp_path, monkeypatch):
    cut_small(monkeypatch, 30)
    check_every_figure(tmp_path, random_trials(3, decision=["t", "f"]), cluster="local", workers=2)


def test_a_reused_store_follows_the_options_and_the_scores(tmp_path):
    trials = random_trials(4)
    for eer, sign in [("hull", 1), ("kaldi", 1), ("kaldi", -1)]:
        check_every_figure(tmp_path, trials.assign(score=sign * trials.score), eer, out=tmp_path / "out")
    figures = run_on(tmp_path, trials, eer="kaldi", out=tmp_path / "out").figures("s")
    assert_has(figures, oracles.pooled_figures(*classes_of(trials), "kaldi"))


@pytest.mark.parametrize(("eer", "printed"), [("hull", "25.000"), ("interpolated", "50.000"), ("kaldi", "50.000")])
def test_the_text_names_the_definition_and_the_costs(tmp_path, eer, printed):
    lines = str(run_on(tmp_path, listed([1, 3], [0, 2]), eer=eer, cost="sre08", miss_at=0.001)).splitlines()
    assert lines[0] == "4 trials, 2 targets"
    assert lines[1].endswith("miss % at 0.1% FA")
    assert lines[3].split() == ["s", printed, "0.5000", "0.5000", "1.1476", "0.5000", printed, "50.000"]
    assert lines[4] == f"EER: {eer}. DCF: normalized, Ptarget = 0.01, Cmiss = 10, Cfa = 1."


def test_the_command_takes_costs_and_rates(tmp_path):
    (trials := random_trials(5)).to_csv(tmp_path / "s.csv", index=False)
    options = "--p-target 0.2 --p-target 0.5 --c-miss 2 --c-fa 3 --eer hull --miss-at 0.25 --false-alarm-at 0.5"
    lines = command("eval", "s.csv", *options.split(), cwd=tmp_path).stdout.splitlines()
    expected = oracles.pooled_figures(*classes_of(trials), "hull", p_target=(0.2, 0.5), c_miss=2, c_fa=3)
    points, cells = oracles.roc_points(*classes_of(trials)), list(map(float, lines[3].split()[1:]))
    assert cells[1:5] == [round(expected[name], 4) for name in ("min_dcf", "act_dcf", "cllr", "min_cllr")]
    rates = [expected["eer"], oracles.miss_at(points, 0.25), oracles.false_alarm_at(points, 0.5)]
    assert [cells[0], *cells[-2:]] == [round(100 * rate, 3) for rate in rates]
    assert lines[4] == "EER: hull. DCF: normalized, mean over Ptarget = 0.2 and 0.5, Cmiss = 2, Cfa = 3."


def test_constant_scores_give_a_half_a_finite_threshold_and_a_warning(tmp_path):
    for seed in range(3):
        run = run_on(tmp_path, listed([0] * 4, [0] * 4).sample(frac=1, random_state=seed))
        assert_has(run.figures("s"), {"eer": 0.5, "threshold": 0, "min_dcf": 1, "cllr": 1, "min_cllr": 1})
        assert "the same score" in run.results["warnings"][0]


def test_a_model_without_targets_is_undefined_and_left_out_of_the_mean(tmp_path):
    run = run_on(tmp_path, pd.concat([listed([2, 3], [0, 1]), listed([], [0, 1]).assign(model="n")]))
    figures = run.figures("s")
    assert [figures[name] for name in ("eer", "threshold", "eer_per_model", "models_with_eer")] == [0, 2, 0, 1]
    assert run.per_model("s").eer.isnull().to_series().to_dict() == {"m": False, "n": True}
    assert run.results["warnings"] == []
    assert "over the 1 model" in str(run)


@pytest.mark.parametrize("eer", DEFINITIONS)
def test_tables_per_model_and_per_test(tmp_path, monkeypatch, eer):
    cut_small(monkeypatch)
    trials = random_trials(6, models=12, tests=12, targets=0.15)
    run = run_on(tmp_path, trials, eer=eer, out=tmp_path / "out")
    for side, dataset in (("model", run.per_model("s")), ("test", run.per_test("s"))):
        groups = (trials.label == "target").groupby(trials[side])
        expected = pd.DataFrame({"trials": groups.size(), "targets": groups.sum()})
        expected["eer"] = eers_by_id(trials, side, eer)
        assert 0 < expected.eer.isna().sum() < 12
        written = pd.read_csv(tmp_path / f"out/per-{side}.tsv", sep="\t", index_col=0).rename(columns={"s eer": "eer"})
        for table in (dataset.to_dataframe(), written):
            pd.testing.assert_frame_equal(table, expected, check_dtype=False, check_index_type=False)


@pytest.mark.parametrize(("step", "columns"), [(1e-9, ()), (0.5, ()), (1e3, ()), (0.1, ("gender",))])
def test_the_arrays_behind_the_plots(tmp_path, monkeypatch, step, columns):
    drawn = []

    def save_plot(kind, curves, title, paths):
        drawn.append(curves["s"])
        paths[0].touch()

    monkeypatch.setattr("evalframe.report.plots.save_plot", save_plot)
    cut_small(monkeypatch, 200)
    trials = random_trials(7, models=30, tests=50, step=step, gender=list("mmmf"))
    run_on(tmp_path, trials, out=tmp_path / "out", report=True, cost={"equalize": columns})
    curves, cells = drawn[0], oracles.nist_cells(trials, columns)
    points = np.array(oracles.equalized_points(*cells), float)

    def rates(thresholds):
        return np.array([oracles.equalized_rates(*cells, at) for at in thresholds], float).T

    line = np.column_stack([curves.miss, curves.false_alarm])
    assert np.abs(line[:, None] - points).max(axis=2).min(axis=1).max() < 1e-12
    assert np.diff(line * [1, -1], axis=0).min() > -1e-12
    # Along miss - false alarm, which only rises, the line strays from no point by more than a step of the rates.
    assert np.interp(points @ [1, -1], line @ [1, -1], curves.miss) == pytest.approx(points[:, 0], abs=0.005)
    misses, alarms = rates(curves.edges)
    assert curves.target_shares == pytest.approx(np.diff(misses))
    assert curves.nontarget_shares == pytest.approx(-np.diff(alarms))
    assert min(curves.target_shares.sum(), curves.nontarget_shares.sum()) > 0.99
    prior = 1 / (1 + np.exp(-curves.log_odds))
    prices = np.array([prior, 1 - prior]) / np.minimum(prior, 1 - prior)
    assert curves.actual_error == pytest.approx((prices * rates(-curves.log_odds)).sum(axis=0))
    assert curves.minimum_error == pytest.approx((points @ prices).min(axis=0))


def python(code, folder):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=folder, check=True).stdout


def test_a_small_evaluation_loads_no_large_library(tmp_path):
    listed([1, 3], [0, 2]).to_csv(tmp_path / "s.csv", index=False)
    (tmp_path / "meta.csv").write_text("model,gender\nm,f\n")
    code = """if True:
        import sys
        from evalframe.cli import app
        app("eval s.csv --meta meta.csv --by gender".split(), standalone_mode=False)
        print(sorted({"dask", "zarr", "xarray", "sklearn", "matplotlib", "scipy", "pandas"} & set(sys.modules)))
    """
    *_, row, loaded = python(code, tmp_path).splitlines()
    assert row.split()[:7] == ["gender", "=", "f", "s", "4", "2", "50.000"]
    assert loaded == "[]"


def test_196_models_by_17777_tests_in_little_memory(tmp_path):
    model, test = np.divmod(np.arange(196 * 17_777), 17_777)
    is_target = test % 196 == model
    scores = (np.random.default_rng(8).normal(size=len(model)) + 3 * is_target).round(3)
    table = pl.DataFrame({"model": model, "test": test, "score": scores, "label": is_target})
    table.write_csv(tmp_path / "s.csv")
    code = """if True:
        import evalframe, pathlib, re
        figures = evalframe.eval("s.csv", workers=2).figures("s")
        status = pathlib.Path("/proc/self/status")
        peak = re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1] if status.exists() else 0
        print(figures["eer"], figures["min_dcf"], peak)
    """
    eer, min_dcf, kilobytes = map(float, python(code, tmp_path).split())
    alarms, hits, _ = roc_curve(is_target, scores)
    expected = np.interp(0, alarms + hits - 1, alarms), (1 - hits + 99 * alarms).min()
    assert (eer, min_dcf) == pytest.approx(expected, abs=1e-12)
    assert kilobytes < 1_500_000


def test_the_real_sre08_submission(real_data):
    path = real_data / "lists/nist-sre06-sre08/sre08_tno_submission.tsv.gz"
    figures, kaldi, hull = (
        evalframe.eval({"s": path}, cost="sre08", eer=one).figures("s") for one in ("interpolated", "kaldi", "hull")
    )
    eers = [one["eer"] for one in (figures, kaldi, hull)] + [figures["eer_per_model"], figures["eer_per_test"]]
    assert eers == pytest.approx([0.056237, 0.056237, 0.056178, 0.026439, 0.015345], abs=5e-7)
    costs = [figures[name] for name in ("min_dcf", "act_dcf_decisions", "cllr", "min_cllr")]
    assert costs == pytest.approx([0.3221, 0.3376, 0.2501, 0.2238], abs=5e-5)
    assert (figures["models_with_eer"], figures["tests_with_eer"]) == (2987, 3701)
