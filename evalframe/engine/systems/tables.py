"""Tables of vectors for a job's lists, and the training of the transforms that they go through."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from evalframe.engine.storage.artifact import Artifact, grouped
from evalframe.engine.storage.store import Block
from evalframe.engine.systems.extraction import Extracted
from evalframe.engine.systems.pools import Pools, Selected, classes_of, vector_grid
from evalframe.engine.work.shapes import Engine, Recipe, trained_state, working_state
from evalframe.errors import InputError, some_of
from evalframe.plan.roles import learnt_from
from evalframe.stage import Adaptable, Batch, Trained, Transform, run_means

Step = tuple[Transform, Artifact]


class Tables:
    """Vectors `in_domain` go through the adapted states of the transforms, and the others through the first ones."""

    def __init__(self, engine: Engine, pools: Pools, extracted: Extracted) -> None:
        self._engine, self._pools, self.extracted = engine, pools, extracted
        self._steps: dict[bool, tuple[Step, ...]] = {False: (), True: ()}

    def add_transform(self, transform: Transform, training: pl.DataFrame | None, adapting: pl.DataFrame | None) -> None:
        states = self.train(transform, training, adapting)
        self._steps = {domain: (*steps, (transform, states[domain])) for domain, steps in self._steps.items()}

    @property
    def is_adapted(self) -> bool:
        return self._steps[True] != self._steps[False]

    def train(self, stage: Trained, training: pl.DataFrame | None, adapting: pl.DataFrame | None) -> list[Artifact]:
        """A stage's first state and its adapted one, from vectors that went through the transforms so far."""
        if training is None:
            state = self._engine.given(stage)
        elif isinstance(stage, Transform) and stage.basis:
            shared = self._fit(stage.basis, training, False, None)
            blocks = [partial(_own_state, stage, shared)]
            state = self._engine.map(Recipe(f"{stage.kind}-state", [stage, shared], blocks=blocks, row_bytes={}))[0]
        else:
            state = self._fit(stage, training, False, None)
        if isinstance(stage, Adaptable) and adapting is not None:
            return [state, self._fit(stage.adapter, adapting, True, state)]
        return [state, state]

    def _fit(self, stage: Trained, training: pl.DataFrame, in_domain: bool, state: Artifact | None) -> Artifact:
        training = learnt_from(stage, training)
        utts, steps, classes = training["utt"], self._steps[in_domain], classes_of(stage, training)
        selected = self._select(utts)
        size = vector_grid(len(utts), 4 * selected.dimension).block_rows
        batches = [
            partial(_batch, utts.gather(rows), selected[rows], steps, None if classes is None else classes[rows])
            for rows in _whole_classes(np.arange(len(utts)) if classes is None else classes, size)
        ]
        return self._engine.fit(stage, [selected, steps, classes], batches, state)

    def _select(self, utts: pl.Series) -> Selected:
        return self._pools.select(self.extracted.vectors, utts)

    def frames(self, utts: pl.Series) -> Selected:
        return self._pools.select(self.extracted.frames, utts)

    def table(self, utts: pl.Series, in_domain: bool = True) -> Artifact:
        """The transformed vectors of a list, in its order."""
        selected, steps = self._select(utts), self._steps[in_domain]
        pool, rows, _ = next(selected.pieces())
        if not steps and len(rows) == len(utts) and np.array_equal(rows, np.arange(pool.rows)):
            return pool
        grid = vector_grid(len(utts), 4 * selected.dimension)
        blocks = [partial(_block, utts[rows], selected[rows], steps) for rows in grid.slices()]
        return self._engine.map(Recipe("vectors", [selected, steps], grid, blocks, {"utt": utts}, _sizes(selected)))[0]

    def means(self, members: pl.DataFrame, before_transforms: bool) -> Artifact:
        """The mean vector of each `model` of a list, in sorted order."""
        members = members.sort("model", "utt")
        runs = members["model"].rle().struct.unnest()
        names, counts = runs["value"], runs["len"].to_numpy().astype(np.int64)
        selected, steps, starts = self._select(members["utt"]), self._steps[True], np.r_[0, np.cumsum(counts)]
        order = ((), steps) if before_transforms else (steps, ())
        grid = vector_grid(len(names), 4 * selected.dimension * -(-len(members) // len(names)))
        spans = [(rows, slice(starts[rows.start], starts[rows.stop])) for rows in grid.slices()]
        blocks = [
            partial(_means_block, members["utt"][own], selected[own], names[rows], counts[rows], *order)
            for rows, own in spans
        ]
        recipe = Recipe("means", [selected, counts, order], grid, blocks, {"utt": names}, _sizes(selected))
        return self._engine.map(recipe)[0]


GroupTables = dict[tuple[str, str | None], Tables]  # by system and part


def _sizes(selected: Selected) -> dict[str, int]:
    """As if no transform shortened the vectors."""
    return {"vectors": 4 * selected.dimension}


def _own_state(transform: Transform, shared: Artifact) -> Block:
    return Block(other=transform.from_basis(trained_state(shared)))


def _whole_classes(classes: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Rows in batches of about `size` that split no class."""
    counts = np.bincount(classes)
    return (rows for _, rows in grouped(((np.cumsum(counts) - counts) // size)[classes]))


def _transformed(utts: pl.Series, vectors: np.ndarray, steps: Sequence[Step]) -> np.ndarray:
    states, slabs = [(transform, working_state(transform, state)) for transform, state in steps], []
    if not steps:
        return vectors
    rows = max(transform.rows_at_once for transform, _ in steps)
    for start in range(0, len(vectors), rows):
        slab = vectors[start : start + rows]
        for transform, state in states:
            with np.errstate(all="ignore"):
                slab = transform.returned("apply", transform.apply(state, slab), len(slab), None).astype(
                    np.float32, copy=False
                )
            if not np.isfinite(slab).all():
                names = some_of(utts.slice(start, len(slab)).to_list(), ~np.isfinite(slab).all(axis=1))
                raise InputError(f"The transform '{transform.kind}' gave non-finite vectors for: {names}.")
        slabs.append(slab)
    return np.concatenate(slabs)


def _batch(utts: pl.Series, selected: Selected, steps: Sequence[Step], classes: np.ndarray | None) -> Batch:
    return Batch(_transformed(utts, selected.vectors(), steps), classes)


def _block(utts: pl.Series, selected: Selected, steps: Sequence[Step]) -> Block:
    return Block({"vectors": _transformed(utts, selected.vectors(), steps)})


def _means_block(
    utts: pl.Series,
    selected: Selected,
    names: pl.Series,
    counts: np.ndarray,
    before: Sequence[Step],
    after: Sequence[Step],
) -> Block:
    means = run_means(_transformed(utts, selected.vectors(), before), counts)
    return Block({"vectors": _transformed(names, means.astype(np.float32), after)})
