"""From utterance ids to stored frames and vectors: features, archives and extraction.

Utterances lie in pools, one for each role's list, less those that an earlier pool has. So each is
decoded once, and a new trial list leaves the background's pool as it is.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import scipy.linalg  # noqa: F401 (loads SciPy's BLAS before any task, so that the thread limit reaches it)

from evalframe.engine.artifact import Artifact, grouped
from evalframe.engine.frames import frames_block, stored_frames
from evalframe.engine.shapes import Engine, Recipe, working_state
from evalframe.engine.store import Block, Grid
from evalframe.errors import InputError, UnusableUtterance
from evalframe.experiment import System
from evalframe.formats.audio import Recording, read
from evalframe.formats.numbering import Lookup
from evalframe.plan.sources import AudioSource, Source, VectorSource
from evalframe.stage import Batch, Extractor, FrameMap, FrontEnd, Trained, UtteranceStage

BLOCK_SECONDS = 600
BLOCK_SECONDS_AT_MOST = 4 * 3600
BLOCK_BYTES = 16 << 20
SECONDS_OF_A_CALL = 300  # assumed of a command's audio, whose length is unknown until it runs
BLOCK_ROWS = 4096

Items = Sequence[np.ndarray] | np.ndarray
Stored = Mapping[int, Artifact]  # by the pool's number


@dataclass(frozen=True)
class Selected:
    """Some utterances in a given order: each one's pool and its row there."""

    stored: Stored
    pool: np.ndarray
    row: np.ndarray

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, places: slice | np.ndarray) -> "Selected":
        return Selected(self.stored, self.pool[places], self.row[places])

    def pieces(self) -> Iterator[tuple[Artifact, np.ndarray, np.ndarray]]:
        """Each pool, its rows, and their places here."""
        return ((self.stored[pool], self.row[here], here) for pool, here in grouped(self.pool))

    def identity(self) -> object:
        return list(self.pieces())

    @property
    def dimension(self) -> int:
        return self.stored[int(self.pool[0])].row_bytes("vectors") // 4

    def vectors(self) -> np.ndarray:
        vectors = np.empty((len(self), self.dimension), np.float32)
        for pool, rows, here in self.pieces():
            if len(here) == len(self):
                return pool.take("vectors", rows)
            vectors[here] = pool.take("vectors", rows)
        return vectors


@dataclass(frozen=True)
class Extracted:
    """A system's final frames, its vectors, and the state of the extractor that made them."""

    frames: Stored
    vectors: Stored
    state: Artifact | None

    @property
    def unusable(self) -> dict[str, str]:
        return _unusable(self.vectors.values())


class Pools:
    """One system's utterances from one source."""

    def __init__(self, engine: Engine, system: System, source: Source, lists: Iterable[pl.Series]) -> None:
        self._engine, self._system, self._source = engine, system, source
        self._pools: list[pl.Series] = []
        self._known = Lookup.of(pl.Series("utt", [], pl.String))
        for utts in lists:
            new = utts.filter(self._known.places(utts) < 0).unique().sort().alias("utt")
            new = new.filter(source.holds(new))
            if isinstance(system.extractor, Extractor) and system.extractor.shuffled:
                new = new.gather(np.argsort([zlib.crc32(utt.encode()) for utt in new], kind="stable"))
            if len(new):
                self._pools.append(new)
                self._known = Lookup.of(pl.concat(self._pools))
        self._starts = np.cumsum([0, *map(len, self._pools)])
        self._loaded: Stored = {}

    def load(self) -> dict[str, str]:
        """Store the features, or the vectors of an archive. Returns the utterances that gave none."""
        self._loaded = dict(enumerate(self._engine.map(*map(self._loading, self._pools))))
        return _unusable(self._loaded.values())

    def _loading(self, utts: pl.Series) -> Recipe:
        source, identity = self._source, self._source.identity(utts)
        if isinstance(source, VectorSource):
            grid = vector_grid(len(utts), 4 * source.dimension)
            readers = zip(grid.slices(), source.readers(utts, grid.slices()), strict=True)
            blocks = [partial(_read_archive, utts[rows], reader) for rows, reader in readers]
            return Recipe("archive", identity, grid, blocks, {"utt": utts})
        assert isinstance(source, AudioSource) and self._system.features
        front_end = self._system.features.steps[0]
        recordings, probes = zip(*(source.found[utt] for utt in utts), strict=True)
        grid = _audio_grid(np.array([probe.seconds or SECONDS_OF_A_CALL for probe in probes]))
        blocks = [partial(_features, front_end, utts[rows].to_list(), recordings[rows]) for rows in grid.slices()]
        return Recipe("features", [front_end, identity], grid, blocks, {"utt": utts})

    def select(self, stored: Stored, utts: pl.Series) -> Selected:
        found = self._known.places(utts).astype(np.int64)
        pool = self._starts.searchsorted(found, side="right") - 1
        return Selected(stored, pool, found - self._starts[pool])

    def extract(self, lists: Mapping[str, pl.DataFrame], needed: pl.Series, others_too: bool) -> Extracted:
        """Train the front end and the extractor on their lists, and apply them to the pools of the needed utterances.

        Taking a pool's `others_too` makes the result the same for every trial list.
        """
        extractor, features = self._system.extractor, self._system.features
        if not (isinstance(extractor, Extractor) and features):
            return Extracted({}, self._loaded, None)
        if (size := extractor.training_bytes(features.dimension)) > (memory := self._engine.scheduler.worker_memory):
            raise InputError(
                f"Training '{extractor.kind}' at this size takes {size / 1e9:.1f} GB, and a worker has "
                f"{memory / 1e9:.1f} GB. Give workers more memory, or choose a smaller size."
            )
        wanted = {}
        for pool, here in grouped((selected := self.select({}, needed)).pool):
            wanted[pool] = np.full(len(self._pools[pool]), others_too)
            wanted[pool][selected.row[here]] = True
        frames: Stored = {pool: self._loaded[pool] for pool in wanted}
        if frame_map := features.steps[1]:
            mapping = self._train(frame_map, frames, lists.get("features.train"), None)
            frames = self._apply(frame_map, mapping, frames, wanted)
        vectors, state = frames, None
        for stage in extractor.chain:
            state = self._train(stage, vectors, lists.get("vectors.train"), state)
            vectors = self._apply(stage, state, vectors, wanted)
        return Extracted(frames, vectors, state)

    def _train(
        self, stage: UtteranceStage, stored: Stored, training: pl.DataFrame | None, state: Artifact | None
    ) -> Artifact:
        if training is None or not stage.learns:
            return state or self._engine.given(stage)
        selected, classes = self.select(stored, training["utt"]), classes_of(stage, training)
        pieces = [
            (pool, block, rows[here] % pool.block_rows, None if classes is None else classes[at[here]])
            for pool, rows, at in selected.pieces()
            for block, here in grouped(rows // pool.block_rows)
        ]
        list_bytes = sum(pool.block_bytes(block) * len(rows) // pool.block_rows for pool, block, rows, _ in pieces)
        count = min(stage.batch_count(list_bytes) or len(pieces), len(pieces))
        batches = [partial(_batch, pieces[at::count]) for at in range(count)]
        return self._engine.fit(stage, [selected, classes], batches, state)

    def _apply(
        self, stage: FrameMap | Extractor, state: Artifact, stored: Stored, wanted: Mapping[int, np.ndarray]
    ) -> Stored:
        recipes = []
        for at, pool in stored.items():
            grid, utts = Grid("utt", pool.rows, pool.block_rows), self._pools[at]
            make = (
                partial(_extract, stage, state) if isinstance(stage, Extractor) else partial(_map_frames, stage, state)
            )
            blocks = [
                partial(make, pool, block, utts[rows], wanted[at][rows]) for block, rows in enumerate(grid.slices())
            ]
            recipes.append(Recipe(stage.kind, [stage, state, pool, wanted[at]], grid, blocks, {"utt": utts}))
        return dict(zip(stored, self._engine.map(*recipes), strict=True))


def _unusable(artifacts: Iterable[Artifact]) -> dict[str, str]:
    return {utt: why for artifact in artifacts for utt, why in artifact.unusable.items()}


def classes_of(stage: Trained, training: pl.DataFrame) -> np.ndarray | None:
    return training[stage.class_column].rank("dense").to_numpy().astype(np.int64) - 1 if stage.class_column else None


def vector_grid(rows: int, row_bytes: int) -> Grid:
    return Grid.even("utt", rows, min(BLOCK_BYTES // row_bytes, BLOCK_ROWS))


def _audio_grid(seconds: np.ndarray) -> Grid:
    most = int(np.clip(BLOCK_SECONDS / max(seconds.mean(), 1), 8, 256))
    while most > 1 and np.add.reduceat(seconds, range(0, len(seconds), most)).max() > BLOCK_SECONDS_AT_MOST:
        most //= 2
    return Grid.even("utt", len(seconds), most)


def _features(front_end: FrontEnd, utts: Sequence[str], recordings: Sequence[Recording]) -> Block:
    frames, unusable = {}, {}
    for row, (utt, recording) in enumerate(zip(utts, recordings, strict=True)):
        try:
            frames[row] = front_end.frames(read(recording, front_end.rate))
        except UnusableUtterance as error:
            unusable[utt] = str(error)
    return frames_block(frames, len(utts), unusable)


def _items(pool: Artifact, block: int, rows: np.ndarray) -> Items:
    if "vectors" in pool.array_names:
        return pool.read("vectors", [block])[rows]
    frames = stored_frames(pool, block)
    return [frames[row] for row in rows]


def _batch(pieces: Sequence[tuple[Artifact, int, np.ndarray, np.ndarray | None]]) -> Batch:
    parts = [_items(*piece[:3]) for piece in pieces]
    items = np.concatenate(parts) if isinstance(parts[0], np.ndarray) else [one for part in parts for one in part]
    classes = [own for *_, own in pieces if own is not None]
    return Batch(items, np.concatenate(classes) if classes else None)


def _usable_rows(pool: Artifact, block: int, wanted: np.ndarray) -> np.ndarray:
    if "vectors" in pool.array_names:
        return np.flatnonzero(wanted & pool.read("usable", [block]))
    return np.flatnonzero(wanted & (pool.read("frame_count", [block]) > 0))


def _map_frames(
    frame_map: FrameMap, state: Artifact, pool: Artifact, block: int, utts: pl.Series, wanted: np.ndarray
) -> Block:
    rows, trained = _usable_rows(pool, block, wanted), working_state(frame_map, state)
    mapped = (frame_map.apply(trained, frames) for frames in _items(pool, block, rows))
    return frames_block(dict(zip(rows.tolist(), mapped, strict=True)), len(utts), {})


def _extract(
    extractor: Extractor, state: Artifact, pool: Artifact, block: int, utts: pl.Series, wanted: np.ndarray
) -> Block:
    rows, trained = _usable_rows(pool, block, wanted), working_state(extractor, state)
    with np.errstate(all="ignore"):
        # A block with nothing to extract still has to be as wide as the others.
        items = _items(pool, block, rows) if len(rows) else _first_usable(pool)
        extracted = extractor.extract_all(trained, items).astype(np.float32, copy=False)
    vectors = extracted
    if len(rows) < len(utts):
        vectors = np.full((len(utts), extracted.shape[1]), np.nan, np.float32)
        vectors[rows] = extracted[: len(rows)]
    inherited = pool.manifest["blocks"][block]["unusable"] if "vectors" in pool.array_names else {}
    usable, unusable = _checked(utts, vectors, rows)
    return Block({"vectors": vectors, "usable": usable}, unusable=inherited | unusable)


def _first_usable(pool: Artifact) -> Items:
    rows = (_usable_rows(pool, block, np.array(True)) for block in range(pool.block_count))
    return next(_items(pool, block, own[:1]) for block, own in enumerate(rows) if len(own))


def _read_archive(utts: pl.Series, reader: Callable[[], np.ndarray]) -> Block:
    vectors = reader()
    return Block({"vectors": vectors}, unusable=_checked(utts, vectors, np.arange(len(utts)))[1])


def _checked(utts: pl.Series, vectors: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, dict[str, str]]:
    """Which vectors are usable, and what is wrong with the others among `rows`."""
    with np.errstate(all="ignore"):
        squares = np.vecdot(vectors, vectors)
    usable = (squares > 0) & (squares < np.inf)
    return usable, {
        utts[row]: "its vector is all zeros"
        if squares[row] == 0
        else "its vector is not finite, or too large to square"
        for row in rows[~usable[rows]].tolist()
    }
