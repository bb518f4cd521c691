"""SVMs of many target vectors, as languages have: whole, or reduced to their mean or a codebook."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from libsvm import svmutil

import evalframe
from evalframe import InputError
from evalframe.models import working_set
from evalframe.models.background import Background
from evalframe.models.codebook import codebook
from evalframe.models.svm import EpsilonSvr, NuSvc, NuSvr, OneClass, Svc
from evalframe.settings import validate
from evalframe.stage import Targets
from tests.oracles import libsvm_decisions, libsvm_scores


class Languages:
    """The background is all languages' vectors, shuffled. The first three languages have models."""

    def __init__(self, sizes=(70, 6, 270, 100), dimension=80):
        random = np.random.default_rng(0)
        self.labels = random.permutation(np.arange(len(sizes)).repeat(sizes))
        centres = random.normal(0, 0.4, (len(sizes), dimension))
        self.vectors = ((centres[self.labels] + random.normal(size=(sum(sizes), dimension))) / 6).astype("f4")
        self.tests = (random.normal(size=(20, dimension)) / 6).astype("f4")

    def targets(self, languages=(0, 1, 2)):
        model, rows = np.nonzero(np.array(languages)[:, None] == self.labels)
        return Targets(
            [f"l{one}" for one in languages], self.vectors[rows], np.bincount(model), np.c_[model, rows], rows
        )

    def scores(self, svm, targets=None, with_gram=True):
        shared = Background(lambda: self.vectors, (lambda: self.vectors @ self.vectors.T) if with_gram else None)
        per_model, other = svm.enroll(targets or self.targets(), shared)
        return svm.score(per_model | other, self.tests, shared)

    def libsvm(self, options, reduce=lambda vectors: vectors):
        own = [self.labels == language for language in range(3)]
        return [libsvm_scores(options, reduce(self.vectors[one]), self.vectors[~one], self.tests) for one in own]


@pytest.mark.parametrize(
    ("kind", "settings", "options"),
    [
        (Svc, {}, "-s 0 -c 10 -t 0"),
        (Svc, {"kernel": "rbf", "gamma": 0.3}, "-s 0 -c 10 -t 2 -g 0.3"),
        (EpsilonSvr, {"C": 1}, "-s 3 -c 1 -t 0"),
        (NuSvc, {"nu": 0.02, "kernel": "rbf", "gamma": 0.3}, "-s 1 -n 0.02 -t 2 -g 0.3"),
        (NuSvr, {"C": 1, "kernel": "rbf", "gamma": 0.3}, "-s 4 -c 1 -t 2 -g 0.3"),
    ],
)
def test_a_language_against_the_others_matches_libsvm(kind, settings, options):
    data, svm = Languages(), kind(**settings, tolerance=1e-7)
    expected = data.libsvm(options)
    for targets in (data.targets(), replace(data.targets(), background_rows=None)):
        for with_gram in (True, False):
            np.testing.assert_allclose(data.scores(svm, targets, with_gram), expected, atol=3e-4)


@pytest.mark.parametrize("with_gram", [True, False])
def test_a_background_too_large_for_one_solve_matches_libsvm(with_gram, monkeypatch):
    monkeypatch.setattr(working_set, "MAX_ROWS", 260)
    data = Languages((40, 50, 60, 900))
    scores = data.scores(Svc(tolerance=1e-7), with_gram=with_gram)
    np.testing.assert_allclose(scores, data.libsvm("-s 0 -c 10 -t 0"), atol=3e-4)
    with pytest.raises(InputError, match="l0 needs more than 220 background vectors"):
        data.scores(EpsilonSvr(C=0.01, epsilon=0, kernel="polynomial", degree=1, gamma=1), with_gram=with_gram)


def test_probability_is_the_same_from_the_gram_matrix():
    data, svm = Languages(), Svc(probability=True, tolerance=1e-7)
    expected = data.scores(svm, replace(data.targets(), background_rows=None))
    np.testing.assert_allclose(data.scores(svm), expected, atol=1e-4)


def test_a_language_takes_one_solve_by_libsvm_and_no_float64_copy(monkeypatch):
    monkeypatch.setattr(Svc, "tube", lambda *_: None)
    data, solves, fit = Languages((1000, 200), 6000), [], Svc.fit
    monkeypatch.setattr(Svc, "fit", lambda *arguments: solves.append(1) or fit(*arguments))
    targets = data.targets([0])
    data.scores(Svc(), targets)
    assert len(solves) == 1
    tracemalloc.start()
    data.scores(Svc(), targets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * targets.vectors.nbytes


@pytest.mark.parametrize(
    ("settings", "reduce"),
    [
        ({"targets": "mean"}, lambda vectors: vectors.mean(axis=0, keepdims=True)),
        ({"targets": "codebook", "codebook_size": 1}, lambda vectors: vectors.mean(axis=0, keepdims=True)),
        ({"targets": "codebook", "codebook_size": 8, "seed": 3}, lambda vectors: codebook(vectors, 8, 10, 3)),
    ],
)
def test_reduced_targets_stand_against_whole_negatives(settings, reduce):
    data = Languages()
    scores = data.scores(Svc(**settings, tolerance=1e-7))
    np.testing.assert_allclose(scores, data.libsvm("-s 0 -c 10 -t 0", reduce), atol=3e-4)
    alone = libsvm_scores("-s 2 -t 0", reduce(data.vectors[data.labels == 0]), data.tests[:0], data.tests)
    np.testing.assert_allclose(data.scores(OneClass(**settings, tolerance=1e-7))[0], alone, atol=1e-5)


def test_a_codebook_finds_the_means_of_separate_clusters_and_keeps_few_vectors():
    vectors = np.array([[0, 0], [100, 1], [0, 2], [50, 90], [102, 3], [3, 1]], "f4")
    np.testing.assert_allclose(sorted(codebook(vectors, 3, 10, 0).tolist()), [[1, 1], [50, 90], [101, 2]], atol=1e-4)
    repeated = vectors.repeat(3, axis=0)
    np.testing.assert_array_equal(codebook(repeated, 6, 10, 0), repeated)


def test_a_codebook_follows_its_settings_and_not_its_block():
    data, svm = Languages(), Svc(targets="codebook", codebook_size=8)
    shared = Background(lambda: data.vectors)

    def weights(languages, **changes):
        return svm.model_copy(update=changes).enroll(data.targets(languages), shared)[0]["weights"][-1]

    np.testing.assert_array_equal(weights([0, 1, 2]), weights([2]))
    assert not np.allclose(weights([2], seed=1), weights([2]))
    assert not np.allclose(weights([2], codebook_iterations=1), weights([2]))


def test_checks_count_the_reduced_vectors():
    names, utterances = ["en", "es"], np.array([5001, 300])
    for svm in (Svc(), OneClass()):
        with pytest.raises(InputError, match=r'at most 5,000 .* more: en\. Set targets = "codebook"'):
            svm.check_enrolment(names, utterances, 6000)
    Svc(targets="codebook", probability=True).check_enrolment(names, utterances, 6000)
    with pytest.raises(InputError, match=r"Models with one: en, es\. Keep more target vectors"):
        Svc(targets="mean", probability=True).check_enrolment(names, utterances, 6000)
    with pytest.raises(InputError, match=r"model es: it must be below 0\.08,"):
        NuSvc(targets="codebook", nu=0.1).check_enrolment(names, utterances, np.array([360, 960]))


@pytest.mark.parametrize("name", ["codebook_size", "codebook_iterations", "seed"])
def test_codebook_settings_need_a_codebook(name):
    with pytest.raises(InputError, match=f"{name} only acts on a codebook"):
        validate(Svc, {"targets": "mean", name: 40})


@pytest.mark.parametrize("settings", [{"targets": "mean"}, {"targets": "codebook", "codebook_size": 2}])
def test_reduced_models_are_exported(protocol, settings):
    run = protocol.run({"svm": {"model": {"kind": "svc", "kernel": "rbf", **settings}}})
    folder = evalframe.export(run, system="svm", format="libsvm", out=protocol.folder / "models")
    model, scores = svmutil.svm_load_model(str(folder / "e0005.model")), run.scores("svm").sel(model="e0005")
    np.testing.assert_allclose(libsvm_decisions(model, protocol.matrix(scores.test.values)), scores, atol=2e-4)
