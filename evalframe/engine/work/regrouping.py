"""Regrouping trials so that what lies between two passes stays with the workers.

Every piece takes a stretch of every run. Those places are blocks × blocks, so they lie in the scratch folder, and a
task is only told its piece's number.
"""

import hashlib
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from evalframe.engine.storage.scratch import Held, Scratch, Slices
from evalframe.engine.storage.store import Grid
from evalframe.engine.work.shapes import Engine
from evalframe.formats.files import Reader

CutRun = tuple[Held, np.ndarray]  # a run, and the rising places at which its pieces start and the last ends


def condensed[Result, Value](
    engine: Engine,
    label: str,
    parts: Sequence[Callable[[], Value]],
    merge: Callable[[Value, Value], Value],
    finish: Callable[[Value], Result],
) -> Result:
    """Like `Engine.fold`, but the task that has the whole value returns only what `finish` makes of it."""
    done = partial(_finished, finish, len(parts))
    leaves = [partial(_leaf, done, part) for part in parts]
    return engine.fold(label, leaves, partial(_merged, done, merge))[1]


Covering = tuple[int, Any]  # a value, after the number of parts that are in it


def _finished(finish: Callable[[Any], Any], parts: int, covered: int, value: Any) -> Covering:
    return covered, finish(value) if covered == parts else value


def _leaf(done: Callable[[int, Any], Covering], part: Callable[[], Any]) -> Covering:
    return done(1, part())


def _merged(done: Callable[[int, Any], Covering], merge: Callable[..., Any], *both: Covering) -> Covering:
    counts, values = zip(*both, strict=True)
    return done(sum(counts), merge(*values))


def both_added(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    return first[0] + second[0], first[1] + second[1]


@dataclass(frozen=True)
class Pieces:
    """A piece is the same stretch of all runs. `cuts` has their places as (cut, run)."""

    runs: Callable[[], Sequence[Held]]
    cuts: Held
    count: int

    @classmethod
    def of(cls, scratch: Scratch, cut_runs: Sequence[CutRun]) -> Self:
        runs, cuts = zip(*cut_runs, strict=True)
        places = np.stack(cuts, axis=1, dtype=np.int32)
        return cls(_set_aside(scratch, runs), scratch.hold({"places": places.ravel()}), len(places) - 1)

    def slices(self, piece: int) -> Slices:
        runs = self.runs()
        places = self.cuts.read(["places"], slice(piece * len(runs), (piece + 2) * len(runs)))["places"]
        return list(zip(runs, map(slice, *places.reshape(2, -1).tolist(), strict=True), strict=True))


def _set_aside(scratch: Scratch, runs: Sequence[Held]) -> Callable[[], Sequence[Held]]:
    if scratch == Scratch():  # all is in memory
        return partial(list, runs)
    data = pickle.dumps(runs)
    return partial(_fetched, scratch.park(data), hashlib.sha256(data).digest())


def _fetched(read: Reader, digest: bytes) -> Sequence[Held]:
    """The digest comes with the task, so whoever can write to the store still cannot have code run."""
    if hashlib.sha256(data := read()).digest() != digest:
        raise OSError("A file in the store's scratch folder does not read back as written. Check the disk.")
    return pickle.loads(data)


def in_blocks(runs: Sequence[Held], lengths: Sequence[int] | np.ndarray, grid: Grid) -> list[Slices]:
    """Consecutive runs of these lengths as the blocks of a grid. A block names only the runs that it has rows of."""
    bounds = np.cumsum([0, *lengths])
    blocks: list[Slices] = []
    for rows in grid.slices():
        own = range(bounds.searchsorted(rows.start, side="right") - 1, bounds.searchsorted(rows.stop))
        places = ((at, np.clip([rows.start, rows.stop] - bounds[at], 0, lengths[at])) for at in own if lengths[at])
        blocks.append([(runs[at], slice(*ends.tolist())) for at, ends in places])
    return blocks
