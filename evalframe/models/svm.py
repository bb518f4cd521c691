"""One SVM per target: LIBSVM's five kinds."""

from collections.abc import Sequence
from functools import partial
from math import ceil
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from evalframe.errors import InputError
from evalframe.models.background import Background
from evalframe.models.probability import FOLDS
from evalframe.models.smo import Tube
from evalframe.models.svm_base import Svm
from evalframe.models.two_class import TwoClassSvm
from evalframe.models.working_set import Problem
from evalframe.stage import Arrays, Target, Targets, register

FAR_LABEL = 1024.0


@register
class OneClass(Svm):
    """Trained on the target's vectors alone."""

    kind = "one-class"
    version = 3
    libsvm_type = "one_class"
    nu: float = Field(0.5, gt=0, lt=1)

    def enroll(self, targets: Targets, background: Background) -> tuple[Arrays, Arrays]:
        return self._as_arrays(map(self._solved, self._reduced(targets)), background)

    def _solved(self, target: Target) -> Problem:
        from sklearn.svm import OneClassSVM

        problem = Problem(target.name, target.vectors, np.empty(0), np.empty(0))
        kernel = self.apply_kernel(problem.own_products, problem.own_norms, problem.own_norms, target.vectors.shape[1])
        problem.own_coefficients, problem.bias = self._fit(problem.name, partial(OneClassSVM, nu=self.nu), kernel)
        return problem


def _per_class(size: int, own: int, target: float, background: float) -> np.ndarray:
    return np.repeat([target, background], [own, size - own])


class ClassCosts(TwoClassSvm):
    """A class's cost is C times its weight."""

    C: float = Field(10, gt=0)
    target_weight: float = Field(1, gt=0)
    background_weight: float = Field(1, gt=0)

    def _weights(self, size: int, own: int) -> np.ndarray:
        return _per_class(size, own, self.target_weight, self.background_weight)


@register
class Svc(ClassCosts):
    kind = "svc"
    version = 2
    libsvm_type = "c_svc"

    def tube(self, own: int, negatives: int) -> Tube:
        """So wide that only its inner edges, at ±1, are met."""
        costs = self.C * self.background_weight, self.C * self.target_weight
        return Tube((-FAR_LABEL, FAR_LABEL), costs, FAR_LABEL - 1, self.tolerance, inner_edges_only=True)

    def fit(self, name: str, kernel: np.ndarray, own: int, negatives: int) -> tuple[np.ndarray, float]:
        from sklearn.svm import SVC

        labels, weights = _per_class(len(kernel), own, 1, -1), self._weights(len(kernel), own)
        return self._fit(name, partial(SVC, C=self.C, random_state=0), kernel, y=labels, sample_weight=weights)

    def excess(self, problem: Problem) -> np.ndarray:
        return problem.values + 1


@register
class NuSvc(TwoClassSvm):
    """`nu` is a share of all training vectors. By default it is a little under half the largest that a model allows."""

    kind = "nu-svc"
    version = 2
    libsvm_type = "nu_svc"
    nu: float | None = Field(None, gt=0, lt=1)

    def _budget(self, own: int, negatives: int) -> float:
        """The sum of all coefficients before LIBSVM rescales them."""
        # An even sum could put every coefficient at a bound, which leaves the bias and scale undetermined.
        return self.nu * (own + negatives) if self.nu else min(own, negatives) - 0.5

    def check_enrolment(self, names: Sequence[str], utterances: np.ndarray, background: int | np.ndarray) -> None:
        super().check_enrolment(names, utterances, background)
        counts = self._reduced_counts(utterances)
        own = counts - np.ceil(counts / FOLDS) * self.probability
        limits = 2 * np.minimum(own, background) / (own + background)
        if self.nu and self.nu >= limits.min():
            raise InputError(
                f"nu = {self.nu:g} is infeasible for model {names[limits.argmin()]}: it must be below "
                f"{limits.min():.3g}, twice the smaller class's share. Lower nu or leave it out."
            )

    def fewest_rows(self, own: int, negatives: int) -> int:
        return ceil(self._budget(own, negatives))

    def fit(self, name: str, kernel: np.ndarray, own: int, negatives: int) -> tuple[np.ndarray, float]:
        from sklearn.svm import NuSVC

        estimator = partial(NuSVC, nu=self._budget(own, negatives) / len(kernel), random_state=0)
        return self._fit(name, estimator, kernel, y=_per_class(len(kernel), own, 1, -1))

    def excess(self, problem: Problem) -> np.ndarray:
        return problem.values + 1


class Regression(ClassCosts):
    version = 3
    target_label: float = 1
    background_label: float = -1

    @model_validator(mode="after")
    def _targets_score_higher(self) -> Self:
        if self.target_label <= self.background_label:
            raise ValueError("target_label must be above background_label")
        return self

    def _tube(self, epsilon: float, budget: float = np.inf) -> Tube:
        costs = self.C * self.background_weight, self.C * self.target_weight
        return Tube((self.background_label, self.target_label), costs, epsilon, self.tolerance, budget)

    def _regress(self, name: str, estimator: Any, kernel: np.ndarray, own: int) -> tuple[np.ndarray, float]:
        labels = _per_class(len(kernel), own, self.target_label, self.background_label)
        return self._fit(name, estimator, kernel, y=labels, sample_weight=self._weights(len(kernel), own))


@register
class EpsilonSvr(Regression):
    kind = "epsilon-svr"
    libsvm_type = "epsilon_svr"
    epsilon: float = Field(0.1, ge=0)

    @model_validator(mode="after")
    def _tube_separates_labels(self) -> Self:
        if 2 * self.epsilon >= self.target_label - self.background_label:
            raise ValueError("epsilon must be below half the gap between the labels, or all scores are equal")
        return self

    def tube(self, own: int, negatives: int) -> Tube:
        return self._tube(self.epsilon)

    def fit(self, name: str, kernel: np.ndarray, own: int, negatives: int) -> tuple[np.ndarray, float]:
        from sklearn.svm import SVR

        return self._regress(name, partial(SVR, C=self.C, epsilon=self.epsilon), kernel, own)

    def excess(self, problem: Problem) -> np.ndarray:
        return np.abs(problem.values - self.background_label) - self.epsilon


@register
class NuSvr(Regression):
    kind = "nu-svr"
    libsvm_type = "nu_svr"
    nu: float = Field(0.5, gt=0, le=1)

    def _total_weight(self, own: int, negatives: int) -> float:
        return own * self.target_weight + negatives * self.background_weight

    def fewest_rows(self, own: int, negatives: int) -> int:
        return ceil(2 * self.nu * self._total_weight(own, negatives) / self.background_weight)

    def tube(self, own: int, negatives: int) -> Tube:
        # The tube has no width unless the coefficients use up what nu allows, which on long vectors they seldom do.
        return self._tube(0, self.C * self.nu * self._total_weight(own, negatives))

    def fit(self, name: str, kernel: np.ndarray, own: int, negatives: int) -> tuple[np.ndarray, float]:
        from sklearn.svm import NuSVR

        nu = self.nu * self._total_weight(own, negatives) / self._total_weight(own, len(kernel) - own)
        return self._regress(name, partial(NuSVR, C=self.C, nu=nu), kernel, own)

    def excess(self, problem: Problem) -> np.ndarray:
        # The solver chooses the tube, whose edges are at the innermost support vectors.
        residuals = problem.values - self.background_label
        used = np.r_[problem.own_values - self.target_label, residuals[problem.support]]
        coefficients = np.r_[problem.own_coefficients, problem.coefficients]
        upper = used[coefficients < 0].min(initial=np.inf)
        lower = used[coefficients > 0].max(initial=-np.inf)
        return np.maximum(residuals - upper, lower - residuals)
