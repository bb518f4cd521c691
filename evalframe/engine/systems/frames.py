"""Frames in the store: a block's utterances one after another, with each one's count."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod

import numpy as np

from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.store import Block


def frames_block(
    frames: Mapping[int, np.ndarray], rows: int, unusable: Mapping[str, str], of_tokens: bool = False
) -> Block:
    """From the frames of the rows that have any, in rising order."""
    counts = np.array([len(frames.get(row, ())) for row in range(rows)])
    dtype = np.int64 if of_tokens else np.float32
    joined = np.concatenate(list(frames.values()) or [np.empty((0, 0), dtype)], dtype=dtype)
    return Block({"frame_count": counts}, {"frames": joined}, unusable)


def frame_sizes(like: Artifact | int) -> dict[str, int]:
    """A recipe's `row_bytes`, for frames of so many bytes an utterance, or about as many as those of a pool."""
    if isinstance(like, Artifact):
        values = max(prod(block["arrays"]["frames"]["shape"]) for block in like.manifest["blocks"])
        like = 4 * values // like.block_rows
    return {"frames": like, "frame_count": 8}


def stored_frames(pool: Artifact, block: int, shared: bool = False) -> list[np.ndarray]:
    arrays = pool.shared(range(block, block + 1)) if shared else pool.arrays([block])
    return np.split(arrays["frames"], np.cumsum(arrays["frame_count"])[:-1])


@dataclass(frozen=True)
class LazyFrames:
    """Utterances by their pools and rows. Only the block that was last asked for is held."""

    pools: Mapping[int, Artifact]
    pool: np.ndarray
    row: np.ndarray
    _held: dict[tuple[int, int], list[np.ndarray]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, place: int) -> np.ndarray:
        pool = self.pools[number := int(self.pool[place])]
        block, row = divmod(int(self.row[place]), pool.block_rows)
        if (number, block) not in self._held:
            self._held.clear()
            self._held[number, block] = stored_frames(pool, block, shared=True)
        return self._held[number, block][row]
