"""Fusion and calibration of columns of scores, and their training as passes over blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from evalframe.engine.lists.columns import highest_precision, read_columns, score_column
from evalframe.engine.lists.join import Keying, Runs
from evalframe.engine.lists.trials import StoredSet, StoredTrials, used
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.scratch import Held, Scratch, collect
from evalframe.engine.work.regrouping import Pieces
from evalframe.engine.work.shapes import Engine, trained_state
from evalframe.errors import InputError
from evalframe.formats.ids import match_ids
from evalframe.metrics.intervals import Units
from evalframe.scores.fusion import FixedFusion
from evalframe.scores.logistic import Regressions, coefficients, fold_parts
from evalframe.stage import Batch


@dataclass(frozen=True)
class Members:
    """The columns that a fusion takes on one set."""

    trials: StoredTrials
    stored: StoredSet
    columns: Sequence[Artifact]


@dataclass(frozen=True)
class Folds:
    """Speakers in folds. A trial's part is the pair of its two speakers' folds."""

    model: np.ndarray
    test: np.ndarray
    count: int

    @classmethod
    def of(cls, units: Units, count: int, seed: int) -> "Folds":
        modelled = np.unique(units.model[units.model < units.count])  # the others belong to another set
        if len(modelled) < count:
            raise InputError(f"{count} folds need as many speakers with a model, and there are {len(modelled)}.")
        random = np.random.default_rng(seed)
        fold = np.r_[random.integers(count, size=units.count), -1]
        fold[modelled] = random.permutation(len(modelled)) % count
        return cls(fold[units.model], fold[units.test], count)

    def parts(self, pairs: Artifact, block: int) -> np.ndarray:
        first, second = self.model[pairs.read("model", [block])], self.test[pairs.read("test", [block])]
        return fold_parts(self.count)[0][first, np.where(second < 0, first, second)]


def fuse(engine: Engine, fusion: FixedFusion, members: Members) -> Artifact:
    return _column(engine, fusion, members, partial(_fixed, fusion))


def _fixed(fusion: FixedFusion, scores: np.ndarray, block: int) -> np.ndarray:
    return fusion.fuse(scores)


def train(engine: Engine, members: Members, prior: float, folds: Folds | None) -> tuple[np.ndarray, bool]:
    """Weights and offsets (part, system + 1), and whether the classes were separable. No folds are one part."""
    regressions = Regressions(fold_parts(folds.count)[1] if folds else np.ones((1, 1), bool), prior)
    inputs = members.columns, members.trials.pairs, members.stored.labels, folds
    batches = [partial(_batch, *inputs, block) for block in range(members.trials.pairs.block_count)]
    state = trained_state(engine.fit(regressions, inputs, batches))
    return coefficients(state), regressions.separates(state)


def _batch(columns: Sequence[Artifact], pairs: Artifact, labels: Artifact, folds: Folds | None, block: int) -> Batch:
    label = labels.read("label", [block])
    classes = label + 2 * folds.parts(pairs, block) if folds else label
    return Batch(read_columns(columns, block)[:, used(label)], classes[used(label)])


def calibrate(engine: Engine, weights: np.ndarray, folds: Folds | None, members: Members) -> Artifact:
    return _column(engine, [weights, folds], members, partial(_linear, weights, folds, members.trials.pairs))


def _linear(weights: np.ndarray, folds: Folds | None, pairs: Artifact, scores: np.ndarray, block: int) -> np.ndarray:
    own = weights[folds.parts(pairs, block) if folds else [0]].T
    return (own[:-1] * scores).sum(axis=0) + own[-1]


def _column(engine: Engine, inputs: object, members: Members, fuse: Callable[..., np.ndarray]) -> Artifact:
    make = partial(_fused, fuse, members.columns)
    return score_column(
        engine, "fused", [inputs, members.columns], members.trials, make, highest_precision(members.columns)
    )


def _fused(fuse: Callable[..., np.ndarray], columns: Sequence[Artifact], block: int) -> np.ndarray:
    # A score that is not finite here belongs to a trial that was dropped.
    return fuse(np.nan_to_num(read_columns(columns, block), copy=False, posinf=0, neginf=0), block)


def shared_trials(engine: Engine, reported: Members, training: Members) -> int:
    """How many of the reported trials have the model and test of a training trial, in either order."""
    own, other = reported.trials, training.trials
    numbers = [(_alike(other.models, ids), _alike(other.tests, ids)) for ids in (own.models, own.tests)]
    if all((one < 0).all() for one in numbers[0]):
        return 0
    keying, first_keys = Keying(own.keying.models, own.keying.tests), own.first_keys // own.keying.variants
    with engine.scratch() as scratch:
        blocks = range(other.pairs.block_count)
        calls = [
            partial(_renumbered, scratch, keying, numbers, other.pairs, training.stored.listing, at) for at in blocks
        ]
        runs = Runs(engine.each("comparing", calls), (), 0, np.empty(0))
        # The variants of one pair may straddle two blocks, so each block looks at the next one's first pair too.
        pieces = [runs.pieces(engine, scratch, keys) for keys in (first_keys, first_keys + 1)]
        settings = keying, own.pairs, reported.stored.listing, pieces
        return sum(engine.each("comparing", [partial(_shared, *settings, at) for at in range(pieces[0].count)]))


def _alike(ids: pl.Series, known: pl.Series) -> np.ndarray:
    """Loosely, and also where one list has its ids under further folders."""
    found, lower_ids, lower_known = match_ids(ids, known, "loose"), ids, known
    while (found < 0).any() and any(one.str.contains("/").any() for one in (lower_ids, lower_known)):
        lower_ids, lower_known = (one.str.replace("^[^/]*/", "") for one in (lower_ids, lower_known))
        for own, theirs in ((lower_ids, known), (ids, lower_known)):
            found = np.where(found < 0, match_ids(own, theirs.set(theirs.is_duplicated(), None), "loose"), found)
    return found


def _listed(pairs: Artifact, listing: Artifact, block: int) -> list[np.ndarray]:
    return [pairs.read(side, [block])[listing.read("line", [block]) > 0] for side in ("model", "test")]


def _renumbered(
    scratch: Scratch,
    keying: Keying,
    numbers: Sequence[Sequence[np.ndarray]],
    pairs: Artifact,
    listing: Artifact,
    block: int,
) -> Held:
    """`numbers` has, as models and then as tests, the reported list's numbers of the training models and tests."""
    sides, keys = _listed(pairs, listing, block), []
    for first, second in ((0, 1), (1, 0)):
        model, test = numbers[0][first][sides[first]], numbers[1][second][sides[second]]
        keys.append(keying.keys({"model": model, "test": test})[(model >= 0) & (test >= 0)])
    return scratch.hold({"key": np.sort(np.concatenate(keys))})


def _shared(keying: Keying, pairs: Artifact, listing: Artifact, pieces: Sequence[Pieces], block: int) -> int:
    piece = [own for one in pieces for own in one.slices(block)]
    model, test = _listed(pairs, listing, block)
    return int(np.isin(keying.keys({"model": model, "test": test}), collect(piece, ["key"])["key"]).sum())
