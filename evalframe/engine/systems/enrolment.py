"""The background's Gram matrix, and blocks of models trained against it."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import polars as pl
import scipy.linalg  # noqa: F401 (loads SciPy's BLAS before any task, so that the thread limit reaches it)

from evalframe.engine.storage.artifact import Artifact, last_per_process
from evalframe.engine.storage.store import Block, Grid
from evalframe.engine.systems.pools import BLOCK_BYTES, Selected
from evalframe.engine.work.room import Need
from evalframe.engine.work.shapes import Engine, Recipe, working_state
from evalframe.errors import InputError
from evalframe.formats.numbering import places
from evalframe.models.background import Background, squared_norms
from evalframe.stage import CLASS, Model, Targets

FEWEST_VECTORS_PER_BLOCK = 256  # each block takes a pass over the background
GRAM_TILE_ROWS = 1024
TOKEN_MODEL_BYTES = 1 << 20  # a guess, for a forecast
MAX_GRAM_ROWS = 12_000  # 576 MB in every worker; past this, solutions are checked without a Gram matrix
# In squared spreads. Float32 products lose the vectors' differences in proportion to their squared offset.
CENTRED_PAST, REFUSED_PAST = 1000, 10_000


@dataclass(frozen=True)
class StoredBackground:
    vectors: Artifact | None = None
    gram: Artifact | None = None
    state: Artifact | None = None
    centre: Artifact | None = None

    def identity(self) -> dict[str, Artifact | None]:
        """Without a centre, keys are those that stores already hold."""
        return {name: one for name, one in vars(self).items() if one or name != "centre"}

    def open(self, model: Model) -> Background:
        state = working_state(model, self.state) if self.state else None
        if not self.vectors:
            return Background(partial(_no_background, model), state=state)
        load_gram = partial(_whole_gram, self.gram, self.vectors.rows) if self.gram else None
        centre = self.centre.shared()["mean"] if self.centre else None
        return Background(partial(_whole_vectors, self.vectors, self.centre), load_gram, state, centre)


def _no_background(model: Model) -> np.ndarray:
    raise InputError(f"The model '{model.kind}' uses the background's vectors, so it must set needs_background = True.")


def _has_gram(model: Model, rows: int) -> bool:
    return model.needs_gram and rows <= MAX_GRAM_ROWS


def background_need(model: Model, rows: int, dimension: int) -> Need:
    return Need.of_list("The background", rows, dimension, lambda n: 4 * n * (dimension + _has_gram(model, n) * n))


def prepare_background(engine: Engine, model: Model, vectors: Artifact) -> StoredBackground:
    # The length that some transforms leave is only known now.
    engine.require_memory(background_need(model, vectors.rows, vectors.row_bytes("vectors") // 4))
    centre = _distant_centre(engine, model, vectors) if model.needs_gram else None
    if not _has_gram(model, vectors.rows):
        return StoredBackground(vectors, centre=centre)
    blocks = [partial(_gram_tile, vectors, centre, *tile) for tile in _gram_tiles(vectors.rows)]
    sizes = {"products": 4 * Grid.even("utt", vectors.rows, GRAM_TILE_ROWS).block_rows ** 2}
    recipe = Recipe(
        "gram", [vectors, centre] if centre else [vectors], Grid("tile", len(blocks)), blocks, row_bytes=sizes
    )
    return StoredBackground(vectors, engine.map(recipe)[0], centre=centre)


def _distant_centre(engine: Engine, model: Model, vectors: Artifact) -> Artifact | None:
    """The vectors' mean, if it is too far from the origin. In a forecast, one that is yet to be measured is near."""
    sizes = {"mean": vectors.row_bytes("vectors"), "near": 1}
    most = CENTRED_PAST if model.ignores_shifts else REFUSED_PAST
    offset = engine.map(Recipe("offset", [vectors, most], blocks=[partial(_offset, vectors, most)], row_bytes=sizes))[0]
    if offset.read("near")[0]:
        return None
    if not model.ignores_shifts:
        raise InputError(
            f"The background's mean lies over {most**0.5:.0f} times as far from the origin as its vectors lie from it, "
            f"so this kernel of '{model.kind}' would lose their differences. Add the transform \"center\"."
        )
    return offset


def _offset(vectors: Artifact, most: int) -> Block:
    """The spread is the median distance from the mean, so that a few stray vectors do not hide an offset."""
    blocks = [partial(vectors.read, "vectors", [block]) for block in range(vectors.block_count)]
    mean = np.asarray(sum(read().sum(axis=0, dtype=np.float64) for read in blocks)) / vectors.rows
    squared_spread = np.median(np.concatenate([squared_norms(read() - mean) for read in blocks]))
    near = mean @ mean <= most * squared_spread
    return Block(other={"mean": mean.astype(np.float32), "near": np.array([near])})


def _gram_tiles(rows: int) -> list[tuple[slice, slice]]:
    return list(combinations_with_replacement(Grid.even("utt", rows, GRAM_TILE_ROWS).slices(), 2))


def _gram_tile(vectors: Artifact, centre: Artifact | None, rows: slice, columns: slice) -> Block:
    whole = _whole_vectors(vectors, centre)
    return Block(other={"products": whole[rows] @ whole[columns].T})


@last_per_process
def _whole_vectors(vectors: Artifact, centre: Artifact | None) -> np.ndarray:
    whole = vectors.read("vectors")
    if centre:
        whole -= centre.read("mean")
    return whole


@last_per_process
def _whole_gram(tiles: Artifact, size: int) -> np.ndarray:
    gram = np.empty((size, size), np.float32)
    for block, (rows, columns) in enumerate(_gram_tiles(size)):
        gram[rows, columns] = tile = tiles.read("products", [block])
        gram[columns, rows] = tile.T
    return gram


def same_class(models: pl.DataFrame, others: pl.DataFrame) -> np.ndarray:
    """Sorted (model number, row of `others`) pairs that share an utterance, or a speaker or language."""
    numbered = models.with_columns(number=pl.col("model").rank("dense") - 1)
    others = others.select("utt", CLASS).with_row_index("row")
    pairs = [
        numbered.select("number", on).unique().join(others, on=on).select("number", "row") for on in ("utt", CLASS)
    ]
    return pl.concat(pairs).unique().sort("number", "row").to_numpy(order="c").astype(np.int64)


def pairs_of(pairs: np.ndarray, models: slice) -> np.ndarray:
    """Those of sorted (model, row) pairs that belong to a block of models, which are then numbered from 0."""
    return pairs[slice(*pairs[:, 0].searchsorted([models.start, models.stop]))] - (models.start, 0)


def enroll(
    engine: Engine,
    model: Model,
    enrolment: pl.DataFrame,
    vectors: Artifact | Selected,
    background: StoredBackground,
    excluded: np.ndarray | None = None,
    order: pl.Series | None = None,
    in_background: np.ndarray | None = None,
) -> Artifact:
    """Train the models of a list, in this `order` or sorted. `vectors` holds its distinct utterances, sorted.

    `excluded` pairs model numbers with background rows that must not be their negatives. If the vectors are
    themselves `in_background`, that has their rows.
    """
    members = enrolment.select("model", row=pl.col("utt").rank("dense") - 1)
    members = members.sort("model" if order is None else pl.Series(places(members["model"], order)), "row")
    runs, rows = members["model"].rle().struct.unnest(), members["row"].to_numpy().astype(np.int64)
    names, counts = runs["value"], runs["len"].to_numpy().astype(np.int64)
    excluded = np.empty((0, 2), np.int64) if excluded is None else excluded
    fitting = BLOCK_BYTES // vectors.row_bytes("vectors") if isinstance(vectors, Artifact) else 0
    fitting = max(fitting, FEWEST_VECTORS_PER_BLOCK) * len(names) // len(rows)
    size = min(model.models_per_block, 1 << max(fitting, 1).bit_length() - 1)
    grid, starts, blocks = Grid("model", len(names), min(size, len(names))), np.r_[0, np.cumsum(counts)], []
    for some in grid.slices():
        own = rows[starts[some.start] : starts[some.stop]]
        shared = None if in_background is None else in_background[own]
        members_of_block = names[some], own, counts[some], pairs_of(excluded, some), shared
        blocks.append(partial(_enroll_block, model, vectors, background, *members_of_block))
    inputs = [model, vectors, background, rows, counts, excluded, in_background]
    sizes = {"weights": vectors.row_bytes("vectors") if isinstance(vectors, Artifact) else TOKEN_MODEL_BYTES, "bias": 4}
    return engine.map(Recipe("models", inputs, grid, blocks, {"model": names}, sizes))[0]


def _enroll_block(
    model: Model,
    table: Artifact | Selected,
    background: StoredBackground,
    names: pl.Series,
    rows: np.ndarray,
    counts: np.ndarray,
    excluded: np.ndarray,
    background_rows: np.ndarray | None,
) -> Block:
    opened = background.open(model)
    if background_rows is not None:
        own: Any = opened.vectors[background_rows]
    else:
        own = table[rows].frames() if isinstance(table, Selected) else opened.centred(table.take("vectors", rows))
    arrays = model.enroll(Targets(names.to_list(), own, counts, excluded, background_rows), opened)
    per_model, other = arrays if isinstance(arrays, tuple) else (arrays, {})
    for array in model.returned_arrays("enroll", per_model).values():
        model.returned("enroll", array, len(names), *array.shape[1:])
    return Block(per_model, model.returned_arrays("enroll", other))
