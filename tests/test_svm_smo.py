import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from evalframe.models import smo, smo_loops
from evalframe.models.background import Background
from evalframe.models.svm import EpsilonSvr, NuSvr, Svc
from evalframe.models.working_set import Problem, solve
from evalframe.support.threads import one_thread
from tests.oracles import libsvm_scores
from tests.protocols import as_targets
from tests.test_svm import enrolled, scored, simulate


@pytest.fixture
def no_fallback(monkeypatch):
    for kind in (EpsilonSvr, NuSvr, Svc):
        monkeypatch.setattr(kind, "fit", lambda *_: pytest.fail("LIBSVM was called"))


@pytest.mark.parametrize(("dimension", "cost"), [(12, 0.001), (12, 0.05), (500, 0.001), (500, 10)])
@pytest.mark.parametrize("epsilon", [0, 0.01, 0.1, 0.8])
def test_epsilon_svr_matches_libsvm(epsilon, cost, dimension, no_fallback):
    background, targets, tests = simulate(200, dimension, (1, 5))
    scores = scored(EpsilonSvr(C=cost, epsilon=epsilon, tolerance=1e-7), targets, background, tests)
    expected = [libsvm_scores(f"-t 0 -s 3 -c {cost} -p {epsilon}", one, background, tests) for one in targets]
    np.testing.assert_allclose(scores, expected, atol=2e-5)


@pytest.mark.parametrize(("dimension", "cost"), [(12, 0.001), (12, 0.05), (12, 10), (500, 0.001), (500, 10)])
def test_svc_matches_libsvm(cost, dimension, no_fallback):
    background, targets, tests = simulate(200, dimension, (1, 5))
    scores = scored(Svc(C=cost, target_weight=3, tolerance=1e-7), targets, background, tests)
    expected = [libsvm_scores(f"-t 0 -s 0 -c {cost} -w1 3", one, background, tests) for one in targets]
    np.testing.assert_allclose(scores, expected, atol=2e-5)


def test_a_vector_far_on_its_own_side_does_not_move_a_classifier():
    background, (target,), tests = simulate(50, 12, (1,))
    expected = scored(svc := Svc(tolerance=1e-6), [target], background, tests)
    far = np.vstack([background, 1e5 * (background.mean(axis=0) - target)]).astype("f4")
    assert scored(svc, [target], background, far[-1:]).item() < -1e4
    np.testing.assert_allclose(scored(svc, [target], far, tests), expected, atol=1e-4)


def hard_problem(seed):
    """Any rank, scale and offset, with duplicates, a zero vector and rows that are left out."""
    random = np.random.default_rng(seed)
    rows, own, dimension = random.choice([2, 40, 300]), random.choice([1, 2, 7, 50]), random.choice([1, 6, 40, 400])
    scale = 10 ** random.uniform(-4, 4)
    vectors = random.normal(random.choice([0, 3]), 1, (rows + own, dimension)) * random.lognormal(0, 1, dimension)
    vectors[random.integers(len(vectors), size=rows // 8)] = vectors[random.integers(len(vectors), size=rows // 8)]
    vectors[0] *= seed % 2
    vectors = (vectors * scale / np.sqrt(dimension)).astype("f4")
    negatives = np.r_[True, random.random(rows - 1) < 0.9]
    low, gap = random.choice([-1, 0, 50]), random.choice([1, 2, 1000])
    svm = EpsilonSvr(
        C=gap * 10 ** random.uniform(-3, 0) / (float(vectors.var(axis=0).sum()) or 1),
        epsilon=gap * random.choice([0, 0.005, 0.05, 0.4]),
        target_label=low + gap,
        background_label=low,
        target_weight=random.choice([1, 5]),
        background_weight=random.choice([1, 0.1]),
        tolerance=gap * random.choice([1e-4, 1e-5]),
    )
    return svm, vectors[:rows], vectors[rows:], negatives


@pytest.mark.parametrize("seed", range(80))
def test_a_solution_meets_libsvms_stopping_condition_and_bias_rule(seed, no_fallback):
    svm, vectors, own, negatives = hard_problem(seed)
    gram = vectors @ vectors.T
    problem = Problem("m", own, own @ vectors.T, negatives)
    solve(svm, [problem], Background(lambda: vectors, lambda: gram))

    kept, sizes = np.r_[negatives, np.ones(len(own), bool)], [negatives.sum(), len(own)]
    assert kept[problem.support].all()
    signed = np.r_[np.zeros(len(vectors)), problem.own_coefficients]
    signed[problem.support] = problem.coefficients
    kernel = np.block([[gram, problem.products.T], [problem.products, problem.own_products.astype("f4")]])
    values, signed = kernel.astype(float) @ signed, signed[kept]
    errors = np.repeat([svm.background_label, svm.target_label], sizes) - values[kept]
    costs = np.tile(svm.C * np.repeat([svm.background_weight, svm.target_weight], sizes), 2)

    # LIBSVM's own form: two multipliers a vector, of the signs y, and -y × the gradient.
    alpha, y = np.maximum(np.r_[signed, -signed], 0), np.repeat([1, -1], len(signed))
    descent = np.r_[errors - svm.epsilon, errors + svm.epsilon]
    assert (alpha <= costs).all()
    assert abs(signed.sum()) <= 1e-10 * alpha.sum()
    may_rise, may_fall = np.where(y > 0, alpha < costs, alpha > 0), np.where(y > 0, alpha > 0, alpha < costs)
    highest, lowest, free = descent[may_rise].max(), descent[may_fall].min(), may_rise & may_fall
    assert highest - lowest < svm.tolerance
    bias = descent[free].mean() if free.any() else (highest + lowest) / 2
    assert problem.bias == pytest.approx(bias, abs=svm.tolerance / 1000)
    np.testing.assert_allclose(np.r_[problem.values, problem.own_values], values + bias, atol=svm.tolerance / 100)


def test_two_coefficients_that_reach_their_bounds_in_one_step_leave_the_bias_midway(no_fallback):
    seed = 1181  # a rare case in which rounding leaves one short here, and not in LIBSVM too
    random = np.random.default_rng(seed)
    own, cost, epsilon = random.integers(1, 6), 10 ** random.uniform(-2.5, 0.3), random.choice([0.3, 0.5, 0.9])
    background, targets, tests = simulate(40, random.choice([2, 8, 30]), (own,), seed)
    scores = scored(EpsilonSvr(C=cost, epsilon=epsilon, tolerance=1e-7), targets, background, tests)
    expected = libsvm_scores(f"-t 0 -s 3 -c {cost} -p {epsilon}", targets[0], background, tests)
    np.testing.assert_allclose(scores[0], expected, atol=3e-6)


def test_rows_that_are_left_out_act_as_if_absent(no_fallback):
    background, _, tests = simulate(300, 400)
    targets = replace(as_targets([background[5:8]]), excluded=np.c_[np.zeros(10, int), np.arange(10)])
    svm, shared = (
        EpsilonSvr(epsilon=0.01, tolerance=1e-7),
        Background(lambda: background, lambda: background @ background.T),
    )
    expected = libsvm_scores("-t 0 -s 3 -c 10 -p 0.01", background[5:8], background[10:], tests)
    for given in (targets, replace(targets, background_rows=np.arange(5, 8))):
        np.testing.assert_allclose(svm.score(svm.enroll(given, shared)[0], tests, shared)[0], expected, atol=2e-5)


def test_a_model_is_the_same_in_any_batch_and_thread(no_fallback):
    background, targets, _ = simulate(300, 1100, [1, 2, 5] * 4)
    svm = EpsilonSvr(epsilon=0.02)
    together = enrolled(svm, targets, background)[0]
    with ThreadPoolExecutor(3) as threads:
        alone = list(threads.map(lambda target: enrolled(svm, [target], background)[0], targets))
    for name, array in together.items():
        np.testing.assert_array_equal(np.concatenate([one[name] for one in alone]), array)


def test_probability_is_the_same_from_either_solver():
    background, targets, tests = simulate(200, 300, (5,))
    svm = EpsilonSvr(epsilon=0.05, probability=True, tolerance=1e-7)
    expected = scored(svm, targets, background, tests, with_gram=False)
    np.testing.assert_allclose(scored(svm, targets, background, tests), expected, rtol=1e-3)


@pytest.mark.parametrize(("nu", "has_width"), [(0.5, False), (1, False), (0.01, False), (0.002, True)])
def test_nu_svr_needs_libsvm_only_if_its_tube_has_width(nu, has_width, monkeypatch):
    background, (target,), tests = simulate(200, 500, (2,))
    fits, fit = [], NuSvr.fit
    monkeypatch.setattr(NuSvr, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    scores = scored(NuSvr(C=1, nu=nu, tolerance=1e-7), [target], background, tests)
    np.testing.assert_allclose(scores[0], libsvm_scores(f"-t 0 -s 4 -n {nu}", target, background, tests), atol=2e-5)
    assert bool(fits) == has_width


@pytest.mark.parametrize(
    "changes",
    [
        [(smo, "MAX_STEPS", 5), (smo, "FEWEST_STEPS", 5)],
        [(smo, "AIM", 1e4)],  # the loops claim to be done too soon
        [(smo_loops, "MOST_VECTORS", 200)],
    ],
)
def test_what_is_not_finished_goes_to_libsvm(changes, monkeypatch):
    background, targets, _ = simulate(200, 300)
    with monkeypatch.context() as patch:
        patch.setattr(EpsilonSvr, "tube", lambda *_: None)
        expected = enrolled(EpsilonSvr(), targets, background)[0]
    assert not np.array_equal(enrolled(EpsilonSvr(), targets, background)[0]["weights"], expected["weights"])
    for change in changes:
        monkeypatch.setattr(*change)
    np.testing.assert_equal(enrolled(EpsilonSvr(), targets, background)[0], expected)


def test_uncached_loops_for_a_plain_processor_give_the_same_bits(tmp_path):
    """numba is also left with nowhere to keep its cache, as on a read-only installation."""
    script = (
        "import sys, numpy as np; from evalframe.models.svm import EpsilonSvr; from evalframe.models import smo_loops; "
        "from tests.test_svm import enrolled, simulate; background, targets, _ = simulate(); "
        "from evalframe.support.threads import limit_threads; limit_threads(); "
        "np.save(sys.argv[1], enrolled(EpsilonSvr(), targets, background)[0]['weights']); "
        "assert smo_loops.descend.signatures and not smo_loops.descend.stats.cache_path"
    )
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    root = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", script, tmp_path / "w.npy"], check=True, cwd=root, env=os.environ | settings)
    background, targets, _ = simulate()
    with one_thread():  # as in a run: the Gram matrix's last bits depend on BLAS's threads
        expected = enrolled(EpsilonSvr(), targets, background)[0]["weights"]
    np.testing.assert_array_equal(np.load(tmp_path / "w.npy"), expected)
