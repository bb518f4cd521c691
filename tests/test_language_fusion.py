"""Sums and multiclass regression of languages' scores, and exports that are read back."""

import numpy as np
import pandas as pd
import pytest

import evalframe
from evalframe import InputError
from tests.languages import (
    QUIET,
    LanguageProtocol,
    as_table,
    as_trials,
    assert_figures,
    assert_scores,
    calibrated,
    ratios,
    regression,
    saved,
    scores_of,
    simulate_scores,
    t_normed,
)
from tests.protocols import command

FITTED = {"atol": 2e-4, "rtol": 1e-4}


def two_systems(sizes, outside, prefix):
    (first, key), (second, _) = (simulate_scores(sizes, outside, seed, prefix) for seed in (1, 2))
    return [first, 30 * second], key


EVAL, KEY = two_systems([30, 12, 21, 45], 9, "u")
DEV, DEV_KEY = two_systems([300, 40, 90, 150], 60, "d")


@pytest.fixture
def fuse(tmp_path):
    def as_list(path, scores):
        return saved(path, as_trials(scores))

    def fuse(systems=EVAL, key=KEY, train=(), train_key=DEV_KEY, tables=(True, True), **options):
        def files(prefix, own):
            return [
                (as_table if tables[at] else as_list)(tmp_path / f"{prefix}{at}", one) for at, one in enumerate(own)
            ]

        if train:
            options |= {"train": files("dev", train), "train_key": saved(tmp_path / "dev-key", train_key)}
        key = saved(tmp_path / "key", key)
        return evalframe.fuse(files("s", systems), key=key, out=tmp_path / "fused", progress=False, **options)

    return fuse


def test_likelihoods_are_added_before_they_become_ratios(fuse):
    run, expected = fuse(weights=[1, 0.02]), ratios(EVAL[0] + 0.02 * EVAL[1])
    assert_scores(run, "fused", expected)
    assert_figures(run.figures("fused"), expected, KEY)


def test_likelihoods_join_other_scores_as_ratios(fuse):
    assert_scores(fuse(tables=(True, False)), "fused", ratios(EVAL[0]) + EVAL[1])


@pytest.mark.parametrize("tables", [(False, False), (True, True)])
def test_a_sum_is_t_normalized_by_the_languages_that_its_test_meets(fuse, tables):
    run = fuse(tables=tables, weights=[1, 0.02], norm="t", where="model != 'lang01' or room = 'lab'")
    total = EVAL[0] + 0.02 * EVAL[1]
    expected = t_normed(total.assign(lang01=total.lang01.where(KEY.room == "lab")))
    assert_scores(run, "fused", expected)
    assert_figures(run.figures("fused"), expected, KEY)


def halves(rows):
    scores = pd.DataFrame(rows, KEY.index[: len(rows)], EVAL[0].columns)
    return {"systems": [scores / 2] * 2, "key": KEY[: len(rows)], "tables": (False, False), "norm": "t"}, scores


def test_t_norm_of_extreme_scores_keeps_its_digits(fuse):
    rows = [
        [1e3, 1e-6, 0, -2e-6],
        [-1e3, 1, 1 + 1e-6, 1 - 3e-6],
        [1e3, -1e3, 0, 1e-9],
        [1e6, 1e6 + 1, 1e6 + 3, 1e6 - 2],
    ]
    options, scores = halves([np.roll(row, at) for row in rows for at in range(4)])
    assert_scores(fuse(**options), "fused", t_normed(scores), rtol=1e-7)


@pytest.mark.parametrize("flat", [[1, 0, 0, 0], [2, 2, 2, 2], [0.7, 0.1, 0.1, 0.1]])
def test_t_norm_by_equal_scores_is_refused_and_names_the_test(fuse, flat):
    with pytest.raises(InputError, match="u00003"):
        fuse(**halves([*EVAL[0].to_numpy()[:3], flat])[0])


def test_t_norm_of_a_sum_needs_three_languages(fuse):
    with pytest.raises(InputError, match="3 languages"):
        fuse(norm="t", where="model < 'lang02'")


@pytest.mark.parametrize("count", [1, 2])
def test_regression_on_a_development_set_is_scipys(fuse, monkeypatch, count):
    monkeypatch.setattr("evalframe.engine.lists.trials.BLOCK_TRIALS", (700, 700))
    run, (weights, offsets) = fuse(EVAL[:count], train=DEV[:count]), regression(DEV[:count], DEV_KEY.language)
    assert_scores(run, "fused", expected := calibrated(EVAL[:count], weights, offsets), "eval", **FITTED)
    assert_figures(entry := run.figures("fused", "eval"), expected, KEY)
    (learned,) = entry["learned"]
    assert learned["weights"] == pytest.approx(weights, rel=1e-4)
    assert learned["offsets"] == pytest.approx(offsets.to_dict(), abs=1e-4)
    assert (entry["trained_on_trials"], run.figures("fused", "train")["trained_on_trials"]) == (0, DEV[0].size)


def test_offsets_follow_their_languages_where_the_sets_differ_in_them(fuse):
    dev, own = [one.drop(columns="lang03") for one in DEV], [one.drop(columns="lang00") for one in EVAL]
    run = fuse(own, train=[one.rename(columns=str.upper) for one in dev])
    assert_scores(run, "fused", calibrated(own, *regression(dev, DEV_KEY.language)), "eval", **FITTED)
    assert any("no test to learn from" in text and "lang03" in text for text in run.results["warnings"])


def test_a_language_with_no_test_to_learn_from_keeps_the_offset_zero(fuse):
    key = DEV_KEY[DEV_KEY.language != "lang01"]
    run = fuse(train=DEV, train_key=key)
    learnt = regression([one.loc[key.index] for one in DEV], key.language)
    assert_scores(run, "fused", calibrated(EVAL, *learnt), "eval", **FITTED)
    assert run.figures("fused", "eval")["learned"][0]["offsets"]["lang01"] == 0


def test_regression_learns_from_an_incomplete_list(fuse):
    dev = [one.assign(lang02=one.lang02.mask((DEV_KEY.room == "lab") & (DEV_KEY.language != "lang02"))) for one in DEV]
    run = fuse(train=DEV, train_key=as_trials(dev[0], DEV_KEY), task="language")
    assert_scores(run, "fused", calibrated(EVAL, *regression(dev, DEV_KEY.language)), "eval", **FITTED)


def test_regression_in_folds_learns_from_no_test_of_the_same_speaker(fuse, monkeypatch):
    monkeypatch.setattr("evalframe.engine.lists.trials.BLOCK_TRIALS", (700, 700))
    run = fuse(DEV, DEV_KEY, folds=3)
    found, learned = scores_of(run, "fused"), run.figures("fused")["learned"]
    applied = [calibrated(DEV, one["weights"], pd.Series(one["offsets"])) for one in learned]
    folds = pd.Series(np.argmin([(one - found).abs().max(axis=1) for one in applied], axis=0), found.index)
    assert folds.groupby(DEV_KEY.speaker).nunique().max() == 1
    assert np.ptp(DEV_KEY.speaker.groupby(folds).nunique().reindex(range(3))) <= 1
    for fold in range(3):
        expected = calibrated(DEV, *regression([one[folds != fold] for one in DEV], DEV_KEY.language))
        np.testing.assert_allclose(found[folds == fold], expected[folds == fold], **FITTED)


def test_trained_systems_are_fused_by_what_their_folds_teach(tmp_path):
    protocol = LanguageProtocol(tmp_path)
    systems = {"cosine": {"model": "cosine"}, "gaussian": {"model": "gaussian"}}
    fusions = {
        "sum": {"kind": "sum", "systems": list(systems), "norm": "t"},
        "learnt": {"kind": "logistic", "systems": ["cosine"], "on": "dev"},
    }
    run = protocol.run(systems, more={"sets": {"dev": {"folds": 3}}, "fusions": fusions})
    cosine, gaussian = (scores_of(run, name) for name in systems)
    assert_scores(run, "sum", t_normed(cosine + gaussian), **FITTED)
    learnt = regression([scores_of(run, "cosine", "dev")], protocol.enroll.language)
    assert_scores(run, "learnt", calibrated([cosine], *learnt), **FITTED)
    assert run.figures("learnt")["trained_on_trials"] == 0


def test_fuse_on_the_command_line_writes_a_table_of_its_result(tmp_path):
    own, dev = ([as_table(tmp_path / f"{at}-{len(one)}.tsv", one) for at, one in enumerate(two)] for two in (EVAL, DEV))
    options = "--train", dev[0], "--train", dev[1], "--train-key", saved(tmp_path / "dev-key", DEV_KEY)
    done = command("fuse", *own, *options, "--out", tmp_path / "fused.tsv", "--out-format", "lre17")
    assert done.returncode == 0, done.stderr
    written = pd.read_csv(tmp_path / "fused.tsv", sep="\t", index_col=0).loc[KEY.index]
    np.testing.assert_allclose(ratios(written), calibrated(EVAL, *regression(DEV, DEV_KEY.language)), **FITTED)


@pytest.mark.parametrize("format", ["lre17", "lre05", "lre07"])
@pytest.mark.parametrize("cost", ["lre07", "lre17"])
def test_an_export_reads_back_to_the_same_figures(fuse, tmp_path, format, cost):
    run = fuse(key=KEY.assign(duration=30), weights=[1, 0.02], cost=cost)
    path = evalframe.export(run, system="fused", format=format, out=tmp_path / "again")
    again, expected = evalframe.eval(path, key=tmp_path / "key", cost=cost, **QUIET), ratios(EVAL[0] + 0.02 * EVAL[1])
    assert_scores(again, "again", expected)
    assert again.figures("again")["cavg"] == pytest.approx(run.figures("fused")["cavg"])
    if cost == "lre07":
        assert_figures(again.figures("again"), expected, KEY)


def test_ratios_that_were_read_as_such_leave_in_a_table_that_is_not_converted_twice(tmp_path, caplog):
    key = saved(tmp_path / "key", KEY)
    run = evalframe.eval(saved(tmp_path / "s", as_trials(ratios(EVAL[0]))), key=key, **QUIET)
    caplog.clear()
    path = evalframe.export(run, system="s", format="lre17", out=tmp_path / "again")
    assert "--ratios" in caplog.text
    with pytest.raises(InputError, match="fit ratios"):
        evalframe.eval(path, key=key, **QUIET)
    again = evalframe.eval(path, key=key, likelihoods=False, **QUIET)
    assert again.figures("again")["cavg_forms"] == pytest.approx(run.figures("s")["cavg_forms"])
