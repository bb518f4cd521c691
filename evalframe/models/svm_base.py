"""What all kinds of SVM share: kernels, the choice of target vectors, the stored form of a model, and scoring."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator

from evalframe.errors import InputError, some_of
from evalframe.models import bilinear
from evalframe.models.background import Background, squared_norms
from evalframe.models.codebook import codebook
from evalframe.models.probability import to_probability
from evalframe.models.resolution import require_resolved
from evalframe.models.working_set import MAX_TARGETS, Problem
from evalframe.stage import Arrays, Model, Targets

SUPPORT_PER_PRODUCT = 2048
MAX_ITERATIONS = 10_000_000  # LIBSVM's own limit, which scikit-learn lifts
CODEBOOK_DEFAULTS = {"codebook_size": 40, "codebook_iterations": 10, "seed": 0}


class Svm(Model):
    """A linear model is stored as `weights`; any other as coefficients of its own and background vectors."""

    libsvm_type: ClassVar[str]
    kernel: Literal["linear", "polynomial", "rbf", "sigmoid"] = "linear"
    gamma: float | None = Field(None, gt=0)
    degree: int = Field(3, ge=1, le=20)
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
        self, products: np.ndarray, row_norms: np.ndarray, column_norms: np.ndarray, dimension: int, quick: bool = False
    ) -> np.ndarray:
        """Kernel values from inner products and squared norms. If `quick`, float32 is enough, as in LIBSVM's solver."""
        if self.kernel == "linear":
            return products
        gamma = self.gamma_for(dimension)
        values = np.multiply(products, gamma, dtype=np.float64)
        if self.kernel == "rbf":
            values -= gamma / 2 * row_norms[:, None]
            values -= gamma / 2 * column_norms
            values = np.multiply(values, 2, dtype=np.float32 if quick else None)  # its exp is five times as fast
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

    def check_scores(self, models: Arrays, tests: np.ndarray, background: Background) -> None:
        decisions = self.score({name: one for name, one in models.items() if name != "sigmoid"}, tests, background)
        change = "Raise C or target_weight" if self.kernel == "linear" else "Change gamma"
        require_resolved(decisions, models["bias"], f'{change}, or scale the vectors with the transform "minmax".')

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
