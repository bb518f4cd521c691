"""PLDA as a stage: its training, import and adaptation, and its log-likelihood ratios in bilinear form."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from evalframe.formats import kaldi_models
from evalframe.models import bilinear, two_covariance
from evalframe.models.averaging import Averaging
from evalframe.models.background import Background
from evalframe.models.two_covariance import TwoCovariance
from evalframe.stage import Adaptable, Arrays, Batch, Targets, Trained, register
from evalframe.vectors import scatter
from evalframe.vectors.importable import Importable, check_fit

ONE_UTTERANCE = np.ones(1, np.int64)


class Adaptation(scatter.LearnsScatter):
    """Learns from an unlabelled list, as Kaldi's ivector-adapt-plda does. `kaldi` is the model's file, if any."""

    kind = "plda-adaptation"
    kaldi: Path | None
    within_scale: float
    between_scale: float
    mean_difference_scale: float

    def accumulate(self, state: Arrays, batch: Batch) -> Arrays:
        check_fit(self.kaldi, np.asarray(batch.items), len(state["mean"]))
        return super().accumulate(state, batch)

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        model, mean = TwoCovariance(**state), scatter.overall_mean(statistics)
        shift = mean - model.mean
        covariance = scatter.total_covariance(statistics) + self.mean_difference_scale * np.outer(shift, shift)
        return two_covariance.adapt(model, mean, covariance, self.within_scale, self.between_scale)._asdict(), True


@register
class Plda(Averaging, scatter.LearnsSpeakers, Adaptable, Importable):
    """A score is w[model]·x + a[model] + q[count]·x², where count is the model's number of utterances.

    A prepared test carries q[1]·x² as one more component, so that models of one utterance need a single product.
    """

    kind = "plda"
    training_settings = ("train", "iterations", "shrinkage")
    iterations: int = Field(10, ge=1, le=1000)
    shrinkage: float | None = Field(None, ge=0, le=1)
    normalize_length: bool = False
    within_scale: float = Field(0.3, ge=0)
    between_scale: float = Field(0.7, ge=0)
    mean_difference_scale: float = Field(1.0, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _imported_models_score_as_in_kaldi(cls, settings: Any) -> Any:
        imported = isinstance(settings, Mapping) and settings.get("kaldi")
        return {"normalize_length": True, **settings} if imported else settings

    @model_validator(mode="after")
    def _scales_have_a_list(self) -> Self:
        if not self.adapt and (idle := sorted(name for name in self.model_fields_set if name.endswith("_scale"))):
            raise ValueError(f"{idle[0]} only acts on adaptation: name its list with adapt")
        return self

    @property
    def adapter(self) -> Trained:
        return Adaptation(
            kaldi=self.kaldi,
            within_scale=self.within_scale,
            between_scale=self.between_scale,
            mean_difference_scale=self.mean_difference_scale,
        )

    def imported(self, path: Path) -> Arrays:
        return TwoCovariance(*kaldi_models.read_plda(path))._asdict()

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        within = scatter.whitened_within(statistics, self.shrinkage)
        return two_covariance.train(statistics["means"], statistics["counts"], within, self.iterations)._asdict(), True

    def _project(self, model: TwoCovariance, means: np.ndarray, counts: np.ndarray) -> np.ndarray:
        check_fit(self.kaldi, means, len(model.mean))
        projected = model.project(means)
        return two_covariance.with_expected_length(model, projected, counts) if self.normalize_length else projected

    def enroll(self, targets: Targets, background: Background) -> Arrays:
        model, counts = TwoCovariance(**background.state), targets.counts
        weights, bias = two_covariance.linear_terms(model, self._project(model, targets.means(), counts), counts)
        return {"weights": _with_column(weights, counts == 1), "bias": bias.astype(np.float32), "counts": counts}

    def prepare(self, tests: np.ndarray, background: Background) -> np.ndarray:
        model = TwoCovariance(**background.state)
        projected = self._project(model, tests, ONE_UTTERANCE)
        squares = np.square(projected) @ two_covariance.square_terms(model, ONE_UTTERANCE)[0]
        return _with_column(projected, squares)

    def score(self, models: Arrays, tests: np.ndarray, background: Background) -> np.ndarray:
        scores = bilinear.score_tile(models, tests)
        if models["counts"].max() > 1:
            groups, group = _square_terms(background, models["counts"])
            scores += bilinear.score_tile(groups, np.square(tests[:, :-1]))[group]
        return scores

    def score_pairs(
        self, models: Arrays, tests: np.ndarray, background: Background, model_rows: np.ndarray, test_rows: np.ndarray
    ) -> np.ndarray:
        scores, counts = bilinear.score_pairs(models, tests, model_rows, test_rows), models["counts"][model_rows]
        if len(several := np.flatnonzero(counts > 1)):
            groups, group = _square_terms(background, counts[several])
            used, place = np.unique(test_rows[several], return_inverse=True)
            scores[several] += bilinear.score_pairs(groups, np.square(tests[used, :-1]), group, place)
        return scores


def _with_column(matrix: np.ndarray, column: np.ndarray) -> np.ndarray:
    return np.concatenate([matrix, column[:, None]], axis=1, dtype=np.float32)


def _square_terms(background: Background, counts: np.ndarray) -> tuple[Arrays, np.ndarray]:
    """What a prepared test lacks for each distinct count, as models of squared tests; and each count's row there."""
    distinct, group = np.unique(counts, return_inverse=True)
    terms = two_covariance.square_terms(TwoCovariance(**background.state), distinct) * (distinct > 1)[:, None]
    return {"weights": terms.astype(np.float32), "bias": np.zeros(len(distinct), np.float32)}, group
