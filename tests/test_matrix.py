"""`trials = "all"`, against the same trials as a list, which other code ranks, and against brute force."""

import numpy as np
import polars as pl
import pytest

import evalframe
from evalframe import InputError
from evalframe.engine.figures import counting
from evalframe.engine.lists import matrix
from evalframe.metrics import tallies
from evalframe.stage import Model, register
from tests import oracles
from tests.protocols import VectorProtocol, figures, write_table

COSINE = {"model": "cosine"}


@register
class RoundedProduct(Model):
    """Whole numbers, so that scores tie and do not depend on the shape of a product."""

    kind = "rounded-product"
    models_per_block = 1024
    scale: float = 4

    def enroll(self, targets, background):
        return {"weights": np.round(self.scale * targets.means())}

    def score(self, models, tests, background):
        return models["weights"] @ np.round(self.scale * tests).T


def enrolment(protocol):
    return [(model, utt, utt[:5], "mf"[int(utt[1:5]) % 2]) for model, utt in protocol.enroll]


def full(protocol, systems, settings=None, *, out="out", options=None, **more):
    """Run every model against all tests of the protocol's list."""
    experiment = protocol.experiment(systems, **more)
    tests = sorted({test for _, test, *_ in protocol.trials})
    rows = [(test, test[:5], "mf"[int(test[1:5]) % 2], "abc"[int(test[-1]) % 3]) for test in tests]
    write_table(protocol.folder / "tests.tsv", "utt speaker gender room", rows)
    write_table(protocol.folder / "enroll.tsv", "model utt speaker gender", enrolment(protocol))
    experiment["protocol"] |= {"trials": "all", "tests": str(protocol.folder / "tests.tsv"), **(settings or {})}
    return evalframe.run(experiment, out=protocol.folder / out, report=False, progress=False, **(options or {}))


def as_list(protocol, systems, settings=None, **more):
    experiment = protocol.experiment(systems, **more)
    experiment["protocol"] |= {
        "meta": [str(protocol.folder / name) for name in ("tests.tsv", "enroll.tsv")],
        **(settings or {}),
    }
    rows = [trial[:3] for trial in protocol.trials]
    write_table(protocol.folder / "trials.tsv", "model test label", rows)
    write_table(protocol.folder / "enroll.tsv", "model utt speaker gender", enrolment(protocol))
    return evalframe.run(experiment, out=protocol.folder / "list", report=False, progress=False)


def assert_close(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_close(found[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    else:
        assert found == (pytest.approx(expected, rel=1e-9, abs=1e-12) if isinstance(expected, float) else expected)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(matrix, "PANEL_TILES", 1)
    monkeypatch.setattr(counting, "TASKS_WANTED", 2)
    monkeypatch.setattr(counting, "TRIALS_PER_TARGET", 1)
    monkeypatch.setattr(counting, "SORTED_AT_LEAST", 5000)
    monkeypatch.setattr(tallies, "CORNERS_AT_ONCE", 7)


@pytest.mark.parametrize(
    "settings",
    [
        {"miss_at": 0.01, "false_alarm_at": 0.1},
        {"eer": "kaldi", "where": "model_gender = test_gender", "by": ["gender", "test_room"], "hard": {"at_least": 1}},
        {
            "eer": "hull",
            "cost": {"p_target": [0.01, 0.2], "equalize": ["test_room", "model_gender"]},
            "hard": {"at": "min_dcf"},
        },
        {"where": "test_room != 'a' and model < 'e0400'", "conditions": {"women": "test_gender = 'f'"}},
    ],
)
def test_every_figure_is_that_of_the_same_trials_as_a_list(tmp_path, small_pieces, settings):
    protocol = VectorProtocol(tmp_path, models=520, tests_each=2, background=1, cohort=1)
    protocol.trials = [one for one in protocol.trials if one[1] >= "e0003"]  # three models have no target
    systems = {"fine": {"model": {"kind": "rounded-product", "scale": 300}}, "tied": {"model": "rounded-product"}}
    fusions = {"sum": {"kind": "sum", "systems": ["fine", "tied"]}}
    counted = full(protocol, systems, settings | {"cllr": True}, fusions=fusions)
    ranked = as_list(protocol, systems, settings, fusions=fusions)
    assert_close(figures(counted.results), figures(ranked.results))
    for name in ("per-model.tsv", "per-test.tsv", "common-hard-trials.tsv"):
        assert (counted.folder / name).read_text() == (ranked.folder / name).read_text()
    assert not [path for path in (counted.folder / "store").iterdir() if path.name.startswith(("scores", "fused"))]


def test_kept_scores_give_the_same_figures_and_can_be_exported(tmp_path, small_pieces):
    protocol = VectorProtocol(tmp_path, models=515, tests_each=1, background=1)
    systems = {"a": COSINE | {"norm": {"kind": "as", "top": 5}}}
    unkept, kept = full(protocol, systems), full(protocol, systems, {"keep_scores": True}, out="kept")
    assert figures(unkept.results) == figures(kept.results)
    with pytest.raises(InputError, match="keep_scores = true"):
        unkept.scores("a")
    scores, entry = evalframe.open_run(kept.folder).scores("a"), kept.figures("a")
    assert list(scores.indexes["trial"]) == [trial[:2] for trial in protocol.trials]
    np.testing.assert_allclose(scores, as_list(protocol, systems).scores("a"), atol=1e-4)
    plain = evalframe.evaluate(scores.values, scores.target.values)
    assert (entry["eer"], entry["min_dcf"], entry["cllr"]) == (plain.eer, plain.min_dcf, None)
    exported = evalframe.export(kept, system="a", format="kaldi", out=tmp_path / "scores.txt")
    assert pl.read_csv(exported, separator=" ", has_header=False)[:, 2].cast(pl.Float32).to_list() == list(
        scores.values
    )


def test_utterances_meet_each_other_but_not_themselves(protocol):
    experiment = protocol.experiment({"a": COSINE})
    utts = [utt for utt, _ in protocol.background]
    experiment["protocol"] = {"trials": "all", "tests": experiment["protocol"]["background"]}
    entry = evalframe.run(experiment, out=protocol.folder / "out", progress=False).figures("a")
    unit = (vectors := protocol.matrix(utts)) / np.linalg.norm(vectors, axis=1, keepdims=True)
    model, test = np.nonzero(~np.eye(len(utts), dtype=bool))
    scores, is_target = (unit @ unit.T)[model, test], model // 4 == test // 4
    assert (entry["trials"], entry["targets"], entry["dropped"]) == (160 * 159, 160 * 3, 160)
    assert entry["eer"] == pytest.approx(evalframe.evaluate(scores, is_target).eer, abs=1e-4)
    assert entry["eer_per_test"] == pytest.approx(oracles.mean_eer(scores, is_target, test)[0])
    assert evalframe.check(experiment).sets[0] | {"set": 0} == {
        "set": 0, "models": 160, "tests": 160, "trials": 160 * 159, "targets": 480, "dropped": 160
    }  # fmt: skip


def test_intervals_calibration_and_splits_need_no_stored_scores(tmp_path):
    protocol = VectorProtocol(tmp_path, models=30)
    for name in ("background", "cohort"):
        write_table(
            tmp_path / f"{name}-meta.tsv",
            "utt gender",
            [(utt, "mf"[int(who[1:]) % 2]) for utt, who in getattr(protocol, name)],
        )
    meta = [str(tmp_path / f"{name}.tsv") for name in ("tests", "enroll", "background-meta", "cohort-meta")]
    own = {"model": {"kind": "rounded-product", "scale": 300}}
    systems = {"a": own, "b": own | {"norm": "t", "transforms": ["center"], "split": "gender"}}
    fusions = {"llr": {"kind": "logistic", "systems": ["a", "b"], "folds": 3}}
    settings = {"ci": True, "draws": 100, "cllr": True, "meta": meta}
    counted, ranked = (one(protocol, systems, settings, fusions=fusions).results for one in (full, as_list))
    for found, expected in zip(counted["systems"], ranked["systems"], strict=True):
        assert [one["name"] for one in found["conditions"]] == ["model_gender = f", "model_gender = m"]
        for key in ("eer", "cllr", "eer_per_model"):
            assert found[key] == pytest.approx(expected[key], rel=1e-5)
        assert found["ci"]["eer"] == pytest.approx(expected["ci"]["eer"], rel=1e-5)


def test_the_figures_do_not_depend_on_the_workers(tmp_path, small_pieces):
    protocol = VectorProtocol(tmp_path, models=520, tests_each=1, background=1)
    systems = {"a": COSINE | {"norm": "s"}}
    one, two = (full(protocol, systems, out=str(count), options={"workers": count}) for count in (1, 2))
    assert figures(one.results) == figures(two.results)


def test_unusable_utterances_are_dropped_and_counted(protocol):
    protocol.vectors["e0001-4"] *= 0
    settings = {"where": "model_gender = test_gender"}
    with pytest.raises(InputError, match="e0001-4: its vector is all zeros"):
        full(protocol, {"a": COSINE}, settings)
    entry = full(protocol, {"a": COSINE}, settings, drop_unusable=True).figures("a")
    assert (entry["trials"], entry["targets"], entry["dropped"]) == (8 * 16 - 4, 31, 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tests": None}, "needs tests"),
        ({"by": "label"}, "by label"),
        ({"by": "accent"}, "no column 'accent'"),
        ({"where": "model_gender != test_gender"}, "no target trials"),
        ({"where": "test_room = 'z'"}, "selects no trial"),
    ],
)
def test_bad_settings_are_named(protocol, settings, message):
    with pytest.raises(InputError, match=message):
        full(protocol, {"a": COSINE}, settings)


def test_a_test_or_model_of_no_known_speaker_is_named(protocol):
    write_table(protocol.folder / "bare.tsv", "utt", [("e0000-3",), ("e0001-3",)])
    with pytest.raises(InputError, match="none is known for 2 tests: e0000-3"):
        full(protocol, {"a": COSINE}, {"tests": str(protocol.folder / "bare.tsv")})
    protocol.enroll += [("mixed", "e0000-3"), ("mixed", "e0001-3")]
    with pytest.raises(InputError, match="several speakers: mixed"):
        full(protocol, {"a": COSINE})


def test_only_a_spk2utt_may_leave_a_speaker_to_the_models_name(protocol):
    protocol.trials = [one for one in protocol.trials if one[1] >= "e0001"]
    expected = full(protocol, {"a": COSINE}).figures("a")["eer"]
    enroll = protocol.folder / "other"
    enroll.write_text(
        "".join(f"{name} {name}-0 {name}-1{f' {name}-2' * (int(name[1:]) % 2)}\n" for name in dict(protocol.enroll))
    )
    assert full(protocol, {"a": COSINE}, {"enroll": str(enroll)}).figures("a")["eer"] == expected
    write_table(enroll, "model utt", protocol.enroll)
    with pytest.raises(InputError, match="none is known for 1 model: e0000"):
        full(protocol, {"a": COSINE}, {"enroll": str(enroll)})


def counts_with(protocol, enroll, tests, **settings):
    """Trials, targets and dropped pairs for two lists given as text."""
    experiment = protocol.experiment({"a": COSINE})
    for name, lines in (("enroll", enroll), ("tests", tests)):
        (protocol.folder / name).write_text("\n".join(lines) + "\n")
        experiment["protocol"][name] = protocol.folder / name
    experiment["protocol"] |= {"trials": "all", **settings}
    return tuple(evalframe.check(experiment).sets[0][key] for key in ("trials", "targets", "dropped"))


UTTS = [(f"b{speaker}-{take}", f"b{speaker}") for speaker in range(3) for take in range(4)]


@pytest.mark.parametrize(("spelling", "ids"), [("{}", "exact"), ("{}.sph:A", "exact"), ("{}.wav", "loose")])
@pytest.mark.parametrize("header", [["utt speaker"], []])
def test_labels_and_own_recordings_do_not_depend_on_how_the_lists_are_written(protocol, spelling, ids, header):
    enroll = [
        f"{speaker}{suffix} {spelling.format(f'{speaker}-{take}')}"
        for speaker in ("b0", "b1")
        for take, suffix in enumerate(["", "_b"])
    ]
    assert counts_with(protocol, enroll, [*header, *map(" ".join, UTTS)], ids=ids) == (44, 12, 4)


def test_speakers_in_another_letter_case_and_a_recording_listed_twice_are_not_guessed_at(protocol):
    enroll, tests = ["model utt speaker", "m b0-0 B0"], list(map(" ".join, UTTS))
    with pytest.raises(InputError, match="differ only in letter case: B0, b0"):
        counts_with(protocol, enroll, tests)
    assert counts_with(protocol, enroll, tests, ids="loose") == (11, 3, 1)
    with pytest.raises(InputError, match="the same recording"):
        counts_with(protocol, ["b0 b0-0"], [*tests, "b1-1:a b1"])


def test_a_systems_own_enrolment_keeps_the_protocols_speakers(protocol):
    write_table(
        own := protocol.folder / "own.tsv", "model utt", [(model, "e0000-3") for model in dict(protocol.enroll)]
    )
    with pytest.raises(InputError, match="another speaker than the protocol's: e0001"):
        full(protocol, {"a": COSINE | {"enroll": own}})


@pytest.mark.parametrize(
    "system",
    [
        {"model": {"kind": "plda", "average": "before"}, "norm": {"kind": "as", "top": 5}},
        {"model": "cosine", "transforms": ["center"], "norm": "zt", "split": "gender"},
    ],
)
def test_speakers_in_another_order_than_the_ids_keep_every_score_on_its_trial(tmp_path, small_pieces, system):
    protocol = VectorProtocol(tmp_path, models=1100, tests_each=1, density=0.002)
    protocol.trials = [(*one[:3], "mf"[int(one[0][1:]) % 2]) for one in protocol.trials if one[1] < "e0540"]
    experiment, tests = protocol.experiment({"a": system}), sorted({trial[1] for trial in protocol.trials})

    def described(utt):
        return utt, (speaker := utt.split("-")[0])[::-1], "mf"[int(speaker[1:]) % 2]

    write_table(
        tmp_path / "enroll.tsv", "model utt speaker gender", [(name, *described(utt)) for name, utt in protocol.enroll]
    )
    for name, utts in (("tests", tests), ("background", dict(protocol.background)), ("cohort", dict(protocol.cohort))):
        write_table(tmp_path / f"{name}.tsv", "utt speaker gender", map(described, utts))
    listed = evalframe.run(experiment, out=tmp_path / "list", report=False, progress=False).scores("a")
    experiment["protocol"] |= {"trials": "all", "tests": tmp_path / "tests.tsv", "keep_scores": True}
    found = evalframe.run(experiment, out=tmp_path / "all", report=False, progress=False).scores("a")
    found = found[found.indexes["trial"].get_indexer(listed.indexes["trial"])]
    np.testing.assert_allclose(found.values, listed.values, atol=1e-3)
    np.testing.assert_array_equal(found.target.values, listed.target.values)


def test_too_many_common_hard_trials_are_all_counted_and_not_all_listed(tmp_path, small_pieces, monkeypatch):
    protocol = VectorProtocol(tmp_path, models=520, tests_each=1, background=1)
    systems = {"a": COSINE, "b": COSINE | {"norm": "t"}}
    whole = full(protocol, systems).results["hard"]
    monkeypatch.setattr("evalframe.engine.figures.study.MOST_LISTED_OF_A_MATRIX", 50)
    run = full(protocol, systems)
    assert run.results["hard"] == whole
    assert len((run.folder / "common-hard-trials.tsv").read_text().splitlines()) == 51
    assert "Only the first 50 common hard trials" in run.results["warnings"][-1]
    studied = full(protocol, systems, {"hard": True})
    assert len((studied.folder / "common-hard-trials.tsv").read_text().splitlines()) == whole[0]["common"] + 1
