"""Scores of the form weights[model] · test + bias[model]."""

import numpy as np

from evalframe.stage import Arrays

GATHER_VALUES = 1 << 16  # both gathered operands stay in the processor's cache


def score_tile(models: Arrays, tests: np.ndarray) -> np.ndarray:
    scores = models["weights"] @ tests.T
    scores += models["bias"][:, None]
    return scores


def score_pairs(models: Arrays, tests: np.ndarray, model_rows: np.ndarray, test_rows: np.ndarray) -> np.ndarray:
    scores = models["bias"][model_rows]
    step = max(GATHER_VALUES // tests.shape[1], 1)
    for start in range(0, len(scores), step):
        some = slice(start, start + step)
        scores[some] += np.vecdot(models["weights"].take(model_rows[some], axis=0), tests.take(test_rows[some], axis=0))
    return scores
