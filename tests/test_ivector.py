"""I-vectors against the explicit Gaussian formulas and against Kaldi, on simulated data."""

import shutil

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.linalg.lapack import dtfttr
from scipy.stats import multivariate_normal

from benchmarks.gmm_peers import kaldi_ivectors, write_extractor, write_utterances
from evalframe.errors import InputError
from evalframe.stage import Batch
from evalframe.vectors import ivector
from evalframe.vectors.ivector import Ivector
from tests.mixtures import draw, random_mixture, run_systems, states, trained

COMPONENTS, DIMENSION = 6, 3
UBM = random_mixture(COMPONENTS, DIMENSION)


def simulated(rank, utterances):
    """A model's loadings, and statistics drawn from it."""
    random = np.random.default_rng(rank)
    loadings = random.normal(0, 0.4, (COMPONENTS, DIMENSION, rank)).astype("f4")
    counts = random.gamma(1, 20, (utterances, COMPONENTS, 1)) + 0.01
    offsets = np.einsum("cdr,ur->ucd", loadings, random.normal(size=(utterances, rank)))
    sums = random.normal(counts * offsets, np.sqrt(counts))
    return loadings, np.c_[counts[..., 0], sums.reshape(utterances, -1)].astype("f4")


def observed(loadings, statistics):
    """T, the utterance's mean offsets F / N = T w + noise, and their covariance."""
    matrix, counts = loadings.reshape(COMPONENTS * DIMENSION, -1).astype(float), statistics[:COMPONENTS].astype(float)
    counts = counts.repeat(DIMENSION)
    return matrix, statistics[COMPONENTS:] / counts, matrix @ matrix.T + np.diag(1 / counts)


def posterior(loadings, statistics):
    matrix, offsets, covariance = observed(loadings, statistics)
    gain = np.linalg.solve(covariance, matrix).T
    return gain @ offsets, np.eye(len(gain)) - gain @ matrix


def log_likelihood(loadings, table):
    return sum(multivariate_normal.logpdf(one[1], cov=one[2]) for one in (observed(loadings, row) for row in table))


@pytest.mark.parametrize("rank", [1, 4, 7])
def test_the_posterior_is_the_conditional_of_the_joint_gaussian(rank):
    (loadings, table), stage = simulated(rank, 5), Ivector(components=COMPONENTS, rank=rank)
    state = stage.derive({"loadings": loadings})
    for row, vector in zip(table, stage.extract_all(state, table), strict=True):
        mean, covariance = posterior(loadings, row)
        squares = dtfttr(rank, stage.accumulate(state, Batch(row[None]))["squares"])[0]
        np.testing.assert_allclose(vector, mean, atol=1e-5)
        np.testing.assert_allclose(squares, np.triu(covariance + np.outer(mean, mean)), atol=1e-5)


@pytest.mark.parametrize("rank", [1, 4, 7])
def test_a_pass_is_the_em_step_and_then_minimum_divergence(monkeypatch, rank):
    monkeypatch.setattr(ivector, "MOST_UTTERANCES_AT_ONCE", 7)
    loadings, table = simulated(rank, 40)
    means, covariances = map(np.array, zip(*(posterior(loadings, row) for row in table), strict=True))
    squares = covariances + means[:, :, None] * means[:, None]
    cross = np.einsum("ucd,ur->cdr", table[:, COMPONENTS:].reshape(40, COMPONENTS, DIMENSION), means)
    expected = cross @ np.linalg.inv(np.einsum("uc,urs->crs", table[:, :COMPONENTS], squares))
    stage = Ivector(components=COMPONENTS, rank=rank, iterations=1)
    state = trained(stage, [(table[:25],), (table[25:],)], {"loadings": loadings})
    np.testing.assert_allclose(state["loadings"], expected @ np.linalg.cholesky(squares.mean(axis=0)), atol=1e-4)
    np.testing.assert_allclose(
        stage.extract_all(state, table), [posterior(state["loadings"], row)[0] for row in table], atol=1e-4
    )


def test_training_raises_the_likelihood_and_finds_the_subspace():
    truth, table = simulated(3, 200)
    history = [one["loadings"] for one in states(Ivector(components=6, rank=3, iterations=6), [(table,)], UBM.arrays())]
    likelihoods = [log_likelihood(loadings, table) for loadings in history]
    assert len(history) == 6 and (np.diff(likelihoods) > 0).all()
    assert likelihoods[-1] > log_likelihood(truth, table)
    assert subspace_angles(history[-1].reshape(-1, 3), truth.reshape(-1, 3)).max() < 0.1


def test_the_seed_decides_the_start_and_an_unused_component_gets_no_loadings():
    table = simulated(3, 50)[1]
    table[:, 0] = table[:, COMPONENTS : COMPONENTS + DIMENSION] = 0
    first, again, other = (
        trained(Ivector(components=6, rank=3, iterations=2, seed=seed), [(table,)], UBM.arrays())["loadings"]
        for seed in (0, 0, 1)
    )
    assert np.array_equal(first, again) and not np.allclose(first, other)
    assert not first[0].any() and first[1:].all()


@pytest.mark.skipif(not shutil.which("ivector-extract"), reason="Kaldi's ivector-extract is not on PATH")
def test_ivectors_from_frames_match_kaldi(tmp_path):
    loadings, stage = simulated(5, 1)[0], Ivector(components=COMPONENTS, rank=5)
    utterances = [draw(UBM, count, count) + 0.4 for count in (2, 70, 1500)]
    write_extractor(tmp_path / "extractor", UBM, loadings)
    write_utterances(tmp_path / "all", UBM, utterances, 0)
    table = stage.ubm.extract_all({"mixture": UBM}, utterances)
    own = stage.extract_all(stage.derive({"loadings": loadings}), table)
    np.testing.assert_allclose(own, kaldi_ivectors(tmp_path / "extractor", tmp_path / "all"), atol=1e-4)


def test_a_run_does_not_depend_on_its_workers_and_needs_enough_utterances(audio_experiment):
    def run(rank, workers):
        system = {"vectors": {"kind": "ivector", "components": 4, "rank": rank, "iterations": 3}, "model": "svc"}
        return run_systems(audio_experiment, {"iv": system}, out=f"run{workers}", workers=workers)

    one, three = run(5, 1).vectors("iv"), run(5, 3).vectors("iv")
    assert one.shape[1] == 5 and np.array_equal(one, three)
    with pytest.raises(InputError, match="rank 100 need at least that many training utterances"):
        run(100, 1)
