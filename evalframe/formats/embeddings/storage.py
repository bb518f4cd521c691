"""The two ways in which vectors lie in a file, and readers that fetch some of them in any process."""

import gzip
import io
import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evalframe.errors import InputError
from evalframe.formats import limits
from evalframe.formats.embeddings.numerals import count_cells, parse_rows
from evalframe.formats.files import HEAD_BYTES, opened, read_whole

GAP_BYTES = 4096  # reading over so many costs less than another call
RELEASE_BYTES = 64 << 20
SLAB_BYTES = 16 << 20
VISITS_PER_CHUNK = 4

Buffer = bytes | mmap.mmap
VectorReader = Callable[[], np.ndarray]


class Wanted(NamedTuple):
    """Where some vectors start, in rising order, and their sizes."""

    starts: np.ndarray
    sizes: np.ndarray


@dataclass(frozen=True)
class Packed:
    """Vectors in ranges of bytes, as text if `dtype` is None.

    Compressed data has no random access, so it is held `unpacked`, and each reader carries its own share.
    """

    path: Path
    dtype: str | None
    name: str = ""
    unpacked: bytes | None = field(default=None, compare=False, repr=False)

    def readers(self, blocks: Sequence[Wanted], dimension: int) -> list[VectorReader]:
        if self.unpacked is None:
            return [partial(self._read, wanted, dimension) for wanted in blocks]
        shares = (_fetch(io.BytesIO(self.unpacked), wanted) for wanted in blocks)
        return [partial(_decode, self.dtype, *share, dimension) for share in shares]

    def _read(self, wanted: Wanted, dimension: int) -> np.ndarray:
        try:
            with self.path.open("rb", buffering=0) as file:
                return _decode(self.dtype, *_fetch(file, wanted), dimension)
        except (OSError, EOFError, ValueError) as error:
            raise InputError(f"{self.path} changed during the run, or a worker cannot read it: {error}.") from error


def _fetch(file: io.FileIO | io.BytesIO, wanted: Wanted) -> tuple[np.ndarray, Wanted]:
    """The bytes of the vectors, neighbours in one read, and where each one lies in them."""
    starts, ends = wanted.starts, wanted.starts + wanted.sizes
    skipped = starts.copy()
    skipped[1:] -= ends[:-1]
    opens = skipped > GAP_BYTES
    opens[0] = True
    places = starts - np.cumsum(skipped * opens)
    data = np.empty(places[-1] + wanted.sizes[-1], np.uint8)
    view, bounds = data.data, [*places[opens].tolist(), len(data)]
    for start, low, high in zip(starts[opens].tolist(), bounds, bounds[1:], strict=False):
        file.seek(start)
        if file.readinto(view[low:high]) != high - low:
            raise EOFError("it ends too soon")
    return data, Wanted(places, wanted.sizes)


def _decode(dtype: str | None, data: np.ndarray, wanted: Wanted, dimension: int) -> np.ndarray:
    if dtype is None:
        numbers = parse_rows([data[start : start + size].tobytes() for start, size in zip(*wanted, strict=True)])
    else:
        size = int(wanted.sizes[0])
        at_every_byte = np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))
        numbers = at_every_byte[wanted.starts].view(dtype)
    return numbers.reshape(len(wanted.starts), dimension)


@dataclass(frozen=True)
class Chunked:
    """Vectors in the rows of an array that a library unpacks, `chunk_rows` at a time. A start is a row's number."""

    path: Path
    dtype: str
    name: str
    opener: Callable[[Path], AbstractContextManager[Any]]
    chunk_rows: int

    def readers(self, blocks: Sequence[Wanted], dimension: int) -> list[VectorReader]:
        visits = [np.unique(wanted.starts // self.chunk_rows) for wanted in blocks]
        if sum(map(len, visits)) <= VISITS_PER_CHUNK * len(np.unique(np.concatenate(visits))):
            return [partial(self._read, wanted.starts, dimension) for wanted in blocks]
        # The blocks cut across the chunks, and each would unpack most of the array again.
        rows = np.unique(np.concatenate([wanted.starts for wanted in blocks]))
        vectors = self._read(rows, dimension)
        return [partial(np.asarray, vectors[rows.searchsorted(wanted.starts)]) for wanted in blocks]

    def _read(self, rows: np.ndarray, dimension: int) -> np.ndarray:
        vectors, chunks = np.empty((len(rows), dimension), self.dtype), rows // self.chunk_rows
        slabs = chunks // max(SLAB_BYTES // (vectors[0].nbytes * self.chunk_rows), 1)
        cuts = (np.flatnonzero((np.diff(chunks) > 1) | (np.diff(slabs) > 0)) + 1).tolist()
        with self.opener(self.path) as group:
            array = group[self.name]
            for low, high in zip([0, *cuts], [*cuts, len(rows)], strict=True):
                first, last = int(rows[low]), int(rows[high - 1])
                slab = array[...] if array.size == dimension else array[first : last + 1]
                vectors[low:high] = slab.reshape(-1, dimension)[rows[low:high] - first]
        return vectors


Storage = Packed | Chunked


class Scanned:
    """A whole file's bytes, for one pass from its start."""

    def __init__(self, path: Path, data: Buffer) -> None:
        self.path, self.data = path, data
        self._resolved, self._released = path.resolve(), 0

    def storage(self, dtype: str | None) -> Packed:
        return Packed(self._resolved, dtype, unpacked=self.data if isinstance(self.data, bytes) else None)

    def find_in_line(self, mark: bytes, start: int) -> int:
        """The position of a mark that a line must have, or -1 if the file ends first."""
        if (found := self.data.find(mark, start, start + limits.MAX_LINE_BYTES + 1)) < 0:
            limits.check_line(self.path, start, len(self.data) - start)
        return found

    def dimension_of(self, numbers: bytes) -> int:
        limits.check_dimension(self.path, dimension := count_cells(numbers))
        return dimension

    def reached(self, position: int) -> None:
        if position - self._released > RELEASE_BYTES and hasattr(self.data, "madvise"):
            self.data.madvise(mmap.MADV_DONTNEED)  # or the pages passed over count as this process's memory
            self._released = position


@contextmanager
def scanned(path: Path, check_head: Callable[[Path, bytes], object]) -> Iterator[Scanned]:
    """`check_head` refuses a file of another kind before all of it is unzipped."""
    with opened(path) as file:
        if not (head := file.read(HEAD_BYTES)):
            raise InputError(f"{path}: the file is empty.")
        check_head(path, head)
        if isinstance(file, gzip.GzipFile):
            yield Scanned(path, read_whole(path, file, head, limits.UNPACK))
        else:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                yield Scanned(path, data)
