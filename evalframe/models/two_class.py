"""Enrolment of the SVMs that set a target against the background, and what the solvers ask of each kind."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from evalframe.errors import InputError, some_of
from evalframe.models.background import Background
from evalframe.models.probability import FOLDS, fit_sigmoid, held_out_scores
from evalframe.models.smo import Tube
from evalframe.models.svm_base import Svm
from evalframe.models.working_set import FEW_TARGETS, Problem, most_rows, solved
from evalframe.stage import Arrays, Targets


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
