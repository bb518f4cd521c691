"""Figures of arrays and the bootstrap, beside other libraries, on simulated scores and one core.

python benchmarks/arrays.py [SCORES KEY]

It needs `pip install confidence_intervals numba` and `pip install --no-deps bob.measure`. The bootstrap takes Kaldi
files with VoxCeleb's ids, and is left out without them.
"""

import gzip
import sys

import bob.measure
import numpy as np
from common import best_of, report, restart_on_one_core
from confidence_intervals import evaluate_with_conf_int
from dict_join import sklearn_figures
from llreval.pav_rocch import PAV, ROCCH

import evalframe

P_TARGET = 0.01


def own(scores, labels):
    figures = evalframe.evaluate(scores, labels)
    return figures.eer, figures.min_dcf


def bob_figures(scores, labels):
    """Sorted once for both figures."""
    negatives, positives = np.sort(scores[~labels]), np.sort(scores[labels])
    threshold = bob.measure.min_weighted_error_rate_threshold(negatives, positives, 1 - P_TARGET, is_sorted=True)
    alarm, miss = bob.measure.farfrr(negatives, positives, threshold)
    return bob.measure.eer(negatives, positives, is_sorted=True), miss + (1 - P_TARGET) / P_TARGET * alarm


def llreval_figures(scores, labels):
    hull = ROCCH(PAV(scores, labels.astype(int)))
    return hull.EER(), hull.Bayes_error_rate(np.log(P_TARGET / (1 - P_TARGET))) / P_TARGET


def in_memory(trials, share, decimals=None):
    random = np.random.default_rng(0)
    labels = random.random(trials) < share
    scores = (random.normal(size=trials) + 3 * labels).astype(np.float32)
    scores = scores if decimals is None else scores.round(decimals)
    peers = {"bob.measure": bob_figures, "llreval": llreval_figures, "scikit-learn": sklearn_figures}
    calls = [lambda one=one: one(scores, labels) for one in (own, *peers.values())]
    (seconds, *others), (figures, *theirs) = best_of(4, *calls)
    np.testing.assert_allclose(theirs[-1], figures, rtol=1e-6)
    work = f"{trials:,} scores, {share:.0%} targets{'' if decimals is None else ', heavy ties'}"
    for name, peer_seconds in zip(peers, others, strict=True):
        report(f"{work}, {name}", peer_seconds, seconds, "10x" if share < 0.1 else "2x")


def bootstrap(scores_path, key_path):
    def rows(path):
        with (gzip.open if path.endswith(".gz") else open)(path, "rt") as file:
            return [line.split() for line in file]

    truth = {(model, test): label == "target" for model, test, label in rows(key_path)}
    listed = rows(scores_path)
    scores, labels = np.array([float(row[2]) for row in listed]), np.array([truth[row[0], row[1]] for row in listed])
    speakers = np.unique([row[0][:7] for row in listed], return_inverse=True)[1]

    def peer(figures):
        return lambda: evaluate_with_conf_int(scores, lambda truth, own: figures(own, truth)[0], labels, speakers, 1000)

    def whole():
        return evalframe.eval(scores_path, key=key_path, ci=True, workers=1).results["systems"][0]["ci"]

    (peer_seconds, seconds, without), (theirs, ci, _) = best_of(
        3, peer(sklearn_figures), whole, lambda: evalframe.eval(scores_path, key=key_path, workers=1)
    )
    work = f"1,000 draws of {ci['units']} speakers, {len(scores):,} trials"
    report(f"{work}; evalframe also reads the files and gives every figure", peer_seconds, seconds, "20x")
    report(f"{work}; less evalframe's time without intervals", peer_seconds, seconds - without)
    print(f"EER intervals: peer {np.round(theirs[1], 4)}, evalframe {np.round(ci['eer'], 4)}")


if __name__ == "__main__":
    restart_on_one_core()
    for size in (10_000_000, 300_000):
        for targets in (0.01, 0.5):
            in_memory(size, targets)
    in_memory(10_000_000, 0.5, decimals=2)
    if sys.argv[1:]:
        bootstrap(*sys.argv[1:])
