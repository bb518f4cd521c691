"""The mathematics of two-covariance PLDA: a speaker is drawn from N(mean, B), and an utterance from N(speaker, W).

Everything is worked out in the basis where W is I and B is diagonal, so that it holds for each component alone.
"""

from typing import NamedTuple

import numpy as np

from evalframe.vectors.scatter import Whitened, principal_axes, significant

START_RATIO = 1000  # EM takes several iterations to forget a start that is this far from the data's variance


class TwoCovariance(NamedTuple):
    """`transform` (direction, dimension) makes W the identity, and B the diagonal `between`."""

    mean: np.ndarray
    transform: np.ndarray
    between: np.ndarray

    def project(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors - self.mean) @ self.transform.T

    def with_covariances(self, within: np.ndarray, between: np.ndarray) -> "TwoCovariance":
        """The model with another W and B, which are given in this one's basis."""
        whitening = np.linalg.inv(np.linalg.cholesky(within))
        variances, directions = principal_axes(whitening @ between @ whitening.T)
        return TwoCovariance(self.mean, directions @ whitening @ self.transform, variances.clip(0))

    def uncertainty(self, counts: np.ndarray) -> np.ndarray:
        """The posterior variances (count, direction) of a speaker of whom so many utterances are known."""
        return self.between / (1 + counts[:, None] * self.between)


def train(means: np.ndarray, counts: np.ndarray, within: Whitened, iterations: int) -> TwoCovariance:
    """EM from the speakers' means and counts, and the covariance of all utterances about those means."""
    model = _start(means, within)
    for _ in range(iterations):
        projected, uncertainty = model.project(means), model.uncertainty(counts)
        speakers = projected * uncertainty * counts[:, None]
        residuals = (projected - speakers) * np.sqrt(counts)[:, None]
        unexplained = (residuals.T @ residuals + np.diag(counts @ uncertainty)) / counts.sum()
        model = model.with_covariances(
            model.transform @ within.covariance @ model.transform.T + unexplained,
            (speakers.T @ speakers + np.diag(uncertainty.sum(axis=0))) / len(counts),
        )
    return model


def _start(means: np.ndarray, within: Whitened) -> TwoCovariance:
    """Kaldi's W = B = I, in the directions that vary, and moved nearer for components of a very different scale."""
    variances = within.covariance.diagonal() + means.var(axis=0)
    variances = np.where(significant(within.covariance.diagonal()), variances, 1)
    deviations = np.sqrt(np.clip(1, variances / START_RATIO, variances * START_RATIO))
    orthonormal = np.linalg.qr((within.matrix * deviations).T)[0].T
    return TwoCovariance(means.mean(axis=0), orthonormal / deviations, np.ones(len(orthonormal)))


def adapt(
    model: TwoCovariance, mean: np.ndarray, covariance: np.ndarray, within_scale: float, between_scale: float
) -> TwoCovariance:
    """Move to a new domain's mean, and share the variance that it has beyond W + B between the two."""
    deviations = np.sqrt(1 + model.between)
    whitening = model.transform / deviations[:, None]
    variances, directions = principal_axes(whitening @ covariance @ whitening.T)
    factors = directions * deviations * np.sqrt((variances - 1).clip(0))[:, None]
    excess = factors.T @ factors
    return model._replace(mean=mean).with_covariances(
        np.eye(len(excess)) + within_scale * excess, np.diag(model.between) + between_scale * excess
    )


def with_expected_length(model: TwoCovariance, projected: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Means of so many utterances, scaled so that their squared Mahalanobis norm is the number of directions."""
    squares = np.vecdot(projected, projected / (model.between + 1 / counts[:, None]))
    scales = np.divide(len(model.between), squares, out=np.zeros_like(squares), where=squares > 0)
    return projected * np.sqrt(scales)[:, None]


def linear_terms(model: TwoCovariance, projected: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The w and a of the log-likelihood ratio w·x + a + q·x² for a test x, given means of so many utterances.

    A test of the same speaker is N(speaker, 1 + uncertainty), and any other is N(0, 1 + between).
    """
    distinct, group = np.unique(counts, return_inverse=True)
    uncertainty = model.uncertainty(distinct)
    speakers = projected * (distinct[:, None] * uncertainty)[group]
    weights = speakers / (1 + uncertainty)[group]
    log_determinants = np.log1p(model.between).sum() - np.log1p(uncertainty).sum(axis=1)
    return weights, (log_determinants[group] - np.vecdot(weights, speakers)) / 2


def square_terms(model: TwoCovariance, counts: np.ndarray) -> np.ndarray:
    """The q of that ratio (count, direction)."""
    return (1 / (1 + model.between) - 1 / (1 + model.uncertainty(counts))) / 2
