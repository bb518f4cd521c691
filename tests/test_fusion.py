"""Sums and logistic fusion against scikit-learn, as `fuse` and in experiments of score files."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import evalframe
from evalframe import InputError
from evalframe.engine.figures.fusing import Folds
from tests import oracles
from tests.protocols import command, figures

FILES, TRAINING = ["a.txt", "b.txt"], {"train": ["dev-a.txt", "dev-b.txt"], "train_key": "dev-key.tsv"}
SPEAKERS = 15


def simulate(first_speaker, seed):
    """VoxCeleb's ids, and two systems that are neither calibrated nor independent."""
    random = np.random.default_rng(seed)
    model, test = np.indices((SPEAKERS, 5 * SPEAKERS)).reshape(2, -1)
    label, noise = model == test // 5, random.normal(size=(3, len(model)))
    return pl.DataFrame(
        {
            "model": [f"id{first_speaker + one}/enrol/1.wav" for one in model],
            "test": [f"id{first_speaker + one // 5}/Clip/{one}.wav" for one in test],
            "label": label.astype(int),
            "take": test % 5,
            "a": (0.2 * (2 * label + 0.6 * noise[0] + 0.8 * noise[1]) + 0.3).round(5),
            "b": (9 * (1.5 * label + 0.6 * noise[0] + 0.8 * noise[2]) - 40).round(4),
        }
    )


DEV, EVAL = simulate(20_000, 1), simulate(10_000, 2)


def write(trials, prefix=""):
    trials.drop("a", "b").write_csv(f"{prefix}key.tsv", separator="\t")
    for seed, name in enumerate("ab"):
        rows = trials.select("model", "test", name).sample(fraction=1, shuffle=True, seed=seed)
        rows.write_csv(f"{prefix}{name}.txt", separator=" ", include_header=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(EVAL)
    write(DEV, "dev-")
    EVAL.select(id="test", speaker=pl.col("test").str.head(7)).unique().write_csv("meta.tsv", separator="\t")


def fuse(files=FILES, **options):
    return evalframe.fuse(files, **{"key": "key.tsv", "out": "fused.txt", "progress": False, **options})


def written(trials=EVAL):
    rows = pl.read_csv("fused.txt", separator=" ", has_header=False, new_columns=["model", "test", "fused"])
    assert len(rows) == len(trials)
    return trials.join(rows, on=["model", "test"], maintain_order="left")["fused"].to_numpy()


def learnt(training, trials, prior=0.01, systems=("a", "b")):
    """scikit-learn's log-likelihood ratios for the trials."""
    label = training["label"].to_numpy()
    shares = np.where(label, prior / label.mean(), (1 - prior) / (1 - label.mean()))
    model = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)
    model.fit(training.select(systems).to_numpy(), label, sample_weight=shares)
    return model.decision_function(trials.select(systems).to_numpy()) - np.log(prior / (1 - prior))


def experiment(fusions, **sets):
    return {
        "sets": {"dev": {"trials": "dev-key.tsv"}, "eval": {"trials": "key.tsv"}, **sets},
        "systems": {name: {"scores": {"dev": f"dev-{name}.txt", "eval": f"{name}.txt"}} for name in "ab"},
        "fusions": fusions,
    }


def run(settings):
    return evalframe.run(settings, out="out", report=False, progress=False)


LOGISTIC = {"kind": "logistic", "systems": ["a", "b"], "on": "dev"}


@pytest.mark.parametrize("weights", [None, [30, -0.5]])
def test_a_sum_joins_by_id_and_keeps_the_keys_order(weights):
    finished, expected = fuse(weights=weights), EVAL.select("a", "b").to_numpy() @ (weights or [1, 1])
    np.testing.assert_allclose(np.loadtxt("fused.txt", usecols=2), expected, rtol=1e-12)
    label = EVAL["label"].to_numpy()
    assert finished.figures("fused")["eer"] == pytest.approx(oracles.eer(expected[label == 1], expected[label == 0]))


@pytest.mark.parametrize(
    ("options", "prior"), [({}, 0.01), ({"prior": 0.5}, 0.5), ({"cost": "sre08"}, 0.1 / 1.09), ({"prior": 1e-4}, 1e-4)]
)
def test_logistic_weights_are_scikit_learns(monkeypatch, options, prior):
    monkeypatch.setattr("evalframe.engine.lists.trials.BLOCK_TRIALS", (200, 200))
    entry, expected = fuse(**TRAINING, **options).figures("fused", "eval"), learnt(DEV, EVAL, prior)
    np.testing.assert_allclose(written(), expected, atol=1e-5)
    (linear,) = entry["learned"]
    np.testing.assert_allclose(EVAL.select("a", "b").to_numpy() @ linear["weights"] + linear["offset"], written())
    assert (entry["settings"]["prior"], entry["trained_on_trials"]) == (pytest.approx(prior), 0)


def test_calibration_lowers_cllr_to_near_its_minimum_and_keeps_the_eer():
    finished = fuse("b.txt", train="dev-b.txt", train_key="dev-key.tsv", prior=0.5)
    before, after = (finished.figures(name, "eval") for name in ("b", "fused"))
    assert after["min_cllr"] < after["cllr"] < after["min_cllr"] + 0.06 < before["cllr"] / 10
    assert after["eer"] == before["eer"]


@pytest.mark.parametrize(
    "b",
    [pl.col("b") * 1e12, pl.col("b") * 1e-12, pl.col("b") + 1e9, pl.col("a"), pl.lit(0.1), pl.lit(-1234.567)],
    ids=["huge", "tiny", "shifted", "duplicate", "constant", "large constant"],
)
def test_scale_and_redundancy_change_nothing(b):
    write(EVAL.with_columns(b=b))
    write(DEV.with_columns(b=b), "dev-")
    fuse(**TRAINING)
    systems = ("a", "b") if b.meta.root_names() == ["b"] else ("a",)
    np.testing.assert_allclose(written(), learnt(DEV, EVAL, systems=systems), atol=1e-4)


@pytest.mark.parametrize("floor", [-1e3, -1e6, -1e10])
def test_one_floored_non_target_does_not_spoil_the_weights(floor):
    write(DEV.with_columns(a=pl.when(pl.int_range(pl.len()) == 9).then(floor).otherwise("a")), "dev-")
    fuse(**TRAINING)
    np.testing.assert_allclose(written(), learnt(DEV, EVAL), atol=0.05)


def test_separable_training_stays_finite_and_is_reported():
    write(DEV.with_columns(pl.col("a") + 2 * pl.col("label")), "dev-")
    finished = fuse(**TRAINING)
    assert np.abs(written()).max() < 200
    assert finished.figures("fused", "train")["act_dcf"] == 0
    assert any("separa" in text for text in finished.results["warnings"])


@pytest.mark.parametrize("count", [3, 5])
def test_folds_learn_from_no_trial_of_either_speaker(monkeypatch, count):
    made, of = [], Folds.of
    monkeypatch.setattr(Folds, "of", lambda *arguments: made.append(of(*arguments)) or made[-1])
    monkeypatch.setattr("evalframe.engine.lists.trials.BLOCK_TRIALS", (200, 200))
    entry = fuse(folds=count).figures("fused")
    assert np.bincount(made[0].model).tolist() == [SPEAKERS // count] * count
    sides = made[0].model[EVAL.select(pl.col("model", "test").str.slice(2, 5).cast(int) - 10_000).to_numpy()]
    for pair in np.unique(sides, axis=0):
        scored, apart = (sides == pair).all(axis=1), ~np.isin(sides, pair).any(axis=1)
        np.testing.assert_allclose(written()[scored], learnt(EVAL.filter(apart), EVAL.filter(scored)), atol=1e-3)
    assert (entry["settings"]["unit"], entry["trained_on_trials"]) == ("speaker", 0)


def test_folds_without_speakers_say_that_they_may_share_them():
    write(EVAL.with_columns(pl.col("model", "test").str.slice(1)))
    finished = fuse(folds=3)
    assert finished.figures("fused")["settings"]["unit"] == "model"
    assert "may share speakers" in finished.results["warnings"][0]


SPELLINGS = {
    "the same": pl.col("model", "test"),
    "dashes": pl.col("model", "test").str.replace_all("/", "-").str.strip_suffix(".wav").str.to_uppercase(),
    "under a folder": ("wav/" + pl.col("model", "test")).name.keep(),
    "sides swapped": [pl.col("model").alias("test"), pl.col("test").alias("model")],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_training_trials_among_the_reported_are_counted(monkeypatch, spelling):
    monkeypatch.setattr("evalframe.engine.lists.trials.BLOCK_TRIALS", (200, 200))
    write(pl.concat([DEV, EVAL.filter(take=0).with_columns(SPELLINGS[spelling])]), "dev-")
    finished = fuse(**TRAINING)
    assert finished.figures("fused", "eval")["trained_on_trials"] == 225
    assert "fused learnt from 225 of the 1,125 trials of set eval" in finished.results["warnings"][-1]
    assert str(finished).count("fused*") == 2


def test_training_on_the_same_file_or_a_part_of_it_is_flagged_through_every_fusion():
    assert fuse(train=FILES, train_key="key.tsv").figures("fused", "eval")["trained_on_trials"] == 1125
    wheres = {"dev": "take < 2", "other": "take > 2", "rest": "take > 1", "some": "take > 0"}
    fusions = {
        "first": LOGISTIC,
        "summed": {"kind": "sum", "systems": ["first", "a"]},
        "folded": {"kind": "logistic", "systems": ["summed"], "folds": 3},
        "again": {"kind": "logistic", "systems": ["first"], "on": "other"},
    }
    systems, sets = {name: {"scores": f"{name}.txt"} for name in "ab"}, {k: {"where": v} for k, v in wheres.items()}
    finished = run({"protocol": {"trials": "key.tsv"}, "sets": sets, "systems": systems, "fusions": fusions})
    seen = {name: [finished.figures(name, one)["trained_on_trials"] for one in (None, *wheres)] for name in fusions}
    assert seen["first"] == seen["summed"] == seen["folded"] == [450, 450, 0, 0, 225]
    np.testing.assert_allclose(finished.scores("first"), learnt(EVAL.filter(pl.col("take") < 2), EVAL), atol=1e-5)
    for found, most in zip(seen["again"], [900, 450, 450, 450, 675], strict=True):  # it learnt on two sets
        assert 450 <= found <= most


def test_the_command_fuses_with_and_without_keys_and_eval_reads_the_result():
    training = ["--train", "dev-a.txt", "--train", "dev-b.txt", "--train-key", "dev-key.tsv"]
    blind = command("fuse", *FILES, *training, "--out", "fused.txt")
    assert "Set eval: 1,125 trials, without labels" in blind.stdout, blind.stderr
    np.testing.assert_allclose(written(), learnt(DEV, EVAL), atol=1e-5)
    keyed = json.loads(command("fuse", *FILES, *training, "--key", "key.tsv", "--out", "keyed.txt", "--json").stdout)
    (read,) = json.loads(command("eval", "fused.txt", "--key", "key.tsv", "--json").stdout)["systems"]
    for name in ("eer", "threshold", "min_dcf", "act_dcf", "cllr"):
        assert read[name] == pytest.approx(keyed["systems"][-1][name], rel=1e-9)
    assert command("fuse", *FILES, "--weights", "2, -0.5", "--out", "fused.txt").returncode == 0
    np.testing.assert_allclose(written(), 2 * EVAL["a"] - EVAL["b"] / 2)


def test_a_table_that_describes_only_the_reported_trials_serves():
    assert fuse(**TRAINING, meta="meta.tsv").figures("fused", "eval")["trials"] == 1125


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "logistic"}, "either from --train files"),
        ({"folds": 3, **TRAINING}, "either from --train files"),
        ({"method": "sum", "folds": 3}, "A sum learns nothing"),
        ({"method": "summ"}, "Did you mean 'sum'"),
        ({"files": "a.txt"}, "A sum needs two"),
        ({"train": "dev-a.txt"}, "one --train file for each of the 2"),
        ({"train": TRAINING["train"]}, "has no labels.*--train-key"),
        ({"folds": 3, "key": None}, "has no labels.*--key"),
        ({"folds": 16}, "16 folds need as many speakers"),
        ({"folds": 2}, "folds.*3"),
        ({"weights": [1, 2, 3]}, "3 weights for 2 systems"),
        ({"weights": [1, np.nan]}, "weights.*finite"),
        ({"weights": [1, 2], "folds": 3}, "--weights"),
        ({"out": "a.txt"}, "one of the inputs"),
        ({"out": "meta.tsv", "meta": "meta.tsv"}, "one of the inputs"),
        ({"files": ["a.txt", "dev-b.txt"]}, "1,125 of the 1,125 trials"),
    ],
)
def test_refusals_write_nothing(tmp_path, options, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=message):
        fuse(**options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_trained_system_fuses_with_a_score_file(protocol):
    trials = pl.DataFrame(protocol.trials, ["model", "test", "label", "gender"], orient="row")
    trials = trials.with_columns(label=pl.col("label").eq("target").cast(int))
    trials = trials.with_columns(b=pl.col("label") + np.random.default_rng(0).normal(size=len(trials)))
    trials.select("model", "test", "b").reverse().write_csv("b.txt", separator=" ", include_header=False)
    sets = {"dev": {"where": "gender = 'f'"}, "eval": {"where": "gender = 'm'"}}
    settings = protocol.experiment({"a": {}}, sets=sets, fusions={"both": LOGISTIC})
    settings["systems"] = {"b": {"scores": "b.txt"}, **settings["systems"]}
    finished = run(settings)
    trials = trials.with_columns(a=finished.scores("a").values.astype(float))
    np.testing.assert_allclose(finished.scores("both"), learnt(trials.filter(gender="f"), trials), atol=1e-3)
    assert [(one["name"], one["trained_on_trials"]) for one in finished.results["systems"]] == [
        (name, seen * (name == "both")) for seen in (128, 128, 0) for name in ("b", "a", "both")
    ]


def test_several_sets_are_checked_run_and_tabulated():
    settings = experiment({"both": LOGISTIC})
    sizes = {"models": 15, "tests": 75, "trials": 1125, "targets": 75, "dropped": 0}
    assert evalframe.check(settings).sets == [{"set": "dev", **sizes}, {"set": "eval", **sizes}]
    rows = [line.split() for line in str(run(settings)).partition("by list\n")[2].splitlines()]
    assert rows[0] == ["system", "dev", "eval"]
    for trials, mark, cells in ((DEV, "*", rows[4][1:4]), (EVAL, "", rows[4][4:])):
        classes = [learnt(DEV, trials.filter(label=label)) for label in (1, 0)]
        assert cells == [f"{100 * oracles.eer(*classes):.3f}", "/", f"{oracles.min_dcf(*classes):.4f}{mark}"]


def test_check_names_what_would_stop_the_run():
    EVAL.select("model", "test", "b").head(-2).write_csv("b.txt", separator=" ", include_header=False)
    with pytest.raises(InputError, match=r"b\.txt: 2 of the 1,125 trials"):
        evalframe.check(experiment({}))
    write(EVAL)
    write(DEV.drop("label"), "dev-")
    with pytest.raises(InputError, match="Set dev has no labels for both to learn from"):
        evalframe.check(experiment({"both": LOGISTIC}))


def test_a_rerun_computes_nothing_repairs_any_deleted_artifact_and_notices_a_changed_file():
    settings = experiment({"both": LOGISTIC}) | {"protocol": {"ci": True, "draws": 100}}
    first = run(settings)
    assert run(settings).results["stages"]["computed"] == 0
    for artifact in {path.name.rpartition("-")[0]: path for path in sorted(first.folder.glob("store/*-*/"))}.values():
        shutil.rmtree(artifact)
        repaired = run(settings)
        assert figures(repaired.results) == figures(first.results), artifact.name
        np.testing.assert_allclose(repaired.scores("both", "eval"), learnt(DEV, EVAL), atol=1e-5)
    write(changed := DEV.with_columns(pl.col("b").reverse()), "dev-")
    np.testing.assert_allclose(run(settings).scores("both", "eval"), learnt(changed, EVAL), atol=1e-5)
