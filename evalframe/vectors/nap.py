"""Nuisance attribute projection: remove the directions in which vectors of one class differ most."""

import numpy as np
from pydantic import Field

from evalframe.errors import InputError
from evalframe.stage import CLASS, Arrays, Batch, Transform, register

NEGLIGIBLE_VARIANCE = 1e-6  # relative to the largest; below it lies float32 rounding


@register
class Nap(Transform):
    """The statistics are the deviations from class means, or their scatter once that is smaller."""

    kind = "nap"
    needs_classes = True
    rank: int = Field(40, ge=1)
    by: str | None = Field(None, min_length=1)

    @property
    def class_column(self) -> str:
        return self.by or CLASS

    @property
    def _class_name(self) -> str:
        return self.by or "speaker or language"

    def check_training(self, utterances: int, classes: int) -> None:
        if self.rank > utterances - classes:
            raise InputError(
                f"NAP of rank {self.rank} needs that many utterances beyond the first of each {self._class_name}, "
                f"and its list of {utterances:,} has {utterances - classes:,}. Lower the rank or name a larger list."
            )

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
        if self.rank >= len(directions):
            raise InputError(f"NAP of rank {self.rank} leaves nothing of {len(directions)} dimensions.")
        return {"directions": directions.T.astype(np.float32)}, True

    def _leading(self, symmetric: np.ndarray) -> np.ndarray:
        from scipy.linalg import eigh

        size = len(symmetric)
        wanted = (max(size - self.rank, 0), size - 1)
        values, vectors = eigh(symmetric.astype(np.float64).T, subset_by_index=wanted, overwrite_a=True)
        usable = int((values > NEGLIGIBLE_VARIANCE * values[-1]).sum())
        if usable < self.rank:
            raise InputError(
                f"NAP of rank {self.rank}: the training vectors vary within a {self._class_name} in only "
                f"{usable} directions. Lower the rank."
            )
        return vectors[:, ::-1]

    def apply(self, state: Arrays, vectors: np.ndarray) -> np.ndarray:
        # In float64, so that a vector's float32 result does not depend on its place in the block.
        directions = state["directions"].astype(np.float64)
        return vectors - (vectors @ directions.T) @ directions


def _scatter(statistics: Arrays) -> np.ndarray:
    if "scatter" in statistics:
        return statistics["scatter"]
    return statistics["deviations"].T @ statistics["deviations"]
