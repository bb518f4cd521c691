"""Columns of scores that are computed block by block, and reading them with their trials."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from evalframe.engine.lists.matrix import MatrixTrials
from evalframe.engine.lists.trials import StoredTrials, name_trials, used
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.computed import Computed
from evalframe.engine.storage.store import Block, fingerprint
from evalframe.engine.work.shapes import Engine, Recipe
from evalframe.errors import InputError, some
from evalframe.stage import Arrays


@dataclass(frozen=True)
class Columns:
    """A system's scores with their trials."""

    scores: Artifact
    pairs: Artifact
    labels: Artifact

    @property
    def blocks(self) -> range:
        return range(self.scores.block_count)

    def read(self, block: int, *names: str) -> Arrays:
        """The labels of a block's trials in the set, and those of the named columns that exist."""
        label = self.labels.read("label", [block])
        rows, artifacts = used(label), vars(self).values()
        found = {name: one.read(name, [block]) for name in names for one in artifacts if name in one.array_names}
        return {name: column[rows] for name, column in (found | {"label": label}).items()}


def read_columns(columns: Sequence[Artifact], block: int) -> np.ndarray:
    """(system, trial), at the highest precision among them."""
    return np.stack([column.read("score", [block]) for column in columns])


def highest_precision(columns: Sequence[Artifact]) -> type:
    return np.result_type(*(column.dtype("score") for column in columns)).type


def score_column(
    engine: Engine,
    kind: str,
    inputs: object,
    trials: StoredTrials,
    make: Callable[[int], np.ndarray],
    dtype: type = np.float32,
) -> Artifact:
    """Stored, unless the trials are a full matrix whose scores were not asked for."""
    scores = partial(_finite_scores, kind, trials.pairs, make, dtype)
    if isinstance(trials, MatrixTrials) and not trials.keeps_scores:
        return Computed(kind, fingerprint([kind, inputs, trials.pairs]), trials.grid, {"score": (dtype, scores)})
    blocks = [partial(_block, scores, block) for block in range(trials.pairs.block_count)]
    sizes = {"score": np.dtype(dtype).itemsize}
    return engine.map(Recipe(kind, [inputs, trials.pairs], trials.grid, blocks, row_bytes=sizes))[0]


def _block(scores: Callable[[int], np.ndarray], block: int) -> Block:
    return Block({"score": scores(block)})


def _finite_scores(
    kind: str, pairs: Artifact, make: Callable[[int], np.ndarray], dtype: type, block: int
) -> np.ndarray:
    with np.errstate(all="ignore"):
        scores: np.ndarray = make(block).astype(dtype, copy=False)
    if not np.isfinite(scores).all():
        faulty = np.flatnonzero(~np.isfinite(scores))
        names = some(name_trials(pairs, faulty[:99] + block * pairs.block_rows), len(faulty))
        raise InputError(
            f"The '{kind}' stage gave non-finite scores for: {names}. Check that no vector is zero after the "
            "transforms, or scale the vectors or the kernel down. For T-norm, the other languages' scores must differ."
        )
    return scores
