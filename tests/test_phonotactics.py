from collections import Counter, defaultdict
from itertools import product
from math import log, sqrt

import numpy as np
import pytest

from evalframe.errors import InputError, UnusableUtterance
from evalframe.models.background import Background
from evalframe.models.prlm import Prlm, Queries
from evalframe.settings import validate
from evalframe.stage import Targets
from evalframe.vectors import ngram_counts
from evalframe.vectors.ngram_counts import Vocabulary, joined
from evalframe.vectors.ngrams import Ngrams
from tests.mixtures import trained

STREAMS = (0, 1, 3 << 16)
SYMBOLS = np.array([0, -1, 1, 2**63 - 1, -(2**63), 2**53 + 1, 2**53])


def letters(text):
    return np.array([[0, ord(letter)] for letter in text])


def utterances(count, seed, symbols=5):
    """The streams differ in their symbols, and some strings are shorter than an n-gram."""
    random = np.random.default_rng(seed)
    shares = random.dirichlet(np.ones(symbols))

    def string(at):
        return [
            [STREAMS[at], one]
            for one in random.choice(np.roll(SYMBOLS, at)[:symbols], random.integers(1, 30), p=shares)
        ]

    return [np.array([token for at in range(len(STREAMS)) for token in string(at)]) for _ in range(count)]


def strings_of(frames):
    strings = defaultdict(list)
    for stream, symbol in frames.tolist():
        strings[stream].append(symbol)
    return strings.items()


def learnt(stage, items):
    return trained(stage, [(items[at : at + 4],) for at in range(0, len(items), 4)])


class InOrder:
    """Offers what the engine's lazy frames do, and no going back."""

    def __init__(self, items):
        self.items, self.last = items, -1

    def __len__(self):
        return len(self.items)

    def __getitem__(self, place):
        assert place == self.last + 1
        self.last = place
        return self.items[place]


def enrolled(stage, state, languages):
    items, counts = [one for own in languages for one in own], np.array([len(own) for own in languages])
    targets = Targets(list(map(str, counts)), InOrder(items), counts, np.empty((0, 2), int))
    per_model, ragged = stage.enroll(targets, Background(None, state=state))
    assert all(len(array) == len(languages) for array in per_model.values())
    return per_model | ragged


def scores(stage, training, languages, tests):
    state = learnt(stage, training)
    models = joined(*(enrolled(stage, state, languages[at : at + 2]) for at in range(0, len(languages), 2)))
    return stage.score(models, InOrder(tests), Background(None, state=state))


def last_probabilities(state, counts, items, order, prior=None):
    """Of the last token of each one-stream utterance."""
    ends = np.cumsum([len(one) for one in items]) - 1
    keys, places = np.unique(state["vocabulary"].strings(items, order).keys[ends], return_inverse=True)
    return Queries(state["vocabulary"], keys, order).probabilities(counts["keys"], counts["counts"], prior)[places]


class PlainModel:
    def __init__(self, items, training, order, smoothing):
        self.order, self.smoothing = order, smoothing
        self.known, self.after = defaultdict(set), defaultdict(Counter)
        for stream, symbol in np.concatenate(training).tolist():
            self.known[stream].add(symbol)
        for frames in items:
            for stream, string in strings_of(frames):
                for history, token in self.events(stream, string):
                    for cut in range(order):
                        self.after[stream, history[cut:]][token] += 1

    def events(self, stream, string):
        padded = ["begin"] * (self.order - 1) + [one if one in self.known[stream] else "unknown" for one in string]
        return [(tuple(padded[at : at + self.order - 1]), padded[at + self.order - 1]) for at in range(len(string))]

    def probability(self, stream, history, token):
        lower = self.probability(stream, history[1:], token) if history else 1 / (len(self.known[stream]) + 1)
        if not (seen := self.after[stream, history]):
            return lower
        reserve = len(seen) if self.smoothing == "witten-bell" else self.smoothing
        return (seen[token] + reserve * lower) / (seen.total() + reserve)


def plain_score(own, general, frames, weight):
    total = 0
    for stream, string in strings_of(frames):
        for event in own.events(stream, string):
            background = general.probability(stream, *event)
            total += log(((1 - weight) * background + weight * own.probability(stream, *event)) / background) / len(
                string
            )
    return total


def test_prlm_worked_by_hand():
    # The vocabulary is a, b and the unknown symbol, and ^ begins a string.
    # Background "abab": P(a) = P(b) = (2 + 2/3) / 6 = 4/9, P(?) = (2/3) / 6 = 1/9.
    #   P(a|^) = (1 + 4/9) / 2 = 13/18, P(b|a) = (2 + 4/9) / 3 = 22/27, P(?|b) = (1/9) / 2 = 1/18, P(a|?) = P(a).
    # Language "aab": P(a) = (2 + 2/3) / 5 = 8/15, P(b) = (1 + 2/3) / 5 = 1/3, P(?) = 2/15.
    #   P(a|^) = (1 + 8/15) / 2 = 23/30, P(b|a) = (1 + 2/3) / 4 = 5/12, P(?|b) = P(?), P(a|?) = P(a).
    general, own = np.array([13 / 18, 22 / 27, 1 / 18, 4 / 9]), np.array([23 / 30, 5 / 12, 2 / 15, 8 / 15])
    expected = np.log((0.6 * general + 0.4 * own) / general).mean()
    found = scores(Prlm(order=2), [letters("abab")], [[letters("aab")]], [letters("abza")])
    assert found.tolist() == [[pytest.approx(expected, abs=1e-15)]]


@pytest.mark.parametrize("smoothing", ["witten-bell", 7.5])
@pytest.mark.parametrize("order", [1, 2, 3, 4, 6])
def test_prlm_against_dictionaries(order, smoothing, monkeypatch):
    monkeypatch.setattr(ngram_counts, "TOKENS_AT_ONCE", 100)
    training, tests = utterances(10, 0), utterances(7, 1, symbols=7)
    languages = [utterances(count, 10 + count, symbols=count + 2) for count in (1, 4, 3)]
    general, *models = (PlainModel(items, training, order, smoothing) for items in [training, *languages])
    expected = [[plain_score(own, general, test, 0.3) for test in tests] for own in models]
    found = scores(Prlm(order=order, weight=0.3, smoothing=smoothing), training, languages, tests)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


def test_a_trial_does_not_depend_on_its_tile():
    training, tests = utterances(10, 0), utterances(4, 1, symbols=7)
    languages = [utterances(3, seed) for seed in (2, 3, 4)]
    alone = [[scores(Prlm(), training, [own], [test])[0, 0] for test in tests] for own in languages]
    np.testing.assert_allclose(scores(Prlm(), training, languages, tests), alone, rtol=0, atol=1e-14)
    np.testing.assert_allclose(scores(Prlm(), training, [training], tests), 0, atol=1e-14)


@pytest.mark.parametrize("prior", [None, 20])
def test_every_distribution_sums_to_one(prior):
    state = learnt(Prlm(), [letters("abcabca"), letters("cc")])
    for counts in (state, enrolled(Prlm(), state, [[letters("aaxab")]])):
        for history in ["", *"abcz", *map("".join, product("abcz", repeat=2))]:
            shares = last_probabilities(state, counts, [letters(history + token) for token in "abcz"], 3, prior)
            assert shares.min() > 0 and shares.sum() == pytest.approx(1, abs=1e-14)


def markov_string(chain, length, seed):
    string, bounds = [0, 0], chain.cumsum(axis=2)
    for lot in np.random.default_rng(seed).random(length):
        string.append(int(bounds[string[-2], string[-1]].searchsorted(lot)))
    return np.column_stack([np.zeros(length, int), string[2:]])


def test_estimates_approach_a_known_chain_and_tell_it_from_another():
    chain, other = np.random.default_rng(0).dirichlet(np.full(3, 3), (2, 3, 3))
    trigrams, errors = [np.array([[0, one] for one in three]) for three in product(range(3), repeat=3)], []
    for length in (500, 50_000):
        state = learnt(Prlm(), [markov_string(chain, length, 1)])
        errors.append(np.abs(last_probabilities(state, state, trigrams, 3) - chain.ravel()).max())
    assert errors[1] < min(0.025, errors[0] / 4)
    first, second = ([markov_string(one, 3000, 2)] for one in (chain, other))
    found = scores(Prlm(), first + second, [first, second], [markov_string(one, 500, 3) for one in (chain, other)])
    assert (np.sign(found) == [[1, -1], [-1, 1]]).all()


@pytest.mark.parametrize("smoothing", ["kneser-ney", 0, -1, True, float("inf")])
def test_bad_smoothing(smoothing):
    with pytest.raises(InputError, match=r'^smoothing: give "witten-bell", or a prior count'):
        validate(Prlm, {"smoothing": smoothing})


def test_the_largest_vocabulary_fits_its_keys_and_a_larger_one_is_refused():
    def every(size):
        return np.column_stack([np.zeros(size, int), np.arange(size)])

    keys = Vocabulary.checked(every(55_105), 4).strings([every(55_105)[[-1] * 4]], 4).keys
    assert keys[-1] == 55_108**4 - 1
    with pytest.raises(InputError, match=r"order 4 allow 55,107 symbols.* has 55,108\. Lower order"):
        learnt(Prlm(order=4), [every(55_106)])


def plain_shares(items, order):
    counts, totals = Counter(), Counter()
    for frames, length in product(items, range(1, order + 1)):
        for stream, string in strings_of(frames):
            for at in range(len(string) - length + 1):
                counts[stream, *string[at : at + length]] += 1
                totals[stream, length] += 1
    return counts, {gram: count / totals[gram[0], len(gram) - 1] for gram, count in counts.items()}


def test_ngrams_worked_by_hand():
    # Training: a and b are 3/5 and 2/5 of the unigrams; ab and ba are 2/3 and 1/3 of the bigrams within strings.
    # The test has a, b, b and an unknown symbol, and so one known bigram of three.
    stage = Ngrams(order=2)
    vector = stage.extract(learnt(stage, [letters("abab"), letters("a")]), letters("abbz"))
    np.testing.assert_allclose(vector, [1 / 4 / sqrt(3 / 5), 2 / 4 / sqrt(2 / 5), 1 / 3 / sqrt(2 / 3), 0], rtol=1e-6)


@pytest.mark.parametrize(("order", "top", "cap"), [(1, 99, None), (2, 9999, 3), (3, 60, None), (4, 9999, None)])
def test_ngrams_against_dictionaries(order, top, cap, monkeypatch):
    monkeypatch.setattr(ngram_counts, "TOKENS_AT_ONCE", 100)
    training, tests = utterances(10, 0), utterances(7, 1, symbols=7)
    counts, general = plain_shares(training, order)
    rank = {gram: (-count, len(gram)) for gram, count in counts.items()}
    kept = [gram for gram in counts if sum(other <= rank[gram] for other in rank.values()) <= top]
    kept.sort(key=lambda gram: (len(gram), gram))
    shares = [plain_shares([test], order)[1] for test in tests]
    expected = [[own.get(gram, 0) * min(general[gram] ** -0.5, cap or np.inf) for gram in kept] for own in shares]
    stage = Ngrams(order=order, top=top, max_weight=cap)
    state = learnt(stage, training)
    np.testing.assert_allclose(vectors := stage.extract_all(state, tests), expected, rtol=1e-6)
    np.testing.assert_array_equal(vectors, [stage.extract(state, test) for test in tests])


def test_the_names_of_symbols_and_streams_do_not_choose_the_ngrams():
    stage, kernels = Ngrams(top=100), []
    for items in (utterances(10, 0), [one ^ (3 << 16 | 1, 12345) for one in utterances(10, 0)]):
        vectors = stage.extract_all(learnt(stage, items), items)
        kernels.append(vectors @ vectors.T)
    np.testing.assert_allclose(*kernels, rtol=1e-5)


def test_ngrams_refuse_what_they_cannot_describe():
    state = learnt(Ngrams(), [letters("abab")])
    with pytest.raises(UnusableUtterance, match="none of its tokens"):
        Ngrams().extract_all(state, [letters("ab"), letters("xy")])
    with pytest.raises(InputError, match="a stream of tokens that the training list lacks"):
        Ngrams().extract(state, letters("ab") + np.array([1, 0]))
    with pytest.raises(InputError, match="Raise top"):
        learnt(Ngrams(top=1), [letters("abab")])
