"""Phonotactic systems through whole runs: on strings from known Markov chains, and on a little simulated audio."""

from collections import Counter, defaultdict
from itertools import pairwise
from math import log
from statistics import fmean

import numpy as np
import pandas as pd
import pytest
import soundfile

import evalframe
from evalframe import InputError
from evalframe.api.simulation import RATE, simulate_corpus
from tests.languages import QUIET, assert_figures, assert_scores, confusion, saved, scores_of, t_normed

PHONES, LANGUAGES = ["a", "e", "i", "k", "s", "t"], ["de", "es", "fr"]
CLOSE = {"atol": 2e-6, "rtol": 1e-5}


def listed(role, counts):
    rows = [(f"{role}{at}-{name}", name) for name, count in zip(LANGUAGES, counts, strict=True) for at in range(count)]
    return pd.DataFrame(rows, columns=["utt", "language"]).set_index("utt")


class Chains:
    """A decoder whose strings come from a first-order chain for each language."""

    def __init__(self, seed):
        self.random, self.strings = np.random.default_rng(seed), {}
        self.steps = {name: self.random.dirichlet([6] * len(PHONES), len(PHONES)) for name in LANGUAGES}

    def speak(self, table, length):
        for utt, language in table.language.items():
            states, edges = [0], self.steps[language].cumsum(axis=1)
            for lot in self.random.random(self.random.integers(length // 2, length + 1)):
                states.append(edges[states[-1]].searchsorted(lot))
            self.strings[utt] = [PHONES[state] for state in states]
        return self

    def likelihoods(self, utt):
        pairs = tuple(np.array(list(pairwise(map(PHONES.index, self.strings[utt])))).T)
        return [np.log(self.steps[name][pairs]).mean() for name in LANGUAGES]

    def file(self, path):
        lines = [f"{utt} {' '.join(string)}\n" for utt, string in self.strings.items()]
        if path.suffix == ".ctm":
            lines = [
                f"{utt} 1 {at / 10} 0.1 {one}\n" for utt, own in self.strings.items() for at, one in enumerate(own)
            ]
        path.write_text("".join(lines[::-1]))
        return {"kind": "file", "path": str(path)}

    def prlm(self, enroll, tests, order=3, weight=0.4, background=None):
        train = (enroll if background is None else background).index
        symbols = {token for utt in train for token in self.strings[utt]}

        def events(utt):
            string = ["^"] * (order - 1) + [token if token in symbols else "?" for token in self.strings[utt]]
            return [(tuple(string[at - order + 1 : at]), string[at]) for at in range(order - 1, len(string))]

        def counted(utts):
            counts = defaultdict(Counter)
            for history, token in (event for utt in utts for event in events(utt)):
                for start in range(order):
                    counts[history[start:]][token] += 1
            return counts

        def chance(counts, history, token):
            lower = chance(counts, history[1:], token) if history else 1 / (len(symbols) + 1)
            seen = counts.get(history)
            return (seen[token] + len(seen) * lower) / (seen.total() + len(seen)) if seen else lower

        def score(own, utt):
            return fmean(log(1 - weight + weight * chance(own, *one) / chance(shared, *one)) for one in events(utt))

        shared, models = counted(train), {name: counted(own.index) for name, own in enroll.groupby("language")}
        return pd.DataFrame(
            {name: [score(own, utt) for utt in tests.index] for name, own in models.items()}, tests.index
        )


def run(folder, systems, enroll, key, options=None, more=None, **lists):
    paths = {name: saved(folder / f"{name}.tsv", one) for name, one in ({"enroll": enroll} | lists).items()}
    trials = {"folds": 2} if key is None else {"trials": saved(folder / "key.tsv", key)}
    experiment = {"protocol": {"task": "language", **paths, **trials}, "systems": systems, **(more or {})}
    return evalframe.run(experiment, **{"out": folder / "out", **QUIET, **(options or {})})


ENROLL, KEY = listed("e", [4, 9, 6]), listed("t", [5, 3, 4])


def test_prlm_matches_a_dictionary_of_counts_from_text_and_from_ctm(tmp_path):
    chains = Chains(0).speak(ENROLL, 60).speak(KEY, 30)
    chains.strings[KEY.index[0]][3:5], chains.strings[KEY.index[1]] = ["new", "newer"], ["k"]
    text = chains.file(tmp_path / "text")
    systems = {
        "text": {"tokens": text},
        "ctm": {"tokens": chains.file(tmp_path / "phones.ctm")},
        "bigram": {"tokens": text, "model": {"kind": "prlm", "order": 2, "weight": 1}, "norm": "t"},
    }
    finished, expected = run(tmp_path, systems, ENROLL, KEY), chains.prlm(ENROLL, KEY)
    assert_scores(finished, "text", expected, **CLOSE)
    assert_scores(finished, "ctm", expected, **CLOSE)
    assert_scores(finished, "bigram", t_normed(chains.prlm(ENROLL, KEY, 2, 1)), atol=1e-3, rtol=1e-3)
    assert_figures(finished.figures("text"), expected, KEY)


def test_prlm_counts_its_background_on_a_list_of_its_own(tmp_path):
    background = listed("b", [5, 5, 0])
    chains = Chains(0).speak(ENROLL, 60).speak(KEY, 30).speak(background, 60)
    chains.strings[ENROLL.index[0]][2], chains.strings[KEY.index[0]][2] = "new", "newer"
    finished = run(tmp_path, {"a": {"tokens": chains.file(tmp_path / "text")}}, ENROLL, KEY, background=background)
    assert_scores(finished, "a", chains.prlm(ENROLL, KEY, background=background), **CLOSE)


def test_prlm_in_folds_counts_no_test_of_the_fold(tmp_path):
    chains, enroll = Chains(0).speak(ENROLL, 60), ENROLL.assign(speaker=[f"s{at // 2}" for at in range(len(ENROLL))])
    systems = {"a": {"tokens": chains.file(tmp_path / "text")}}
    finished = run(tmp_path, systems | {"svm": systems["a"] | {"vectors": "ngrams"}}, enroll, None)
    folds = [finished.vectors("svm", f"test:fold-{number}").utt.values for number in (1, 2)]
    assert_scores(finished, "a", pd.concat(chains.prlm(enroll.drop(one), enroll.loc[one]) for one in folds), **CLOSE)


def test_pprlm_is_the_sum_of_its_decoders(tmp_path):
    decoders = [Chains(seed).speak(ENROLL, 60).speak(KEY, 30) for seed in (0, 1)]
    files = [one.file(tmp_path / name) for one, name in zip(decoders, ("text", "phones.ctm"), strict=True)]
    finished = run(tmp_path, {"both": {"tokens": files}, "turned": {"tokens": files[::-1]}}, ENROLL, KEY)
    for name in ("both", "turned"):
        assert_scores(finished, name, sum(one.prlm(ENROLL, KEY) for one in decoders), **CLOSE)


def test_with_enough_strings_the_systems_approach_the_true_chains(tmp_path):
    enroll, key = listed("e", [120] * 3), listed("t", [200] * 3)
    chains = Chains(2).speak(enroll, 200).speak(key, 40)
    tokens = {"tokens": chains.file(tmp_path / "text")}
    systems = {
        "prlm": tokens | {"model": {"kind": "prlm", "order": 2, "weight": 1}},
        "svm": tokens | {"vectors": {"kind": "ngrams", "order": 2}, "model": {"kind": "svc", "C": 1}},
    }
    finished, truth = run(tmp_path, systems, enroll, key), np.array([chains.likelihoods(utt) for utt in key.index])
    accuracy = confusion(pd.DataFrame(truth, key.index, LANGUAGES), key.language).trace() / len(key)
    is_target = key.language.to_numpy()[:, None] == LANGUAGES
    eer = evalframe.evaluate((truth - truth.mean(axis=1, keepdims=True)).ravel(), is_target.ravel()).eer
    assert 0.7 < accuracy < 0.97
    assert finished.figures("prlm")["accuracy"] == pytest.approx(accuracy, abs=0.02)
    assert finished.figures("prlm")["eer"] == pytest.approx(eer, abs=0.02)
    assert finished.figures("svm")["accuracy"] > accuracy - 0.06


def test_tokenizers_of_every_kind_mix_and_a_silent_file_changes_no_other_score(tmp_path):
    pytest.importorskip("pocketsphinx")
    simulate_corpus(tmp_path / "audio", speakers=3, sessions=1, files=3, seconds=0.6)
    soundfile.write(tmp_path / "silent.wav", np.zeros(RATE), RATE)
    enroll, key, silent = listed("e", [2] * 3), listed("t", [1] * 3), listed("silent", [1, 0, 0])
    spoken = pd.concat([enroll, key]).sort_values("language", kind="stable")
    paths = [*sorted((tmp_path / "audio").rglob("*.wav")), tmp_path / "silent.wav"]
    audio = pd.DataFrame({"path": paths}, spoken.index.append(silent.index))
    chains = Chains(0).speak(spoken, 30).speak(silent, 30)
    parts = {"phones": "pocketsphinx", "gmm": {"kind": "gmm", "components": 4}, "file": chains.file(tmp_path / "text")}
    mix = {"mix": {"tokens": list(parts.values())}}
    systems = {name: {"tokens": one} for name, one in parts.items()} | mix
    first = run(tmp_path, systems, enroll, key, audio=audio)
    assert_scores(first, "mix", expected := sum(scores_of(first, name) for name in parts), **CLOSE)
    assert all(scores_of(first, name).std(axis=None) > 0 for name in parts)
    assert run(tmp_path, systems, enroll, key, audio=audio).results["stages"]["computed"] == 0

    with pytest.raises(InputError, match="silent0-de"):
        run(tmp_path, mix, enroll, pd.concat([key, silent]), audio=audio)
    options = {"cluster": "local", "workers": 1, "out": tmp_path / "cluster"}
    dropped = run(tmp_path, mix, enroll, pd.concat([key, silent]), options, {"drop_unusable": True}, audio=audio)
    assert_scores(dropped, "mix", expected, **CLOSE)
    assert (list(dropped.results["unusable"]), dropped.figures("mix")["dropped"]) == (["silent0-de"], 3)
