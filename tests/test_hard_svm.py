"""The SVM on scores, against scikit-learn. Scores are simulated, except in the last test."""

import json
import pickle
from dataclasses import asdict

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from evalframe.metrics.hard_svm import Separator, train_svm
from tests.test_metrics import column

pytestmark = pytest.mark.filterwarnings("error")

KINDS = ("plain", "separable", "redundant", "rounded", "binary", "floored", "offset", "useless", "many")


def simulated(kind, trials, targets):
    random = np.random.default_rng(trials + targets)
    is_target = random.permutation(trials) < targets
    scores = 0.6 * random.normal(size=(48 if kind == "many" else 5, trials)) + 0.8 * random.normal(size=trials)
    scores += {"separable": 12, "useless": 0}.get(kind, 2.5) * is_target
    if kind == "redundant":
        scores[1:] = scores[0], np.full(trials, 0.1), -scores[0], scores[0] + 1e-6 * scores[4]
    if kind == "floored":
        scores[[0, 0, 3], random.integers(trials, size=3)] = -1e10
    changed = {"rounded": scores[:2].round(), "binary": 1.0 * (scores > 1), "offset": scores + 1e9}
    return changed.get(kind, scores), is_target


def chosen(svm, scores, is_target, select="misclassified"):
    return svm.selected(svm.margins(scores, is_target), select)


def trained(scores, is_target, C=1.0, balanced=True, tolerance=1e-6, cuts=()):
    def reduce(of_block, merge):
        of_block, merge = pickle.loads(pickle.dumps((of_block, merge)))
        parts = map(slice, [0, *cuts], [*cuts, None], strict=True)
        results = [of_block([own[part] for own in scores], is_target[part], at) for at, part in enumerate(parts)]
        while len(results) > 1:
            results = [*map(merge, results[::2], results[1::2], strict=False), *results[len(results) // 2 * 2 :]]
        calls.append(1)
        return results[0]

    calls = []
    svm = train_svm(reduce, tuple(np.bincount(is_target).tolist()), C, balanced, tolerance)
    assert svm.passes == len(calls)
    return svm


def margins_and_objective(standard, is_target, weights, bias, C, balanced):
    margins = np.where(is_target, 1, -1) * (standard @ weights + bias)
    costs = len(is_target) / (2 * np.bincount(is_target))[is_target.astype(int)] if balanced else 1
    return margins, np.dot(weights, weights) / 2 + C * np.sum(costs * np.maximum(1 - margins, 0))


def hold_little(monkeypatch, held):
    """So that a short list is treated as a long one."""
    for name in ("hard_svm.SAMPLE", "hard_svm.HELD", "hard_svm_hinge.HELD"):
        monkeypatch.setattr(f"evalframe.metrics.{name}", held)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("targets", "balanced"), [(300, False), (30, True), (30, False), (1, True)])
@pytest.mark.parametrize(("C", "in_passes"), [(1e-4, False), (1, False), (1, True)])
def test_the_solution_is_that_of_scikit_learn(monkeypatch, kind, targets, balanced, C, in_passes):
    if in_passes:
        hold_little(monkeypatch, 128)
    scores, is_target = simulated(kind, 600, targets)
    standard = StandardScaler().fit_transform(scores.T)
    peer = SVC(kernel="linear", C=C, class_weight="balanced" if balanced else None, tol=1e-5).fit(standard, is_target)
    svm = trained(scores, is_target, C, balanced, 1e-9, cuts=[0, 1, 250, 250])
    _, own = margins_and_objective(standard, is_target, svm.weights, svm.bias, C, balanced)
    margins, theirs = margins_and_objective(standard, is_target, peer.coef_[0], peer.intercept_[0], C, balanced)
    assert (svm.passes > 1) == in_passes
    assert svm.gap <= 1e-9
    assert svm.objective == pytest.approx(own, rel=1e-5 if kind == "offset" else 1e-9)
    assert svm.objective <= theirs * (1 + 1e-7)
    wrong = chosen(svm, scores, is_target) != (peer.predict(standard) != is_target)
    if balanced and C < 1:  # a range of biases is equally good, and rounding can send scikit-learn to one of its ends
        assert svm.weights == pytest.approx(peer.coef_[0], abs=1e-4)
    else:
        assert not wrong[np.abs(margins) > 1e-3].any()
    other = chosen(svm, scores, is_target, "support") != np.isin(np.arange(600), peer.support_)
    assert not other[np.abs(margins - 1) > 1e-3].any()


def test_the_support_vectors_on_the_margin_are_found():
    scores, is_target = simulated("plain", 1000, 400)
    peer = SVC(kernel="linear", class_weight="balanced", tol=1e-7).fit(
        StandardScaler().fit_transform(scores.T), is_target
    )
    assert np.flatnonzero(chosen(trained(scores, is_target), scores, is_target, "support")).tolist() == sorted(
        peer.support_
    )


@pytest.mark.parametrize("kind", KINDS[:-1])
@pytest.mark.parametrize(
    ("targets", "balanced", "C"),
    [(50_000, True, 1e4), (500, True, 1), (500, False, 1e-4), (10, True, 1e4), (10, False, 1)],
)
def test_a_long_list_takes_few_passes_and_its_gap_is_true(monkeypatch, kind, targets, balanced, C):
    scores, is_target = simulated(kind, 100_000, targets)
    svm = trained(scores, is_target, C, balanced, cuts=[30_000])
    hold_little(monkeypatch, 1024)
    other = trained(scores, is_target, C, balanced)
    assert svm.passes <= 12
    assert max(svm.gap, other.gap) <= 1e-6
    assert svm.objective == pytest.approx(other.objective, rel=max(svm.gap, other.gap, 1e-7))


def test_blocks_hardly_matter_even_if_empty_or_of_one_class():
    scores, is_target = simulated("plain", 200_000, 20_000)
    order = is_target.argsort()
    scores, is_target = [scores[0, order].astype(np.float32), *scores[1:, order]], is_target[order]
    for array in (*scores, is_target):
        array.flags.writeable = False
    whole, cut = (trained(scores, is_target, cuts=cuts) for cuts in ([], [0, 0, 7, *range(9000, 200_001, 1000)]))
    assert cut.means == pytest.approx([own.mean(dtype=float) for own in scores], rel=1e-12)
    assert cut.deviations == pytest.approx([own.std(dtype=float) for own in scores], rel=1e-12)
    assert cut.weights == pytest.approx(whole.weights, abs=1e-6)
    assert np.array_equal(chosen(cut, scores, is_target), chosen(whole, scores, is_target))


def test_labels_drawn_from_a_plain_seed_do_not_steer_the_sample():
    random = np.random.default_rng(0)
    is_target = random.random(50_000) < 0.5
    assert trained(random.normal(size=(2, 50_000)) + 2 * is_target, is_target).gap <= 1e-6


def test_a_trial_on_the_boundary_is_judged_alike_in_any_block():
    scores, is_target = simulated("many", 9000, 4000)
    weights = np.random.default_rng(0).normal(size=48)
    scores -= np.outer(weights, weights @ scores) / (weights @ weights)  # only rounding is left to decide
    svm = Separator([0.0] * 48, [1.0] * 48, weights.tolist(), 0.0, 0.0, 0.0, 0.0, 1)
    parts = [chosen(svm, scores[:, at : at + 37], is_target[at : at + 37]) for at in range(0, 9100, 37)]
    assert np.array_equal(np.concatenate(parts), chosen(svm, scores, is_target))


def test_constant_systems_and_huge_scores_leave_plain_finite_numbers():
    scores, is_target = simulated("redundant", 500, 100)
    scores[1, 7] = -1e300
    svm = trained(scores, is_target, cuts=[3, 100])
    assert (svm.means[2], svm.deviations[2], round(svm.weights[2], 12)) == (0.1, 1, 0)
    assert Separator(**json.loads(json.dumps(asdict(svm), allow_nan=False))) == svm


@pytest.mark.parametrize("kind", ["plain", "separable", "binary"])
@pytest.mark.parametrize("held", [128, 2000])
def test_a_tolerance_out_of_reach_gives_the_best_point(monkeypatch, kind, held):
    hold_little(monkeypatch, held)
    assert trained(*simulated(kind, 2000, 500), C=100, tolerance=1e-30).gap < 1e-8


def test_the_gap_is_true_when_the_passes_run_out(monkeypatch):
    scores, is_target = simulated("plain", 50_000, 20_000)
    best = trained(scores, is_target)
    monkeypatch.setattr("evalframe.metrics.hard_svm.MAX_PASSES", 2)
    svm = trained(scores, is_target)
    assert svm.passes == 2
    assert svm.objective * (1 - svm.gap) <= best.objective < svm.objective


def test_three_real_voxceleb_systems(real_data):
    folder = real_data / "lists/voxceleb1-o-three-systems"
    is_target = column(folder / "voxceleb1_trials_sv.gz", 2) == "target"
    scores = [column(folder / f"{name}_scores.gz", 2).astype(float) for name in ("cosine", "lda", "plda")]
    svm = trained(scores, is_target)
    assert svm.gap <= 1e-6
    assert np.count_nonzero(chosen(svm, scores, is_target)) == 2114  # as SVC with tol=1e-6; its default adds one
