"""The plain scripts that language jobs are timed against. Each gives one figure."""

import sys
from collections import Counter
from math import log

import numpy as np


def languages_in(path):
    return dict(line.split() for line in path.read_text().splitlines()[1:])


def accuracy(scores, names, key):
    return np.mean(np.array(names)[np.argmax(scores, axis=1)] == np.array(list(key.values())))


def cavg(folder):
    """Beside it the pooled EER and minDCF, from scikit-learn's ROC."""
    import pandas as pd
    from sklearn.metrics import roc_curve

    table, key = pd.read_csv(folder / "scores.tsv", sep="\t", index_col=0), languages_in(folder / "key.txt")
    is_target = table.columns.get_indexer(table.index.map(key))[:, None] == np.arange(table.shape[1])
    shares = np.exp(table.to_numpy() - table.to_numpy().max(axis=1, keepdims=True))
    others = shares @ (1 - np.eye(table.shape[1])) / (table.shape[1] - 1)
    ratios = np.log(shares / others)
    alarm, hit, _ = roc_curve(is_target.ravel(), ratios.ravel())
    print(alarm[np.abs(1 - hit - alarm).argmin()], (1 - hit + alarm).min(), file=sys.stderr)
    rates = is_target.T @ (ratios >= 0).astype(float) / is_target.sum(axis=0)[:, None]
    own = np.eye(len(rates), dtype=bool)
    return 1 - rates[own].mean() + rates[~own].mean()


class WittenBell:
    def __init__(self, trigrams, symbols):
        self.counts, self.totals, self.followers, self.floor = Counter(), Counter(), Counter(), 1 / (symbols + 1)
        for trigram, count in trigrams.items():
            for start in range(3):
                self.followers[trigram[start:-1]] += trigram[start:] not in self.counts
                self.counts[trigram[start:]] += count
                self.totals[trigram[start:-1]] += count

    def probability(self, ngram):
        lower = self.probability(ngram[1:]) if len(ngram) > 1 else self.floor
        total, reserve = self.totals[ngram[:-1]], self.followers[ngram[:-1]]
        return (self.counts[ngram] + reserve * lower) / (total + reserve) if total else lower


def prlm(folder):
    """Dictionaries of counts, with each distinct trigram's ratios worked out once."""
    training, key = languages_in(folder / "train.txt"), languages_in(folder / "key.txt")
    lines = map(str.split, (folder / "text").read_text().splitlines())
    trigrams = {utt: list(zip(["", "", *own], ["", *own], own, strict=False)) for utt, *own in lines}
    counts = {name: Counter() for name in sorted({*training.values()})}
    for utt, name in training.items():
        counts[name].update(trigrams[utt])
    everything = sum(counts.values(), Counter())
    symbols = len({trigram[-1] for trigram in everything})
    background, *models = (WittenBell(own, symbols) for own in (everything, *counts.values()))
    rows = {trigram: row for row, trigram in enumerate({trigram for utt in key for trigram in trigrams[utt]})}
    general = [background.probability(trigram) for trigram in rows]
    pairs = list(zip(rows, general, strict=True))
    ratios = np.array([[log(0.6 + 0.4 * one.probability(trigram) / base) for one in models] for trigram, base in pairs])
    return accuracy([ratios[[rows[one] for one in trigrams[utt]]].mean(axis=0) for utt in key], list(counts), key)


def svms(kind, folder):
    """scikit-learn on a float64 Gram matrix that all languages share, with each model collapsed to a vector."""
    from sklearn.svm import SVC, SVR

    training, key = languages_in(folder / "train.txt"), languages_in(folder / "key.txt")
    vectors, tests = np.split(np.load(folder / "vectors.npy").astype(np.float64), [len(training)])
    gram, spoken, scores = vectors @ vectors.T, np.array(list(training.values())), []
    for name in (names := np.unique(spoken)):
        estimator = SVC(kernel="precomputed", C=10) if kind == "svc" else SVR(kernel="precomputed", C=10, epsilon=0.1)
        fitted, coefficients = estimator.fit(gram, np.where(spoken == name, 1.0, -1.0)), np.zeros(len(gram))
        coefficients[fitted.support_] = fitted.dual_coef_[0]
        scores.append(tests @ (coefficients @ vectors) + fitted.intercept_[0])
    return accuracy(np.transpose(scores), names, key)


def figure(work, folder):
    return cavg(folder) if work == "eval" else prlm(folder) if work == "prlm" else svms(work, folder)
