"""The key of a listening test, and the sample of its pairs."""

import hashlib
import logging
from collections.abc import Iterator

import numpy as np
import polars as pl

from evalframe.errors import InputError, counted
from evalframe.experiment.schema import Protocol
from evalframe.formats.answers import LABEL_WORDS, is_condition
from evalframe.formats.ids import Matching, with_side
from evalframe.formats.language_lists import kaldi_name
from evalframe.formats.meta import Meta
from evalframe.formats.numbering import factorize
from evalframe.formats.opening import open_trials
from evalframe.formats.tables import LINE, refuse_rows
from evalframe.formats.trials import TrialFile
from evalframe.plan.keys import CODED_LABEL, Key

log = logging.getLogger(__name__)

MAX_PAIRS = 10_000
PAIR = ["model", "test"]
DRAW = "#draw"
ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
OF_LANGUAGES = "is of languages. A language's model is no recording, so there is no pair to listen to."


class PairKey(Key):
    def pairs(self) -> Iterator[pl.DataFrame]:
        """Block by block, the selected rows with one spelling of the label, and the side in the test's id."""
        for table in self.file.tables():
            table = self.select(table)[0]
            label = pl.col(CODED_LABEL).replace_strict(LABEL_WORDS, return_dtype=pl.String)
            further = [pl.col(name).cast(pl.String) for name in table.columns if is_condition(name)]
            yield table.select(LINE, "model", with_side(table, "test"), label.alias("label"), *further)


def meta_of(protocol: Protocol, file: TrialFile) -> Meta:
    matching: Matching = "caseless" if protocol.ids == "exact" and file.legacy else protocol.ids
    return Meta(protocol.meta, protocol.audio, protocol.enroll, matching)


def described(pairs: pl.DataFrame, meta: Meta) -> dict[str, pl.Series]:
    """All that the metadata says of either side, as in `model_scene`."""
    columns = {f"{side}_{name}": meta.describe(pairs[side], name, side) for name in meta.columns for side in PAIR}
    return {name: column for name, column in columns.items() if column.null_count() < len(column)}


def open_key(protocol: Protocol) -> PairKey:
    assert protocol.trials and protocol.trials != "all"
    file = open_trials(protocol.trials, False, protocol.format, protocol.columns)
    if file.of_languages or (protocol.enroll and kaldi_name(protocol.enroll) in ("utt2lang", "lang2utt")):
        raise InputError(f"{file.path} {OF_LANGUAGES}")
    if "label" not in file or file.anonymous:
        raise InputError(f"{file.path}, read as {file.description}, lacks labels or ids. Give a key that has both.")
    meta = meta_of(protocol, file)
    return PairKey(file, matching=meta.matching, meta=meta, where=protocol.where)


def distinct_pairs(key: Key, rows: pl.DataFrame) -> pl.DataFrame:
    """A pair may recur, as in the hard list of a run with `trial_by`, but not with another label."""
    torn = pl.col("label").n_unique().over(PAIR) > 1
    refuse_rows(key.file.path, rows.sort(LINE), torn, "a pair that has both labels", PAIR, "Keep one.")
    return rows.unique(PAIR, keep="first", maintain_order=True)


def draw_pairs(key: PairKey, size: int | None, balanced: bool, seed: int) -> pl.DataFrame:
    """The rows with the lowest random numbers: so one block is held at a time, and a larger sample holds a smaller."""
    if size is not None and not 1 + balanced <= size <= MAX_PAIRS:
        raise InputError(f"--pairs is {size:,}. Give a number from {1 + balanced} to {MAX_PAIRS:,}.")
    total, kept = 0, pl.DataFrame()
    for block in key.pairs():
        total += len(block)
        kept = pl.concat([kept, block.with_columns(pl.Series(DRAW, _random_numbers(block, seed)))], how="diagonal")
        kept = _first_of_each_label(kept.sort(DRAW), MAX_PAIRS)
    key.refuse_empty(total)
    kept = distinct_pairs(key, kept)
    if balanced:
        kept = _first_of_each_label(kept, _half(key, kept, size))
    elif size is None and total > MAX_PAIRS:
        raise InputError(
            f"{key.file.path} has {total:,} trials, and a test takes at most {MAX_PAIRS:,}. Draw a sample, as with "
            "--pairs 200 --balanced."
        )
    return kept.head(size or MAX_PAIRS).sort(LINE).drop(DRAW)


def _random_numbers(pairs: pl.DataFrame, seed: int) -> np.ndarray:
    """They follow from a pair's ids, so neither the list's order nor a library's release changes a sample."""
    numbers = np.zeros(len(pairs), np.uint64)
    for side in PAIR:
        ids, codes = factorize(pairs[side])
        digests = b"".join(hashlib.blake2b(f"{seed} {side} {one}".encode(), digest_size=8).digest() for one in ids)
        numbers += np.frombuffer(digests, "<u8")[codes]
    return (numbers ^ numbers >> 32) * ODD_MULTIPLIER  # a plain sum would keep the pairs of a rectangle dependent


def _first_of_each_label(rows: pl.DataFrame, count: int) -> pl.DataFrame:
    return rows.filter(pl.int_range(pl.len()).over("label") < count)


def _half(key: Key, rows: pl.DataFrame, size: int | None) -> int:
    count, label = min((int((rows["label"] == label).sum()), label) for label in LABEL_WORDS.values())
    if not count:
        raise InputError(f"{key.file.path} has no {label} trial, so no sample is balanced. Leave out --balanced.")
    if size and count < size // 2:
        log.warning(
            "%s has only %s, so a balanced sample has %d pairs.", key.file.path, counted(count, label), 2 * count
        )
    return min(count, (size or MAX_PAIRS) // 2)
