"""The SVM that finds hard trials, beside liblinear, on simulated scores."""

import numpy as np
from common import best_of
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from evalframe.metrics.hard_svm import train_svm
from goals import note, report

TRIALS, BLOCK, TOLERANCE = 721_788, 65_536, 1e-8


def simulated_scores(trials, target_share, systems=8, seed=0):
    """Scores (system, trial) and labels. Two families of systems, each with noise of its own, have EERs of 6 to 8%."""
    random = np.random.default_rng(seed)
    is_target = random.random(trials) < target_share
    shared, *families = random.standard_normal((3, trials), np.float32)
    scores = np.empty((systems, trials), np.float32)
    for at, separation in enumerate(np.linspace(2.82, 3.1, systems)):
        noise = 0.6**0.5 * shared + 0.5 * families[2 * at // systems]
        noise += 0.15**0.5 * random.standard_normal(trials, np.float32)
        scores[at] = random.uniform(0.1, 20) * (noise + separation * is_target) + random.uniform(-30, 30)
    return scores, is_target


def in_blocks(scores, is_target):
    def reduce(of_block, merge):
        parts = [slice(start, start + BLOCK) for start in range(0, len(is_target), BLOCK)]
        results = [of_block(scores[:, part], is_target[part], number) for number, part in enumerate(parts)]
        while len(results) > 1:
            results = [*map(merge, results[::2], results[1::2], strict=False), *results[len(results) // 2 * 2 :]]
        return results[0]

    return reduce


def own(scores, is_target):
    targets = np.count_nonzero(is_target)
    svm = train_svm(in_blocks(scores, is_target), (len(is_target) - targets, targets), 1.0, True, TOLERANCE)
    return svm, svm.margins(scores, is_target) < 0


def liblinear(scores, is_target):
    standard = StandardScaler().fit_transform(scores.T.astype(float, order="C"))
    svm = LinearSVC(loss="hinge", dual=True, class_weight="balanced", random_state=0).fit(standard, is_target)
    return svm, svm.predict(standard) != is_target


def objectives(scores, is_target, weights, bias):
    """With the bias free, and with it regularized as in liblinear."""
    margins = np.where(is_target, 1, -1) * (StandardScaler().fit_transform(scores.T.astype(float)) @ weights + bias)
    costs = len(is_target) / (2 * np.bincount(is_target))[is_target.astype(int)]
    value = np.dot(weights, weights) / 2 + costs @ np.maximum(1 - margins, 0)
    return f"objective {value:,.3f}, or {value + bias**2 / 2:,.3f} with the bias regularized"


def compare(target_share):
    data = simulated_scores(TRIALS, target_share)
    times, ((peer, theirs), (svm, ours)) = best_of(
        3 if target_share > 0.1 else 1, lambda: liblinear(*data), lambda: own(*data)
    )
    report(f"Hard-trial SVM, {TRIALS:,} × 8, {target_share:.1%} targets", "liblinear", *times, 2)
    ending = "converged" if peer.n_iter_ < peer.max_iter else "did not converge"
    note(f"liblinear {ending} in {peer.n_iter_} iterations: {objectives(*data, peer.coef_[0], peer.intercept_[0])}")
    note(f"evalframe took {svm.passes} passes to a gap of {svm.gap:.0e}: {objectives(*data, svm.weights, svm.bias)}")
    note(f"misclassified: {theirs.sum():,} and {ours.sum():,}, of which {(theirs & ours).sum():,} by both")


def main():
    for share in (0.5, 0.005):
        compare(share)
