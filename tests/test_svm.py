import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from evalframe import InputError
from evalframe.models import working_set
from evalframe.models.background import Background
from evalframe.models.svm import EpsilonSvr, NuSvc, NuSvr, OneClass, Svc
from tests.oracles import libsvm_scores
from tests.protocols import as_targets

KERNELS = [
    ({}, "-t 0"),
    ({"kernel": "rbf"}, "-t 2"),
    ({"kernel": "rbf", "gamma": 0.3}, "-t 2 -g 0.3"),
    ({"kernel": "polynomial", "degree": 2, "gamma": 0.2, "coef0": 1}, "-t 1 -d 2 -g 0.2 -r 1"),
    ({"kernel": "sigmoid", "gamma": 0.01, "coef0": -0.1}, "-t 3 -g 0.01 -r -0.1"),
]
KINDS = [
    (Svc, {"C": 10}, "-s 0 -c 10"),
    (Svc, {"C": 0.5, "target_weight": 8, "background_weight": 0.1}, "-s 0 -c 0.5 -w1 8 -w-1 0.1"),
    (NuSvc, {"nu": 0.003}, "-s 1 -n 0.003"),
    (EpsilonSvr, {"C": 3, "epsilon": 0.2}, "-s 3 -c 3 -p 0.2"),
    (NuSvr, {"C": 1, "nu": 0.005}, "-s 4 -c 1 -n 0.005"),
]


def simulate(rows=600, dimension=60, sizes=(1, 3), seed=0):
    random = np.random.default_rng(seed)
    background = (random.normal(0.3, 1, (rows, dimension)) / 3).astype("f4")
    targets = [
        ((random.normal(0.3, 1, dimension) + random.normal(0, 0.7, (size, dimension))) / 3).astype("f4")
        for size in sizes
    ]
    return background, targets, np.r_[(random.normal(0.3, 1, (30, dimension)) / 3).astype("f4"), *targets]


def enrolled(svm, targets, background, with_gram=True):
    shared = Background(lambda: background, (lambda: background @ background.T) if with_gram else None)
    per_model, other = svm.enroll(as_targets(targets), shared)
    return per_model | other, shared


def scored(svm, targets, background, tests, with_gram=True):
    models, shared = enrolled(svm, targets, background, with_gram)
    return svm.score(models, tests, shared)


@pytest.mark.parametrize("with_gram", [True, False])
@pytest.mark.parametrize(("kernel", "kernel_options"), KERNELS)
@pytest.mark.parametrize(("kind", "settings", "options"), KINDS)
def test_each_kind_and_kernel_matches_libsvm(kind, settings, options, kernel, kernel_options, with_gram):
    background, targets, tests = simulate()
    scores = scored(kind(**settings, **kernel, tolerance=1e-7), targets, background, tests, with_gram)
    expected = [libsvm_scores(f"{options} {kernel_options}", one, background, tests) for one in targets]
    np.testing.assert_allclose(scores, expected, atol=3e-4)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("svm", "options"),
    [
        (Svc(C=0.01, tolerance=1e-7), "-s 0 -c 0.01"),
        (EpsilonSvr(C=0.003, epsilon=0.5, tolerance=1e-7), "-s 3 -c 0.003 -p 0.5"),
        (NuSvr(C=0.01, nu=1.5 / 201, tolerance=1e-7), f"-s 4 -c 0.01 -n {1.5 / 201!r}"),
    ],
)
def test_the_bias_matches_libsvm_when_coefficients_are_at_their_bounds(svm, options, seed, monkeypatch):
    monkeypatch.setattr(working_set, "FIRST_ROWS", 1)
    background, targets, tests = simulate(200, 8, (1,), seed)
    expected = libsvm_scores(f"-t 0 {options}", targets[0], background, tests)
    np.testing.assert_allclose(scored(svm, targets, background, tests)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("svm", "options"), [(Svc(), "-s 0 -c 10"), (NuSvr(), "-s 4 -c 10"), (NuSvc(), f"-s 1 -n {2.5 / 203}")]
)
def test_default_settings_match_libsvm_to_its_tolerance(svm, options):
    background, (target,), tests = simulate(200, 300, (3,))
    expected = libsvm_scores(f"-t 0 {options}", target, background, tests)
    np.testing.assert_allclose(scored(svm, [target], background, tests)[0], expected, atol=3e-3)


@pytest.mark.parametrize(("kernel", "options"), KERNELS)
def test_one_class_matches_libsvm_on_the_targets_vectors(kernel, options):
    background, targets, tests = simulate(sizes=(1, 7))
    scores = scored(OneClass(nu=0.4, tolerance=1e-7, **kernel), targets, background[:0], tests)
    expected = [libsvm_scores(f"-s 2 -n 0.4 {options}", one, background[:0], tests) for one in targets]
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "settings", "options"), [(EpsilonSvr, {}, "-s 3"), (NuSvr, {"nu": 0.05}, "-s 4 -n 0.05")]
)
def test_a_regressions_class_cost_acts_as_repeated_vectors_and_its_labels_have_values(kind, settings, options):
    background, (target,), tests = simulate(sizes=(2,))
    svm = kind(C=0.2, target_weight=3, target_label=5, background_label=0, tolerance=1e-7, **settings)
    expected = libsvm_scores(f"-t 0 -c 0.2 {options}", np.tile(target, (3, 1)), background, tests, labels=(5, 0))
    np.testing.assert_allclose(scored(svm, [target], background, tests)[0], expected, atol=1e-4)


@pytest.mark.parametrize(("kernel", "options"), KERNELS[:2])
def test_probability_is_platts_sigmoid_on_libsvms_held_out_scores(kernel, options):
    background, (target,), tests = simulate(300, sizes=(6,))
    options, held_out = f"-s 0 -c 10 {options}", [[], []]
    for fold in range(5):
        kept = [np.delete(vectors, slice(fold, None, 5), axis=0) for vectors in (target, background)]
        for scores, vectors in zip(held_out, (target, background), strict=True):
            scores += list(libsvm_scores(options, *kept, vectors[fold::5]))
    scores, softened = np.concatenate(held_out), np.repeat([7 / 8, 1 / 302], [6, 300])

    def loss(sigmoid):
        logits = sigmoid[0] * scores + sigmoid[1]
        return (np.logaddexp(0, logits) - softened * logits).sum()

    slope, offset = minimize(loss, [1, 0], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12}).x
    expected = expit(slope * libsvm_scores(options, target, background, tests) + offset)
    actual = scored(Svc(probability=True, tolerance=1e-7, **kernel), [target], background, tests)[0]
    np.testing.assert_allclose(actual, expected, rtol=2e-3)


@pytest.mark.parametrize("with_gram", [True, False])
def test_a_model_does_not_depend_on_its_batch(with_gram):
    background, targets, _ = simulate(dimension=700, sizes=[1, 2, 3] * 6)
    together = enrolled(Svc(), targets, background, with_gram)[0]
    for at, target in enumerate(targets):
        alone = enrolled(Svc(), [target], background, with_gram)[0]
        np.testing.assert_array_equal(alone["weights"][0], together["weights"][at])
        assert alone["bias"][0] == together["bias"][at]


@pytest.mark.filterwarnings("ignore:Solver terminated early")
def test_a_model_that_does_not_converge_is_refused(monkeypatch):
    monkeypatch.setattr("evalframe.models.svm_base.MAX_ITERATIONS", 5)
    monkeypatch.setattr("evalframe.models.smo.MAX_STEPS", 0)
    background, targets, _ = simulate()
    with pytest.raises(InputError, match="m0 did not converge"):
        enrolled(Svc(), targets, background)


def test_a_working_set_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(working_set, "MAX_ROWS", 200)
    background, targets, _ = simulate(dimension=700)
    with pytest.raises(InputError, match="more than 200 background vectors"):
        enrolled(EpsilonSvr(epsilon=0), targets, background, with_gram=False)
    monkeypatch.undo()
    with pytest.raises(InputError, match="12,000 of the 40,000 background vectors"):
        NuSvr().check_enrolment(["m"], np.array([1]), 40_000)


def test_a_model_that_needs_most_of_the_background_matches_libsvm():
    background, (target,), tests = simulate(1100, 1600, (3,))
    expected = libsvm_scores("-t 0 -s 3 -c 10 -p 0.01 -e 1e-5", target, background, tests)
    for with_gram in (True, False):
        scores = scored(EpsilonSvr(epsilon=0.01, tolerance=1e-5), [target], background, tests, with_gram)
        np.testing.assert_allclose(scores[0], expected, atol=1e-4)
