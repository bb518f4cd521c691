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

from evalframe.support.sorting import is_rising, run_starts, sorted_with_order

FEWEST_IN_A_PATTERN = 1024
HIGHEST_HASH = np.uint64(2**64 - 1)


def factorize(ids: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The distinct ids, in an order that does not depend on the given one, and each id's place among them."""
    ids = ids.rechunk()
    if pattern := _pattern(ids):
        distinct, codes = factorize(pattern[0])
        return distinct + "", pattern[1](codes)
    for seed in count():
        hashes, order = sorted_with_order(ids.hash(seed).to_numpy())
        if (new := run_starts(hashes)).all() and is_rising(order):
            return ids, order.astype(np.int32)
        codes = np.empty(len(ids), np.int32)
        codes[order] = np.cumsum(new, dtype=np.int32) - 1
        # Adding nothing makes a copy, which lies in order and frees the text that it was part of.
        distinct = ids.gather(order.compress(new)) + ""
        if len(distinct) == len(ids) or distinct.gather(codes).equals(ids):
            break
    return distinct, codes


def sorted_distinct(ids: pl.Series) -> pl.Series:
    """Most lists are so already, which takes a tenth of the time to see."""
    return ids if not ids.has_nulls() and (ids[1:] > ids[:-1]).all() else ids.unique().sort()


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
class HashIndex:
    """The rising `hashes` of distinct ids, and their places. `starts` indexes them by their leading bits."""

    hashes: np.ndarray
    order: np.ndarray
    starts: np.ndarray
    seed: np.ndarray

    @classmethod
    def of(cls, known: pl.Series) -> Self:
        for seed in count():
            hashes, order = sorted_with_order(known.hash(seed).to_numpy())
            same = np.flatnonzero(hashes[1:] == hashes[:-1])
            if known.gather(order[same]).equals(known.gather(order[same + 1])):
                break
        hashes, order = (np.delete(hashes, same + 1), np.delete(order, same + 1)) if len(same) else (hashes, order)
        hashes = np.append(hashes, HIGHEST_HASH)  # ends every search
        leading = (hashes >> 64 - len(hashes).bit_length()).view(np.int64)
        starts = np.arange(len(hashes), dtype=np.int32).repeat(np.diff(leading, prepend=-1))
        return cls(hashes, np.append(order.astype(np.int32), np.int32(-1)), starts, np.array([seed]))

    def candidates(self, ids: pl.Series) -> np.ndarray:
        """For each id, the place of the known one with the same hash, or -1."""
        hashes = ids.hash(int(self.seed[0])).to_numpy()
        at = self.starts.take((hashes >> 64 - len(self.hashes).bit_length()).view(np.int64)).astype(np.intp)
        met = self.hashes.take(at)
        behind = np.flatnonzero(met < hashes)
        while len(behind):
            at[behind] = further = at.take(behind) + 1
            met[behind] = own = self.hashes.take(further)
            behind = behind.compress(own < hashes.take(behind))
        found = self.order.take(at)
        found[met != hashes] = -1
        return found


@dataclass(frozen=True)
class Lookup:
    """Finds ids among the `known` ones: the first, if one is there twice. Nulls are never found."""

    known: pl.Series
    index: HashIndex

    @classmethod
    def of(cls, known: pl.Series) -> Self:
        return cls(known := known.rechunk(), HashIndex.of(known))

    def places(self, ids: pl.Series) -> np.ndarray:
        """Each id's place among the known ones, or -1."""
        if not len(self.known):
            return np.full(len(ids), -1, np.int32)
        if pattern := _pattern(ids):
            return pattern[1](self.places(pattern[0]))
        found = self.index.candidates(ids)
        if not (same := (self.known.gather(found) == ids).fill_null(False)).all():
            found[~same.to_numpy()] = -1
        return found


def places(ids: pl.Series, known: pl.Series) -> np.ndarray:
    return Lookup.of(known).places(ids)
