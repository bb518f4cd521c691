"""Slow, plain references."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
from libsvm import svmutil
from scipy.sparse import csr_matrix


def roc_points(targets, nontargets):
    """Exact (miss, false alarm) at every threshold that accepts ties, rising."""
    return [
        (Fraction(int((targets < at).sum()), len(targets)), Fraction(int((nontargets >= at).sum()), len(nontargets)))
        for at in [*np.unique(np.r_[targets, nontargets]), np.inf]
    ]


def eer(targets, nontargets):
    points = roc_points(targets, nontargets)
    for (miss, alarm), (next_miss, next_alarm) in pairwise(points):
        if next_miss >= next_alarm:
            share = (alarm - miss) / ((alarm - miss) + (next_miss - next_alarm))
            return float(miss + share * (next_miss - miss))
    raise AssertionError("the rates never meet")


def min_dcf(targets, nontargets, p_target=0.01, c_miss=1):
    costs = [c_miss * p_target * miss + (1 - p_target) * alarm for miss, alarm in roc_points(targets, nontargets)]
    return min(costs) / min(c_miss * p_target, 1 - p_target)


def kaldi_threshold(targets, nontargets):
    targets, nontargets = np.sort(targets), np.sort(nontargets)
    for position, score in enumerate(targets):
        if nontargets[len(nontargets) - 1 - len(nontargets) * position // len(targets)] < score:
            return score
    return targets[-1]


def mean_eer(scores, is_target, groups):
    parts = [(scores[(groups == one) & is_target], scores[(groups == one) & ~is_target]) for one in np.unique(groups)]
    eers = [eer(*part) for part in parts if all(map(len, part))]
    return (np.mean(eers) if eers else None), len(eers)


def libsvm_decisions(model, tests):
    return np.array(svmutil.svm_predict([], csr_matrix(np.asarray(tests, float)), model, "-q")[2])[:, 0]


def libsvm_scores(options, targets, negatives, tests, labels=(1, -1)):
    """LIBSVM's decision values, trained on the raw vectors."""
    vectors = csr_matrix(np.vstack([targets, negatives]).astype(float))
    truth = np.repeat(labels, [len(targets), len(negatives)]).astype(float)
    return libsvm_decisions(svmutil.svm_train(truth, vectors, f"-q -e 1e-7 {options}"), tests)
