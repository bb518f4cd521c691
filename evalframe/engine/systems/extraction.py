"""Training a system's front end and extractor, and applying them to its pools.

Batches follow from the training list alone, however the pools are cut, so no other list can change what is learnt.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from evalframe.engine.storage.artifact import Artifact, grouped
from evalframe.engine.storage.store import Block, Grid
from evalframe.engine.systems.frames import frame_sizes, frames_block, stored_frames
from evalframe.engine.systems.pools import (
    Pools,
    Selected,
    Stored,
    check_vectors,
    classes_of,
    shuffled_order,
    unusable_in,
)
from evalframe.engine.systems.streams import in_parallel
from evalframe.engine.work.shapes import UNKNOWN_FOOTPRINT, Engine, Recipe, working_state
from evalframe.errors import InputError, UnusableUtterance
from evalframe.experiment.schema import System
from evalframe.plan.jobs import describe_unusable
from evalframe.plan.roles import learnt_from
from evalframe.stage import Arrays, Batch, Extractor, Footprint, FrameMap, Items, Tokenizer, TokenModel, UtteranceStage
from evalframe.vectors.file import VectorFiles

BATCH_BYTES = 8 << 20


@dataclass(frozen=True)
class Extracted:
    """A system's final frames, its vectors, and the state of the extractor that made them."""

    frames: Stored
    vectors: Stored
    state: Artifact | None

    @property
    def unusable(self) -> dict[str, str]:
        return unusable_in(self.vectors.values())

    @property
    def dimension(self) -> int:
        return next(iter(self.vectors.values())).row_bytes("vectors") // 4


def extract(
    engine: Engine, pools: Pools, system: System, lists: Mapping[str, pl.DataFrame], needed: pl.Series, others_too: bool
) -> Extracted:
    """For the pools of the needed utterances. Taking their `others_too` makes the result serve any trial list."""
    extractor, features = system.extractor, system.features
    if isinstance(extractor, VectorFiles):
        return Extracted({}, pools.loaded["vectors"], None)
    wanted = {}
    for pool, here in grouped((selected := pools.select({}, needed)).pool):
        wanted[pool] = np.full(len(pools.utts[pool]), others_too)
        wanted[pool][selected.row[here]] = True
    made: dict[str, Stored] = {slot: {pool: stored[pool] for pool in wanted} for slot, stored in pools.loaded.items()}
    tokenizers = system.tokenizers
    for slot, step in {"features": features and features.steps[1], **tokenizers}.items():
        if isinstance(step, FrameMap):
            trained = _train(engine, pools, step, made["features"], lists.get(f"{slot}.train"), None)
            made[slot] = _apply(engine, pools, step, trained, made["features"], wanted)
    frames = in_parallel(engine, pools, [made[slot] for slot in tokenizers]) if tokenizers else made["features"]
    if not extractor:
        assert isinstance(system.model, TokenModel)
        return Extracted(frames, {}, _train(engine, pools, system.model, frames, lists.get("model.train"), None))
    vectors, state = frames, None
    for stage in extractor.chain:
        footprint = stage.footprint(features.dimension if features else 0)
        state = _train(engine, pools, stage, vectors, lists.get("vectors.train"), state, footprint)
        vectors = _apply(engine, pools, stage, state, vectors, wanted, footprint)
    return Extracted(frames, vectors, state)


def _train(
    engine: Engine,
    pools: Pools,
    stage: UtteranceStage,
    stored: Stored,
    training: pl.DataFrame | None,
    state: Artifact | None,
    footprint: Footprint = UNKNOWN_FOOTPRINT,
) -> Artifact:
    if training is None or not stage.learns:
        return state or engine.given(stage)
    training = learnt_from(stage, training)
    training = training[shuffled_order(training["utt"])] if stage.shuffled else training
    selected, classes = pools.select(stored, training["utt"]), classes_of(stage, training)
    sizes = _stored_bytes(selected)
    total = int(sizes.sum())
    count = stage.batch_count(total) or -(-total // BATCH_BYTES)
    batches = [
        partial(_batch, selected[rows], None if classes is None else classes[rows])
        for _, rows in grouped((np.cumsum(sizes) - sizes) // -(-total // count))
    ]
    return engine.fit(stage, [selected, classes], batches, state, footprint)


def _holds_vectors(pool: Artifact) -> bool:
    return "vectors" in pool.array_names


def _stored_bytes(selected: Selected) -> np.ndarray:
    sizes = np.empty(len(selected), np.int64)
    for pool, rows, here in selected.pieces():
        if _holds_vectors(pool):
            sizes[here] = pool.row_bytes("vectors")
        else:
            width = max(record["arrays"]["frames"]["shape"][1] for record in pool.manifest["blocks"])
            sizes[here] = 4 * width * pool.read("frame_count")[rows]
    return sizes


def _batch(selected: Selected, classes: np.ndarray | None) -> Batch:
    if _holds_vectors(selected.stored[int(selected.pool[0])]):
        return Batch(selected.vectors(), classes)
    items: dict[int, np.ndarray] = {}
    for pool, rows, places in selected.pieces():
        for block, here in grouped(rows // pool.block_rows):
            frames = stored_frames(pool, block, shared=True)
            # Copies, or a few utterances would keep their whole block in memory.
            items |= {places[at]: frames[rows[at] % pool.block_rows].copy() for at in here}
    return Batch([items[place] for place in range(len(selected))], classes)


def _apply(
    engine: Engine,
    pools: Pools,
    stage: FrameMap | Extractor,
    state: Artifact,
    stored: Stored,
    wanted: Mapping[int, np.ndarray],
    footprint: Footprint | None = None,
) -> Stored:
    make = partial(_extract, stage, state) if isinstance(stage, Extractor) else partial(_map_frames, stage, state)
    recipes = []
    for at, pool in stored.items():
        grid, utts = Grid("utt", pool.rows, pool.block_rows), pools.utts[at]
        blocks = [partial(make, pool, block, utts[rows], wanted[at][rows]) for block, rows in enumerate(grid.slices())]
        sizes = {"vectors": 4 * footprint.length, "usable": 1} if footprint else frame_sizes(pool)
        recipes.append(Recipe(stage.kind, [stage, state, pool, wanted[at]], grid, blocks, {"utt": utts}, sizes))
    return dict(zip(stored, engine.map(*recipes), strict=True))


def _items(pool: Artifact, block: int, rows: np.ndarray) -> Items:
    if _holds_vectors(pool):
        return pool.read("vectors", [block])[rows]
    frames = stored_frames(pool, block)
    return [frames[row] for row in rows]


def _usable_rows(pool: Artifact, block: int, wanted: np.ndarray) -> np.ndarray:
    return np.flatnonzero(wanted & (pool.read("usable" if _holds_vectors(pool) else "frame_count", [block]) > 0))


def _map_frames(
    frame_map: FrameMap, state: Artifact, pool: Artifact, block: int, utts: pl.Series, wanted: np.ndarray
) -> Block:
    rows, trained = _usable_rows(pool, block, wanted), working_state(frame_map, state)
    mapped = (frame_map.apply(trained, frames) for frames in _items(pool, block, rows))
    return frames_block(dict(zip(rows.tolist(), mapped, strict=True)), len(utts), {}, isinstance(frame_map, Tokenizer))


def _extract(
    extractor: Extractor, state: Artifact, pool: Artifact, block: int, utts: pl.Series, wanted: np.ndarray
) -> Block:
    rows, trained = _usable_rows(pool, block, wanted), working_state(extractor, state)
    unusable = dict(pool.manifest["blocks"][block]["unusable"]) if _holds_vectors(pool) else {}
    # A block with nothing to extract still has to be as wide as the others.
    items = _items(pool, block, rows) if len(rows) else _first_usable(pool)
    try:
        extracted = _vectors_of(extractor, trained, items)
    except UnusableUtterance:
        extracted, refused = _one_by_one(extractor, trained, items, utts.gather(rows))
        unusable |= refused
    vectors = extracted
    if len(rows) < len(utts):
        vectors = np.full((len(utts), extracted.shape[1]), np.nan, np.float32)
        vectors[rows] = extracted[: len(rows)]
    usable, faults = check_vectors(utts, vectors, rows)
    return Block({"vectors": vectors, "usable": usable}, unusable=faults | unusable)


def _vectors_of(extractor: Extractor, state: Arrays, items: Items) -> np.ndarray:
    with np.errstate(all="ignore"):
        vectors = extractor.extract_all(state, items)
        return extractor.returned("extract", vectors, len(items), None).astype(np.float32, copy=False)


def _one_by_one(
    extractor: Extractor, state: Arrays, items: Items, utts: pl.Series
) -> tuple[np.ndarray, dict[str, str]]:
    """The vectors, with NaN for the utterances that the extractor refuses, and its reasons."""
    vectors, refused = {}, {}
    for row, utt in enumerate(utts):
        try:
            vectors[row] = _vectors_of(extractor, state, items[row : row + 1])[0]
        except UnusableUtterance as error:
            refused[utt] = str(error)
    if not vectors:
        raise InputError(f"'{extractor.kind}' gives no vector for a whole block:{describe_unusable(refused)}")
    absent = np.full_like(next(iter(vectors.values())), np.nan)
    return np.stack([vectors.get(row, absent) for row in range(len(utts))]), refused


def _first_usable(pool: Artifact) -> Items:
    rows = (_usable_rows(pool, block, np.array(True)) for block in range(pool.block_count))
    return next(_items(pool, block, own[:1]) for block, own in enumerate(rows) if len(own))
