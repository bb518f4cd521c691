"""Class statistics that one pass gathers, and the whitening of covariances that may be singular.

The statistics are each class's `means` and `counts`, the pooled `scatter` of the vectors about their class means,
and the number of `distinct` vectors. They merge without cancellation, since no raw second moment is ever formed.
"""

from dataclasses import dataclass

import numpy as np

from evalframe.errors import InputError, counted
from evalframe.stage import Arrays, Batch, Trained, added, run_means

MAX_DIMENSION = 4096  # a covariance of 134 MB, of which a reduction holds several
NEGLIGIBLE_VARIANCE = 1e-10  # relative to the largest; not far below lies the rounding of the vectors
ROWS_AT_ONCE = 1024
AMPLE_FREEDOM = 2  # per direction; as it falls to 1, the smallest sample variance falls to zero


class LearnsScatter(Trained):
    """A stage that learns from class statistics. Without classes each batch stands for one, so only totals count."""

    @property
    def weighs_classes_equally(self) -> bool:
        """If so, `scatter` is the sum of the classes' covariances."""
        return False

    def check_training(self, utterances: int, classes: int) -> None:
        if self.needs_classes and utterances == classes:
            raise InputError(
                f"'{self.kind}' cannot estimate the within-class variance, because no two of its list's "
                f"{counted(utterances, 'utterance')} share a speaker or language. Name a list in which some do."
            )
        if utterances < 2:
            raise InputError(f"'{self.kind}' cannot estimate a covariance from one utterance. Name a larger list.")

    def check_length(self, length: int) -> None:
        if length > MAX_DIMENSION:
            raise InputError(
                f"'{self.kind}' needs a full covariance, so it takes at most {MAX_DIMENSION:,} dimensions, and these "
                f"vectors have {length:,}. Use shorter vectors such as i-vectors, or the transform 'nap' "
                "with the model 'cosine' or 'svc'."
            )

    def accumulate(self, state: Arrays, batch: Batch) -> Arrays:
        self.check_length((vectors := np.asarray(batch.items)).shape[1])
        classes = np.zeros(len(vectors), int) if batch.classes is None else batch.classes
        return class_statistics(vectors, classes, self.weighs_classes_equally)

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        return added(first, second, joined=("means", "counts"))


class LearnsSpeakers(LearnsScatter):
    """One that also needs the variation between speakers, or languages."""

    needs_classes = True

    def check_training(self, utterances: int, classes: int) -> None:
        super().check_training(utterances, classes)
        if classes < 2:
            raise InputError(
                f"'{self.kind}' cannot estimate the between-class variance from one speaker or language. "
                "Name a list of several."
            )


def class_statistics(vectors: np.ndarray, classes: np.ndarray, equal_weights: bool = False) -> Arrays:
    order, counts = np.argsort(classes, kind="stable"), np.unique(classes, return_counts=True)[1]
    vectors = vectors[order] if (np.diff(classes) < 0).any() else vectors
    means, own = run_means(vectors, counts), np.arange(len(counts)).repeat(counts)
    scatter, marks = np.zeros((vectors.shape[1],) * 2), np.empty(len(vectors))
    for start in range(0, len(vectors), ROWS_AT_ONCE):
        deviations = vectors[rows := slice(start, start + ROWS_AT_ONCE)].astype(np.float64)
        # Copies of a vector add no degree of freedom. Only copies share an inner product with irrational weights.
        marks[rows] = np.vecdot(deviations, np.cos(np.arange(vectors.shape[1])))
        deviations -= means.take(own[rows], axis=0)
        if equal_weights:
            deviations /= np.sqrt(counts[own[rows], None])
        scatter += deviations.T @ deviations
    distinct = len(np.unique(own + 1j * marks))
    return {"means": means, "counts": counts, "scatter": scatter, "distinct": np.array([distinct])}


def overall_mean(statistics: Arrays) -> np.ndarray:
    return statistics["counts"] @ statistics["means"] / statistics["counts"].sum()


def within_covariance(statistics: Arrays) -> np.ndarray:
    return statistics["scatter"] / statistics["counts"].sum()


def between_covariance(statistics: Arrays) -> np.ndarray:
    """Of the class means, each counted once per utterance."""
    shares = statistics["counts"] / statistics["counts"].sum()
    weighted = (statistics["means"] - overall_mean(statistics)) * np.sqrt(shares)[:, None]
    return weighted.T @ weighted


def total_covariance(statistics: Arrays) -> np.ndarray:
    return within_covariance(statistics) + between_covariance(statistics)


@dataclass(frozen=True)
class Whitened:
    """`matrix @ covariance @ matrix.T` is I. The matrix has a row for each direction that has any variance."""

    covariance: np.ndarray
    matrix: np.ndarray


def whitened_within(statistics: Arrays, shrinkage: float | None) -> Whitened:
    freedom = statistics["distinct"][0] - len(statistics["counts"])
    if freedom < 1:
        raise InputError(
            "The within-class variance cannot be estimated, because each speaker's or language's vectors are all "
            "equal. Check the list for copies, and what the earlier transforms leave of the vectors."
        )
    return _whitened(within_covariance(statistics), freedom, shrinkage)


def whitened_total(statistics: Arrays, shrinkage: float | None) -> Whitened:
    covariance = total_covariance(statistics)
    if not covariance.trace() > (np.finfo(np.float64).eps * np.linalg.norm(overall_mean(statistics))) ** 2:
        raise InputError("A covariance cannot be estimated, because the training vectors are all equal.")
    return _whitened(covariance, statistics["distinct"][0] - 1, shrinkage)


def _whitened(covariance: np.ndarray, freedom: int, shrinkage: float | None) -> Whitened:
    """A small sample makes some variances far too small, so by default it is shrunk towards a sphere."""
    matrix = _inverse_root(covariance)
    if shrinkage is None:
        shrinkage = max(1 - freedom / (AMPLE_FREEDOM * len(matrix)), 0)
    if not shrinkage:
        return Whitened(covariance, matrix)
    varying = significant(covariance.diagonal())
    shrunk = (1 - shrinkage) * covariance + shrinkage * np.diag(varying * covariance.trace() / varying.sum())
    return Whitened(shrunk, _inverse_root(shrunk))


def _inverse_root(covariance: np.ndarray) -> np.ndarray:
    """By way of the correlations, so that the components' units do not decide which directions are null."""
    varying = significant(covariance.diagonal())
    scales = np.divide(1, np.sqrt(covariance.diagonal()), out=np.zeros(len(varying)), where=varying)
    variances, directions = principal_axes(covariance * np.outer(scales, scales))
    kept = significant(variances)
    return directions[kept] / np.sqrt(variances[kept])[:, None] * scales


def significant(variances: np.ndarray) -> np.ndarray:
    return variances > NEGLIGIBLE_VARIANCE * variances.max()


def principal_axes(symmetric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues in falling order, and their eigenvectors as rows."""
    values, vectors = np.linalg.eigh(symmetric)
    return values[::-1], vectors.T[::-1]
