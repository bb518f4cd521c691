"""One SVM per target: LIBSVM's five kinds and four kernels."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import ceil
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from evalframe.errors import InputError, some_of
from evalframe.models import bilinear
from evalframe.models.background import Background, squared_norms
from evalframe.models.codebook import codebook
from evalframe.models.probability import FOLDS, fit_sigmoid, held_out_scores, to_probability
from evalframe.models.smo import Tube
from evalframe.models.working_set import FEW_TARGETS, MAX_TARGETS, Problem, most_rows, solved
from evalframe.stage import Arrays, Model, Target, Targets, register

SUPPORT_PER_PRODUCT = 2048
MAX_ITERATIONS = 10_000_000  # LIBSVM's own limit, which scikit-learn lifts
CODEBOOK_DEFAULTS = {"codebook_size": 40, "codebook_iterations": 10, "seed": 0}


class Svm(Model):
    """A linear model is stored as `weights`; any other as coefficients of its own and background vectors."""

    libsvm_type: ClassVar[str]
    kernel: Literal["linear", "polynomial", "rbf", "sigmoid"] = "linear"
    gamma: float | None = Field(None, gt=0)
    degree: int = Field(3, ge=1)
    coef0: float = 0.0
    tolerance: float = Field(1e-3, ge=1e-7, lt=1)
    targets: Literal["whole", "mean", "codebook"] = "whole"
    # None without a codebook, so that dumped settings can be read again.
    codebook_size: int | None = Field(None, ge=1, le=MAX_TARGETS)
    codebook_iterations: int | None = Field(None, ge=1, le=10_000)
    seed: int | None = Field(None, ge=0, lt=2**32)

    @model_validator(mode="before")
    @classmethod
    def _codebook_settings_have_a_codebook(cls, settings: Any) -> Any:
        if not isinstance(settings, Mapping):
            return settings
        given = {name: settings[name] for name in CODEBOOK_DEFAULTS if settings.get(name) is not None}
        if settings.get("targets") == "codebook":
            return {**settings, **CODEBOOK_DEFAULTS, **given}
        if given:
            raise ValueError(f'{next(iter(given))} only acts on a codebook: set targets = "codebook"')
        return settings

    @property
    def scores_pairs(self) -> bool:
        return self.kernel == "linear"

    def _reduced_counts(self, utterances: np.ndarray) -> np.ndarray:
        most = 1 if self.targets == "mean" else self.codebook_size
        return np.minimum(utterances, most) if most else utterances

    def _reduced(self, targets: Targets) -> Targets:
        """The target vectors that the solver sees."""
        if self.targets == "whole":
            return targets
        if self.targets == "mean":
            own = [one.vectors.mean(axis=0, dtype=np.float64, keepdims=True) for one in targets]
        else:
            assert self.codebook_size and self.codebook_iterations and self.seed is not None
            own = [codebook(one.vectors, self.codebook_size, self.codebook_iterations, self.seed) for one in targets]
        counts = np.array([len(vectors) for vectors in own])
        return Targets(targets.names, np.concatenate(own, dtype=np.float32), counts, targets.excluded)

    def check_enrolment(self, names: Sequence[str], utterances: np.ndarray, background: int | np.ndarray) -> None:
        """`background` is the number of negatives, of all models or of each."""
        if (too_many := self._reduced_counts(utterances) > MAX_TARGETS).any():
            raise InputError(
                f"An SVM takes at most {MAX_TARGETS:,} target vectors, and these models have more: "
                f'{some_of(names, too_many)}. Set targets = "codebook", or use the model "gaussian" on short vectors.'
            )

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

    def _as_arrays(self, problems: Iterable[Problem], background: Background) -> tuple[Arrays, Arrays]:
        """Takes solved problems one by one, so that only their solutions are held together."""
        per_model, other = zip(*(self._solution(problem, background) for problem in problems), strict=True)
        return (
            {name: np.array([one[name] for one in per_model]) for name in per_model[0]},
            {name: np.concatenate([one[name] for one in other]) for name in other[0]},
        )

    def _solution(self, problem: Problem, background: Background) -> tuple[dict[str, Any], Arrays]:
        """A model's row of each array that has one per model, and its stretch of the others, for uncentred vectors."""
        centre = background.centre
        if self.kernel == "linear":
            weights = problem.weights(background)
            bias = problem.bias if centre is None else problem.bias - weights @ centre.astype(np.float64)
            return {"weights": weights, "bias": np.float32(bias)}, {}
        return {"bias": problem.bias, "own_count": len(problem.vectors), "support_count": len(problem.support)}, {
            "own_vectors": problem.vectors if centre is None else problem.vectors + centre,
            "own_coefficients": problem.own_coefficients,
            "support": problem.support,
            "coefficients": problem.coefficients,
        }

    def score(self, models: Arrays, tests: np.ndarray, background: Background) -> np.ndarray:
        if self.kernel == "linear":
            scores = bilinear.score_tile(models, tests)
        else:
            own, tests = background.centred(models["own_vectors"]), background.centred(tests)
            if not self.needs_background:  # with no background to centre on, float32 would fail on distant vectors
                own, tests = own.astype(np.float64), tests.astype(np.float64)
            scores = self._expand(models["own_count"], models["own_coefficients"], np.arange(len(own)), own, tests)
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
    version = 2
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


class TwoClassSvm(Svm):
    """A target against the background. Kernel matrices here list the target's vectors first."""

    needs_background = True
    needs_gram = True
    probability: bool = False

    @property
    def ignores_shifts(self) -> bool:
        return self.kernel in ("linear", "rbf")

    @abstractmethod
    def fit(self, name: str, kernel: np.ndarray, own: int, negatives: int) -> tuple[np.ndarray, float]:
        """Solve on a working set as if all `negatives` were there, the absent ones with no weight."""

    @abstractmethod
    def excess(self, problem: Problem) -> np.ndarray:
        """How far each background row lies beyond where an unused row may lie."""

    def fewest_rows(self, own: int, negatives: int) -> int:
        """The smallest working set on which the problem is feasible."""
        return 1

    def tube(self, own: int, negatives: int) -> Tube | None:
        """The ε-SVR that has this model's solution, if one is known."""
        return None

    def check_enrolment(self, names: Sequence[str], utterances: np.ndarray, background: int | np.ndarray) -> None:
        super().check_enrolment(names, utterances, background)
        counts = self._reduced_counts(utterances)
        if self.probability and (counts.min() < 2 or np.min(background) < FOLDS):
            remedy = "Enrol more utterances" if np.array_equal(counts, utterances) else "Keep more target vectors"
            raise InputError(
                f"probability fits a sigmoid on held-out scores, so it needs {FOLDS} background utterances "
                f"and two per model. Models with one: {some_of(names, counts < 2) or 'none'}. "
                f"{remedy} or turn probability off."
            )
        for own, negatives in np.unique(np.broadcast_arrays(counts, background), axis=1).T.tolist():
            if min(self.fewest_rows(own, negatives), negatives) > most_rows(own):
                raise InputError(
                    f"With this nu, a model needs more than {most_rows(own):,} of the {negatives:,} background vectors "
                    "in its solver at once, which is the limit. Lower nu, or use a smaller background."
                )

    def enroll(self, targets: Targets, background: Background) -> tuple[Arrays, Arrays]:
        problems = _problems(self._reduced(targets), background)
        return self._as_arrays(solved(self, problems, background, for_weights=True), background)

    def _solution(self, problem: Problem, background: Background) -> tuple[dict[str, Any], Arrays]:
        per_model, other = super()._solution(problem, background)
        if self.probability:
            per_model["sigmoid"] = fit_sigmoid(*held_out_scores(self, problem, background))
        return per_model, other


def _problems(targets: Targets, background: Background) -> Iterator[Problem]:
    """Each is made when it is asked for, since the products of many target vectors are large."""
    ends = np.cumsum(targets.counts)[:-1]
    own_rows: Sequence[np.ndarray | None] = [None] * len(targets.counts)
    products: Iterable[np.ndarray]
    if targets.background_rows is not None:
        own_rows = rows = np.split(targets.background_rows, ends)
        products = map(background.products_of, rows)
    elif targets.counts.max() > FEW_TARGETS:
        products = (background.products_with(target.vectors) for target in targets)
    else:
        products = np.split(background.products_with(targets.vectors), ends)  # one pass over the background for all
    for target, own_products, own in zip(targets, products, own_rows, strict=True):
        negatives = np.ones(len(background), bool)
        negatives[target.excluded] = False
        if not negatives.any():
            raise InputError(f"Model {target.name}: the background holds no other speaker or language. Add some to it.")
        yield Problem(target.name, target.vectors, own_products, negatives, own)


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
    version = 2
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
