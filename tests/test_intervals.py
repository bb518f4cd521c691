"""Bootstrap intervals and paired tests, against a recomputation of every draw."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.spatial import ConvexHull
from scipy.stats import norm

import evalframe
from evalframe import InputError
from evalframe.engine.figures import assessing
from evalframe.metrics.intervals import multiplicities

FIGURES = ("eer", "min_dcf", "act_dcf")
SPEAKERS = ("model_speaker", "test_speaker")


def simulate(speakers=12, tests_each=3, separation=2.0, density=1.0, seed=0):
    """Two models a speaker. Scores are log-likelihood ratios, and part of their spread is the speakers'."""
    random = np.random.default_rng(seed)
    model, test = np.indices((2 * speakers, tests_each * speakers)).reshape(2, -1)
    kept = (model // 2 == test // tests_each) | (random.random(len(model)) < density)
    model, test = model[kept], test[kept]
    first, second = model // 2, test // tests_each
    label, (own, attracts) = first == second, random.normal(size=(2, speakers))
    effect = np.where(label, own[first], (attracts[first] + attracts[second]) / 2**0.5)
    score = separation * (separation * (label - 0.5) + 0.6 * effect + 0.8 * random.normal(size=len(label)))
    return pl.DataFrame({"model": model, "test": test, "first": first, "second": second}).select(
        model=pl.format("m{}", pl.col("model").cast(pl.String).str.zfill(4)),
        test=pl.format("t{}", "test"),
        label=label.astype(int),
        score=score.round(5),
        model_speaker=pl.format("id{}", pl.col("first") + 10_000),
        test_speaker=pl.format("id{}", pl.col("second") + 10_000),
        room=random.choice(["hall", "booth", "car"], len(label), p=[0.6, 0.3, 0.1]),
    )


@pytest.fixture
def evaluate(tmp_path):
    def evaluate(*tables, **options):
        files = [tmp_path / f"system{number}.tsv" for number in range(len(tables))]
        for table, path in zip(tables, files, strict=True):
            table.write_csv(path, separator="\t")
        return evalframe.eval(files, **{"ci": True, "draws": 100, "progress": False, "report": False, **options})

    return evaluate


@pytest.fixture
def draws(monkeypatch):
    """Every resampled system's (figure, draw)."""
    seen, resample = [], assessing.resample

    def watched(*arguments):
        figures = resample(*arguments)
        seen.append(np.array([figures[name] for name in FIGURES]))
        return figures

    monkeypatch.setattr(assessing, "resample", watched)
    return seen


def corrected(draws, run):
    """Bias-corrected percentiles, at the level that Student's t asks for so few units."""
    own, ends = run.figures("system0"), []
    units = own["ci"]["units"]
    width = stats.t.ppf(0.975, units - 1) * (units / (units - 1)) ** 0.5
    for name, values in zip(FIGURES, draws, strict=True):
        rank = stats.percentileofscore(values.round(9), round(own[name], 9), "mean") / 100 * len(values)
        bias = stats.norm.ppf((rank + 0.5) / (len(values) + 1))
        ends.append(np.quantile(values, stats.norm.cdf([2 * bias - width, 2 * bias + width])))
    return np.array(ends)


def intervals(run, system="system0"):
    return np.array([run.figures(system)["ci"][name] for name in FIGURES])


def times_drawn(trials, count, seed=0, columns=SPEAKERS):
    """(draw, trial). A speaker on both sides counts once."""
    names, numbers = np.unique(trials.select(columns).to_numpy().astype(str), return_inverse=True)
    first, second = numbers.reshape(len(trials), -1).T[[0, -1]]
    drawn = multiplicities(len(names), range(count), seed).astype(int).T
    return drawn[:, first] * np.where(first == second, 1, drawn[:, second])


def weighted_figures(score, label, weight, priors, definition="interpolated"):
    def rates(thresholds):
        below = []
        for own in (label == 1, label == 0):
            order = score[own].argsort()
            mass = np.r_[0, np.cumsum(weight[own][order])]
            below.append(mass[score[own][order].searchsorted(thresholds)] / mass[-1])
        return below[0], 1 - below[1]

    miss, alarm = rates(np.r_[np.unique(score[weight > 0]), np.inf])
    if definition == "kaldi":
        targets, others = (np.sort(score[label == one].repeat(weight[label == one])) for one in (1, 0))
        passed = [others[-1 - len(others) * at // len(targets)] < one for at, one in enumerate(targets)]
        eer = np.argmax([*passed[:-1], True]) / len(targets)
    elif definition == "hull":
        sides = ConvexHull(np.c_[np.r_[miss, 1], np.r_[alarm, 1]]).equations
        eer = max(-offset / (x + y) for x, y, offset in sides if x + y < 0)
    else:
        eer = np.interp(0, miss - alarm, miss)
    odds = [(1 - prior) / prior for prior in priors]
    actual = [np.dot(rates(np.log(one)), [1, one]) for one in odds]
    return eer, np.mean([(miss + one * alarm).min() for one in odds]), np.mean(actual)


def recomputed(trials, times, priors, definition="interpolated", equalize=None):
    score, label = trials["score"].to_numpy(), trials["label"].to_numpy()
    if equalize:
        cell = 2 * trials[equalize].rank("dense").to_numpy() + label
        times = [one / np.maximum(np.bincount(cell, one)[cell], 1) for one in times]
    return np.transpose([weighted_figures(score, label, one, priors, definition) for one in times])


def test_each_draw_takes_as_many_speakers_as_there_are_with_replacement():
    drawn = multiplicities(50, range(2000), 0)[:50]
    assert (drawn.sum(axis=0) == 50).all()
    assert np.mean(drawn == 0) == pytest.approx(0.98**50, abs=0.005)
    assert np.unique(drawn, axis=1).shape == drawn.shape
    np.testing.assert_array_equal(multiplicities(50, range(700, 710), 0)[:50], drawn[:, 700:710])


@pytest.mark.parametrize("shape", ["distinct", "tied", "tied in many blocks"])
@pytest.mark.parametrize(
    ("definition", "equalize"),
    [("interpolated", None), ("hull", None), ("kaldi", None), ("interpolated", "room"), ("hull", "room")],
)
def test_every_draw_is_the_figure_of_the_reweighted_list(evaluate, draws, monkeypatch, definition, equalize, shape):
    trials, priors = simulate(), [0.5, 0.1]
    if "tied" in shape:  # some at 0, the Bayes threshold of the first prior
        trials = trials.with_columns((2 * pl.col("score")).round() / 2)
    if "blocks" in shape:
        monkeypatch.setattr("evalframe.engine.lists.trials.BLOCK_TRIALS", (70, 70))
    run = evaluate(trials, eer=definition, draws=130, seed=4, cost={"p_target": priors, "equalize": equalize or []})
    assert (run.trial_artifacts()[0].block_count > 10) == ("blocks" in shape)
    expected = recomputed(trials, times_drawn(trials, 130, seed=4), priors, definition, equalize)
    np.testing.assert_allclose(draws[0], expected, atol=1e-6)
    np.testing.assert_allclose(intervals(run), corrected(expected, run), atol=1e-6)


def test_telephone_and_video_costs_are_averaged_in_each_draw_and_the_eer_is_pooled(evaluate, draws):
    trials = simulate().with_columns(data_source=pl.col("room").replace_strict({"booth": "vast"}, default="cmn2"))
    evaluate(trials, cost={"p_target": [0.1, 0.2], "video_p_target": 0.4, "equalize": "room"})
    times, video = times_drawn(trials, 100), (trials["data_source"] == "vast").to_numpy()
    telephone = recomputed(trials.filter(~video), times[:, ~video], [0.1, 0.2], equalize="room")
    costs = (telephone + recomputed(trials.filter(video), times[:, video], [0.4])) / 2
    np.testing.assert_allclose(draws[0], [recomputed(trials, times, [0.5])[0], *costs[1:]], atol=1e-6)


@pytest.mark.parametrize("definition", ["interpolated", "hull"])
def test_bands_barely_move_the_intervals_of_a_long_list(evaluate, draws, definition):
    trials = simulate(speakers=150, tests_each=30, separation=3.3, density=0.02)
    run = evaluate(trials, eer=definition)
    expected = recomputed(trials, times_drawn(trials, 100), [0.01], definition)
    assert (np.abs(draws[0] - expected).max(axis=1) < 0.1 * expected.std(axis=1)).all()
    ends = corrected(expected, run)
    assert (np.abs(intervals(run) - ends) < 0.01 * np.diff(ends)).all()


@pytest.mark.parametrize("source", ["key", "meta", "utt2spk", "voxceleb", "voxceleb with dashes"])
def test_speakers_are_found_wherever_they_are_named(evaluate, tmp_path, source):
    trials, options = simulate(), {}
    expected = recomputed(trials, times_drawn(trials, 100), [0.01])
    if source in ("meta", "utt2spk"):
        table = pl.concat(trials.select(id=side, speaker=f"{side}_speaker").unique() for side in ("model", "test"))
        table.write_csv(tmp_path / source, separator=" ", include_header=source == "meta")
        options = {"meta": tmp_path / source}
    elif source != "key":
        form = "{}/Xy_z/{}.wav" if source == "voxceleb" else "{}-Xy_z-{}"
        trials = trials.with_columns(pl.format(form, f"{side}_speaker", side).alias(side) for side in ("model", "test"))
    run = evaluate(trials if source == "key" else trials.drop(SPEAKERS), **options)
    np.testing.assert_allclose(intervals(run), corrected(expected, run), atol=1e-6)
    assert run.figures("system0")["ci"]["unit"] == "speaker"
    assert "95% intervals, from 100 draws of 12 speakers" in str(run)
    assert "too narrow" not in str(run)
    assert "only 12 speakers" in run.results["warnings"][0]


def test_models_are_resampled_where_no_speaker_is_known(evaluate, draws):
    trials = simulate().drop(SPEAKERS)
    run = evaluate(trials)
    np.testing.assert_allclose(draws[0], recomputed(trials, times_drawn(trials, 100, 0, ["model"]), [0.01]), atol=1e-6)
    assert run.figures("system0")["ci"]["unit"] == "model"
    assert "draws of 24 models" in str(run)
    assert "No speaker is known for 24 models and 36 tests" in str(run)


def test_the_count_is_of_the_unit_named_where_only_tests_have_speakers(evaluate):
    about = evaluate(simulate().drop("model_speaker")).figures("system0")["ci"]
    assert (about["units"], about["unit"]) in [(12, "speaker"), (24, "model")]


def test_only_the_speakers_of_the_selected_trials_are_drawn(evaluate):
    trials = simulate(speakers=20)
    chosen = trials.filter(pl.all_horizontal(pl.col(SPEAKERS) > "id10007"))
    expected = evaluate(chosen).figures("system0")["ci"]
    assert expected["units"] == 12
    selected = evaluate(trials, where="model_speaker > 'id10007' and test_speaker > 'id10007'")
    unscored = pl.when(pl.all_horizontal(pl.col(SPEAKERS) > "id10007")).then("score").otherwise(np.nan)
    dropped = evaluate(trials.with_columns(score=unscored), drop_unusable=True)
    assert selected.figures("system0")["ci"] == dropped.figures("system0")["ci"] == expected


@pytest.mark.parametrize("equalize", [[], ["room"]])
def test_intervals_depend_on_the_seed_and_on_no_order_or_worker(evaluate, monkeypatch, tmp_path, equalize):
    monkeypatch.setattr("evalframe.engine.lists.trials.BLOCK_TRIALS", (200, 200))
    trials, options = simulate(), {"draws": 300, "cost": {"equalize": equalize}}
    expected = intervals(evaluate(trials, **options))
    monkeypatch.setattr("evalframe.api.running.DIRECT_LINES", 0)
    shuffled = trials.sample(fraction=1, shuffle=True, seed=1)
    for where in ({"workers": 1}, {"workers": 3, "out": tmp_path / "out"}):
        np.testing.assert_array_equal(intervals(evaluate(shuffled, **options, **where)), expected)
    assert (intervals(evaluate(trials, seed=1, out=tmp_path / "out", **options)) != expected).any()


def test_identical_systems_do_not_differ(evaluate):
    trials = simulate()
    compared = evaluate(trials, trials.reverse()).results["comparisons"][0]
    assert [compared[name] for name in FIGURES] == [{"difference": 0, "interval": [0, 0], "p": 1}] * 3


def test_pairing_finds_a_gain_that_the_two_intervals_hide(evaluate):
    worse = simulate(speakers=40, density=0.3)
    better = worse.with_columns(pl.col("score") + 0.5 * pl.col("label"))
    run, times = evaluate(better, worse, draws=200, cost={"p_target": 0.1}), times_drawn(worse, 200)
    assert intervals(run)[0, 1] > intervals(run, "system1")[0, 0]
    differences = recomputed(better, times, [0.1]) - recomputed(worse, times, [0.1])
    for name, own in zip(FIGURES, differences, strict=True):
        compared = run.results["comparisons"][0][name]
        assert compared["difference"] == run.figures("system0")[name] - run.figures("system1")[name] < 0
        np.testing.assert_allclose(compared["interval"], np.quantile(own, [0.025, 0.975]), atol=2e-3)
        assert compared["p"] == pytest.approx(2 / 201)


def test_a_draw_that_lacks_a_class_is_left_out(evaluate, draws):
    trials = simulate().filter((pl.col("label") == 0) | (pl.col("model_speaker") < "id10002"))
    run, times = evaluate(trials), times_drawn(trials, 100)
    defined = times @ trials["label"].to_numpy() > 0
    assert 60 < defined.sum() < 100
    assert (np.isnan(draws[0]) != defined).all()
    expected = corrected(recomputed(trials, times[defined], [0.01]), run)
    np.testing.assert_allclose(intervals(run), expected, atol=1e-6)


def test_nothing_to_resample_is_refused(evaluate):
    trials = simulate()
    for table in (trials.filter(model="m0000").drop(SPEAKERS), trials.select("score", "label")):
        with pytest.raises(InputError, match="nothing to resample"):
            evaluate(table)


def test_intervals_by_speaker_hold_the_true_eer_more_often_than_those_by_model(evaluate):
    lists, true = [simulate(speakers=40, tests_each=8, density=0.1, seed=seed) for seed in range(60)], norm.cdf(-1)
    held = [
        np.mean([np.searchsorted(intervals(evaluate(one.drop(gone)))[0], true) == 1 for one in lists])
        for gone in ([], SPEAKERS)
    ]
    assert held[0] > 0.87 > held[1]
