"""Nuisance attribute projection: remove the directions in which vectors of one class differ most."""

import numpy as np
from pydantic import Field

from evalframe.errors import InputError
from evalframe.stage import CLASS, Arrays, Batch, Trained, Transform, register

NEGLIGIBLE_VARIANCE = 1e-6  # relative to the largest; below it lies float32 rounding
DIRECTIONS_AT_ONCE = 256
MAX_RANK = 2048
MAX_SIDE = 50_000  # of the matrix that is decomposed, in time that grows with its cube


class WithinClasses(Trained):
    """The `rank` leading directions, or as many as there are.

    The statistics are the deviations from class means, or their scatter once that is smaller.
    """

    slot = "transforms"
    kind = "nap"
    version = 2
    needs_classes = True
    rank: int = Field(40, ge=0, le=MAX_RANK)
    by: str | None = Field(None, min_length=1)

    @property
    def class_column(self) -> str:
        return self.by or CLASS

    def gathered_bytes(self, utterances: int, dimension: int) -> int:
        if (side := min(utterances, dimension)) > MAX_SIDE:
            raise InputError(
                f"NAP takes at most {MAX_SIDE:,} vectors of over {MAX_SIDE:,} dimensions, and its list has "
                f"{utterances:,} of {dimension:,}. Name a shorter list as train, or use shorter vectors."
            )
        # Deviations or their scatter: twice while they merge, or once beside their products in two precisions.
        return 4 * side * dimension + max(4 * side * dimension, 13 * side**2)

    def accumulate(self, state: Arrays, batch: Batch) -> Arrays:
        vectors, classes = np.asarray(batch.items), np.asarray(batch.classes)
        order, counts = np.argsort(classes, kind="stable"), np.unique(classes, return_counts=True)[1]
        # One copy, centred in place, since a batch holds a whole language.
        deviations, counts = vectors[order[(counts > 1).repeat(counts)]], counts[counts > 1]
        for group in np.split(deviations, np.cumsum(counts))[:-1]:
            group -= group.mean(axis=0)
        return {"deviations": deviations}

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        if "deviations" in first and "deviations" in second:
            rows, dimension = first["deviations"].shape
            if rows + len(second["deviations"]) <= dimension:
                return {"deviations": np.concatenate([first["deviations"], second["deviations"]])}
        return {"scatter": _scatter(first) + _scatter(second)}

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        deviations = statistics.get("deviations")
        if deviations is None or len(deviations) > deviations.shape[1]:
            directions = self._leading(_scatter(statistics))
        else:
            weights = self._leading(deviations @ deviations.T).astype(np.float32)
            directions = np.linalg.qr((deviations.T @ weights).astype(np.float64))[0]
        return {"directions": directions.T.astype(np.float32)}, True

    def _leading(self, symmetric: np.ndarray) -> np.ndarray:
        from scipy.linalg import eigh

        size = len(symmetric)
        wanted = (max(size - self.rank, 0), size - 1)
        values, vectors = eigh(symmetric.astype(np.float64).T, subset_by_index=wanted, overwrite_a=True)
        return vectors[:, values > NEGLIGIBLE_VARIANCE * values[-1]][:, ::-1]


@register
class Nap(WithinClasses, Transform):
    """Of rank 0 it changes nothing."""

    kind = "nap"
    keeps_length = True

    @property
    def learns(self) -> bool:
        return self.rank > 0

    @property
    def changes_vectors(self) -> bool:
        return self.learns

    @property
    def basis(self) -> WithinClasses:
        """The same for a whole range of ranks, and also if only one is asked for: no result depends on a sweep."""
        return WithinClasses(rank=-(-self.rank // DIRECTIONS_AT_ONCE) * DIRECTIONS_AT_ONCE, by=self.by)

    @property
    def _class_name(self) -> str:
        return self.by or "speaker or language"

    def check_training(self, utterances: int, classes: int) -> None:
        if self.rank > utterances - classes:
            raise InputError(
                f"NAP of rank {self.rank} needs that many utterances beyond the first of each {self._class_name}, "
                f"and its list of {utterances:,} has {utterances - classes:,}. Lower the rank or name a larger list."
            )

    def from_basis(self, state: Arrays) -> Arrays:
        found, dimension = state["directions"].shape
        if self.rank >= dimension:
            raise InputError(f"NAP of rank {self.rank} leaves nothing of {dimension} dimensions.")
        if found < self.rank:
            raise InputError(
                f"NAP of rank {self.rank}: the training vectors vary within a {self._class_name} in only "
                f"{found} directions. Lower the rank."
            )
        return {"directions": state["directions"][: self.rank]}

    def apply(self, state: Arrays, vectors: np.ndarray) -> np.ndarray:
        # In float64, so that a vector's float32 result does not depend on its place in the block.
        directions = state["directions"].astype(np.float64)
        return vectors - (vectors @ directions.T) @ directions


def _scatter(statistics: Arrays) -> np.ndarray:
    if "scatter" in statistics:
        return statistics["scatter"]
    return statistics["deviations"].T @ statistics["deviations"]
