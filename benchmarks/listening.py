"""How often the listening test's 95% intervals hold the true accuracy, on simulated answers.

python benchmarks/listening.py
"""

from itertools import product

import numpy as np
from scipy.special import expit

from evalframe.listening.intervals import accuracy_interval

TESTS = 1000
# Listeners, pairs, and the share of the pairs that each listener answers.
DESIGNS = [
    (2, 100, 1),
    (3, 50, 1),
    (5, 40, 1),
    (10, 100, 1),
    (30, 20, 1),
    (20, 500, 0.08),
    (10, 200, 0.6 ** np.arange(10)[:, None]),
]
EASE = (0.3, 2.5)  # in logits, as are the deviations of listeners and of pairs
DEVIATIONS = [(0, 0), (0.5, 1), (1, 0.3), (0.3, 2)]


def coverage(random, listeners, pairs, share, ease, of_listeners, of_pairs):
    """Of our intervals, and of binomial ones."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    truth, covered = np.average(expit(ease + np.hypot(of_listeners, of_pairs) * nodes), weights=weights), []
    for _ in range(TESTS):
        who, what = np.nonzero(random.random((listeners, pairs)) < share)
        logits = ease + random.normal(0, of_listeners, listeners)[who] + random.normal(0, of_pairs, pairs)[what]
        correct = random.random(len(who)) < expit(logits)
        both = accuracy_interval(correct, who, what), accuracy_interval(correct, 0 * who, np.arange(len(who)))
        covered.append([low <= truth <= high for low, high in both])
    return np.mean(covered, axis=0)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    cases = product(DESIGNS, EASE, DEVIATIONS)
    found = np.array([coverage(random, *design, ease, *deviations) for design, ease, deviations in cases])
    for name, own in zip(("ours", "binomial"), found.T, strict=True):
        print(f"{len(own)} designs, {name}: {own.min():.1%} to {own.max():.1%}, median {np.median(own):.1%}")
