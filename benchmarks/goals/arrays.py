"""Figures of simulated arrays and the bootstrap, beside other libraries."""

import gzip

import bob.measure
import numpy as np
from common import best_of
from confidence_intervals import evaluate_with_conf_int
from dict_join import sklearn_figures
from llreval.pav_rocch import PAV, ROCCH

import evalframe
from goals import note, report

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


def in_memory(trials, share):
    random = np.random.default_rng(0)
    labels = random.random(trials) < share
    scores = (random.normal(size=trials) + 3 * labels).astype(np.float32)
    peers = {"bob.measure": bob_figures, "llreval": llreval_figures, "scikit-learn": sklearn_figures}
    calls = [lambda one=one: one(scores, labels) for one in (own, *peers.values())]
    (seconds, *others), (figures, *theirs) = best_of(3, *calls)
    np.testing.assert_allclose(theirs[-1], figures, rtol=1e-6)
    fastest, name = min(zip(others, peers, strict=True))
    report(f"EER and minDCF, {trials:,} scores, {share:.0%} targets", name, fastest, seconds, 10 if share < 0.1 else 2)


def bootstrap(scores_path, key_path):
    def rows(path):
        with (gzip.open if path.endswith(".gz") else open)(path, "rt") as file:
            return [line.split() for line in file]

    truth = {(model, test): label == "target" for model, test, label in rows(key_path)}
    listed = rows(scores_path)
    scores, labels = np.array([float(row[2]) for row in listed]), np.array([truth[row[0], row[1]] for row in listed])
    speakers = np.unique([row[0][:7] for row in listed], return_inverse=True)[1]

    def peer():
        return evaluate_with_conf_int(scores, lambda truth, own: sklearn_figures(own, truth)[0], labels, speakers, 1000)

    def whole():
        return evalframe.eval(scores_path, key=key_path, ci=True, workers=1).results["systems"][0]["ci"]

    (peer_seconds, seconds), (theirs, ci) = best_of(2, peer, whole)
    work = f"1,000 draws of {ci['units']} speakers, {len(scores):,} trials; evalframe from the files"
    report(work, "confidence_intervals", peer_seconds, seconds, 20)
    note(f"EER intervals: peer {np.round(theirs[1], 4)}, evalframe {np.round(ci['eer'], 4)}")


def main(voxceleb):
    for share in (0.01, 0.5):
        in_memory(10_000_000, share)
    if voxceleb:
        bootstrap(*voxceleb)
