"""A language set's trials as rows: each test with all the languages that it meets.

The models fit in one tile, so the trials of 512 tests lie together, though they may straddle blocks.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from evalframe.engine.lists.columns import highest_precision, score_column
from evalframe.engine.lists.join import TILE, Keying
from evalframe.engine.lists.trials import UNUSED, StoredSet, StoredTrials
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.work.shapes import Engine
from evalframe.errors import InputError, some
from evalframe.formats.declarations import TARGET
from evalframe.scores.contrasts import CONTRASTS, ContrastName

CELLS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Sheet:
    """Some tests' trials: their `places` among the stored ones, where they lie in the matrix, and their `columns`."""

    tests: np.ndarray
    languages: int
    places: np.ndarray
    cells: tuple[np.ndarray, np.ndarray]
    columns: Mapping[str, np.ndarray]

    def matrix(self, name: str, absent: float) -> np.ndarray:
        """A column as (test, language), after any axis of systems."""
        column = self.columns[name]
        matrix = np.full((*column.shape[:-1], len(self.tests), self.languages), absent, column.dtype)
        matrix[..., *self.cells] = column
        return matrix

    @property
    def scores(self) -> np.ndarray:
        return self.matrix("score", np.nan)


@dataclass(frozen=True)
class Rows:
    pairs: Artifact
    labels: Artifact
    listing: Artifact
    keying: Keying
    first_keys: np.ndarray

    @classmethod
    def of(cls, trials: StoredTrials, stored: StoredSet) -> Self:
        return cls(trials.pairs, stored.labels, stored.listing, trials.keying, trials.first_keys)

    @property
    def _first_tests(self) -> np.ndarray:
        """Of the tile in which each block starts, and then the end of the last tile."""
        return np.r_[0, self.keying.pairs(self.first_keys)["test"], self.keying.tests + TILE - 1] // TILE * TILE

    @property
    def stretches(self) -> list[range]:
        """All tests, in parts of about a block's trials."""
        return [range(*ends) for ends in pairwise(np.unique(self._first_tests).tolist())]

    def sheets(self, tests: range, scores: Sequence[Artifact]) -> Iterator[Sheet]:
        """Those of whole tiles of tests that have a trial in the set. `score` is (system, trial)."""
        ends = self.keying.shares("test", np.array([tests.start, tests.stop])) - [0, 1]
        first, last = self.first_keys.searchsorted(ends, side="right").tolist()
        blocks = range(first, last + 1)
        test, line = self.pairs.read("test", blocks), self.listing.read("line", blocks)
        listed = np.flatnonzero((line > 0) & (test >= tests.start) & (test < tests.stop))
        test, model = test[listed], self.pairs.read("model", blocks)[listed]
        columns = {name: one[listed] for name, one in self.labels.arrays(blocks).items()}
        columns["score"] = np.stack([one.read("score", blocks)[listed] for one in scores])
        if "decision" in scores[0]:
            columns["decision"] = scores[0].read("decision", blocks)[listed]
        step = max(CELLS_AT_ONCE // (TILE * self.keying.models), 1) * TILE
        starts = range(tests.start, tests.stop + step, step)
        cuts = (test // TILE).searchsorted(np.array(starts, test.dtype) // TILE)
        for start, here in zip(starts, map(slice, cuts, cuts[1:], strict=False), strict=False):
            met = np.bincount(own := test[here] - start) > 0
            if met.any():
                yield Sheet(
                    start + np.flatnonzero(met),
                    self.keying.models,
                    listed[here] + first * self.pairs.block_rows,
                    ((np.cumsum(met) - 1)[own], model[here]),
                    {name: column[..., here] for name, column in columns.items()},
                )

    def of_block(self, scores: Sequence[Artifact], make: Callable[[Sheet], np.ndarray], block: int) -> np.ndarray:
        """A block's cells of the matrices that are made from its sheets, and 0 for trials outside the set."""
        start, stop = self._first_tests[block : block + 2].tolist()
        first = block * self.pairs.block_rows
        values = np.zeros(min(self.pairs.block_rows, self.pairs.rows - first))
        for sheet in self.sheets(range(start, stop + TILE), scores):
            own = slice(*sheet.places.searchsorted([first, first + len(values)]))
            values[sheet.places[own] - first] = make(sheet)[sheet.cells][own]
        return values

    def truth(self, sheet: Sheet) -> np.ndarray:
        """Each test's language, or the number past the last for one that is no model's target."""
        is_target = sheet.matrix("label", UNUSED) == TARGET
        if (several := is_target.sum(axis=1) > 1).any():
            raise InputError(
                f"These tests are targets of several languages: {self.names(sheet.tests[several])}. A test has one. "
                "Select one task's models, as in --where \"model in ('english', 'korean')\"."
            )
        return np.where(is_target.any(axis=1), is_target.argmax(axis=1), sheet.languages)

    def names(self, tests: np.ndarray) -> str:
        return some(self.pairs.names("test_id").gather(tests).to_list())


def row_column(
    engine: Engine,
    kind: str,
    inputs: object,
    trials: StoredTrials,
    rows: Rows,
    scores: Sequence[Artifact],
    make: Callable[[Sheet], np.ndarray],
) -> Artifact:
    """A column of scores that is made row by row from others, at the highest precision among them."""
    dtype = highest_precision(scores)
    return score_column(engine, kind, [inputs, rows, scores], trials, partial(rows.of_block, scores, make), dtype)


def contrasted(engine: Engine, trials: StoredTrials, rows: Rows, scores: Artifact, name: ContrastName) -> Artifact:
    """Each score against those of the other languages that its test meets in the set."""
    return row_column(engine, "contrasted", name, trials, rows, [scores], partial(_contrasted, rows, name))


def _contrasted(rows: Rows, name: ContrastName, sheet: Sheet) -> np.ndarray:
    contrast, scores = CONTRASTS[name], sheet.scores[0]
    if (few := np.bincount(sheet.cells[0]) < contrast.fewest_languages).any():
        raise InputError(
            f"{contrast.title} needs a test's scores on {contrast.fewest_languages} languages, and these tests have "
            f"fewer: {rows.names(sheet.tests[few])}."
        )
    return contrast.apply(scores)


def whole_tests(rows: Rows, scores: Sequence[Artifact], block: int) -> np.ndarray:
    """Which of a block's trials are of a test that has all its scores. Without its target it would be out of set."""
    return rows.of_block(scores, _is_whole, block) > 0


def _is_whole(sheet: Sheet) -> np.ndarray:
    whole = np.isfinite(sheet.matrix("score", 0)).all(axis=(0, 2))
    return np.broadcast_to(whole[:, None], (len(whole), sheet.languages))
