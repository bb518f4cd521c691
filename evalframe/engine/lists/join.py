"""Joining files of trials by id, out of core.

A trial's ids become one 64-bit key. Each block of a file is sorted into a run, and a block of the stored trials
takes its range of keys from every run. Keys rise by tile, then model, then test, so that a block of a dense list
covers few tiles and nothing depends on the order of the user's file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from evalframe.engine.lists.parsing import SPLIT_REMEDY, Parsed, Part
from evalframe.engine.storage.scratch import (
    Held,
    HeldLookup,
    Scratch,
    Slices,
    collect,
    sample_of,
    sample_share,
    splitters,
)
from evalframe.engine.work.regrouping import CutRun, Pieces, both_added, condensed
from evalframe.engine.work.shapes import Engine
from evalframe.errors import EXAMPLES_SHOWN, InputError
from evalframe.stage import Arrays
from evalframe.support.sorting import search_rising, sorted_with_order

TILE_BITS = 9
TILE = 1 << TILE_BITS
PAIR = ("model", "test", "variant")
SAMPLED_PER_PIECE = 16
RUNS_PER_TASK = 32


@dataclass(frozen=True)
class Keying:
    """How many ids there are. Variants tell apart trials of the same model and test."""

    models: int
    tests: int
    variants: int = 1

    def __post_init__(self) -> None:
        if (self.models + TILE << self._test_bits + TILE_BITS) * self.variants >= 1 << 63:
            raise InputError(
                f"{self.models:,} models, {self.tests:,} tests and {self.variants:,} rows are too many for one list. "
                f"{SPLIT_REMEDY}"
            )

    @property
    def _test_bits(self) -> int:
        return (self.tests >> TILE_BITS).bit_length()

    def shares(self, dimension: str, numbers: np.ndarray) -> np.ndarray:
        """What each number adds to a key."""
        if dimension == "variant":
            return numbers.astype(np.int64)
        tile_shift, shift = (self._test_bits, TILE_BITS) if dimension == "model" else (0, 0)
        shares = np.left_shift(numbers >> TILE_BITS, 2 * TILE_BITS + tile_shift, dtype=np.int64)
        shares |= (numbers & TILE - 1) << shift
        return shares * self.variants if self.variants > 1 else shares

    def keys(self, pairs: Arrays) -> np.ndarray:
        keys = self.shares("model", pairs["model"]) + self.shares("test", pairs["test"])
        return keys + pairs["variant"] if "variant" in pairs else keys

    def pairs(self, keys: np.ndarray) -> Arrays:
        pairs = {}
        if self.variants > 1:
            keys, pairs["variant"] = np.divmod(keys, self.variants)
        within, tile = keys.astype(np.int32), keys >> 2 * TILE_BITS
        model_tile, test_tile = (
            (tile >> self._test_bits).astype(np.int32),
            tile.astype(np.int32) & (1 << self._test_bits) - 1,
        )
        model, test = (
            model_tile << TILE_BITS | within >> TILE_BITS & TILE - 1,
            test_tile << TILE_BITS | within & TILE - 1,
        )
        return {"model": model, "test": test} | pairs


@dataclass(frozen=True)
class Runs:
    """A file's `rows` in runs of rising `key`, each with the `columns`, less those whose ids have no number."""

    held: Sequence[Held]
    columns: Sequence[str]
    rows: int
    sample: np.ndarray

    def pieces(self, engine: Engine, scratch: Scratch, keys: np.ndarray) -> Pieces:
        """The rows below the first key, between each two, and from the last on."""
        starts = range(0, len(self.held), RUNS_PER_TASK)
        parts = [partial(_cut, self.held[start : start + RUNS_PER_TASK], keys) for start in starts]
        return condensed(engine, "cutting", parts, add, partial(Pieces.of, scratch))


def _cut(runs: Sequence[Held], keys: np.ndarray) -> list[CutRun]:
    return [(run, np.r_[0, (own := run.view("key")).searchsorted(keys), len(own)]) for run in runs]


def sort_into_runs(
    engine: Engine, scratch: Scratch, parsed: Parsed, keying: Keying, numbers: Mapping[str, np.ndarray]
) -> Runs:
    """`numbers` has, for each dimension, the number of each of the parsed values, or -1."""
    lookups = {name: HeldLookup.of(scratch, parsed.values[name], with_ids=False) for name in numbers}
    columns = ["line", *parsed.selection.values, *(name for name in numbers if name not in PAIR)]
    settings = scratch, keying, lookups, scratch.hold(numbers), columns, parsed.selection.file.anonymous
    placed = zip(parsed.parts, parsed.lines_before, strict=False)
    share = sample_share(parsed.rows)
    parts = [partial(_run, *settings, share, *one) for one in placed]
    return condensed(engine, "sorting", parts, both_added, partial(_as_runs, columns, parsed.rows))


def _as_runs(columns: Sequence[str], rows: int, found: tuple[list[Held], list[np.ndarray]]) -> Runs:
    """A few quantiles of the sample cut pieces as evenly as all of it."""
    sample = np.concatenate(found[1])
    quantiles = splitters(sample, SAMPLED_PER_PIECE * rows if len(sample) else 0)
    return Runs(found[0], columns, rows, np.r_[sample[:1], quantiles])


def _run(
    scratch: Scratch,
    keying: Keying,
    lookups: Mapping[str, HeldLookup],
    numbers_of_values: Held,
    names: Sequence[str],
    keyed_by_line: bool,
    share: float,
    part: Part,
    lines_before: int,
) -> tuple[list[Held], list[np.ndarray]]:
    columns = part.held.read([*lookups, *(name for name in names if name not in lookups)])
    columns["line"] = columns["line"] + np.uint32(lines_before)
    keys = columns["line"] * np.int64(keyed_by_line)  # adding to np.zeros would fault each page twice
    known = None
    for name, lookup in lookups.items():
        numbers, rows = _numbers(part.held, name, columns.pop(name), lookup, numbers_of_values.view(name))
        if name not in PAIR:
            columns[name] = numbers[rows]
            continue
        keys += keying.shares(name, numbers)[rows]
        if (numbers < 0).any():
            known = (numbers >= 0)[rows] & (True if known is None else known)
    if known is not None:
        keys, columns = keys[known], {name: column[known] for name, column in columns.items()}
    keys, order = sorted_with_order(keys)
    run = {name: column.take(order) for name, column in columns.items()} | {"key": keys}
    return [scratch.hold(run)], [sample_of(keys, share)]


def _numbers(
    held: Held, name: str, codes: np.ndarray, lookup: HeldLookup, numbers_of_values: np.ndarray
) -> tuple[np.ndarray, np.ndarray | slice]:
    """Numbers of ids, and the index that gives each row's."""
    rest = lookup.index.candidates(held.ids(f"{name}.rest"))  # the file's values include them, so hashes are enough
    if (rest < 0).any():
        raise OSError("Processes hash ids differently. Install the same polars on the client and on every worker.")
    if f"{name}.numbers" not in held:
        return numbers_of_values.take(rest), codes.astype(np.intp)
    numbers = np.array(held.view(f"{name}.numbers"))
    numbers[numbers < 0] = numbers_of_values.take(rest).take(codes)
    return numbers, slice(None)


def distinct_keys(engine: Engine, scratch: Scratch, files: Sequence[Runs]) -> list[tuple[Held, int]]:
    """The keys of all files, each once, as consecutive pieces and their lengths."""
    rows, sample = sum(one.rows for one in files), np.concatenate([one.sample for one in files])
    together = Runs([run for one in files for run in one.held], (), rows, sample)
    pieces = together.pieces(engine, scratch, splitters(sample, rows))
    return engine.each("merging", [partial(_distinct, scratch, pieces, piece) for piece in range(pieces.count)])


def _distinct(scratch: Scratch, pieces: Pieces, piece: int) -> tuple[Held, int]:
    keys = np.sort(collect(pieces.slices(piece), ["key"])["key"])
    if (repeated := keys[1:] == keys[:-1]).any():
        keys = keys[np.r_[True, ~repeated]]
    return scratch.hold({"key": keys}), len(keys)


@dataclass(frozen=True)
class Found:
    """Trials that share a fault: how many, and the first few, each with its place and its lines in the file."""

    count: int = 0
    examples: Sequence[tuple[int, Sequence[int]]] = ()

    @classmethod
    def among(cls, faulty: np.ndarray, lines: np.ndarray, first_place: int) -> "Found":
        at = np.flatnonzero(faulty)
        return cls(len(at), [(first_place + one, [int(lines[one])]) for one in at[:EXAMPLES_SHOWN].tolist()])

    def __add__(self, later: "Found") -> "Found":
        return Found(self.count + later.count, [*self.examples, *later.examples][:EXAMPLES_SHOWN])


def align(
    keys: np.ndarray, piece: Slices, names: Sequence[str], first_place: int, wanted: np.ndarray | None = None
) -> tuple[Arrays, Found]:
    """A file's columns in the order of a block's keys, with zeros (and line 0) where it has no row; and its repeats."""
    rows = collect(piece, ["key", *names])
    own, order = sorted_with_order(rows.pop("key"))
    rows = {name: column.take(order) for name, column in rows.items()}
    if wanted is None and np.array_equal(own, keys):
        return rows, Found()
    at = search_rising(keys, own).clip(max=len(keys) - 1)
    matched = keys[at] == own
    if wanted is not None:
        matched &= wanted[at]
    if not matched.all():
        at, rows = at[matched], {name: column[matched] for name, column in rows.items()}
    columns = {name: np.zeros(len(keys), column.dtype) for name, column in rows.items()}
    for name, column in rows.items():
        columns[name][at] = column
    if np.count_nonzero(columns["line"]) == len(at):
        return columns, Found()
    repeated = np.flatnonzero(np.bincount(at) > 1)
    examples = [
        (first_place + one, np.sort(rows["line"][at == one])[:99].tolist())
        for one in repeated[:EXAMPLES_SHOWN].tolist()
    ]
    return columns, Found(len(repeated), examples)
