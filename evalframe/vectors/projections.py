"""The transforms of an embedding back end: centring, whitening, WCCN, LDA and length normalization."""

from pathlib import Path

import numpy as np
from pydantic import Field

from evalframe.errors import InputError, counted
from evalframe.formats import kaldi_models
from evalframe.registry import REGISTRY
from evalframe.stage import Adaptable, Arrays, Batch, Trained, Transform, register
from evalframe.vectors import scatter
from evalframe.vectors.importable import Importable, check_fit

USUAL_LDA_DIMENSION = 200
VALUES_IN_CACHE = 1 << 15


@register
class Center(Transform, Adaptable, Importable):
    """Subtract the mean. With `adapt`, the vectors of the trials lose that list's mean instead."""

    kind = "center"
    keeps_length = True

    @property
    def adapter(self) -> Trained:
        return Center()

    def imported(self, path: Path) -> Arrays:
        return {"mean": kaldi_models.read_vector(path)}

    def accumulate(self, state: Arrays, batch: Batch) -> Arrays:
        return {"sum": np.asarray(batch.items).sum(axis=0, dtype=np.float64), "count": np.array([len(batch.items)])}

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        return {"mean": statistics["sum"] / statistics["count"]}, True

    def apply(self, state: Arrays, vectors: np.ndarray) -> np.ndarray:
        check_fit(self.kaldi, vectors, len(state["mean"]))
        return vectors - state["mean"].astype(np.float32)


REGISTRY[Center.slot]["centre"] = Center


class Projection(Transform, scatter.LearnsScatter):
    """The state is a `matrix` in Kaldi's layout: if it has a column more than the vectors, that is an offset."""

    shrinkage: float | None = Field(None, ge=0, le=1)

    def apply(self, state: Arrays, vectors: np.ndarray) -> np.ndarray:
        matrix, dimension = state["matrix"], vectors.shape[1]
        # In float64, so that a vector's float32 result does not depend on its place in the block.
        projected = vectors.astype(np.float64) @ matrix[:, :dimension].T
        if matrix.shape[1] > dimension:
            projected += matrix[:, dimension]
        return projected


def _centring(matrix: np.ndarray, statistics: Arrays) -> Arrays:
    """The state that applies a matrix to vectors less the training mean."""
    return {"matrix": np.column_stack([matrix, -matrix @ scatter.overall_mean(statistics)])}


@register
class Whiten(Projection):
    """Give the training vectors mean 0 and covariance I."""

    kind = "whiten"
    keeps_length = True  # but for null directions

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        return _centring(scatter.whitened_total(statistics, self.shrinkage).matrix, statistics), True


@register
class Wccn(Projection):
    """Within-class covariance normalization: make the pooled within-class covariance I."""

    kind = "wccn"
    keeps_length = True  # but for null directions
    needs_classes = True

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        return {"matrix": scatter.whitened_within(statistics, self.shrinkage).matrix}, True


@register
class Lda(Projection, scatter.LearnsSpeakers, Importable):
    """Keep the directions in which classes differ most, with mean 0 and within-class covariance I, as Kaldi does."""

    kind = "lda"
    training_settings = ("train", "dimension", "shrinkage")
    dimension: int | None = Field(None, ge=1, le=scatter.MAX_DIMENSION)

    def imported(self, path: Path) -> Arrays:
        return {"matrix": kaldi_models.read_matrix(path)}

    def length_after(self, length: int) -> int | None:
        return self.dimension

    def check_training(self, utterances: int, classes: int) -> None:
        super().check_training(utterances, classes)
        if self.dimension and self.dimension >= classes:
            raise InputError(
                f"LDA to {counted(self.dimension, 'dimension')} needs more speakers or languages than that, "
                f"and its list has {classes:,}. Lower the dimension or name a larger list."
            )

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        whitening = scatter.whitened_within(statistics, self.shrinkage).matrix
        variances, directions = scatter.principal_axes(whitening @ scatter.between_covariance(statistics) @ whitening.T)
        allowed = min(int(scatter.significant(variances).sum()), len(statistics["counts"]) - 1)
        if (self.dimension or 1) > allowed:
            raise InputError(
                f"LDA can keep at most {counted(allowed, 'dimension')}: the training classes differ in no more "
                f"directions, with vectors of {whitening.shape[1]:,}. Lower the dimension or name another list."
            )
        kept = self.dimension or min(allowed, USUAL_LDA_DIMENSION)
        return _centring(directions[:kept] @ whitening, statistics), True

    def apply(self, state: Arrays, vectors: np.ndarray) -> np.ndarray:
        columns = state["matrix"].shape[1]
        check_fit(self.kaldi, vectors, columns - 1, columns)
        return super().apply(state, vectors)


@register
class Length(Transform):
    """Scale to the norm sqrt(dimension), as Kaldi does, so that components have a variance near 1."""

    kind = "length"
    keeps_length = True

    def apply(self, state: Arrays, vectors: np.ndarray) -> np.ndarray:
        return with_norm(vectors, np.sqrt(vectors.shape[1]))


def with_norm(vectors: np.ndarray, norm: float) -> np.ndarray:
    """Float32 vectors of one norm. A zero vector becomes NaN."""
    scaled, step = np.empty(vectors.shape, np.float32), max(VALUES_IN_CACHE // vectors.shape[1], 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        for start in range(0, len(vectors), step):
            precise = vectors[start : start + step].astype(np.float64)
            precise *= (norm / np.sqrt(np.vecdot(precise, precise)))[:, None]
            scaled[start : start + step] = precise
    return scaled
