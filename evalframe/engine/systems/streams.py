"""The token strings of several tokenizers, joined into one utterance's streams."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.store import Block, Grid
from evalframe.engine.systems.frames import LazyFrames, frame_sizes, frames_block
from evalframe.engine.systems.pools import Pools, Stored
from evalframe.engine.work.shapes import Engine, Recipe

STREAMS_OF_A_TOKENIZER = 1 << 16


def in_parallel(engine: Engine, pools: Pools, decoded: Sequence[Stored]) -> Stored:
    if len(decoded) == 1:
        return decoded[0]
    recipes = []
    for at in decoded[0]:
        own = [stored[at] for stored in decoded]
        grid = Grid("utt", own[0].rows, min(pool.block_rows for pool in own))
        blocks = [partial(_joined_streams, own, np.arange(grid.rows)[rows]) for rows in grid.slices()]
        recipes.append(Recipe("streams", own, grid, blocks, {"utt": pools.utts[at]}, frame_sizes(own[0])))
    return dict(zip(decoded[0], engine.map(*recipes), strict=True))


def _joined_streams(decoded: Sequence[Artifact], rows: np.ndarray) -> Block:
    strings, joined = [LazyFrames({0: pool}, np.zeros_like(rows), rows) for pool in decoded], {}
    for row in range(len(rows)):
        if all(map(len, own := [one[row] for one in strings])):
            joined[row] = np.concatenate(
                [one + np.array([at * STREAMS_OF_A_TOKENIZER, 0]) for at, one in enumerate(own)]
            )
    return frames_block(joined, len(rows), {}, of_tokens=True)
