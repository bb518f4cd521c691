"""PRLM and PPRLM (Zissman 1996): a model is an n-gram of a language's tokens, mixed with that of the background."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

from evalframe.models.background import Background
from evalframe.stage import Arrays, Items, Targets, TokenModel, register
from evalframe.support.sorting import run_starts
from evalframe.vectors.ngram_counts import NgramStage, Vocabulary, find, in_groups, joined

SMOOTHING_RANGE = 1e-3, 1e9


class Queries:
    """Distinct n-grams whose probabilities several models are asked for."""

    def __init__(self, vocabulary: Vocabulary, keys: np.ndarray, order: int) -> None:
        self._vocabulary = vocabulary
        # From order 1 up: the distinct endings, their histories, and where each one's own ending is in the level below.
        self._levels: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        for older in reversed(range(order)):
            shorter, places = np.unique(keys % vocabulary.base**older, return_inverse=True)
            self._levels.insert(0, (keys, self._histories(keys), places if older else vocabulary.streams(keys)))
            keys = shorter

    def _histories(self, keys: np.ndarray) -> np.ndarray:
        """They rise with the keys. A single token's history is its stream, as a negative number."""
        histories = keys // self._vocabulary.base
        single = histories == 0
        histories[single] = self._vocabulary.streams(keys[single]) - len(self._vocabulary.sizes)
        return histories

    def probabilities(self, keys: np.ndarray, counts: np.ndarray, prior: float | None) -> np.ndarray:
        """P(w | h) = (c(h w) + T P(w | shorter h)) / (c(h) + T), from the sorted counts of all orders.

        T is the `prior` count or, as Witten and Bell have it, the number of distinct tokens that followed h.
        """
        histories = self._histories(keys)
        starts = np.flatnonzero(run_starts(histories))
        histories, totals = histories[starts], np.add.reduceat(counts, starts)
        followers = np.diff(starts, append=len(keys))
        estimate = 1 / self._vocabulary.sizes
        for wanted, wanted_histories, shorter in self._levels:
            (ngram, has_ngram), (history, has_history) = find(keys, wanted), find(histories, wanted_histories)
            lower, reserve = estimate[shorter], prior or followers[history]
            mixed = (counts[ngram] * has_ngram + reserve * lower) / (totals[history] + reserve)
            estimate = np.where(has_history, mixed, lower)
        return estimate


@register
class Prlm(NgramStage, TokenModel):
    """Scored by each stream's mean of ln(P / P_background), summed over the streams."""

    kind = "prlm"
    weight: float = Field(0.4, gt=0, le=1)
    smoothing: Literal["witten-bell"] | float = "witten-bell"

    @field_validator("smoothing", mode="before")
    @classmethod
    def _is_named_or_a_count(cls, value: Any) -> Any:
        low, high = SMOOTHING_RANGE
        if value != "witten-bell" and not (type(value) in (int, float) and low <= value <= high):
            raise ValueError(f'give "witten-bell", or a prior count from {low:g} to {high:,.0f}')
        return value

    def enroll(self, targets: Targets, background: Background) -> tuple[Arrays, Arrays]:
        vocabulary, tables = background.state["vocabulary"], []
        for start, stop in _bounds(targets.counts):
            longest = vocabulary.count(targets.vectors, range(start, stop), self.order)
            tables.append(joined(*vocabulary.by_order(longest, self.order)))
        return {"ngrams": np.array([len(table["keys"]) for table in tables])}, joined(*tables)

    def score(self, models: Arrays, tests: Any, background: Background) -> np.ndarray:
        return np.hstack([self._scores(models, group, background) for group in in_groups(tests, range(len(tests)))])

    def _scores(self, models: Arrays, tests: Items, background: Background) -> np.ndarray:
        from scipy.sparse import csr_array

        strings = background.state["vocabulary"].strings(tests, self.order)
        keys, columns = np.unique(strings.keys, return_inverse=True)
        shares = csr_array((1 / strings.lengths, (strings.utterances, columns)), (len(tests), len(keys)))
        return np.stack([shares @ ratios for ratios in self._log_ratios(models, keys, background.state)])

    def _log_ratios(self, models: Arrays, keys: np.ndarray, state: dict[str, Any]) -> Iterator[np.ndarray]:
        """One model's at a time, so that memory does not grow with their number."""
        queries = Queries(state["vocabulary"], keys, self.order)
        prior = None if isinstance(self.smoothing, str) else self.smoothing
        general = queries.probabilities(state["keys"], state["counts"], prior)
        for start, stop in _bounds(models["ngrams"]):
            own = queries.probabilities(models["keys"][start:stop], models["counts"][start:stop], prior)
            yield np.log(1 - self.weight + self.weight * own / general)


def _bounds(lengths: np.ndarray) -> Iterator[tuple[int, int]]:
    return pairwise([0, *np.cumsum(lengths).tolist()])
