"""The plain cosine between the mean of a model's vectors and a test."""

import numpy as np

from evalframe.errors import InputError, some_of
from evalframe.models import bilinear
from evalframe.models.averaging import Averaging
from evalframe.models.background import Background
from evalframe.models.resolution import require_resolved
from evalframe.stage import Arrays, Targets, register
from evalframe.vectors.projections import with_norm


@register
class Cosine(Averaging):
    kind = "cosine"
    version = 2

    def enroll(self, targets: Targets, background: Background) -> Arrays:
        # Single utterances are their own means, and need no float64 copy.
        means = targets.vectors if len(targets.vectors) == len(targets.counts) else targets.means()
        if (zero := ~means.any(axis=1)).any():
            raise InputError(
                "The mean enrolment vector of these models is zero, which has no cosine: "
                f"{some_of(targets.names, np.asarray(zero))}. Check their vectors and the transforms."
            )
        return {"weights": with_norm(means, 1), "bias": np.zeros(len(means), np.float32)}

    def prepare(self, tests: np.ndarray, background: Background) -> np.ndarray:
        return with_norm(tests, 1)

    def score(self, models: Arrays, tests: np.ndarray, background: Background) -> np.ndarray:
        return models["weights"] @ tests.T  # adding the zero bias would cost a pass over the tile

    def score_pairs(
        self, models: Arrays, tests: np.ndarray, background: Background, model_rows: np.ndarray, test_rows: np.ndarray
    ) -> np.ndarray:
        return bilinear.score_pairs(models, tests, model_rows, test_rows)

    def check_scores(self, models: Arrays, tests: np.ndarray, background: Background) -> None:
        remedy = 'The vectors all point one way: add the transform "center".'
        require_resolved(self.score(models, tests, background), models["bias"], remedy)
