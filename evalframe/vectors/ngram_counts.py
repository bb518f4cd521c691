"""Sparse counts of the n-grams within streams of tokens.

An n-gram's key is a number whose digits are its tokens' codes, the newest last. No code is 0, so keys sort by order and
then by history, `key // base` is the history, and `key % base ** n` is the last n tokens.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import Field

from evalframe.errors import InputError
from evalframe.stage import Arrays, Batch, Items, UtteranceStage
from evalframe.support.sorting import run_starts

MAX_ORDER = 6
MAX_DISTINCT = 50_000_000  # n-grams in one table of counts, which then takes 800 MB
TOKENS_AT_ONCE = 1 << 19


def find(known: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A place among the sorted `known` values for each wanted one, and whether it is there."""
    places = known.searchsorted(wanted).clip(max=len(known) - 1)
    return places, known[places] == wanted


def in_groups(items: Items, places: Iterable[int]) -> Iterator[list[np.ndarray]]:
    """The utterances at these places, in turn, and in groups that bound the memory of counting."""
    group, tokens = [], 0
    for place in places:
        group.append(items[place])
        if (tokens := tokens + len(group[-1])) >= TOKENS_AT_ONCE:
            yield group
            group, tokens = [], 0
    if group:
        yield group


def summed(keys: np.ndarray, counts: np.ndarray) -> Arrays:
    """The distinct `keys` in rising order, with their total `counts`."""
    order = keys.argsort(kind="stable")  # merges runs that are already sorted
    starts = np.flatnonzero(run_starts(keys := keys[order]))
    return {"keys": keys[starts], "counts": np.add.reduceat(counts[order], starts)}


def joined(*tables: Arrays) -> Arrays:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def merged(first: Arrays, second: Arrays) -> Arrays:
    total = summed(**joined(first, second))
    if len(total["keys"]) > MAX_DISTINCT:
        raise InputError(
            f"A list has more than {MAX_DISTINCT:,} distinct n-grams, which is the limit. "
            "Lower order, or use fewer tokenizers or symbols."
        )
    return total


@dataclass(frozen=True)
class Strings:
    """For each token of some utterances: the n-gram that ends in it, its utterance, and its string's length.

    N-grams that would reach before their string are filled up with the stream's begin mark.
    """

    keys: np.ndarray
    utterances: np.ndarray
    lengths: np.ndarray


class Vocabulary:
    """The codes of tokens. Each stream has its begin mark, then its unknown symbol, and then its known ones."""

    def __init__(self, tokens: np.ndarray) -> None:
        """From distinct rows (stream, symbol) in rising order."""
        self._streams, stream, known = np.unique(tokens[:, 0], return_inverse=True, return_counts=True)
        self._symbols, symbol = np.unique(tokens[:, 1], return_inverse=True)
        self._pairs = stream * len(self._symbols) + symbol
        self.sizes = known + 1  # what can follow in each stream
        self.begin_marks = np.cumsum(known + 2) - known - 1
        self.stream_of_code = np.r_[-1, np.repeat(np.arange(len(known)), known + 2)]
        self.base = len(self.stream_of_code)

    @classmethod
    def checked(cls, tokens: np.ndarray, order: int) -> Self:
        if (vocabulary := cls(tokens)).base ** order >= 1 << 63:
            raise InputError(
                f"N-grams of order {order} allow {int(2 ** (63 / order) - 1e-6) - 1:,} symbols in all streams "
                f"together, counting two more for each stream, and the training list has {vocabulary.base - 1:,}. "
                "Lower order, or use fewer tokenizers or symbols."
            )
        return vocabulary

    def strings(self, items: Items, order: int) -> Strings:
        frames, utterances = np.concatenate(items), np.repeat(np.arange(len(items)), [len(one) for one in items])
        stream, has_stream = find(self._streams, frames[:, 0])
        if not has_stream.all():
            raise InputError("An utterance has a stream of tokens that the training list lacks.")
        symbol, has_symbol = find(self._symbols, frames[:, 1])
        pair, has_pair = find(self._pairs, stream * len(self._symbols) + symbol)
        begin = self.begin_marks[stream]
        keys = codes = np.where(has_symbol & has_pair, pair + 2 * stream + 3, begin + 1)
        starts = run_starts(stream) | run_starts(utterances)
        for back in range(1, order):
            codes = np.where(starts, begin, np.roll(codes, 1))
            keys = keys + codes * self.base**back
        lengths = np.diff(np.flatnonzero(starts), append=len(starts))
        return Strings(keys, utterances, np.repeat(lengths, lengths))

    def count(self, items: Items, places: Iterable[int], order: int) -> Arrays:
        """`keys` and `counts` of the n-grams of this order in the utterances at these places."""
        total: Arrays = {}
        for group in in_groups(items, places):
            keys, counts = np.unique(self.strings(group, order).keys, return_counts=True)
            own = {"keys": keys, "counts": counts}
            total = merged(total, own) if total else own
        return total

    def by_order(self, longest: Arrays, order: int) -> list[Arrays]:
        """The counts of orders 1, 2, and so on, from those of the highest. Every token ends one n-gram of each."""
        return [summed(longest["keys"] % self.base**length, longest["counts"]) for length in range(1, order + 1)]

    def streams(self, keys: np.ndarray) -> np.ndarray:
        """Each n-gram's stream, numbered from 0."""
        return self.stream_of_code[keys % self.base]


class NgramStage(UtteranceStage):
    """Learns the vocabulary of its list in one pass, and counts the list's n-grams in a second."""

    order: int = Field(3, ge=1, le=MAX_ORDER)

    def learn(self, vocabulary: Vocabulary, by_order: list[Arrays]) -> Arrays:
        """What the state keeps of the counts."""
        return joined(*by_order)

    def derive(self, state: Arrays) -> dict[str, Any]:
        return {"vocabulary": Vocabulary(state["tokens"])}

    def accumulate(self, state: dict[str, Any], batch: Batch) -> Arrays:
        if not state:
            return {"tokens": _distinct_rows(np.concatenate(batch.items))}
        return state["vocabulary"].count(batch.items, range(len(batch.items)), self.order)

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        if "tokens" in first:
            return {"tokens": _distinct_rows(joined(first, second)["tokens"])}
        return merged(first, second)

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        vocabulary = Vocabulary.checked((state or statistics)["tokens"], self.order)
        if not state:
            return statistics, False
        return state | self.learn(vocabulary, vocabulary.by_order(statistics, self.order)), True


def _distinct_rows(frames: np.ndarray) -> np.ndarray:
    ordered = frames[np.lexsort(frames.T[::-1])]  # many times faster than np.unique along an axis
    return ordered[run_starts(ordered[:, 0]) | run_starts(ordered[:, 1])]
