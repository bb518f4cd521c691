"""The usual scoring script, which `eval` is timed against: a dict join, then scikit-learn. It checks nothing.

python benchmarks/dict_join.py SCORES KEY
"""

import sys

import numpy as np
from sklearn.metrics import roc_curve


def sklearn_figures(scores, labels, p_target=0.01):
    """The EER, its points joined by lines, and the normalized minimum cost."""
    alarm, hit, _ = roc_curve(labels, scores)
    miss = 1 - hit
    return np.interp(0, alarm - miss, alarm), (p_target * miss + (1 - p_target) * alarm).min() / p_target


def read(scores_path, key_path):
    with open(key_path) as key:  # noqa: PTH123
        is_target = {(model, test): label == "target" for model, test, label in map(str.split, key)}
    scores, labels = [], []
    with open(scores_path) as lines:  # noqa: PTH123
        for model, test, score in map(str.split, lines):
            scores.append(float(score))
            labels.append(is_target[model, test])
    return np.array(scores), np.array(labels)


if __name__ == "__main__":
    print(*sklearn_figures(*read(*sys.argv[1:])), flush=True)
