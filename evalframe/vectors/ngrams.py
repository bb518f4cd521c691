"""TF-LLR vectors of token n-grams (Campbell et al. 2004), which make a linear SVM the phone SVM."""

from typing import Any

import numpy as np
from pydantic import Field

from evalframe.errors import InputError, UnusableUtterance
from evalframe.stage import Arrays, Extractor, Footprint, Items, register
from evalframe.vectors.ngram_counts import NgramStage, Vocabulary, find, in_groups, joined

MAX_NGRAMS = 250_000


@register
class Ngrams(NgramStage, Extractor):
    """p(n-gram | utterance) / sqrt(p(n-gram | training list)), each a share of the n-grams of its stream and order.

    N-grams lie wholly within their string. The state has the `keys` and `weights` of the vector's dimensions.
    """

    kind = "ngrams"
    reads_tokens = True
    top: int = Field(30_000, ge=1, le=MAX_NGRAMS)
    max_weight: float | None = Field(None, ge=1)

    def footprint(self, dimension: int) -> Footprint:
        return Footprint(self.top)

    def learn(self, vocabulary: Vocabulary, by_order: list[Arrays]) -> Arrays:
        tables = []
        for older, table in enumerate(by_order):
            within = ~np.isin(table["keys"] // vocabulary.base**older, vocabulary.begin_marks)
            keys, counts = table["keys"][within], table["counts"][within]
            streams = vocabulary.streams(keys)
            weights = np.sqrt(np.bincount(streams, counts)[streams] / counts)
            tables.append({"keys": keys, "weights": weights, "merit": counts * self.order - older})
        every = joined(*tables)
        kept = self._most_frequent(every["merit"])
        return {"keys": every["keys"][kept], "weights": every["weights"][kept].clip(max=self.max_weight)}

    def _most_frequent(self, merit: np.ndarray) -> np.ndarray:
        """Those that tie across the limit are all left out, so that names and the order of streams decide nothing."""
        if len(merit) <= self.top:
            return np.ones(len(merit), bool)
        kept = merit > -np.partition(-merit, self.top)[self.top]
        if not kept.any():
            raise InputError(f"More than top = {self.top} n-grams tie for the most frequent one. Raise top.")
        return kept

    def extract(self, state: dict[str, Any], frames: np.ndarray) -> np.ndarray:
        return self.extract_all(state, [frames])[0]

    def extract_all(self, state: dict[str, Any], items: Items) -> np.ndarray:
        vectors, start = np.zeros((len(items), len(state["keys"])), np.float32), 0
        for group in in_groups(items, range(len(items))):
            self._fill(state, group, vectors[start : (start := start + len(group))])
        if not vectors.any(axis=1).all():
            raise UnusableUtterance("none of its tokens is among the frequent ones of the training list")
        return vectors

    def _fill(self, state: dict[str, Any], items: Items, vectors: np.ndarray) -> None:
        vocabulary, width = state["vocabulary"], vectors.shape[1]
        strings = vocabulary.strings(items, self.order)
        for older in range(self.order):
            columns, known = find(state["keys"], strings.keys % vocabulary.base ** (older + 1))
            cells = (strings.utterances * width + columns)[known]
            cells, first, counts = np.unique(cells, return_index=True, return_counts=True)
            shares = counts / (strings.lengths[known][first] - older)
            vectors.put(cells, shares * state["weights"][cells % width])
