"""The Gaussian back end: a mean for each model, and one within-class covariance for all."""

import numpy as np
from pydantic import Field

from evalframe.models import bilinear
from evalframe.models.averaging import Averaging
from evalframe.models.background import Background
from evalframe.stage import Arrays, Targets, register
from evalframe.vectors import scatter


@register
class Gaussian(Averaging, scatter.LearnsScatter):
    """A score is log N(x; model's mean, W) - log N(x; training mean, W), in which the squares of x cancel."""

    kind = "gaussian"
    version = 2
    needs_classes = True
    gives_likelihoods = True
    balance: bool = True
    shrinkage: float | None = Field(None, ge=0, le=1)

    @property
    def weighs_classes_equally(self) -> bool:
        return self.balance

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        if self.balance:  # as if every class had the mean size
            statistics = statistics | {"scatter": statistics["scatter"] * statistics["counts"].mean()}
        whitening = scatter.whitened_within(statistics, self.shrinkage).matrix
        return {"mean": scatter.overall_mean(statistics), "whitening": whitening}, True

    def enroll(self, targets: Targets, background: Background) -> Arrays:
        whitening = background.state["whitening"]
        means = (targets.means() - background.state["mean"]) @ whitening.T
        weights, bias = means @ whitening, -np.vecdot(means, means) / 2
        return {"weights": weights.astype(np.float32), "bias": bias.astype(np.float32)}

    def prepare(self, tests: np.ndarray, background: Background) -> np.ndarray:
        """Centred in float64, so that a large common offset does not reach the float32 scores."""
        return np.subtract(tests, background.state["mean"], out=np.empty(tests.shape, np.float32))

    def score(self, models: Arrays, tests: np.ndarray, background: Background) -> np.ndarray:
        return bilinear.score_tile(models, tests)

    def score_pairs(
        self, models: Arrays, tests: np.ndarray, background: Background, model_rows: np.ndarray, test_rows: np.ndarray
    ) -> np.ndarray:
        return bilinear.score_pairs(models, tests, model_rows, test_rows)
