"""Multiclass logistic regression: a weight for each system and an offset for each language, at a flat prior."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evalframe.errors import InputError
from evalframe.scores.logistic import Newton, centre_and_spread
from evalframe.stage import Arrays, Batch


@dataclass(frozen=True)
class Multiclass(Newton):
    """A batch's items are scores (system, test, language), NaN where there is no trial, and its classes are
    languages × part + the test's language. A language with no test to learn from takes no part, and has offset 0."""

    kind: ClassVar[str] = "multiclass"

    def accumulate(self, state: Arrays, batch: Batch) -> Arrays:
        scores = np.asarray(batch.items, np.float64)
        listed, (systems, _, languages) = ~np.isnan(scores[0]), scores.shape
        scores = scores - np.nanmax(scores, axis=2, keepdims=True)  # only differences within a test count
        part, truth = np.divmod(np.asarray(batch.classes), languages)
        if not state:
            counts = np.bincount(np.asarray(batch.classes), minlength=self.learns_from.shape[1] * languages)
            spreads = np.array([centre_and_spread(own[listed]) for own in scores]) * len(truth)
            return {"counts": counts.reshape(-1, languages), "spreads": spreads}
        inputs, sums = self._clipped(state, np.nan_to_num(scores / state["scale"][:, None, None], copy=False))
        for number, weights in enumerate(state["weights"]):
            used, shares = np.flatnonzero(self.learns_from[number][part]), state["shares"][number]
            own, true, share = inputs[:, used], (np.arange(len(used)), truth[used]), shares[truth[used]]
            logits = np.tensordot(weights[:systems], own, 1) + weights[systems:]
            logits[~(listed[used] & (shares > 0))] = -np.inf
            logits -= logits.max(axis=1, keepdims=True)  # or rounding would swamp a loss near zero
            logits -= np.logaddexp.reduce(logits, axis=1, keepdims=True)
            posteriors = np.exp(logits)
            weighted = posteriors * share[:, None]
            own -= np.vecdot(own, posteriors)[..., None]
            spread, by_language = own * weighted, weighted.sum(axis=0)
            across = spread.sum(axis=1)
            sums["loss"][number] = -share @ logits[true]
            sums["gradient"][number] = np.r_[
                -own[:, *true] @ share, by_language - np.bincount(true[1], share, languages)
            ]
            sums["hessian"][number] = np.block(
                [
                    [np.tensordot(spread, own, ([1, 2], [1, 2])), across],
                    [across.T, np.diag(by_language) - weighted.T @ posteriors],
                ]
            )
        return sums

    def _shares(self, counts: np.ndarray) -> np.ndarray:
        if (taught := np.count_nonzero(counts, axis=1, keepdims=True)).min() < 2:
            raise InputError("The tests to learn from, in a fold or in all, are of fewer than two languages.")
        return (counts > 0) / np.maximum(counts, 1) / taught

    def _offsets(self, counts: np.ndarray) -> int:
        return counts.shape[1]


def weights_and_offsets(state: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """(regression, system) for the scores as they are, and (regression, language)."""
    weights, offsets = np.split(state["weights"], [len(state["scale"])], axis=1)
    return weights / state["scale"], offsets
