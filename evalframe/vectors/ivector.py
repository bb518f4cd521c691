"""I-vectors (Dehak et al. 2011): an utterance's whitened means are the UBM's plus T w, with w standard normal.

Given statistics N and F, w has the precision I + sum of N[c] T[c]' T[c], and the mean precision⁻¹ T' F. Symmetric
matrices are kept in LAPACK's rectangular full packed form, which halves them and is factorized as it stands. So a
block's precisions are one matrix product.
"""

from collections.abc import Iterator
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from pydantic import Field

from evalframe.errors import InputError
from evalframe.stage import Arrays, Batch, Extractor, Footprint, Items, added, register
from evalframe.vectors.ubm import Ubm, UbmSettings, counts_and_sums

MAX_RANK = 600
BATCH_BYTES_PER_COMPONENT = 80_000  # about 500 utterances, whose work outweighs the merging of their sums
MOST_UTTERANCES_AT_ONCE = 1024
EXTRACTORS_HELD = 6  # the extractor, two batches' sums, their total, a batch, and a sum on its way to another worker
INITIAL_VARIANCE = 0.1  # of a whitened mean across utterances
RIDGE = 1e-5  # covers the rounding of float32 sums, and a component that no utterance used


@lru_cache(maxsize=4)
def _diagonal(rank: int) -> np.ndarray:
    """Where the diagonal lies in a packed matrix."""
    from scipy.linalg.lapack import strttf

    return np.flatnonzero(strttf(np.eye(rank, dtype=np.float32))[0])


def _add_products(packed: np.ndarray, rows: np.ndarray) -> None:
    """Add rows' @ rows to a packed float32 matrix."""
    from scipy.linalg.lapack import ssfrk

    packed[:] = ssfrk(rows.shape[1], len(rows), 1, rows.T, 1, packed, overwrite_c=True)


def _solve(packed: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Solve for each row of `sides`, and leave the Cholesky factor in `packed`. NaN if there is no such factor."""
    from scipy.linalg import get_lapack_funcs

    factorize, substitute = get_lapack_funcs(("pftrf", "pftrs"), dtype=packed.dtype)
    packed[:], failed = factorize(sides.shape[1], packed, overwrite_a=True)
    return np.full_like(sides, np.nan) if failed else substitute(sides.shape[1], packed, sides.T)[0].T


def _pieces(items: Items) -> Iterator[np.ndarray]:
    statistics = np.asarray(items, np.float32)
    return (statistics[at : at + MOST_UTTERANCES_AT_ONCE] for at in range(0, len(items), MOST_UTTERANCES_AT_ONCE))


@register
class Ivector(UbmSettings, Extractor):
    """The state's `loadings` are T: (component, dimension, rank)."""

    kind = "ivector"
    rank: int = Field(200, ge=1, le=MAX_RANK)
    iterations: int = Field(10, ge=1, le=1000)
    seed: int = Field(0, ge=0)

    @property
    def basis(self) -> Ubm:
        return self.ubm

    def batch_count(self, list_bytes: int) -> int:
        return -(-list_bytes // (BATCH_BYTES_PER_COMPONENT * self.components))

    def footprint(self, dimension: int) -> Footprint:
        return Footprint(self.rank, self.iterations + 1, 4 * self.components * dimension * self.rank)

    def training_bytes(self, dimension: int) -> int:
        return EXTRACTORS_HELD * 4 * self.components * self.rank * (self.rank // 2 + dimension)

    def check_frames(self, dimension: int) -> None:
        self.ubm.check_frames(dimension)
        if self.rank > (size := self.components * dimension):
            raise ValueError(
                f"I-vectors of rank {self.rank} are longer than the {size} means that they describe. "
                "Lower the rank or raise components"
            )

    def check_training(self, utterances: int, classes: int) -> None:
        if self.rank > utterances:
            raise InputError(
                f"I-vectors of rank {self.rank} need at least that many training utterances, and their list has "
                f"{utterances:,}. Lower the rank or name a larger list."
            )

    def derive(self, state: Arrays) -> dict[str, Any]:
        loadings = state["loadings"] if "loadings" in state else self._random_loadings(state["means"].shape)
        products = np.zeros((self.components, self.rank * (self.rank + 1) // 2), np.float32)
        for packed, rows in zip(products, loadings, strict=True):
            _add_products(packed, rows)
        return {"loadings": loadings, "products": products}

    def _random_loadings(self, shape: tuple[int, ...]) -> np.ndarray:
        loadings = np.random.default_rng(self.seed).standard_normal((*shape, self.rank), np.float32)
        loadings *= (INITIAL_VARIANCE / self.rank) ** 0.5
        return loadings

    def _posteriors(self, state: Arrays, statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each utterance's mean, and the packed Cholesky factor of its precision."""
        counts, sums = counts_and_sums(statistics, self.components)
        precisions = counts @ state["products"]
        precisions[:, _diagonal(self.rank)] += 1
        projected = sums @ state["loadings"].reshape(-1, self.rank)
        means = [_solve(packed, side[None]) for packed, side in zip(precisions, projected, strict=True)]
        return np.concatenate(means), precisions

    def extract_all(self, state: Arrays, items: Items) -> np.ndarray:
        return np.concatenate([self._posteriors(state, piece)[0] for piece in _pieces(items)])

    def accumulate(self, state: Arrays, batch: Batch) -> Arrays:
        return reduce(added, (self._expectations(state, piece) for piece in _pieces(batch.items)))

    def _expectations(self, state: Arrays, statistics: np.ndarray) -> Arrays:
        """Sums over utterances of E[w w'], of the same times each N[c], and of F E[w]'."""
        from scipy.linalg.lapack import spftri

        means, squares = self._posteriors(state, statistics)
        for mean, packed in zip(means, squares, strict=True):
            packed[:] = spftri(self.rank, packed, overwrite_a=True)[0]
            _add_products(packed, mean[None])
        counts, sums = counts_and_sums(statistics, self.components)
        return {
            "utterances": np.array([len(means)]),
            "squares": squares.sum(axis=0, dtype=np.float64),
            "weighted_squares": counts.T @ squares,
            "cross": (sums.T @ means).reshape(state["loadings"].shape),
        }

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        from scipy.linalg.lapack import dpotrf, dtfttr

        # Minimum divergence: T absorbs the second moment that w turned out to have.
        upper, failed = dpotrf(dtfttr(self.rank, statistics["squares"] / statistics["utterances"])[0])
        if failed:
            raise InputError(f"I-vectors of rank {self.rank} cannot be fitted to their training list. Lower the rank.")
        loadings, diagonal = np.empty_like(statistics["cross"]), _diagonal(self.rank)
        for component, cross in enumerate(statistics["cross"]):
            packed = statistics["weighted_squares"][component].astype(np.float64)
            packed[diagonal] += RIDGE * (packed[diagonal] + 1)
            loadings[component] = _solve(packed, cross.astype(np.float64)) @ upper.T
        passes = state.get("ivector_passes", np.array([0])) + 1
        return {"loadings": loadings, "ivector_passes": passes}, int(passes[0]) == self.iterations
