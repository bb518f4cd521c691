"""The choice among a sweep's points, on simulated scores, against brute force."""

import numpy as np
import pytest

import evalframe
from evalframe import InputError
from evalframe.engine.figures.fusing import Folds
from evalframe.engine.figures.multiclass import folds_of_tests
from evalframe.metrics.intervals import Units
from tests.protocols import VectorProtocol, write_table

SPEAKERS = 24


class Study:
    """Files of scores on all pairs. Each is best among another third of the speakers."""

    def __init__(self, folder):
        self.folder, random = folder, np.random.default_rng(1)
        self.model, self.test, takes = np.indices((SPEAKERS, SPEAKERS, 4)).reshape(3, -1)
        self.target = self.model == self.test
        ids = [
            (f"m{model:02}", f"t{test:02}-{take}")
            for model, test, take in zip(self.model, self.test, takes, strict=True)
        ]
        self.scores = {}
        for third in range(3):
            scores = random.normal(self.target * np.where(self.model // 8 == third, 3.0, 1.5))
            write_table(
                path := folder / f"scores-{third}",
                "model test score",
                ((*one, score) for one, score in zip(ids, scores, strict=True)),
            )
            self.scores[f"x[scores={path}]"] = scores
        rows = zip(ids, self.target.astype(int), self.model // 8, strict=True)
        write_table(folder / "key", "model test label third", ((*pair, *rest) for pair, *rest in rows))
        write_table(folder / "meta", "id speaker", sorted({(one, one[1:3]) for pair in ids for one in pair}))

    def run(self, select, **more):
        experiment = {
            "protocol": {"trials": self.folder / "key", "meta": self.folder / "meta"},
            "systems": {"x": {"scores": ""}},
            "sweep": {"x.scores": [self.folder / f"scores-{third}" for third in range(3)]},
            "select": select,
        }
        return evalframe.run(experiment | more, out=self.folder / "out", report=False, progress=False)

    def figure(self, label, kept, metric):
        return getattr(evalframe.evaluate(self.scores[label][kept], self.target[kept]), metric)


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def test_the_winner_of_the_development_set_is_reported_on_the_others(study):
    run = study.run(
        {"on": "dev", "metric": "min_dcf"}, sets={"dev": {"where": "third = 1"}, "eval": {"where": "third = 2"}}
    )
    winner = list(study.scores)[1]
    assert [run.figures("x", one)["label"] for one in (None, "dev", "eval")] == [winner] * 3
    assert run.figures("x", "eval")["eer"] == study.figure(winner, study.model >= 16, "eer")
    assert run.figures("x", "eval")["eer"] > run.to_xarray().eer.sel(set="eval").min()
    # The whole list holds the development trials.
    assert [run.figures("x", one)["optimistic"] for one in (None, "dev", "eval")] == [True, True, False]
    assert not any("optimistic" in warning for warning in run.results["warnings"])


@pytest.mark.parametrize(("metric", "seed"), [("eer", 0), ("min_dcf", 3)])
def test_folds_choose_among_some_speakers_and_measure_among_the_others(study, metric, seed):
    run = study.run({"folds": 3, "metric": metric, "seed": seed})
    choice, speakers = run.results["sweep"]["chosen"][0], np.arange(SPEAKERS)
    fold_of = Folds.of(Units(speakers, speakers, SPEAKERS), 3, seed).model
    for number, fold in enumerate(choice["folds"]):
        sides = fold_of[study.model] == number, fold_of[study.test] == number
        best = min(study.scores, key=lambda label: study.figure(label, ~sides[0] & ~sides[1], metric))
        assert (fold["label"], fold["trials"], fold["targets"]) == (best, 8 * 8 * 4, 8 * 4)
        assert fold["eer"] == pytest.approx(study.figure(best, sides[0] & sides[1], "eer"), abs=1e-12)
    assert choice["held_out"]["eer"] == pytest.approx(np.mean([fold["eer"] for fold in choice["folds"]]))
    assert choice["label"] == min(study.scores, key=lambda label: study.figure(label, slice(None), metric))
    assert run.figures("x")["optimistic"] and "held out" in str(run)


def test_folds_do_not_depend_on_a_set_that_is_scored_with_theirs(tmp_path):
    protocol = VectorProtocol(tmp_path, models=16)
    fusions = {
        "f": {"kind": "logistic", "systems": ["svm"], "folds": 3},
        "g": {"kind": "logistic", "systems": ["svm"], "on": "dev"},
    }
    more = {"sweep": {"svm.model.C": [0.01, 10]}, "select": {"on": "dev", "folds": 2}, "fusions": fusions}
    sets = {"dev": {"where": "gender = 'f'"}, "eval": {"where": "gender = 'm'"}}
    runs = []
    for own in ({"dev": sets["dev"]}, sets):
        experiment = protocol.experiment(**more)
        trials = {"trials": experiment["protocol"].pop("trials")}
        experiment["sets"] = {name: trials | one for name, one in own.items()}
        runs.append(evalframe.run(experiment, out=tmp_path / f"out-{len(own)}", report=False, progress=False))
    alone, beside = (run.results["sweep"]["chosen"] for run in runs)
    assert [one["held_out"]["eer"] for one in alone] == pytest.approx([one["held_out"]["eer"] for one in beside])
    assert [one["held_out"]["optimistic"] for one in beside] == [False, False, True]
    assert "g learnt from the trials of every fold" in str(runs[1])


def test_folds_of_a_full_matrix_equal_those_of_its_list(tmp_path):
    protocol = VectorProtocol(tmp_path, models=12)
    experiment = protocol.experiment(sweep={"svm.model.C": [0.01, 10]}, select={"folds": 2})
    write_table(tmp_path / "tests.tsv", "utt speaker", sorted({(test, test[:5]) for _, test, *_ in protocol.trials}))
    write_table(tmp_path / "enroll.tsv", "model utt speaker", [(*row, row[0]) for row in protocol.enroll])
    chosen = [
        evalframe.run(experiment, overrides=overrides, out=tmp_path / "out", report=False).results["sweep"]["chosen"][0]
        for overrides in (
            {"protocol.meta": tmp_path / "tests.tsv"},
            {"protocol.trials": "all", "protocol.tests": tmp_path / "tests.tsv"},
        )
    ]
    listed, full = ([one["held_out"][figure] for figure in ("eer", "min_dcf", "cllr")] for one in chosen)
    assert listed == pytest.approx(full, rel=1e-5)
    assert [fold["trials"] for fold in chosen[1]["folds"]] == [6 * 6 * 4] * 2


def test_languages_are_chosen_by_accuracy_in_folds_of_tests(tmp_path):
    random, truth, tables = np.random.default_rng(0), np.arange(90) % 3, {}
    write_table(tmp_path / "key", "utt language", [(f"t{at:02}", "abc"[one]) for at, one in enumerate(truth)])
    for gap in (0.5, 2):
        tables[tmp_path / f"gap-{gap}"] = scores = random.normal(gap * np.eye(3)[truth])
        write_table(tmp_path / f"gap-{gap}", "segmentid a b c", [(f"t{at:02}", *row) for at, row in enumerate(scores)])
    experiment = {
        "protocol": {"trials": tmp_path / "key", "task": "language"},
        "systems": {"x": {"scores": ""}},
        "sweep": {"x.scores": list(tables)},
        "select": {"folds": 2, "metric": "accuracy"},
    }
    choice = evalframe.run(experiment, out=tmp_path / "out", progress=False).results["sweep"]["chosen"][0]
    fold_of, right = folds_of_tests(Units(np.full(3, 90), np.arange(90), 90), 2, 0), scores.argmax(axis=1) == truth
    assert choice["label"].endswith("gap-2]")
    assert [fold["accuracy"] for fold in choice["folds"]] == pytest.approx(
        [right[fold_of == at].mean() for at in (0, 1)]
    )


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ({"on": "dev"}, "no set 'dev'"),
        ({"metric": "cavg"}, "for languages"),
        ({"folds": 20}, "too few trials"),
        ({"folds": 2, "metric": "eer_per_model"}, "too few trials for eer_per_model"),
    ],
)
def test_a_choice_that_cannot_be_made_is_refused(study, select, message):
    with pytest.raises(InputError, match=message):
        study.run(select)


def test_without_labels_every_point_is_scored_and_none_is_called_best(protocol):
    experiment = protocol.experiment(sweep={"svm.model.C": [0.01, 10]})
    write_table(protocol.folder / "trials.tsv", "model test", [row[:2] for row in protocol.trials])
    run = evalframe.run(experiment, out=protocol.folder / "out", progress=False)
    assert (run.scores("svm[model.C=10]") != run.scores("svm[model.C=0.01]")).all()
    assert any("no point is best" in warning for warning in run.results["warnings"]) and "chosen" not in str(run)
    with pytest.raises(InputError, match="needs labels"):
        evalframe.check(experiment | {"select": {"metric": "min_dcf"}})
