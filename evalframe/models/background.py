"""What all targets share: the background vectors, their inner products, and what the model has learnt."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

PANEL_VALUES = 1 << 21
ROWS_PER_GATHER = 32  # whole rows stream from memory faster than scattered cells, if they stay in cache


class Background:
    """Loads the vectors and their Gram matrix on first use. Without a Gram matrix, computes what is asked.

    If there is a `centre`, it has been taken from the vectors, and from the targets' too, but not from tests.
    """

    def __init__(
        self,
        load_vectors: Callable[[], np.ndarray],
        load_gram: Callable[[], np.ndarray] | None = None,
        state: dict[str, Any] | None = None,
        centre: np.ndarray | None = None,
    ) -> None:
        self.state = state or {}
        self.centre = centre
        self._load_vectors = load_vectors
        self._load_gram = load_gram

    @cached_property
    def vectors(self) -> np.ndarray:
        return self._load_vectors()

    @cached_property
    def gram(self) -> np.ndarray | None:
        return self._load_gram() if self._load_gram else None

    @cached_property
    def squared_norms(self) -> np.ndarray:
        return squared_norms(self.vectors) if self.gram is None else self.gram.diagonal().astype(np.float64)

    @cached_property
    def mean_products(self) -> np.ndarray:
        """Each vector's inner product with the mean vector."""
        return self.vectors @ self.vectors.mean(axis=0) if self.gram is None else self.gram.mean(axis=0)

    def __len__(self) -> int:
        return len(self.vectors)

    def centred(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self.centre is None else vectors - self.centre

    def products_among(self, rows: np.ndarray) -> np.ndarray:
        if self.gram is None:
            chosen = self.vectors[rows]
            return chosen @ chosen.T
        among = np.empty((len(rows), len(rows)), np.float32)
        for start in range(0, len(rows), ROWS_PER_GATHER):
            some = slice(start, start + ROWS_PER_GATHER)
            self.gram[rows[some]].take(rows, axis=1, out=among[some], mode="clip")
        return among

    def products_of(self, rows: np.ndarray) -> np.ndarray:
        """Inner products (row, background)."""
        return self.vectors[rows] @ self.vectors.T if self.gram is None else self.gram[rows]

    def products_with(self, others: np.ndarray) -> np.ndarray:
        """Inner products (other, background), whose rows do not depend on one another.

        A float32 product's last bits depend on a row's place in the matrix, and the solver would
        magnify that. Rounding a float64 product hides it.
        """
        precise = others.astype(np.float64)
        step = max(PANEL_VALUES // others.shape[1], 1)
        panel = np.empty((min(step, len(self)), others.shape[1]))
        products = np.empty((len(others), len(self)), np.float32)
        for start in range(0, len(self), step):
            rows = self.vectors[start : start + step]
            panel[: len(rows)] = rows
            products[:, start : start + step] = (panel[: len(rows)] @ precise.T).T
        return products


def squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.vecdot(vectors, vectors).astype(np.float64)
