"""Cavg, accuracy and confusion of score files, against brute force."""

import json
import subprocess
import sys
from math import log

import numpy as np
import pandas as pd
import pytest

import evalframe
from evalframe import InputError
from tests import oracles
from tests.languages import (
    QUIET,
    as_table,
    as_trials,
    assert_figures,
    assert_scores,
    ratios,
    saved,
    scores_of,
    simulate_scores,
)
from tests.protocols import command, figures

SCORES, KEY = simulate_scores([40, 9, 25, 70], outside=20)


@pytest.fixture
def evaluate(tmp_path):
    def evaluate(scores, key, **options):
        path = saved(tmp_path / "s.tsv", scores) if "score" in scores else as_table(tmp_path / "s.tsv", scores)
        return evalframe.eval(path, key=saved(tmp_path / "key.tsv", key), **QUIET, **options)

    return evaluate


def conditions(entry):
    return {one["name"]: one for one in entry["conditions"]}


def test_a_worked_example(evaluate):
    rows = {"a1": [3, -1, -2], "a2": [-1, 1, -3], "b1": [0, 2.5, -1], "c1": [-2, 3, 3], "x1": [1, -1, 0.5]}
    scores = pd.DataFrame.from_dict(rows, orient="index", columns=["aa", "bb", "cc"], dtype=float)
    key = pd.DataFrame({"language": ["aa", "AA", "bb", "cc", "xx"]}, pd.Index(list(rows), name="utt"))
    run = evaluate(scores, key, likelihoods=False)
    # At 0, a2 is missed, aa takes b1, bb takes a2 and c1, and two models take x1. At ln 9 only a2 and bb on c1 err.
    miss, alarm, strict_alarm, outside = 0.5 / 3, (1 + 0.5 + 1) / 6, 1 / 6, 2 / 3
    assert run.figures("s")["cavg_forms"] == pytest.approx(
        {
            "lre07-closed": 0.5 * miss + 0.5 * alarm,
            "lre07-open": 0.5 * miss + 0.3 * alarm + 0.2 * outside,
            "lre17-beta1": 7 / 12,
            "lre17-beta9": miss + 9 * strict_alarm,
            "lre17": 9 / 8,
        }
    )
    assert run.figures("s")["accuracy"] == 2.5 / 4
    assert run.confusion("s").values.tolist() == [[1, 1, 0], [0, 1, 0], [0, 0.5, 0.5], [1, 0, 0]]
    assert run.confusion("s").language.values.tolist() == ["aa", "bb", "cc", "(out of set)"]
    assert "1 test in languages with no model" in run.results["warnings"][0]


@pytest.mark.parametrize(
    ("sizes", "outside"), [([40, 9, 25, 70], 0), ([40, 9, 25, 70], 30), ([30, 0, 1, 12], 5), ([7, 30], 0), ([9, 0], 4)]
)
def test_a_table_of_likelihoods_matches_brute_force(evaluate, sizes, outside):
    scores, key = simulate_scores(sizes, outside)
    run, expected = evaluate(scores, key), ratios(scores)
    assert_scores(run, "s", expected)
    assert_figures(entry := run.figures("s"), expected, key)
    is_target = key.language.to_numpy()[:, None] == list(scores)
    pooled = oracles.pooled_figures(expected.to_numpy()[is_target], expected.to_numpy()[~is_target], p_target=[0.5])
    assert {name: entry[name] for name in pooled} == pytest.approx(pooled)
    assert (entry["ratios"], entry["cavg_by_decisions"]) == (True, False)


def test_ties_are_shared_and_a_score_on_the_threshold_is_accepted(evaluate):
    scores = (ratios(SCORES) / 3).round().clip(-1, 1) * log(9)
    assert_figures(evaluate(scores, KEY, likelihoods=False).figures("s"), scores, KEY)


@pytest.mark.parametrize("languages", [2, 3, 7, 14])
def test_equal_likelihoods_give_the_ratio_zero(evaluate, languages):
    scores, key = simulate_scores([2] * languages)
    run = evaluate(scores * 0 - 123.4, key)
    assert not run.scores("s").values.any()
    assert run.figures("s")["accuracy"] == pytest.approx(1 / languages)


@pytest.mark.parametrize(
    ("cost", "form"),
    [
        ("lre05", "lre07-closed"),
        ("lre07", "lre07-closed"),
        ("lre07-open", "lre07-open"),
        ("lre17", "lre17"),
        ("lre22", "lre17"),
        ({"p_target": 0.1, "equalize": ["room"]}, "lre17-beta1"),
        ({"cavg": "lre17-beta9"}, "lre17-beta9"),
    ],
)
def test_the_cost_chooses_the_form_and_changes_none(evaluate, cost, form):
    assert_figures(entry := evaluate(SCORES, KEY, cost=cost).figures("s"), ratios(SCORES), KEY)
    assert entry["cavg_form"] == form


def test_a_table_of_three_languages_may_hold_whole_numbers(evaluate):
    scores = SCORES.iloc[:, :3].astype({"lang00": int})
    assert_scores(evaluate(scores, KEY), "s", ratios(scores))


def test_score_files_may_spell_the_languages_in_any_case(tmp_path):
    files = [as_table(tmp_path / "a", SCORES), as_table(tmp_path / "b", SCORES.rename(columns=str.upper))]
    run = evalframe.eval(files, key=saved(tmp_path / "key.tsv", KEY), **QUIET)
    assert run.figures("a")["cavg_forms"] == run.figures("b")["cavg_forms"]


def test_a_list_of_scores_becomes_ratios_only_when_asked(evaluate):
    assert_scores(evaluate(as_trials(SCORES), KEY), "s", SCORES)
    assert_scores(evaluate(as_trials(SCORES), KEY, likelihoods=True), "s", ratios(SCORES))


@pytest.mark.parametrize("year", ["lre05", "lre07"])
def test_submitted_decisions_count_by_nominal_duration(tmp_path, year):
    key, scores = KEY.assign(duration=np.resize([3, 10, 30], len(KEY))), ratios(SCORES)
    decisions = scores > [1, -1, 0.5, 2]
    record, line = {
        "lre05": ("{m} {d} {u} {yes} {s}\n", "{u} {l} north 1234 1 7 {d} ohsu F us none\n"),
        "lre07": ("general_lr {m} open_set {u} {yes} {s}\n", "{u} {l} x y z {d}\n"),
    }[year]
    (tmp_path / "key").write_text(
        "".join(line.format(u=u, l=one.language, d=one.duration) for u, one in key.iterrows())
    )
    (tmp_path / "s").write_text(
        "".join(
            record.format(m=model, d=key.duration[test], u=test, yes="FT"[int(decisions.loc[test, model])], s=score)
            for test, model, score in as_trials(scores).itertuples(index=False)
        )
    )
    entry = evalframe.eval(tmp_path / "s", key=tmp_path / "key", cost=year, **QUIET).figures("s")
    assert_figures(entry, scores, key, decisions)
    assert (entry["cavg_by_decisions"], entry["ratios"]) == (True, False)
    assert sorted(int(one["value"]) for one in entry["conditions"]) == [3, 10, 30]
    for one in entry["conditions"]:
        assert_figures(one, scores[key.duration == int(one["value"])], key, decisions)


@pytest.mark.parametrize("in_meta", [False, True])
def test_conditions_have_the_figures_of_their_own_tests(evaluate, tmp_path, in_meta):
    key = KEY.assign(room=KEY.room.mask(KEY.language == "lang01", "hall"))
    meta = [saved(tmp_path / "meta.tsv", key[["room", "seconds"]])] * in_meta
    entry = evaluate(SCORES, key[["language"]] if in_meta else key, meta=meta, by=["room"], durations=[5, 20])
    chosen = {
        "room = hall": key.room == "hall",
        "room = lab": key.room == "lab",
        "under 5 s": key.seconds < 5,
        "5 to 20 s": key.seconds.between(5, 19),
        "20 s or more": key.seconds >= 20,
    }
    found = conditions(entry.figures("s"))
    assert set(found) == set(chosen)
    for name, own in chosen.items():
        assert_figures(found[name], ratios(SCORES)[own], key)
    assert found["room = lab"]["cavg_languages"] == 3


def test_an_unknown_duration_is_named(evaluate, tmp_path):
    key = KEY.assign(seconds=KEY.seconds.mask(KEY.index == "u00007"))
    warnings = evaluate(SCORES, key, durations=[5, 20]).results["warnings"]
    assert any(f"{SCORES.shape[1]} trials in no row of durations" in text for text in warnings)
    meta = [saved(tmp_path / "meta.tsv", key[["seconds"]].dropna())]
    with pytest.raises(InputError, match="seconds"):
        evaluate(SCORES, key[["language"]], meta=meta, durations=[5, 20])


def test_one_language_alone_has_an_accuracy_and_no_cavg(evaluate):
    found = conditions(evaluate(SCORES, KEY, by=["language"]).figures("s"))
    for name in SCORES:
        assert_figures(found[f"language = {name}"], ratios(SCORES)[KEY.language == name], KEY)
    assert [found["language = other"][name] for name in ("cavg", "accuracy")] == [None, None]


def test_a_model_that_is_selected_away_leaves_the_ratios_and_its_tests_are_out_of_set(evaluate):
    run, expected = evaluate(SCORES, KEY, where="model != 'lang02' and seconds > 3"), SCORES[KEY.seconds > 3]
    assert_scores(run, "s", expected := ratios(expected.drop(columns="lang02")))
    assert_figures(run.figures("s"), expected, KEY)


def test_an_incomplete_list_counts_the_languages_that_each_test_meets(evaluate):
    absent = np.random.default_rng(1).integers(6, size=len(KEY))[:, None] == np.arange(4)
    scores = SCORES.mask(absent)
    run = evaluate(as_trials(SCORES), as_trials(scores, KEY), task="language", likelihoods=True)
    assert_scores(run, "s", ratios(scores))
    assert_figures(run.figures("s"), ratios(scores), KEY)


def test_cavg_is_undefined_if_a_pair_of_languages_never_meets(evaluate):
    scores = SCORES.assign(lang00=SCORES.lang00.mask(KEY.language == "lang03"))
    entry = evaluate(as_trials(scores), as_trials(scores, KEY), task="language").figures("s")
    assert_figures(entry, scores, KEY)
    assert entry["cavg"] is None


def test_two_targets_of_a_test_and_a_ratio_of_one_language_are_refused(evaluate):
    trials = as_trials(SCORES, KEY)
    with pytest.raises(InputError, match="u00007"):
        evaluate(SCORES, trials.assign(label=trials.label.mask(trials.test == "u00007", "target")), task="language")
    with pytest.raises(InputError, match=r"2 languages.*u00007"):
        evaluate(SCORES, trials[(trials.test != "u00007") | (trials.model == "lang00")], task="language")


def test_a_missing_score_drops_its_whole_test_for_every_system(tmp_path):
    trials, tests = as_trials(SCORES), KEY.index[KEY.language == "lang00"][:3]
    lacking = trials[(trials.test != tests[0]) | (trials.model != "lang00")]
    broken = SCORES.copy()
    broken.loc[tests[1], "lang02"], broken.loc[tests[2], "lang03"] = np.nan, np.inf
    broken.rename_axis("segmentid").to_csv(tmp_path / "b.tsv", sep="\t", na_rep="nan")
    files, key = [saved(tmp_path / "a.tsv", lacking), tmp_path / "b.tsv"], saved(tmp_path / "key.tsv", KEY)
    with pytest.raises(InputError, match="drop-unusable"):
        evalframe.eval(files, key=key, **QUIET)
    run = evalframe.eval(files, key=key, drop_unusable=True, likelihoods=True, **QUIET)
    for name in "ab":
        assert_figures(run.figures(name), ratios(SCORES.drop(tests)), KEY)
        assert run.figures(name)["dropped"] == 12


def test_ratios_of_extreme_likelihoods_keep_their_digits(evaluate):
    rows = [[0, -1e3, -2e3, -3e3], [1e3, 1e3, 0, -1e3], [-1e5, -1e5 + 40, -1e5 + 1e-6, -1e5], [800, 1e-9, 0, -1e-9]]
    scores = pd.DataFrame([np.roll(row, at) for row in rows for at in range(4)], KEY.index[:16], SCORES.columns)
    run = evaluate(scores, KEY[:16])
    assert_scores(run, "s", ratios(scores))
    assert scores_of(run, "s").iloc[0, 0] == pytest.approx(1e3 + log(3))


def test_many_tiles_give_the_same_figures_in_any_order_blocks_and_memory(evaluate, tmp_path, monkeypatch):
    scores, key = simulate_scores(range(20, 700, 34), outside=300)
    scores.iloc[[0, 511, 512, 3276, 3277, -1], 7] = np.nan
    options = {"by": ["room"], "drop_unusable": True, "likelihoods": True}
    first, expected = evaluate(as_trials(scores), key, **options), ratios(scores.dropna())
    assert_scores(first, "s", expected)
    assert_figures(first.figures("s"), expected, key)
    assert_figures(conditions(first.figures("s"))["room = lab"], expected[key.room[expected.index] == "lab"], key)
    monkeypatch.setattr("evalframe.api.running.DIRECT_LINES", 0)
    monkeypatch.setattr("evalframe.engine.lists.trials.BLOCK_TRIALS", (7001, 7001))
    shuffled = (one.sample(frac=1, random_state=0) for one in (as_trials(scores), key))
    again = evaluate(*shuffled, **options, workers=3, memory="300MB", out=tmp_path / "out")
    assert_scores(again, "s", scores_of(first, "s"), atol=0, rtol=0)
    (one,), (other,) = (figures(run.results)[0] for run in (first, again))
    names = "cavg_forms", "accuracy", "confusion", "eer", "min_dcf", "act_dcf", "dropped"
    assert [one[name] for name in names] == [other[name] for name in names]


@pytest.mark.parametrize("block", [333, 1024, 1536])
def test_sets_that_share_trials_each_have_their_own_ratios(tmp_path, monkeypatch, block):
    monkeypatch.setattr("evalframe.engine.lists.trials.BLOCK_TRIALS", (block, block))
    scores, key = simulate_scores([500, 300, 200, 400], outside=137)
    sets = {
        "all": ("seconds > 0", scores),
        "three": ("model != 'lang01' and room = 'lab'", scores[key.room == "lab"].drop(columns="lang01")),
        "ends": ("test < 'u00020' or test > 'u01530'", scores[(key.index < "u00020") | (key.index > "u01530")]),
    }
    experiment = {
        "protocol": {"task": "language"},
        "sets": {name: {"trials": saved(tmp_path / "key.tsv", key), "where": one[0]} for name, one in sets.items()},
        "systems": {"s": {"scores": as_table(tmp_path / "s.tsv", scores)}},
    }
    run = evalframe.run(experiment, out=tmp_path / "out", workers=1, **QUIET)
    for name, (_, own) in sets.items():
        assert_scores(run, "s", ratios(own), name)
        assert_figures(run.figures("s", name), ratios(own), key)


def test_intervals_resample_the_speakers_of_the_tests(evaluate):
    scores, key = simulate_scores([60, 90, 120])
    alone = evaluate(scores, key.drop(columns="speaker"), ci=True).figures("s")["ci"]
    assert (alone["unit"], alone["units"]) == ("test", 270)
    # Copies of a test under one speaker add no evidence, and under none they seem to.
    copies = [pd.concat(one.rename(lambda utt, at=at: f"{utt}-{at}") for at in range(4)) for one in (scores, key)]
    by_speaker = evaluate(copies[0], copies[1].assign(speaker=[*key.index] * 4), ci=True).figures("s")["ci"]
    by_test = evaluate(copies[0], copies[1].drop(columns="speaker"), ci=True).figures("s")["ci"]
    assert (by_speaker["unit"], by_speaker["units"]) == ("speaker", 270)
    assert by_speaker["eer"] == pytest.approx(alone["eer"], abs=0.005)
    assert np.ptp(by_test["eer"]) == pytest.approx(np.ptp(alone["eer"]) / 2, rel=0.2)

    is_target, accepted = key.language.to_numpy()[:, None] == list(scores), ratios(scores).to_numpy() >= 0
    errors = (accepted != is_target) @ np.ones(3) / 2 + (is_target & ~accepted).sum(axis=1) / 2
    drawn = np.random.default_rng(0).choice(errors, (4000, len(errors))).mean(axis=1)
    assert by_speaker["act_dcf"] == pytest.approx(np.quantile(drawn, [0.025, 0.975]), abs=0.015)


def test_adi17_gives_the_published_figures_on_the_command_line(real_data, tmp_path):
    folder = real_data / "lists/adi17-language-scores"
    options = "--key", folder / "utt2lang", "--columns", folder / "language_id_initial", "--no-report"
    done = command("eval", folder / "result_dev.csv.gz", *options, "--out", tmp_path)
    (entry,) = json.loads((tmp_path / "results.json").read_text())["systems"]
    found = entry["accuracy"], entry["cavg"], entry["cavg_forms"]["lre17-beta9"]
    assert found == pytest.approx((0.83026, 0.11653, 0.24690), abs=5e-6)
    assert "83.0" in done.stdout
    assert "0.1165" in done.stdout
    assert pd.read_csv(tmp_path / "confusion.tsv", sep="\t").select_dtypes("number").to_numpy().sum() == 8955


def test_a_small_eval_of_a_table_loads_no_heavy_library(tmp_path):
    scores, key = as_table(tmp_path / "s.tsv", SCORES), saved(tmp_path / "key.tsv", KEY)
    code = f"import sys, evalframe; print(evalframe.eval({scores!r}, key={key!r}, durations=[5])); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "Cavg" in printed
    assert not {"dask", "zarr", "xarray", "sklearn", "matplotlib", "scipy"} & set(printed)
