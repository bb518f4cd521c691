"""Trials in the store: integer pairs in one fixed order, with which every column of scores is aligned.

Sets that are scored together share their pairs, and each has its own labels.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from evalframe.engine.lists.join import PAIR, Found, Keying, Runs, align, distinct_keys, sort_into_runs
from evalframe.engine.lists.parsing import Parsed, ids_of, parse, split_values
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.scratch import Held, Scratch, Slices, collect
from evalframe.engine.storage.store import Grid
from evalframe.engine.work.regrouping import Pieces, in_blocks
from evalframe.engine.work.shapes import Engine, Facts, Recipe
from evalframe.errors import InputError, Problems, counted, some
from evalframe.formats.declarations import NONTARGET, TARGET
from evalframe.formats.ids import gather_found, refuse_collisions
from evalframe.formats.numbering import factorize
from evalframe.formats.trials import TrialFile
from evalframe.plan.keys import Key
from evalframe.support.sorting import selection

UNUSED = -1
BLOCK_TRIALS = (1 << 16, 1 << 22)
BLOCKS_WANTED = 64
MOST_SORTED_IDS = 1 << 19
VERSION = 1  # of reading and joining: raise it when the same file starts to give other trials


@dataclass(frozen=True)
class StoredSet:
    """Aligned with the pairs, `labels` has each trial's label and any `cell`, and `listing` its line in the list.

    A trial of another set has the label UNUSED and line 0. `own_scores` are those of a key that is its own score file.
    """

    labels: Artifact
    listing: Artifact
    trials: int
    targets: int
    left_out: Mapping[str, int]
    own_scores: Artifact | None = None
    repeats: str | None = None  # what to say if the list has a trial twice

    @cached_property
    def cells(self) -> pl.DataFrame:
        """A row for each cell. A list that is not broken down is one cell."""
        return values_of(self.labels, "cell") if "cell" in self.labels else pl.DataFrame({"#": [0]})


def values_of(artifact: Artifact, dimension: str) -> pl.DataFrame:
    return split_values(artifact.names(f"{dimension}_values"), artifact.ids(f"{dimension}_columns"))


@dataclass(frozen=True)
class StoredPairs:
    pairs: Artifact
    keying: Keying
    first_keys: np.ndarray  # of every block but the first

    @property
    def grid(self) -> Grid:
        return Grid("trial", self.pairs.rows, self.pairs.block_rows)

    @cached_property
    def models(self) -> pl.Series:
        return self.pairs.names("model_id")

    @cached_property
    def tests(self) -> pl.Series:
        return self.pairs.names("test_id")


@dataclass(frozen=True)
class StoredTrials(StoredPairs):
    sets: Mapping[str | None, StoredSet]


def store_trials(
    engine: Engine, keys: Mapping[str | None, Key], by_name: bool, problems: Problems | None = None
) -> StoredTrials:
    """Unless ids must be numbered `by_name`, millions of them are not: sorting them would take longer than all else.

    Repeated trials are refused, or noted in `problems` so that further faults can be found.
    """
    recipe = Recipe("lists", [VERSION, pl.__version__, list(keys.values()), by_name])
    facts = engine.remembered(recipe, partial(_store, engine, list(keys.values()), by_name))
    sets = {}
    for number, name in enumerate(keys):
        sets[name] = StoredSet(
            **{key.partition(".")[2]: one for key, one in facts.items() if key.startswith(f"{number}.")}
        )
    if repeats := [one.repeats for one in sets.values() if one.repeats]:
        with problems.caught() if problems else nullcontext():
            raise InputError(*repeats)
    return StoredTrials(facts["pairs"], Keying(*facts["keying"]), facts["first_keys"], sets)


def _store(engine: Engine, keys: Sequence[Key], by_name: bool) -> Facts:
    with engine.scratch() as scratch:
        with engine.scratch() as first_scratch:
            files = [parse(engine, first_scratch, key) for key in keys]
            for key, parsed in zip(keys, files, strict=True):
                key.refuse_empty(parsed.rows, parsed.left_out.get("unusable", 0))
            ids, numbers = _number_ids(files, by_name)
            variants = files[0].lines_before[-1] + 2 if keys[0].file.anonymous else len(ids.get("variant_id", [0]))
            if "variant_id" in ids:
                ids["variant_columns"] = pl.Series(keys[0].dimensions["variant"])
            keying = Keying(len(ids["model_id"]), len(ids["test_id"]), variants)
            for key in keys:
                for side in ("model_id", "test_id"):
                    refuse_collisions(key.file.path, ids[side], key.matching)
            runs = [sort_into_runs(engine, scratch, one, keying, own) for one, own in zip(files, numbers, strict=True)]
            details = [(_details(one, own, ids), one.left_out) for one, own in zip(files, numbers, strict=True)]
            del files
        trials = _store_pairs(engine, scratch, runs, keying, ids)
        facts = {"pairs": trials.pairs, "keying": list(vars(keying).values()), "first_keys": trials.first_keys}
        for number, (key, own) in enumerate(zip(keys, runs, strict=True)):
            stored = _store_set(engine, scratch, trials, key, own, *details[number])
            facts |= {f"{number}.{name}": value for name, value in vars(stored).items()}
        return facts


def _number_ids(files: Sequence[Parsed], by_name: bool) -> tuple[dict[str, pl.Series], list[dict[str, np.ndarray]]]:
    """The ids that all files share, and for each file the number of each of its values."""
    ids = {}
    numbers = [{name: _ranks(values) for name, values in one.values.items() if name not in PAIR} for one in files]
    for name in files[0].values.keys() & PAIR:
        own_ids = [ids_of(parsed.values[name], name, parsed.selection).alias("id") for parsed in files]
        distinct, codes = factorize(pl.concat(own_ids))
        if by_name or len(distinct) <= MOST_SORTED_IDS:
            order = distinct.arg_sort().to_numpy()
            distinct, codes = distinct.gather(order), order.argsort().astype(np.int32)[codes]
        ids[f"{name}_id"] = distinct
        for own, part in zip(numbers, np.split(codes, np.cumsum(list(map(len, own_ids)))), strict=False):
            own[name] = part
    return dict(sorted(ids.items())), numbers


def _ranks(values: pl.Series) -> np.ndarray:
    return values.rank("dense").to_numpy().astype(np.int32) - 1


def _details(
    parsed: Parsed, numbers: Mapping[str, np.ndarray], ids: Mapping[str, pl.Series]
) -> dict[str, dict[str, pl.Series]]:
    """The ids to keep with a set's labels and listing: cells, records, and how its list spells sides and speakers."""
    details: dict[str, dict[str, pl.Series]] = {"cell": {}, "record": {}}
    for name in details.keys() & parsed.values.keys():
        details[name][f"{name}_values"] = parsed.values[name].sort()
        details[name][f"{name}_columns"] = pl.Series(parsed.selection.dimensions[name])
    for side in ("model", "test"):
        if len(parsed.selection.dimensions[side]) > 1:
            table = parsed.table(side).with_columns(number=numbers[side]).sort(pl.all()).unique("number", keep="first")
            rows = np.full(len(ids[f"{side}_id"]), -1)
            rows[table["number"].to_numpy()] = np.arange(len(table))
            spelled = [gather_found(column, rows).fill_null("") for column in table.drop("number")]
            names = {"test": "test_name", "side": "test_side"}
            details["record"] |= {names.get(one.name, one.name): one for one in spelled if one.name != "model"}
    return details


def _store_pairs(
    engine: Engine, scratch: Scratch, runs: Sequence[Runs], keying: Keying, ids: Mapping[str, pl.Series]
) -> StoredPairs:
    pieces, lengths = zip(*distinct_keys(engine, scratch, runs), strict=True)
    grid = Grid.even("trial", sum(lengths), int(np.clip(sum(lengths) // BLOCKS_WANTED, *BLOCK_TRIALS)))
    calls = [partial(_pairs_block, scratch, keying, piece) for piece in in_blocks(pieces, lengths, grid)]
    blocks, first_keys = zip(*engine.each("trials", calls), strict=True)
    pairs = engine.keep("trials", grid, blocks, list(blocks[0].content), ids)
    return StoredPairs(pairs, keying, np.array(first_keys[1:], np.int64))


def _pairs_block(scratch: Scratch, keying: Keying, piece: Slices) -> tuple[Held, int]:
    keys = collect(piece, ["key"])["key"]
    return scratch.hold(keying.pairs(keys)), int(keys[0])


def _store_set(
    engine: Engine,
    scratch: Scratch,
    trials: StoredPairs,
    key: Key,
    runs: Runs,
    details: Mapping[str, Mapping[str, pl.Series]],
    left_out: Mapping[str, int],
) -> StoredSet:
    pieces = runs.pieces(engine, scratch, trials.first_keys)
    settings = scratch, trials.pairs, trials.keying, runs.columns, pieces
    calls = [partial(_set_block, *settings, block) for block in range(pieces.count)]
    blocks, repeats, targets = zip(*engine.each("labels", calls), strict=True)

    def kept(kind: str, names: Sequence[str], ids: Mapping[str, pl.Series]) -> Artifact:
        return engine.keep(kind, trials.grid, blocks, [name for name in names if name in blocks[0]], ids)

    labels, listing = (
        kept("labels", ["label", "cell"], details["cell"]),
        kept("listing", ["line", "record"], details["record"]),
    )
    own_scores = kept("scores", ["score", "decision"], {}) if key.has_scores else None
    return StoredSet(
        labels,
        listing,
        runs.rows,
        sum(targets),
        left_out,
        own_scores,
        describe_repeats(trials, key.file, sum(repeats, Found())),
    )


def _set_block(
    scratch: Scratch, pairs: Artifact, keying: Keying, names: Sequence[str], pieces: Pieces, block: int
) -> tuple[Held, Found, int]:
    columns, repeats = align(keying.keys(pairs.arrays([block])), pieces.slices(block), names, block * pairs.block_rows)
    label = columns.setdefault("label", np.full(len(columns["line"]), UNUSED, np.int8))
    label[columns["line"] == 0] = UNUSED
    return scratch.hold(columns), repeats, int(np.count_nonzero(label == TARGET))


def describe_found(trials: StoredPairs, found: Found, whose: str = "") -> str:
    """The first trials by their lines and ids, each on a line of its own."""
    names = name_trials(trials.pairs, np.array([place for place, _ in found.examples]))
    shown = []
    for (_, lines), name in sorted(zip(found.examples, names, strict=True), key=lambda pair: pair[0][1][0]):
        listed = ", ".join(map(str, lines[:3])) + (" and more" if len(lines) > 3 else "")
        shown.append(f"{whose}line{'s' * (len(lines) > 1)} {listed} ({name})")
    return "\n  " + some(shown, found.count, "\n  ") + "\n "


def describe_repeats(trials: StoredPairs, file: TrialFile, repeats: Found) -> str | None:
    if not repeats.count:
        return None
    advice = file.repeats_advice([lines for _, lines in repeats.examples])
    return f"{file.path}: {counted(repeats.count, 'repeated trial')}:{describe_found(trials, repeats)} {advice}"


def name_trials(pairs: Artifact, at: np.ndarray) -> list[str]:
    models, tests = (pairs.names(f"{side}_id").gather(pairs.take(side, at)) for side in ("model", "test"))
    return (models + " " + tests).to_list()


def used(labels: np.ndarray) -> np.ndarray | slice:
    """An index for a block's labelled trials."""
    return slice(None) if labels.min() >= NONTARGET else selection(labels != UNUSED)
