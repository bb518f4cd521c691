"""One SVM per target: LIBSVM's five kinds and four kernels."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from math import ceil
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from evalframe.errors import InputError, some_of
from evalframe.models import bilinear
from evalframe.models.background import Background, squared_norms
from evalframe.models.probability import FOLDS, fit_sigmoid, held_out_scores, to_probability
from evalframe.models.working_set import MAX_ROWS, Problem, solve
from evalframe.stage import Arrays, Model, Targets, register

SUPPORT_PER_PRODUCT = 2048
MAX_ITERATIONS = 10_000_000  # LIBSVM's own limit, which scikit-learn lifts


class Svm(Model):
    """A linear model is stored as `weights`; any other as coefficients of its own and background vectors."""

    libsvm_type: ClassVar[str]
    kernel: Literal["linear", "polynomial", "rbf", "sigmoid"] = "linear"
    gamma: float | None = Field(None, gt=0)
    degree: int = Field(3, ge=1)
    coef0: float = 0.0
    tolerance: float = Field(1e-3, ge=1e-7, lt=1)

    @property
    def scores_pairs(self) -> bool:
        return self.kernel == "linear"

    def gamma_for(self, dimension: int) -> float:
        return self.gamma or 1 / dimension

    def apply_kernel(
        self, products: np.ndarray, row_norms: np.ndarray, column_norms: np.ndarray, dimension: int
    ) -> np.ndarray:
        """Kernel values from inner products and the vectors' squared norms."""
        if self.kernel == "linear":
            return products
        gamma = self.gamma_for(dimension)
        values = np.multiply(products, gamma, dtype=np.float64)
        if self.kernel == "rbf":
            values -= gamma / 2 * row_norms[:, None]
            values -= gamma / 2 * column_norms
            values *= 2
            return np.exp(values, out=values)
        values += self.coef0
        return np.tanh(values, out=values) if self.kernel == "sigmoid" else values**self.degree

    def _fit(self, name: str, estimator: Any, kernel: np.ndarray, **data: Any) -> tuple[np.ndarray, float]:
        """A coefficient for every row of the kernel matrix, and the bias."""
        try:
            fitted = estimator(kernel="precomputed", tol=self.tolerance, max_iter=MAX_ITERATIONS).fit(kernel, **data)
        except ValueError as error:
            raise InputError(f"Model {name} cannot be trained as {self.kind}: {error}") from error
        if fitted.fit_status_:
            raise InputError(
                f"Model {name} did not converge in {MAX_ITERATIONS:,} iterations. Lower C, raise tolerance, "
                'or scale the vectors with the transform "minmax".'
            )
        coefficients = np.zeros(len(kernel))
        coefficients[fitted.support_] = fitted.dual_coef_[0]
        return coefficients, float(fitted.intercept_[0])

    def _as_arrays(self, solved: Sequence[Problem], background: Background) -> tuple[Arrays, Arrays]:
        bias = np.array([problem.bias for problem in solved])
        if self.kernel == "linear":
            weights = np.stack([problem.weights(background) for problem in solved])
            return {"weights": weights, "bias": bias.astype(np.float32)}, {}
        per_model = {
            "bias": bias,
            "own_count": np.array([len(problem.vectors) for problem in solved]),
            "support_count": np.array([len(problem.support) for problem in solved]),
        }
        return per_model, {
            "own_vectors": np.concatenate([problem.vectors for problem in solved]),
            "own_coefficients": np.concatenate([problem.own_coefficients for problem in solved]),
            "support": np.concatenate([problem.support for problem in solved]),
            "coefficients": np.concatenate([problem.coefficients for problem in solved]),
        }

    def score(self, models: Arrays, tests: np.ndarray, background: Background) -> np.ndarray:
        if self.kernel == "linear":
            scores = bilinear.score_tile(models, tests)
        else:
            own, own_rows = models["own_vectors"], np.arange(len(models["own_vectors"]))
            scores = self._expand(models["own_count"], models["own_coefficients"], own_rows, own, tests)
            if len(models["support"]):
                terms = models["support_count"], models["coefficients"], models["support"]
                scores += self._expand(*terms, background.vectors, tests)
            scores += models["bias"][:, None]
        return to_probability(scores, models["sigmoid"][:, None]) if "sigmoid" in models else scores

    def _expand(
        self, counts: np.ndarray, coefficients: np.ndarray, rows: np.ndarray, table: np.ndarray, tests: np.ndarray
    ) -> np.ndarray:
        """Each model's sum of coefficient × kernel(table[row], test), with every kernel value made once."""
        from scipy.sparse import csr_array

        used, columns = np.unique(rows, return_inverse=True)
        terms = csr_array((coefficients, columns, np.r_[0, np.cumsum(counts)])).tocsc()
        test_norms, scores = squared_norms(tests), np.zeros((len(counts), len(tests)))
        for start in range(0, len(used), SUPPORT_PER_PRODUCT):
            vectors = table[used[start : start + SUPPORT_PER_PRODUCT]]
            kernel = self.apply_kernel(vectors @ tests.T, squared_norms(vectors), test_norms, tests.shape[1])
            scores += terms[:, start : start + len(vectors)] @ kernel
        return scores

    def score_pairs(
        self, models: Arrays, tests: np.ndarray, background: Background, model_rows: np.ndarray, test_rows: np.ndarray
    ) -> np.ndarray:
        scores = bilinear.score_pairs(models, tests, model_rows, test_rows)
        return to_probability(scores, models["sigmoid"][model_rows]) if "sigmoid" in models else scores

    def support_vectors(self, models: Arrays, row: int, background: Background) -> tuple[np.ndarray, np.ndarray]:
        """One model as (coefficients, vectors). A linear model is its weight vector alone."""
        if self.kernel == "linear":
            return np.ones(1), models["weights"][row : row + 1]
        own, shared = (
            slice(models[count][:row].sum(), models[count][: row + 1].sum()) for count in ("own_count", "support_count")
        )
        coefficients = np.r_[models["own_coefficients"][own], models["coefficients"][shared]]
        vectors = models["own_vectors"][own]
        if self.needs_background:
            vectors = np.r_[vectors, background.vectors[models["support"][shared]]]
        return coefficients[coefficients != 0], vectors[coefficients != 0]


@register
class OneClass(Svm):
    """Trained on the target's vectors alone."""

    kind = "one-class"
    libsvm_type = "one_class"
    nu: float = Field(0.5, gt=0, lt=1)

    def enroll(self, targets: Targets, background: Background) -> tuple[Arrays, Arrays]:
        from sklearn.svm import OneClassSVM

        problems = [Problem(target.name, target.vectors, np.empty(0), np.empty(0)) for target in targets]
        for problem in problems:
            norms = problem.own_norms
            kernel = self.apply_kernel(problem.own_products, norms, norms, problem.vectors.shape[1])
            problem.own_coefficients, problem.bias = self._fit(problem.name, partial(OneClassSVM, nu=self.nu), kernel)
        return self._as_arrays(problems, background)


class TwoClassSvm(Svm):
    """A target against the background. Kernel matrices here list the target's vectors first."""

    needs_background = True
    needs_gram = True
    probability: bool = False

    @abstractmethod
    def fit(self, name: str, kernel: np.ndarray, own: int, negatives: int) -> tuple[np.ndarray, float]:
        """Solve on a working set as if all `negatives` were there, the absent ones with no weight."""

    @abstractmethod
    def excess(self, problem: Problem) -> np.ndarray:
        """How far each background row lies beyond where an unused row may lie."""

    def fewest_rows(self, own: int, negatives: int) -> int:
        """The smallest working set on which the problem is feasible."""
        return 1

    def check_enrolment(self, names: Sequence[str], utterances: np.ndarray, background: int) -> None:
        if self.probability and (utterances.min() < 2 or background < FOLDS):
            raise InputError(
                f"probability fits a sigmoid on held-out scores, so it needs {FOLDS} background utterances "
                f"and two per model. Models with one: {some_of(names, utterances < 2) or 'none'}. "
                "Enrol more utterances or turn probability off."
            )
        if min(self.fewest_rows(int(utterances.max()), background), background) > MAX_ROWS:
            raise InputError(
                f"With this nu, a model needs more than {MAX_ROWS:,} of the {background:,} background vectors "
                "in its solver at once, which is the limit. Lower nu, or use a smaller background."
            )

    def enroll(self, targets: Targets, background: Background) -> tuple[Arrays, Arrays]:
        products = background.products_with(targets.vectors)
        problems = []
        for target, own_products in zip(targets, np.split(products, np.cumsum(targets.counts)[:-1]), strict=True):
            negatives = np.ones(len(background), bool)
            negatives[target.excluded] = False
            if not negatives.any():
                raise InputError(f"Model {target.name}: the background holds no other speaker.")
            problems.append(Problem(target.name, target.vectors, own_products, negatives))
        solve(self, problems, background)
        per_model, other = self._as_arrays(problems, background)
        if self.probability:
            sigmoids = [fit_sigmoid(*held_out_scores(self, problem, background)) for problem in problems]
            per_model["sigmoid"] = np.stack(sigmoids)
        return per_model, other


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
    libsvm_type = "c_svc"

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
    libsvm_type = "nu_svc"
    nu: float | None = Field(None, gt=0, lt=1)

    def _budget(self, own: int, negatives: int) -> float:
        """The sum of all coefficients before LIBSVM rescales them."""
        # An even sum could put every coefficient at a bound, which leaves the bias and scale undetermined.
        return self.nu * (own + negatives) if self.nu else min(own, negatives) - 0.5

    def check_enrolment(self, names: Sequence[str], utterances: np.ndarray, background: int) -> None:
        super().check_enrolment(names, utterances, background)
        own = utterances - np.ceil(utterances / FOLDS) * self.probability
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
    target_label: float = 1
    background_label: float = -1

    @model_validator(mode="after")
    def _targets_score_higher(self) -> Self:
        if self.target_label <= self.background_label:
            raise ValueError("target_label must be above background_label")
        return self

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
