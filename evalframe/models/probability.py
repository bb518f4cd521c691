"""Platt's sigmoid, fitted on scores that the SVM was not trained on."""

from typing import TYPE_CHECKING

import numpy as np

from evalframe.models.background import Background
from evalframe.models.working_set import Problem, solved

if TYPE_CHECKING:
    from evalframe.models.two_class import TwoClassSvm

FOLDS = 5


def held_out_scores(svm: "TwoClassSvm", problem: Problem, background: Background) -> tuple[np.ndarray, np.ndarray]:
    """Cross-validated scores of the target vectors and of the negatives. Item i is in fold i mod 5."""
    own_fold = np.arange(len(problem.vectors)) % FOLDS
    negative_fold = np.where(problem.negatives, (np.cumsum(problem.negatives) - 1) % FOLDS, -1)
    folds = (problem.part(own_fold != fold, negative_fold != fold) for fold in range(FOLDS))

    norms, dimension = problem.own_norms, problem.vectors.shape[1]
    own_kernel = svm.apply_kernel(problem.own_products, norms, norms, dimension)
    kernel = svm.apply_kernel(problem.products, norms, background.squared_norms, dimension)
    targets, negatives = [], []
    for fold, part in enumerate(solved(svm, folds, background)):
        scores = own_kernel[:, own_fold != fold] @ part.own_coefficients + part.bias
        targets.append((scores + kernel[:, part.support] @ part.coefficients)[own_fold == fold])
        negatives.append(part.values[negative_fold == fold])
    return np.concatenate(targets), np.concatenate(negatives)


def fit_sigmoid(targets: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """(slope, offset) of P(target) = 1 / (1 + exp(-slope * score - offset)), with Platt's softened labels."""
    from scipy.optimize import minimize
    from scipy.special import expit

    scores = np.r_[targets, negatives]
    spread = scores.std() or 1.0
    design = np.column_stack([scores / spread, np.ones(len(scores))])
    softened = [(len(targets) + 1) / (len(targets) + 2), 1 / (len(negatives) + 2)]
    labels = np.repeat(softened, [len(targets), len(negatives)])

    def loss(sigmoid: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ sigmoid
        return (np.logaddexp(0, logits) - labels * logits).sum(), (expit(logits) - labels) @ design

    def curvature(sigmoid: np.ndarray) -> np.ndarray:
        probability = expit(design @ sigmoid)
        return design.T * (probability * (1 - probability)) @ design

    fitted = minimize(loss, np.zeros(2), jac=True, hess=curvature, method="trust-exact", options={"gtol": 1e-7})
    return fitted.x / (spread, 1)


def to_probability(scores: np.ndarray, sigmoid: np.ndarray) -> np.ndarray:
    from scipy.special import expit

    return expit(scores * sigmoid[..., 0] + sigmoid[..., 1])
