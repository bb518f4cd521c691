"""From utterance ids to stored features or tokens, or to the stored vectors of an archive.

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

from evalframe.engine.storage.artifact import Artifact, grouped
from evalframe.engine.storage.store import Block, Grid
from evalframe.engine.systems.frames import LazyFrames, frame_sizes, frames_block
from evalframe.engine.work.shapes import Engine, Recipe
from evalframe.errors import UnusableUtterance
from evalframe.formats.audio import Recording, read
from evalframe.formats.numbering import Lookup, sorted_distinct
from evalframe.formats.stamps import from_unchanged
from evalframe.frontend.tokens import Transcripts
from evalframe.plan.jobs import Job
from evalframe.plan.sources import AudioSource, Source, VectorSource
from evalframe.stage import Extractor, FrontEnd, Stage, Tokenizer, Trained

BLOCK_SECONDS = 600
BLOCK_SECONDS_AT_MOST = 4 * 3600
BLOCK_BYTES = 16 << 20
SECONDS_OF_A_CALL = 300  # assumed of a command's audio, whose length is unknown until it runs
BLOCK_ROWS = 4096
FRAMES_PER_SECOND = 100  # for estimates, as if all were speech
TOKEN_BYTES_PER_LETTER = 8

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

    def frames(self) -> LazyFrames:
        return LazyFrames(self.stored, self.pool, self.row)

    def vectors(self) -> np.ndarray:
        vectors = np.empty((len(self), self.dimension), np.float32)
        for pool, rows, here in self.pieces():
            if len(here) == len(self):
                return pool.take("vectors", rows)
            vectors[here] = pool.take("vectors", rows)
        return vectors


class Pools:
    """One system's utterances. What it has `loaded` of them is by the slots of its readers."""

    def __init__(self, engine: Engine, job: Job, lists: Iterable[pl.Series]) -> None:
        self._engine, self._readers, self._sources = engine, job.system.readers, job.sources
        self.utts: list[pl.Series] = []
        self._known = Lookup.of(pl.Series("utt", [], pl.String))
        for utts in lists:
            new = sorted_distinct(utts.filter(self._known.places(utts) < 0)).alias("utt")
            for source in self._sources.values():
                new = new.filter(source.holds(new))
            if isinstance(extractor := job.system.extractor, Extractor) and extractor.shuffled:
                new = new.gather(shuffled_order(new))
            if len(new):
                self.utts.append(new)
                self._known = Lookup.of(pl.concat(self.utts))
        self._starts = np.cumsum([0, *map(len, self.utts)])
        self.loaded: dict[str, Stored] = {}

    def load(self) -> dict[str, str]:
        """Store the features, tokens or vectors that come from outside. Returns the utterances that gave none."""
        for slot, stage in self._readers.items():
            recipes = (_loading(stage, self._sources[slot], utts) for utts in self.utts)
            self.loaded[slot] = dict(enumerate(self._engine.map(*recipes)))
        return unusable_in(pool for stored in self.loaded.values() for pool in stored.values())

    def select(self, stored: Stored, utts: pl.Series) -> Selected:
        found = self._known.places(utts).astype(np.int64)
        pool = self._starts.searchsorted(found, side="right") - 1
        return Selected(stored, pool, found - self._starts[pool])


def _loading(stage: Stage, source: Source, utts: pl.Series) -> Recipe:
    identity = source.identity(utts)
    if isinstance(source, VectorSource):
        grid = vector_grid(len(utts), 4 * source.dimension)
        readers = zip(grid.slices(), source.readers(utts, grid.slices()), strict=True)
        blocks = [partial(_read_archive, utts[rows], reader) for rows, reader in readers]
        return Recipe("archive", identity, grid, blocks, {"utt": utts}, {"vectors": 4 * source.dimension})
    if isinstance(stage, Transcripts):
        grid = vector_grid(len(utts), size := TOKEN_BYTES_PER_LETTER * int(identity.str.len_bytes().mean() + 1))
        blocks = [partial(_read_tokens, stage, identity[rows].to_list()) for rows in grid.slices()]
        return Recipe("tokens", [stage, identity], grid, blocks, {"utt": utts}, frame_sizes(size))
    assert isinstance(source, AudioSource) and isinstance(stage, FrontEnd)
    recordings, probes = zip(*(source.found[utt] for utt in utts), strict=True)
    grid = _audio_grid(seconds := np.array([probe.seconds or SECONDS_OF_A_CALL for probe in probes]))
    reads = ((rows, partial(_features, stage, utts[rows].to_list(), recordings[rows])) for rows in grid.slices())
    blocks = [partial(from_unchanged, source.stamps(utts[rows]), read) for rows, read in reads]
    sizes = frame_sizes(int(4 * stage.dimension * FRAMES_PER_SECOND * seconds.mean()))
    return Recipe(stage.slot, [stage, identity], grid, blocks, {"utt": utts}, sizes)


def unusable_in(artifacts: Iterable[Artifact]) -> dict[str, str]:
    return {utt: why for artifact in artifacts for utt, why in artifact.unusable.items()}


def shuffled_order(utts: pl.Series) -> np.ndarray:
    """A random order of sorted ids, in which any two keep their order whatever the others are."""
    return np.argsort([zlib.crc32(utt.encode()) for utt in utts], kind="stable")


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
            frames[row] = _usable_frames(front_end, read(recording, front_end.rate))
        except UnusableUtterance as error:
            unusable[utt] = str(error)
    return frames_block(frames, len(utts), unusable, isinstance(front_end, Tokenizer))


def _read_tokens(transcripts: Transcripts, texts: Sequence[str]) -> Block:
    return frames_block(dict(enumerate(transcripts.tokens_of_all(texts))), len(texts), {}, of_tokens=True)


def _usable_frames(front_end: FrontEnd, samples: np.ndarray) -> np.ndarray:
    if not len(frames := front_end.frames(samples)):
        raise UnusableUtterance("it gives no frames")
    if not np.isfinite(front_end.returned("frames", frames, None, front_end.dimension)).all():
        raise UnusableUtterance("its frames are not finite")
    return frames


def _read_archive(utts: pl.Series, reader: Callable[[], np.ndarray]) -> Block:
    vectors = reader()
    return Block({"vectors": vectors}, unusable=check_vectors(utts, vectors, np.arange(len(utts)))[1])


def check_vectors(utts: pl.Series, vectors: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, dict[str, str]]:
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
