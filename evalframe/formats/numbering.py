"""Turning ids into numbers. Sorting their hashes is several times faster than a hash table that outgrows the cache.

Hashes only find candidates: the ids themselves are always compared.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Self

import numpy as np
import polars as pl

from evalframe.support.sorting import run_starts, search_rising, sorted_with_order

FEWEST_IN_A_PATTERN = 1024


def factorize(ids: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The distinct ids, in an order that does not depend on the given one, and each id's place among them."""
    ids = ids.rechunk()
    if pattern := _pattern(ids):
        distinct, codes = factorize(pattern[0])
        return distinct + "", pattern[1](codes)
    for seed in count():
        hashes, order = sorted_with_order(ids.hash(seed).to_numpy())
        new, codes = run_starts(hashes), np.empty(len(ids), np.int32)
        codes[order] = np.cumsum(new, dtype=np.int32) - 1
        if new.all() and (order[1:] > order[:-1]).all():
            return ids, codes
        # Adding nothing makes a copy, which lies in order and frees the text that it was part of.
        distinct = ids.gather(order.compress(new)) + ""
        if len(distinct) == len(ids) or distinct.gather(codes).equals(ids):
            break
    return distinct, codes


def _pattern(ids: pl.Series) -> tuple[pl.Series, Callable[[np.ndarray], np.ndarray]] | None:
    """A matrix that is written out has runs on one side and a cycle on the other: few ids, and what repeats them."""
    if len(ids) < FEWEST_IN_A_PATTERN or ids.has_nulls():
        return None
    if 4 * ids.head(FEWEST_IN_A_PATTERN).rle_id()[-1] < FEWEST_IN_A_PATTERN:
        starts = np.r_[0, (ids[1:] != ids[:-1]).arg_true().to_numpy() + 1]
        return ids.gather(starts), partial(np.repeat, repeats=np.diff(starts, append=len(ids)))
    again = ids[1 : len(ids) // 4].index_of(ids[0])
    if again is not None and ids[(period := again + 1) + 1] == ids[1] and ids[period:].equals(ids[:-period]):
        return ids.head(period), lambda codes: np.tile(codes, -(-len(ids) // period))[: len(ids)]
    return None


@dataclass(frozen=True)
class Lookup:
    """Finds ids among the `known` ones, of which `order` sorts the `hashes`. Nulls are never found."""

    known: pl.Series
    hashes: np.ndarray
    order: np.ndarray
    seed: int

    @classmethod
    def of(cls, known: pl.Series) -> Self:
        known = known.rechunk()
        for seed in count():
            hashes, order = sorted_with_order(known.hash(seed).to_numpy())
            same = np.flatnonzero(hashes[1:] == hashes[:-1])
            if known.gather(order[same]).equals(known.gather(order[same + 1])):
                break
        return cls(known, hashes, order.astype(np.int32), seed)

    def places(self, ids: pl.Series) -> np.ndarray:
        """Each id's place among the known ones, or -1."""
        found = np.full(len(ids), -1, np.int32)
        if len(self.known):
            hashes, order = sorted_with_order(ids.hash(self.seed).to_numpy())
            found[order] = self.order.take(search_rising(self.hashes, hashes), mode="clip")
            found[~(self.known.gather(found) == ids).fill_null(False).to_numpy()] = -1
        return found


def places(ids: pl.Series, known: pl.Series) -> np.ndarray:
    return Lookup.of(known).places(ids)
