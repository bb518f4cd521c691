"""Simulated language lists, and slow, plain references. Scores are (test, language), with NaN for no trial."""

from math import log
from statistics import fmean, pstdev

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.svm import SVC

import evalframe
from tests.protocols import write_archive

QUIET = {"report": False, "progress": False}
FORMS = ("lre07-closed", "lre07-open", "lre17-beta1", "lre17-beta9", "lre17")


def simulate_scores(sizes, outside=0, seed=0, prefix="u"):
    """Log-likelihoods with a bias for each language and a level for each test, and a key in no order of language."""
    random, names = np.random.default_rng(0), [f"lang{at:02}" for at in range(len(sizes))]
    spoken = random.permutation(np.repeat([*names, "other"], [*sizes, outside]))
    key = pd.DataFrame({"language": spoken}, pd.Index([f"{prefix}{at:05}" for at in range(len(spoken))], name="utt"))
    key["speaker"] = [
        f"{prefix}-{one}-{at // 3}" for one, at in zip(spoken, key.groupby(spoken).cumcount(), strict=True)
    ]
    key["room"], key["seconds"] = random.choice(["hall", "lab"], len(key)), random.integers(1, 31, len(key))
    bias = np.random.default_rng(seed).normal(0, 0.7, len(names))
    random = np.random.default_rng([seed, *prefix.encode()])
    values = 3 * (spoken[:, None] == names) + random.normal(bias, 2, (len(key), len(names)))
    return pd.DataFrame(values + random.normal(-50, 10, (len(key), 1)), key.index, names), key


def saved(path, table):
    table.to_csv(path, sep="\t", index=table.index.name is not None)
    return str(path)


def as_table(path, scores):
    return saved(path, scores.rename_axis("segmentid"))


def as_trials(scores, key=None):
    """A row for each trial: its score, or with a key its label."""
    trials = scores.rename_axis(index="test", columns="model").stack().dropna().rename("score").reset_index()
    if key is None:
        return trials
    trials["label"] = np.where(key.language[trials.test].to_numpy() == trials.model, "target", "nontarget")
    return trials.drop(columns="score")


def scores_of(run, system, set=None):
    return run.scores(system, set).to_series().unstack("model").sort_index().sort_index(axis=1).astype(float)


def assert_scores(run, system, expected, set=None, atol=1e-9, rtol=1e-9):
    found, expected = scores_of(run, system, set), expected.sort_index().sort_index(axis=1)
    assert (list(found.index), list(found.columns)) == (list(expected.index), list(expected.columns))
    np.testing.assert_allclose(found, expected, atol=atol, rtol=rtol)


def ratios(likelihoods):
    def of(name):
        others = likelihoods.drop(columns=name)
        return likelihoods[name] - logsumexp(others.fillna(-np.inf), axis=1) + np.log(others.count(axis=1))

    return pd.DataFrame({name: of(name) for name in likelihoods})


def t_normed(scores):
    def of(row, at):
        others = [score for place, score in enumerate(row) if place != at and not np.isnan(score)]
        return (row[at] - fmean(others)) / pstdev(others)

    rows = [[of(row, at) for at in range(len(row))] for row in scores.to_numpy().tolist()]
    return pd.DataFrame(rows, scores.index, scores.columns)


def cavg_forms(scores, spoken, decisions=None):
    """Written out as in NIST's scorers: a cost for each target language, and then their mean."""
    spoken = spoken[scores.index].to_numpy()
    met = {name: scores[name].notna().to_numpy() for name in scores}
    tests = {name: spoken == name for name in scores if (met[name] & (spoken == name)).any()}
    outside = ~sum(met[name] & (spoken == name) for name in scores).astype(bool)
    tests = {name: own & ~outside for name, own in tests.items()}
    if len(tests) < 2 or not all((met[name] & own).any() for name in tests for own in tests.values()):
        return dict.fromkeys(FORMS)

    def cavg(accepted, on_miss, on_alarms, on_outside=0):
        costs = []
        for name in tests:
            yes = accepted[name].to_numpy()
            alarms = sum(yes[met[name] & own].mean() for other, own in tests.items() if other != name)
            costs.append(on_miss * (1 - yes[tests[name]].mean()) + on_alarms / (len(tests) - 1) * alarms)
            costs[-1] += on_outside and on_outside * yes[met[name] & outside].mean()
        return fmean(costs)

    decisions = scores >= 0 if decisions is None else decisions.loc[scores.index]
    lre17 = [cavg(scores >= log(beta), 1, beta) for beta in (1, 9)]
    is_open = all((met[name] & outside).any() for name in tests)
    lre07 = [cavg(decisions, 0.5, 0.5), cavg(decisions, 0.5, 0.3, 0.2) if is_open else None]
    return dict(zip(FORMS, [*lre07, *lre17, fmean(lre17)], strict=True))


def confusion(scores, spoken):
    """The last row has the tests that are out of set."""
    names, counts = list(scores), np.zeros((scores.shape[1] + 1, scores.shape[1]))
    for language, row in zip(spoken[scores.index], scores.to_numpy(), strict=True):
        in_set = language in names and not np.isnan(row[names.index(language)])
        best = row == np.nanmax(row)
        counts[names.index(language) if in_set else -1] += best / best.sum()
    return counts


def assert_figures(entry, scores, key, decisions=None):
    """Of a system's entry in the results, or of one of its conditions."""
    counts = confusion(scores, key.language)
    assert (entry["trials"], entry["targets"]) == (scores.count().sum(), round(counts[:-1].sum()))
    assert entry["cavg_forms"] == pytest.approx(cavg_forms(scores, key.language, decisions), abs=1e-12)
    assert entry["cavg"] == entry["cavg_forms"][entry["cavg_form"]]
    assert entry["cavg_languages"] == np.count_nonzero(counts[:-1].sum(axis=1))
    assert entry["accuracy"] == pytest.approx(counts.trace() / counts[:-1].sum(), abs=1e-12)
    if "value" not in entry:
        assert entry["confusion"]["languages"] == list(scores)
        np.testing.assert_allclose([*entry["confusion"]["tests"], entry["confusion"]["out_of_set"]], counts, atol=1e-9)


def regression(systems, spoken):
    """The weights and offsets at which the mean over languages of their tests' cross-entropy is lowest."""
    spoken = spoken[systems[0].index]
    spoken = spoken[spoken.isin(list(systems[0]))]
    names = sorted(set(spoken))
    inputs = np.array([one.loc[spoken.index, names] for one in systems])
    inputs -= np.nanmean(inputs, axis=2, keepdims=True)
    is_own = spoken.to_numpy()[:, None] == names

    def loss(point):
        logits = np.nan_to_num(np.tensordot(point[: len(systems)], inputs, 1) + point[len(systems) :], nan=-np.inf)
        logs = logits - logsumexp(logits, axis=1, keepdims=True)
        return -np.mean([logs[is_own[:, at], at].mean() for at in range(len(names))])

    point = minimize(loss, np.zeros(len(systems) + len(names)), jac="3-point", options={"gtol": 1e-9}).x
    offsets = pd.Series(point[len(systems) :], names)
    return point[: len(systems)], offsets - offsets.mean()


def calibrated(systems, weights, offsets):
    total = sum(weight * one for weight, one in zip(weights, systems, strict=True))
    return ratios(total + offsets.reindex(total.columns, fill_value=0))


class LanguageProtocol:
    """Vectors with a part for the language, the speaker and the take. Change the lists, then `run`."""

    def __init__(self, folder, speakers=(5, 8, 6, 10), dimension=10):
        self.folder, self.dimension, self.random, self.vectors = folder, dimension, np.random.default_rng(3), {}
        self.centres = {name: self.random.normal(0, 0.8, dimension) for name in ("ar", "de", "es", "fr", "hu", "it")}
        self.enroll = self.spoken("e", dict(zip(self.centres, speakers, strict=False)))
        self.key = self.spoken("t", {"ar": 3, "de": 2, "es": 4, "fr": 3})

    def spoken(self, role, speakers):
        rows = []
        for language, count in speakers.items():
            for speaker in (f"{role}{self.random.integers(10**6):06}" for _ in range(count)):
                voice = self.centres[language] + self.random.normal(0, 0.6, self.dimension)
                for take in range(self.random.integers(2, 5)):
                    self.vectors[f"{speaker}-{take}"] = self.random.normal(voice, 0.7).astype("f4")
                    rows.append((f"{speaker}-{take}", language, speaker))
        return pd.DataFrame(rows, columns=["utt", "language", "speaker"]).set_index("utt")

    def experiment(self, systems, protocol=None, **more):
        """Tables among the `protocol`'s settings are written as lists."""
        write_archive(self.folder / "vectors.ark", self.vectors)
        settings = {"task": "language", "enroll": self.enroll, "trials": self.key} | (protocol or {})
        for name, value in settings.items():
            if isinstance(value, pd.DataFrame):
                settings[name] = saved(self.folder / f"{name}.tsv", value)
        vectors = {"vectors": {"kind": "file", "path": str(self.folder / "vectors.ark")}}
        return {
            "protocol": {name: value for name, value in settings.items() if value is not None},
            "systems": {name: vectors | one for name, one in systems.items()},
            **more,
        }

    def run(self, systems, out="out", more=None, **protocol):
        return evalframe.run(self.experiment(systems, protocol, **more or {}), out=self.folder / out, **QUIET)

    def matrix(self, table):
        return np.array([self.vectors[utt] for utt in table.index], np.float64)

    def one_against_rest(self, tests, enroll=None, background=None, machine=None, reduced=lambda own: own):
        enroll, scores = self.enroll if enroll is None else enroll, {}
        background = enroll if background is None else background
        for language, own in enroll.groupby("language"):
            others = background[(background.language != language) & ~background.index.isin(own.index)]
            targets = reduced(self.matrix(own))
            fitted = (machine or SVC(kernel="linear", C=0.1, tol=1e-7)).fit(
                np.vstack([targets, self.matrix(others)]), np.repeat([1, -1], [len(targets), len(others)])
            )
            scores[language] = getattr(fitted, "decision_function", fitted.predict)(self.matrix(tests))
        return pd.DataFrame(scores, tests.index)

    def cosines(self, tests, enroll=None):
        groups = (self.enroll if enroll is None else enroll).groupby("language")
        means, vectors = {name: self.matrix(own).mean(axis=0) for name, own in groups}, self.matrix(tests)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return pd.DataFrame({name: vectors @ mean / np.linalg.norm(mean) for name, mean in means.items()}, tests.index)

    def z_normed(self, tests, cohort, enroll=None):
        scores, impostors = self.cosines(tests, enroll), self.cosines(cohort, enroll)
        others = {name: impostors[name][cohort.language != name].to_numpy() for name in scores}
        return pd.DataFrame({name: (scores[name] - own.mean()) / own.std() for name, own in others.items()})
