"""Whole runs on simulated vectors, against LIBSVM and plain NumPy."""

import random

import numpy as np
import pytest
import xarray

import evalframe
from evalframe.engine.lists import trials
from evalframe.engine.systems import enrolment, pools
from tests import oracles
from tests.protocols import VectorProtocol, figures, write_table

EXACT = {"kind": "svc", "tolerance": 1e-7}
TWO_SYSTEMS = {"a": {"norm": "zt"}, "b": {"model": "epsilon-svr", "transforms": [{"kind": "nap", "rank": 3}]}}
FUSED = {"sum": {"kind": "sum", "systems": ["a", "b"]}}


def svc_scores(protocol, targets, tests, without=None, options="-t 0"):
    negatives = protocol.matrix(utt for utt, speaker in protocol.background if speaker != without)
    return oracles.libsvm_scores(f"-c 10 {options}", targets, negatives, protocol.matrix(tests))


def standardized(scores, cohort_scores, axis):
    return (scores - np.nanmean(cohort_scores, axis, keepdims=True)) / np.nanstd(cohort_scores, axis, keepdims=True)


def test_z_t_and_zt_norm_match_their_definitions(protocol):
    protocol.cohort += protocol.background[:2]  # a cohort speaker who is in the background too
    run = protocol.run({kind: {"model": EXACT, "norm": kind} for kind in ("z", "t", "zt")})
    matrices = {kind: run.scores(kind).unstack() for kind in ("z", "t", "zt")}
    models, tests = matrices["z"].model.values, matrices["z"].test.values
    cohort, speakers = map(np.array, zip(*protocol.cohort, strict=True))
    raw, on_cohort = (
        np.array([svc_scores(protocol, protocol.enrolment_of(model), utts) for model in models])
        for utts in (tests, cohort)
    )
    by_cohort, within_cohort = (
        np.array([svc_scores(protocol, protocol.matrix([utt]), utts, speaker) for utt, speaker in protocol.cohort])
        for utts in (tests, cohort)
    )
    within_cohort[speakers[:, None] == speakers] = np.nan
    z_norm = standardized(raw, on_cohort, 1)
    np.testing.assert_allclose(matrices["z"], z_norm, atol=1e-4)
    np.testing.assert_allclose(matrices["t"], standardized(raw, by_cohort, 0), atol=1e-4)
    np.testing.assert_allclose(
        matrices["zt"], standardized(z_norm, standardized(by_cohort, within_cohort, 1), 0), atol=1e-4
    )


def test_z_norm_keeps_the_eer_per_model_and_t_norm_the_eer_per_test(protocol):
    run = protocol.run({"raw": {}, "z": {"norm": "z"}, "t": {"norm": {"kind": "t", "cohort_by": "speaker"}}})
    raw, z, t = run.results["systems"]
    assert raw["eer_per_model"] == z["eer_per_model"] != t["eer_per_model"]
    assert raw["eer_per_test"] == t["eer_per_test"] != z["eer_per_test"]


@pytest.mark.parametrize(("density", "kernel"), [(0.01, "linear"), (0.06, "linear"), (0.01, "rbf")])
def test_lists_of_many_tiles_and_blocks_dense_or_sparse(tmp_path, monkeypatch, density, kernel):
    monkeypatch.setattr(trials, "BLOCK_TRIALS", (3000, 3000))
    monkeypatch.setattr(pools, "BLOCK_ROWS", 100)
    monkeypatch.setattr(enrolment, "GRAM_TILE_ROWS", 15)
    protocol = VectorProtocol(tmp_path, models=530, tests_each=1, background=10, cohort=260, density=density)
    model = EXACT | {"kernel": kernel}
    run = protocol.run(
        {"raw": {"model": model}, "z": {"model": model, "norm": "z"}, "t": {"model": model, "norm": "t"}}
    )
    raw, options = run.scores("raw"), "-t 0" if kernel == "linear" else "-t 2"
    assert list(raw.indexes["trial"]) == [trial[:2] for trial in protocol.trials]
    for name in ("e0000", "e0511", "e0512", "e0529"):
        own, targets = raw.sel(model=name), protocol.enrolment_of(name)
        np.testing.assert_allclose(own, svc_scores(protocol, targets, own.test.values, options=options), atol=1e-4)
        on_cohort = svc_scores(protocol, targets, dict(protocol.cohort), options=options)
        np.testing.assert_allclose(run.scores("z").sel(model=name), standardized(own.values, on_cohort, 0), atol=1e-3)
    by_cohort = [
        svc_scores(protocol, protocol.matrix([utt]), ["e0529-3"], options=options)[0] for utt, _ in protocol.cohort
    ]
    expected = standardized(raw.sel(test="e0529-3").values, by_cohort, 0)
    np.testing.assert_allclose(run.scores("t").sel(test="e0529-3"), expected, atol=1e-3)

    is_target, entry = raw.target.values, run.figures("raw")
    assert entry["eer"] == evalframe.evaluate(raw.values, is_target).eer
    codes = raw.indexes["trial"].codes
    assert entry["eer_per_model"] == pytest.approx(oracles.mean_eer(raw.values, is_target, codes[0])[0])
    assert entry["eer_per_test"] == pytest.approx(oracles.mean_eer(raw.values, is_target, codes[1])[0])
    wrong = [
        np.where(is_target, run.scores(one["name"]) < one["threshold"], run.scores(one["name"]) > one["threshold"])
        for one in run.results["systems"]
    ]
    listed = [line.split("\t")[:2] for line in (run.folder / "common-hard-trials.tsv").read_text().splitlines()[1:]]
    assert listed == [list(pair) for pair in raw.indexes["trial"][np.all(wrong, axis=0)]]
    assert run.results["hard"][0]["per_system"] == [one.sum() for one in wrong]


def test_a_background_too_large_for_a_gram_matrix_gives_the_same_scores(protocol, monkeypatch):
    with_gram = protocol.run({"svm": {"model": EXACT}})
    monkeypatch.setattr(enrolment, "MAX_GRAM_ROWS", 100)
    without = protocol.run({"svm": {"model": EXACT}}, out="without")
    assert "gram" not in without.figures("svm")["cpu_seconds"]
    np.testing.assert_allclose(without.scores("svm"), with_gram.scores("svm"), atol=1e-4)


def test_nothing_depends_on_workers_memory_or_row_order(protocol):
    first = protocol.run(TWO_SYSTEMS, fusions=FUSED, options={"workers": 1})
    for rows in (protocol.trials, protocol.enroll, protocol.background, protocol.cohort):
        random.Random(0).shuffle(rows)
    protocol.vectors = dict(reversed(protocol.vectors.items()))
    second = protocol.run(TWO_SYSTEMS, fusions=FUSED, out="second", options={"workers": 3, "memory": "300MB"})
    assert figures(first.results) == figures(second.results)
    xarray.testing.assert_equal(first.scores("sum").unstack(), second.scores("sum").unstack())
    np.testing.assert_array_equal(first.scores("sum"), first.scores("a") + first.scores("b"))


def test_sets_share_their_work_and_a_trial_has_one_score(protocol):
    write_table(protocol.folder / "few.tsv", "utt speaker", protocol.background[:40])
    sets = {
        "women": {"where": "gender = 'f'", "cost": "sre10"},
        "few": {"background": str(protocol.folder / "few.tsv")},
    }
    run = protocol.run(TWO_SYSTEMS, sets=sets)
    assert [(one["set"], one["name"]) for one in run.results["systems"]] == [
        (s, n) for s in (None, *sets) for n in "ab"
    ]
    assert [one["set"] for one in run.results["hard"]] == [None, *sets]
    women = run.scores("a", "women")
    np.testing.assert_array_equal(women, run.scores("a").values[[trial[3] == "f" for trial in protocol.trials]])
    assert run.figures("a", "women")["min_dcf"] == evalframe.evaluate(women, women.target, cost="sre10").min_dcf
    assert len(run.vectors("a", "background", "few")) == 40
    dataset = run.to_xarray()
    assert dataset.eer.sel(system="b", set="few") == run.figures("b", "few")["eer"] != run.figures("b")["eer"]
    assert list(dataset.set.values) == ["", "women", "few"]


def test_transforms_apply_in_order_each_from_its_own_list(protocol):
    steps = [{"kind": "minmax"}, {"kind": "nap", "rank": 2, "train": str(protocol.folder / "cohort.tsv")}]
    stored = protocol.run({"svm": {"transforms": steps}}).vectors("svm", "test")
    background = protocol.matrix(dict(protocol.background))

    def scaled(utts):
        return 2 * (protocol.matrix(utts) - background.min(axis=0)) / np.ptp(background, axis=0) - 1

    cohort = scaled(dict(protocol.cohort))
    nuisance = np.linalg.svd(cohort[::2] - cohort[1::2])[2][:2]
    tests = scaled(stored.utt.values)
    np.testing.assert_allclose(stored, tests - tests @ nuisance.T @ nuisance, atol=1e-5)


def test_without_enrolment_or_labels_a_model_is_an_utterance_and_there_are_only_scores(protocol):
    experiment = protocol.experiment({"svm": {"model": EXACT}})
    del experiment["protocol"]["enroll"]
    (protocol.folder / "trials.tsv").write_text("e0001-0 e0001-4\ne0001-0 e0002-4\n")
    run = evalframe.run(experiment, out=protocol.folder / "out", progress=False)
    expected = svc_scores(protocol, protocol.matrix(["e0001-0"]), ["e0001-4", "e0002-4"])
    np.testing.assert_allclose(run.scores("svm"), expected, atol=1e-4)
    assert (run.figures("svm")["eer"], run.figures("svm")["trials"]) == (None, 2)
    assert "without labels" in repr(run)


def test_leaks_between_evaluation_and_training_are_reported(protocol):
    protocol.cohort.append(("e0001-5", "someone"))
    protocol.background[0] = (protocol.background[0][0], "e0003")
    protocol.trials.append(("e0002", "e0002-0", "target", "m"))
    warnings = "\n".join(evalframe.check(protocol.experiment({"svm": {"norm": "t"}})).warnings)
    assert "cohort list holds 1 evaluation utterance, which biases the result: e0001-5" in warnings
    assert "background list holds 1 evaluation speaker, which biases the result: e0003" in warnings
    assert "own enrolment utterance: e0002 e0002-0" in warnings
