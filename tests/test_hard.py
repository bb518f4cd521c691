"""The study of hard trials on simulated scores, against sets of trials and plain formulas."""

import json
import shutil
from itertools import product
from math import prod

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import evalframe
from evalframe import InputError
from evalframe.metrics.ratios import eers_by_ratio
from evalframe.metrics.roc import Ranked, Roc
from tests import oracles
from tests.protocols import VectorProtocol, command, write_table
from tests.test_matrix import assert_close, full

QUIET = {"report": False, "progress": False}


class Scored:
    """Recordings s<speaker>-<take> against one another, scored by systems that share part of their noise."""

    def __init__(self, folder, speakers=12, takes=5, systems=3, density=0.7, digits=2, separation=3.0):
        self.folder, self.names = folder, [f"y{at}" for at in range(systems)]
        random = np.random.default_rng(3)
        utts = [f"s{speaker:03}-{take}" for speaker in range(speakers) for take in range(takes)]
        table = pd.DataFrame(list(product(utts, utts)), columns=["model", "test"]).query("model != test")
        table = table[random.random(len(table)) < density].reset_index(drop=True)
        table["target"] = table.model.str[:4] == table.test.str[:4]
        table["room"] = random.choice(["hall", "car"], len(table))
        shared = random.normal(size=len(table)) + separation * table.target - 2
        for at, name in enumerate(self.names):
            table[name] = ((1 + at) * (shared + 0.6 * random.normal(size=len(table)))).round(digits)
        self.table = table
        write_table(folder / "meta.tsv", "utt speaker", [(utt, utt[:4]) for utt in utts])

    def write(self, seed=0):
        table = self.table.assign(label=np.where(self.table.target, "target", "nontarget"))
        for at, name in enumerate(["key", *self.names]):
            columns = ["model", "test", "label", "room"] if name == "key" else ["model", "test", name]
            shuffled = table[columns].sample(frac=1, random_state=seed + at)
            shuffled.to_csv(self.folder / f"{name}.txt", sep=" ", index=False, header=name == "key")
        return [self.folder / f"{name}.txt" for name in self.names]

    def hard(self, seed=0, **options):
        inputs = {"key": self.folder / "key.txt", "meta": self.folder / "meta.tsv"}
        return evalframe.hard(self.write(seed), **inputs | QUIET | options)

    def classes(self, name, rows=slice(None)):
        table = self.table[rows]
        return table[name][table.target].to_numpy(), table[name][~table.target].to_numpy()

    def wrong(self, at="eer", p_target=0.01):
        """(trial, system)"""
        marks = {}
        for name in self.names:
            targets, others = self.classes(name)
            if at == "min_dcf":
                cuts = [*np.unique(targets), np.inf]
                cut = min(
                    cuts, key=lambda cut: p_target * (targets < cut).mean() + (1 - p_target) * (others >= cut).mean()
                )
            else:
                cut = oracles.kaldi_threshold(targets, others) if at == "eer" else np.log(1 / p_target - 1)
            alarms = self.table[name] > cut if at == "eer" else self.table[name] >= cut
            marks[name] = np.where(self.table.target, self.table[name] < cut, alarms)
        return pd.DataFrame(marks)

    def pairs(self, rows):
        return sorted(zip(self.table.model[rows], self.table.test[rows], strict=True))


def listed(path):
    table = pd.read_csv(path, sep="\t")
    return sorted(zip(table.model, table.test, strict=True))


@pytest.fixture
def scored(tmp_path):
    return Scored(tmp_path)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("evalframe.engine.lists.trials.BLOCK_TRIALS", (301, 301))
    monkeypatch.setattr("evalframe.engine.figures.hard.PIECE_ROWS", 37)


@pytest.mark.parametrize(("at", "at_least"), [("eer", None), ("eer", 2), ("min_dcf", 1), ("act_dcf", None)])
def test_the_threshold_method_is_that_of_sets_of_trials(tmp_path, small_blocks, at, at_least):
    scored = Scored(tmp_path, digits=1)
    run = scored.hard(at=at, at_least=at_least, cost={"p_target": 0.2}, by="room", out=tmp_path / "out")
    (hard,), wrong, is_target = run.results["hard"], scored.wrong(at, 0.2), scored.table.target
    count = wrong.sum(axis=1)
    assert (hard["per_system"], hard["per_system_targets"]) == (wrong.sum().tolist(), wrong[is_target].sum().tolist())
    assert hard["tied"] == [
        (scored.table[name] == cut).sum() for name, cut in zip(wrong, hard["thresholds"], strict=True)
    ]
    assert hard["overlap"] == [
        [(wrong[a] & wrong[b]).sum() / (wrong[a].sum() + wrong[b].sum()) for b in wrong] for a in wrong
    ]
    for k, row in enumerate(hard["counts"]):
        for kind, rows in (("exactly", count == k), ("at_least", count >= k)):
            assert (row[kind]["trials"], row[kind]["targets"]) == (rows.sum(), (rows & is_target).sum())
    chosen = count >= (at_least or 3)
    assert listed(run.folder / "hard-trials.tsv") == scored.pairs(chosen)
    assert listed(run.folder / "common-hard-trials.tsv") == scored.pairs(count == 3)
    assert run.hard_trials().hard_for.values.tolist() == count[chosen].tolist()

    for kind, rows in (("on_list", chosen), ("without_list", ~chosen)):
        for name, found in zip(scored.names, hard["study"][kind], strict=True):
            expected = oracles.pooled_figures(*scored.classes(name, rows), p_target=[0.2]) | {"name": name}
            assert_close(found, {key: expected[key] for key in found})
    rooms = scored.table.room
    assert [(one["name"], one["trials"], one["hard"], one["hard_targets"]) for one in hard["study"]["conditions"]] == [
        (
            f"room = {room}",
            (rooms == room).sum(),
            (chosen & (rooms == room)).sum(),
            (chosen & (rooms == room) & is_target).sum(),
        )
        for room in ("car", "hall")
    ]


def test_independent_systems_are_expected_to_overlap_by_each_class_s_own_rates(scored):
    (hard,), wrong = scored.hard(at="min_dcf").results["hard"], scored.wrong("min_dcf")
    classes = [wrong[scored.table.target == one] for one in (False, True)]
    expected = np.zeros((2, 4))
    for own, row in zip(classes, expected, strict=True):
        for errs in product([0, 1], repeat=3):
            row[sum(errs)] += len(own) * prod(
                rate if one else 1 - rate for one, rate in zip(errs, own.mean(), strict=True)
            )
    assert [one["exactly"]["expected"] for one in hard["counts"]] == pytest.approx(expected.sum(axis=0))
    assert [one["at_least"]["expected_targets"] for one in hard["counts"]] == pytest.approx(
        [expected[1, k:].sum() for k in range(4)]
    )
    assert (hard["common_expected"], hard["common_targets_expected"]) == pytest.approx(
        (expected[:, 3].sum(), expected[1, 3])
    )
    both = sum(len(own) * own.y0.mean() * own.y2.mean() for own in classes)
    assert hard["overlap_expected"][0][::2] == [None, pytest.approx(both / (wrong.y0.sum() + wrong.y2.sum()))]


def test_the_hardest_trials_lie_deepest_past_the_thresholds(tmp_path, small_blocks):
    scored = Scored(tmp_path, digits=6)
    (hard,), table = scored.hard(at_least=2).results["hard"], scored.table
    depth = 0
    for name, cut in zip(scored.names, hard["thresholds"], strict=True):
        targets = np.sort(scored.classes(name)[0])
        depth += (
            (table[name] - cut)
            * (1 - 2 * table.target)
            / (targets[3 * len(targets) // 4] - targets[len(targets) // 4])
            / 3
        )
    table = table.assign(
        depth=depth, systems=scored.wrong().sum(axis=1), scores=table[scored.names].to_numpy().tolist()
    )
    expected = table.query("systems >= 2").sort_values(["systems", "depth"], ascending=False).head(50)
    assert_close(hard["hardest"], expected[list(hard["hardest"][0])].to_dict("records"))


def test_a_mislabelled_recording_comes_first_and_names_its_true_speaker(tmp_path, small_blocks):
    scored = Scored(tmp_path, separation=5)
    table = scored.table
    table[["model", "test"]] = table[["model", "test"]].replace("s007-4", "s002-9")
    table["target"] = table.model.str[:4] == table.test.str[:4]
    write_table(tmp_path / "meta.tsv", "utt speaker", [(utt, utt[:4]) for utt in table.test.unique()])
    run = scored.hard(out=tmp_path / "out")
    study, common = run.results["hard"][0]["study"], scored.wrong().all(axis=1)
    assert (study["recordings"][0]["name"], study["recordings"][0]["confused_with"]) == ("s002-9", "s007")
    assert {one["name"] for one in study["speakers"][:2]} == {"s002", "s007"}
    rates = common.groupby(table.target).mean()
    for kind, letters in (("recordings", 6), ("speakers", 4)):
        sides = table.model.str[:letters], table.test.str[:letters]
        written = pd.read_csv(run.folder / f"hard-{kind}.tsv", sep="\t")
        assert {*written.name} == {*sides[0][common], *sides[1][common]}
        assert written.name[:20].tolist() == [one["name"] for one in study[kind]]
        for row in written.itertuples():
            own = (sides[0] == row.name) | (sides[1] == row.name)
            assert row[2:6] == (
                own.sum(),
                (own & table.target).sum(),
                (own & common).sum(),
                (own & common & table.target).sum(),
            )
            assert row.expected == pytest.approx(table.target[own].map(rates).sum())
            by_class = common[own].groupby(table.target).agg(["sum", "size", "mean"])
            ratios = [
                binom.logpmf(h, n, max(p, rates[c])) - binom.logpmf(h, n, rates[c])
                for c, h, n, p in by_class.itertuples()
            ]
            assert row.surprise == pytest.approx(sum(ratios))
        for row in study[kind]:
            confused = common & ~table.target
            others = pd.concat(
                [table.test[confused & (sides[0] == row["name"])], table.model[confused & (sides[1] == row["name"])]]
            )
            assert row["confused"] == max(others.str[:4].value_counts(), default=0)


@pytest.mark.parametrize("select", ["misclassified", "support"])
def test_the_svm_method_on_a_list_with_under_one_percent_targets(tmp_path, small_blocks, select):
    scored = Scored(tmp_path, speakers=70, takes=2, density=0.4, digits=5, separation=3.5)
    is_target, common = scored.table.target, scored.wrong().all(axis=1)
    assert is_target.mean() < 0.01
    run = scored.hard(method="svm", select=select, tolerance=1e-9, out=tmp_path / "out")
    standard = StandardScaler().fit_transform(scored.table[scored.names])
    oracle = SVC(kernel="linear", class_weight="balanced", tol=1e-6).fit(standard, is_target)
    chosen = (
        oracle.predict(standard) != is_target if select == "misclassified" else is_target.index.isin(oracle.support_)
    )
    svm = run.results["hard"][0]["svm"]
    assert listed(run.folder / "hard-trials.tsv") == scored.pairs(chosen)
    assert (svm["hard"], svm["common_inside"]) == (chosen.sum(), (chosen & common).sum())
    assert (svm["share_of_common"], svm["share_in_common"]) == pytest.approx(
        (chosen[common].mean(), common[chosen].mean())
    )
    assert svm["weights"] == pytest.approx(oracle.coef_[0], abs=1e-3)
    unweighted = scored.hard(method="svm", balanced=False).results["hard"][0]["svm"]
    assert svm["share_of_common"] > 0.85 > 0.3 > unweighted["share_of_common"]


@pytest.mark.parametrize(
    ("targets", "others", "percent"),
    [(126, 141, 99.21), (2466, 2062, 99.96), (4277, 2766, 99.98), (47, 6310, 97.87), (97, 17389, 98.97)],
)
def test_the_published_eers_on_common_hard_trials(tmp_path, targets, others, percent):
    """Simulated lists whose common sets have the sizes in "Secret of 'hard trials'", where scores are inverted."""
    random = np.random.default_rng(0)
    # One target sets the threshold at 0, and easy trials bring both classes to the same error rate.
    signs = np.repeat([-1, 0, 1, 1, -1], [targets, 1, 3 * targets - 1, others, 3 * others])
    is_target = np.arange(len(signs)) < 4 * targets
    for name in "ab":
        scores = signs * random.uniform(1, 2, len(signs))
        write_table(
            tmp_path / name,
            "model test label score",
            zip(range(len(signs)), ["t"] * len(signs), 1 * is_target, scores, strict=True),
        )
    run = evalframe.hard([tmp_path / "a", tmp_path / "b"], eer="kaldi", **QUIET)
    for one in run.results["hard"][0]["study"]["on_list"]:
        assert (one["targets"], one["trials"], round(100 * one["eer"], 2)) == (targets, targets + others, percent)


@pytest.mark.parametrize("ratio", [0.25, 2, 40])
def test_eers_by_ratio_are_those_of_real_subsamples(ratio):
    random = np.random.default_rng(0)
    targets, others = (random.normal(size=200) + 2).round(1), random.normal(size=1500).round(1)
    roc = np.array(Roc.of(Ranked.of(targets), Ranked.of(others)).points())
    (row,) = eers_by_ratio([roc], (1500, 200), [ratio, 1e4], 20_000, 0)
    assert row["nontargets"] / row["targets"] == pytest.approx(ratio, rel=0.02)
    assert row["nontargets"] == 1500 or row["targets"] == 200
    labels, eers = np.arange(row["targets"] + row["nontargets"]) < row["targets"], []
    for _ in range(2000):
        parts = random.choice(targets, row["targets"], False), random.choice(others, row["nontargets"], False)
        eers.append(evalframe.evaluate(np.r_[parts], labels).eer)
    assert row["eer"][0] == pytest.approx(np.mean(eers), abs=np.std(eers) / 12)
    assert row["low"] + row["high"] == pytest.approx(np.quantile(eers, [0.025, 0.975]), abs=np.std(eers) / 3)


def test_a_class_of_billions_can_be_subsampled():
    roc = np.array([[0, 0.1, 1], [1, 0.1, 0]])
    (row,) = eers_by_ratio([roc], (5 * 10**9, 10**6), [1000], 100, 0)
    assert (row["nontargets"], row["eer"]) == (10**9, [pytest.approx(0.1, abs=1e-4)])


def test_the_hard_list_is_a_key_with_the_columns_in_use(scored):
    run = scored.hard(at_least=2, by="room", out=scored.folder / "out")
    again = evalframe.eval(scored.write(), key=run.folder / "hard-trials.tsv", by=["room", "hard_for"], **QUIET)
    for own, found in zip(run.results["hard"][0]["study"]["on_list"], again.results["systems"], strict=True):
        assert_close(own, {key: found[key] for key in own})
    assert [one["name"] for one in found["conditions"]] == ["room = car", "room = hall", "hard_for = 2", "hard_for = 3"]
    with pytest.raises(InputError, match=r"would replace\. Give another --out"):
        evalframe.eval(scored.write(), key=run.folder / "hard-trials.tsv", out=run.folder)


def test_a_study_depends_on_neither_row_order_nor_workers_nor_the_store(tmp_path):
    scored = Scored(tmp_path, speakers=50, takes=7, density=0.6)
    assert len(scored.table) > 65_536
    runs = [
        scored.hard(method="svm", workers=1, out=tmp_path / "one"),
        scored.hard(seed=9, method="svm", cluster="local", workers=2, memory="500MB", out=tmp_path / "two"),
        scored.hard(seed=5, method="svm"),
    ]
    assert runs[0].results["hard"] == runs[1].results["hard"] == runs[2].results["hard"]
    assert runs[0].hard_trials().identical(runs[2].hard_trials())
    for name in ("hard-trials.tsv", "common-hard-trials.tsv", "hard-recordings.tsv", "hard-speakers.tsv"):
        assert (runs[0].folder / name).read_bytes() == (runs[1].folder / name).read_bytes()


def test_dozens_of_systems(tmp_path):
    scored = Scored(tmp_path, speakers=8, takes=4, systems=40)
    (hard,), wrong = scored.hard(at_least=30, eer_ratios=1).results["hard"], scored.wrong()
    assert [one["exactly"]["trials"] for one in hard["counts"]] == np.bincount(wrong.sum(axis=1), minlength=41).tolist()
    assert hard["list"]["trials"] == (wrong.sum(axis=1) >= 30).sum()
    assert sum(one["exactly"]["expected"] for one in hard["counts"]) == pytest.approx(len(wrong))


def test_systems_without_errors_have_an_empty_list(tmp_path):
    scored = Scored(tmp_path, separation=30)
    run = scored.hard(out=tmp_path / "out", report=True)
    (hard,) = run.results["hard"]
    assert (hard["common"], hard["overlap"][0], hard["hardest"], hard["study"]["speakers"]) == (0, [None] * 3, [], [])
    assert (hard["study"]["on_list"][0]["eer"], hard["study"]["without_list"][0]["eer"]) == (None, 0)
    assert listed(run.folder / "hard-trials.tsv") == [] == run.hard_trials().target.values.tolist()
    assert "has no error rates of its own" in run.results["warnings"][-1]
    assert not evalframe.hard(run, method="svm", **QUIET).results["hard"][0]["svm"]["hard"]


def test_a_system_that_does_best_to_reject_all_has_no_threshold(scored):
    scored.table["y1"] *= -1
    (hard,) = scored.hard(at="min_dcf").results["hard"]
    assert (hard["thresholds"][1], hard["per_system"][1], hard["per_system_targets"][1]) == (
        None,
        *[hard["targets"]] * 2,
    )
    assert np.isfinite([one["depth"] for one in hard["hardest"]]).all()


def test_a_finished_run_is_studied_without_its_files(scored, tmp_path):
    options = {"by": "room", "ci": True, "draws": 100, "cost": "sre08"}
    direct = scored.hard(method="svm", C=3, out=tmp_path / "direct", **options)
    inputs = {"key": tmp_path / "key.txt", "meta": tmp_path / "meta.tsv"}
    plain = evalframe.eval(scored.write(), out=tmp_path / "run", **inputs | options | QUIET)
    for path in tmp_path.glob("*.txt"):
        path.unlink()
    shutil.move(tmp_path / "run", tmp_path / "moved")
    studied = evalframe.hard(tmp_path / "moved", method="svm", C=3, **QUIET)
    assert studied.results["hard"] == direct.results["hard"]
    assert all(studied.results[key] == plain.results[key] for key in ("systems", "comparisons", "warnings"))
    assert (studied.folder / "hard-trials.tsv").read_text() == (direct.folder / "hard-trials.tsv").read_text()
    assert evalframe.hard(studied, method="svm", C=3, **QUIET).results["stages"]["computed"] == 0
    other = evalframe.hard(studied, systems=["y2", "y0"], out=tmp_path / "other", **QUIET)
    assert other.results["hard"][0]["per_system"] == plain.results["hard"][0]["per_system"][::-2]
    assert other.scores("y1").equals(studied.scores("y1"))
    assert evalframe.open_run(studied.folder).results["hard"] == direct.results["hard"]


def test_speakers_can_be_given_once_a_run_s_own_table_is_gone(scored, tmp_path, caplog):
    run = scored.hard(out=tmp_path / "out")
    (tmp_path / "meta.tsv").rename(tmp_path / "moved.tsv")
    assert evalframe.hard(run, **QUIET).results["hard"][0]["study"]["speakers"] == []
    assert "meta.tsv is gone" in caplog.text
    assert evalframe.hard(run, meta=tmp_path / "moved.tsv", **QUIET).results["hard"] == run.results["hard"]
    (tmp_path / "moved.tsv").rename(tmp_path / "meta.tsv")
    again = evalframe.hard(run.folder, **QUIET)
    assert (again.results["hard"], again.set_entry(None)) == (run.results["hard"], run.set_entry(None))


def test_a_run_s_folder_loses_nothing(scored, tmp_path, monkeypatch, caplog):
    (paper := tmp_path / "out/tables/results.tex").parent.mkdir(parents=True)
    paper.write_text("mine")
    run = scored.hard(out=tmp_path / "out", report=True, plot_formats="pdf", title="系统")
    assert paper.with_name("results.tex.1.bak").read_text() == "mine"
    assert "results.tex.1.bak" in caplog.text and "font lacks letters of: 系统" in caplog.text
    assert evalframe.hard(run, at_least=2, progress=False).index["files"] == run.index["files"]
    before = {path: path.read_bytes() for path in run.folder.glob("*.*")}
    monkeypatch.setattr("evalframe.runs.reporting.page_html", None)
    with pytest.raises(TypeError):
        evalframe.hard(run, at_least=1, progress=False)
    assert {path: path.read_bytes() for path in run.folder.glob("*.*")} == before
    key = shutil.copy(tmp_path / "key.txt", tmp_path / "hard-trials.tsv")
    with pytest.raises(InputError, match=r"hard-trials\.tsv is an input"):
        scored.hard(key=key, out=tmp_path)
    assert key.read_text() == (tmp_path / "key.txt").read_text()


def test_every_stretch_of_a_list_has_the_same_columns_and_the_key_s_speakers(scored, small_blocks, tmp_path):
    table, files = scored.table, scored.write()
    table = table.assign(label=1 * table.target, side=np.where(table.model > "s010", "a", ""), name=table.room)
    table = table.assign(model_speaker=table.model.str[:4], test_speaker=table.test.str[:4])
    for name, path in zip(scored.names, files, strict=True):
        table[["model", "test", "side", name]].rename(columns={name: "score"}).to_csv(path, index=False)
    columns = ["model", "test", "side", "label", "model_speaker", "test_speaker", "name"]
    table[columns].to_csv(tmp_path / "key.csv", index=False)
    run = evalframe.hard(files, key=tmp_path / "key.csv", by="name", out=tmp_path / "out", **QUIET)
    assert list(pd.read_csv(run.folder / "hard-trials.tsv", sep="\t")) == [*columns, "hard_for"]
    again = evalframe.eval(files, key=run.folder / "hard-trials.tsv", by="name", ci=True, **QUIET).figures("y0")
    assert (again["trials"], again["ci"]["unit"]) == (run.results["hard"][0]["common"], "speaker")


def test_the_list_of_languages_has_whole_tests_so_that_their_ratios_stay(tmp_path, small_blocks):
    random, languages = np.random.default_rng(0), ["eng", "fra", "deu", "ita"]
    spoken = random.integers(4, size=700)
    shared = 2 * np.eye(4)[spoken] + random.normal(size=(700, 4))
    write_table(tmp_path / "utt2lang", "utt language", [(f"t{at}", languages[one]) for at, one in enumerate(spoken)])
    for name in "ab":
        rows = [(f"t{at}", *row) for at, row in enumerate(shared + 0.5 * random.normal(size=shared.shape))]
        write_table(tmp_path / name, f"segmentid {' '.join(languages)}", rows)
    files = [tmp_path / "a", tmp_path / "b"]
    run = evalframe.hard(files, key=tmp_path / "utt2lang", at_least=1, out=tmp_path / "out", **QUIET)
    study = run.results["hard"][0]["study"]
    again = evalframe.eval(files, key=run.folder / "hard-trials.tsv", task="language", by="listed", **QUIET)
    assert again.figures("a")["trials"] == 4 * len({*run.hard_trials().test.values})
    for own in study["on_list"]:
        found = again.figures(own["name"])["conditions"][1] | {"name": own["name"]}
        assert_close(own, {key: found[key] for key in own})
    assert all(one["confused_with"] in {*languages} - {one["name"]} for one in study["models"])


def test_several_lists_of_a_run_and_the_hard_list_as_its_trials(protocol):
    systems = {"plain": {"model": "cosine"}, "normed": {"model": "cosine", "norm": "t"}, "svm": {}}
    more = {
        "sets": {"f": {"where": "gender = 'f'"}, "m": {"where": "gender = 'm'"}},
        "fusions": {"sum": {"kind": "sum", "systems": ["plain", "normed"]}},
    }
    study = {"systems": ["plain", "svm", "sum"], "at_least": 2}
    asked = protocol.run(systems, out="asked", options={"overrides": {"protocol.hard": study}}, **more)
    later = evalframe.hard(protocol.run(systems, **more), **study, **QUIET)
    assert [one["set"] for one in later.results["hard"]] == [None, "f", "m"]
    assert later.results["hard"] == asked.results["hard"]
    study, models = later.results["hard"][0]["study"], later.hard_trials().model.to_series().value_counts()
    assert {one["name"]: one["hard"] for one in study["models"]} == models.to_dict()
    assert not {one["name"] for one in study["recordings"]} & {*models.index}
    overrides = {"protocol.trials": str(later.folder / "hard-trials-f.tsv")}
    on_list = protocol.run(systems, out="on", options={"overrides": overrides}).figures("svm")
    assert on_list["eer"] == later.results["hard"][1]["study"]["on_list"][1]["eer"]


def test_a_run_s_hard_list_is_served_with_the_run_s_audio(audio_experiment, tmp_path):
    run = evalframe.run(audio_experiment, out=tmp_path / "run", **QUIET)
    run = evalframe.hard(run, at_least=1, **QUIET)
    with evalframe.listen(run.folder, answers=tmp_path / "answers.sqlite", port=0, wait=False) as server:
        state = server.app.test_client().post(server.url + "state", json={"listener": "script"}).json
    assert state["total"] == run.results["hard"][0]["list"]["trials"] > 0


def test_a_full_matrix_is_studied_from_its_kept_scores(tmp_path):
    protocol = VectorProtocol(tmp_path, models=520, tests_each=1, background=1)
    systems = {"a": {"model": "cosine"}, "b": {"model": "cosine", "norm": "t"}}
    unkept = full(protocol, systems, {"hard": "svm"})
    with pytest.raises(InputError, match="keep_scores = true"):
        evalframe.hard(unkept)
    kept = evalframe.hard(full(protocol, systems, {"keep_scores": True}, out="kept"), method="svm", **QUIET)
    assert kept.results["hard"] == unkept.results["hard"]


def test_an_override_reaches_into_a_setting_that_is_one_word(protocol):
    experiment = protocol.experiment({"a": {"model": "cosine"}, "b": {}})
    experiment["protocol"] |= {"hard": "svm", "cost": "sre06"}
    overrides = {"protocol.hard.C": 5, "protocol.cost.p_target": 0.3}
    results = evalframe.run(experiment, out=protocol.folder / "out", overrides=overrides, **QUIET).results
    assert results["hard"][0]["svm"]["C"] == 5
    assert [results["systems"][0]["costs"][0][key] for key in ("p_target", "c_miss")] == [0.3, 10]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at_least": 4}, "at least 4 of 3 systems"),
        ({"C": 3}, "C goes with the method 'svm'"),
        ({"method": "svm", "at_least": 2}, "at_least goes with the method 'threshold'"),
        ({"method": "svn"}, "method: .*'threshold' or 'svm'"),
        ({"systems": ["y0"]}, "two systems or more"),
        ({"systems": ["y0", "y0"]}, "named twice"),
        ({"systems": ["y0", "y11"]}, "Did you mean 'y1'"),
        ({"method": "svm", "C": 0}, "^C: "),
    ],
)
def test_bad_settings_are_refused(scored, options, message):
    with pytest.raises(InputError, match=message):
        scored.hard(**options)


def test_the_command_on_files_and_on_a_run(scored, tmp_path):
    files = [*scored.write(), "--key", "key.txt", "--no-report"]
    study = "--method", "SVM", "--C", "2", "--no-balanced", "--at", "minDCF", "--eer-ratios", "1,2"
    done = command("hard", *files, *study, "--p-target", "0.3", "--out", "out", "--json", cwd=tmp_path)
    (hard,) = json.loads(done.stdout)["hard"]
    assert (hard["svm"]["C"], hard["svm"]["balanced"], hard["at"], hard["p_target"]) == (2, False, "min_dcf", 0.3)
    assert [one["ratio"] for one in hard["study"]["ratios"]] == [1, 2]
    done = command("hard", "out", "--at", "min_dcf", "--system", "y0", "--system", "y1", cwd=tmp_path)
    assert f"{scored.wrong('min_dcf', 0.3)[['y0', 'y1']].all(axis=1).sum():,}" in done.stdout
    for arguments, message in [
        (["out", "--eer", "interpolated"], "To change eer"),
        ([tmp_path], "holds no finished run"),
    ]:
        done = command("hard", *arguments, cwd=tmp_path)
        assert done.returncode == 2 and message in done.stderr


@pytest.mark.filterwarnings("ignore:overflow")
def test_scores_floored_at_the_lowest_float(scored):
    scored.table.loc[scored.table.query("target").index[:3], "y0"] = np.finfo(float).min
    run = scored.hard(method="svm", out=scored.folder / "out", report=True)
    assert run.results["hard"][0]["per_system"] == scored.wrong().sum().tolist()
    assert run.figures("y0")["cllr"] is None


def test_trials_on_the_svm_s_boundary_are_counted_and_not_listed(tmp_path):
    scored = Scored(tmp_path, speakers=4, takes=30, systems=2, digits=9)
    scored.table[scored.names] = np.sign(scored.table[scored.names] + 0.5).astype(int)
    scored.table["y1"] = scored.table["y0"].where(np.arange(len(scored.table)) % 5 > 0, 0)
    scored.table["y0"] = scored.table["y1"]
    table, svm = scored.table, scored.hard(method="svm").results["hard"][0]["svm"]
    assert (svm["tied"], svm["hard"]) == ((table.y0 == 0).sum(), (table.y0 == 1 - 2 * table.target).sum())


def test_an_svm_that_rejects_every_trial_is_warned_of(tmp_path):
    run = Scored(tmp_path, speakers=40, takes=2, separation=1).hard(method="svm", balanced=False, select="support")
    assert "no weight to any score, so its list means nothing. Weigh the classes" in run.results["warnings"][0]


def test_a_list_that_is_studied_again_keeps_its_own_counts(scored, tmp_path):
    first = scored.hard(at_least=1, out=tmp_path / "first")
    (tmp_path / "second/per-model.tsv").mkdir(parents=True)
    (tmp_path / "second/run.json").write_text("[1, 2]")
    second = scored.hard(key=first.folder / "hard-trials.tsv", by="hard_for", out=tmp_path / "second")
    assert list(pd.read_csv(second.folder / "hard-trials.tsv", sep="\t"))[-2:] == ["hard_for", "hard_for_"]
    assert {path.name for path in second.folder.glob("*.bak")} == {"per-model.tsv.1.bak", "run.json.1.bak"}
