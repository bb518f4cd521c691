"""GMM-UBM (Reynolds, Quatieri and Dunn 2000): a model is the UBM with its means adapted to the target."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from evalframe.models import bilinear
from evalframe.models.background import Background
from evalframe.models.frame_ratios import as_terms, mean_ratios
from evalframe.stage import Arrays, Model, Targets, register
from evalframe.vectors.ubm import Components, Relevance, Ubm, UbmSettings, counts_and_sums, map_offsets

COPIED_SHARE = 0.6  # if a test meets more of the models, scoring them all costs less than copying its own


@register
class Gmm(Model, UbmSettings):
    """Scored by the mean log-likelihood ratio of the test's frames, or by its linear term (Glembek et al. 2009)."""

    kind = "gmm"
    relevance: Relevance = 16
    scoring: Literal["frames", "linear"] = "frames"
    top: Components = 5

    @property
    def extractor(self) -> Ubm:
        return self.ubm

    @property
    def reads_frames(self) -> bool:
        return self.scoring == "frames"

    def derive(self, state: Arrays) -> dict[str, Any]:
        return self.ubm.derive(state)

    def enroll(self, targets: Targets, background: Background) -> Arrays:
        offsets = map_offsets(targets.means() * targets.counts[:, None], self.components, self.relevance)
        if self.reads_frames:
            return {"terms": as_terms(offsets)}
        weights = offsets.reshape(len(offsets), -1).astype(np.float32)
        return {"weights": weights, "bias": np.zeros(len(weights), np.float32)}

    def prepare(self, tests: np.ndarray, background: Background) -> np.ndarray:
        counts, sums = counts_and_sums(tests, self.components)
        return sums / counts.sum(axis=1, keepdims=True)

    def score(self, models: Arrays, tests: Any, background: Background) -> np.ndarray:
        if not self.reads_frames:
            return bilinear.score_tile(models, tests)
        return np.column_stack([self._ratios(models["terms"], tests, at, background) for at in range(len(tests))])

    def score_pairs(
        self, models: Arrays, tests: Any, background: Background, model_rows: np.ndarray, test_rows: np.ndarray
    ) -> np.ndarray:
        if not self.reads_frames:
            return bilinear.score_pairs(models, tests, model_rows, test_rows)
        terms, scores, order = models["terms"], np.empty(len(test_rows)), np.argsort(test_rows, kind="stable")
        visited, starts = np.unique(test_rows[order], return_index=True)
        for test, here in zip(visited.tolist(), np.split(order, starts)[1:], strict=True):
            if len(here) > COPIED_SHARE * len(terms):
                scores[here] = self._ratios(terms, tests, test, background)[model_rows[here]]
            else:
                scores[here] = self._ratios(terms[model_rows[here]], tests, test, background)
        return scores

    def _ratios(self, terms: np.ndarray, tests: Sequence[np.ndarray], test: int, background: Background) -> np.ndarray:
        return mean_ratios(background.state["mixture"], terms, tests[test], min(self.top, self.components))
