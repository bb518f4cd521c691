import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from evalframe import InputError
from evalframe.models.background import Background
from evalframe.models.gaussian import Gaussian
from tests.back_ends import Embeddings
from tests.mixtures import trained
from tests.protocols import as_targets


@pytest.mark.parametrize("balance", [True, False])
def test_scores_differ_between_classes_as_those_of_scikit_learns_discriminant(balance):
    random, sizes = np.random.default_rng(0), np.array([20, 1100, 60])
    own = [(1000 + random.normal(at, 1 + at, (size, 6))).astype("f4") for at, size in enumerate(sizes)]
    vectors, classes = np.concatenate(own), np.arange(3).repeat(sizes)
    model = Gaussian(balance=balance)
    state = trained(model, [(vectors[rows], classes[rows]) for rows in (classes < 2, classes == 2)])
    shared = Background(lambda: vectors, state=state)
    scores = model.score(model.enroll(as_targets(own), shared), model.prepare(vectors, shared), shared).T

    priors = np.full(3, 1 / 3) if balance else sizes / sizes.sum()
    peer = LinearDiscriminantAnalysis("lsqr", priors=priors).fit(vectors.astype(float), classes)
    expected = peer.decision_function(vectors.astype(float)) - np.log(priors)
    np.testing.assert_allclose(np.diff(scores), np.diff(expected), atol=1e-5)


@pytest.mark.parametrize(("density", "shrinkage"), [(1, 0), (0.001, 0.3)])
def test_a_run_gives_the_ratio_of_two_densities(tmp_path, density, shrinkage):
    data = Embeddings(tmp_path, models=10 if density == 1 else 40, density=density)
    scores = data.run({"gaussian": {"model": {"kind": "gaussian", "shrinkage": shrinkage}}}).scores("gaussian")
    vectors, speakers = data.training()
    within = np.mean([np.cov(vectors[speakers == one].T, bias=True) for one in np.unique(speakers)], axis=0)
    within = (1 - shrinkage) * within + shrinkage * within.diagonal().mean() * np.eye(len(within))
    expected = [
        multivariate_normal.logpdf(data.vectors[test], data.enrolment_of(model).mean(axis=0), within)
        - multivariate_normal.logpdf(data.vectors[test], vectors.mean(axis=0), within)
        for model, test in zip(scores.model.values, scores.test.values, strict=True)
    ]
    np.testing.assert_allclose(scores, expected, atol=1e-4, rtol=1e-5)


def test_a_list_without_variation_in_a_class_is_refused():
    with pytest.raises(InputError, match="no two of its list's 7 utterances share a speaker or language"):
        Gaussian().check_training(7, 7)
