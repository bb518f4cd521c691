"""Reading text whole or in blocks of lines, and writing a file so that it appears whole or not at all."""

import gzip
import hashlib
import io
import os
import tomllib
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, cast
from uuid import uuid4

from evalframe.errors import InputError
from evalframe.formats import limits

GZIP_MAGIC = b"\x1f\x8b"
HASHED_AT_ONCE, HASHING_THREADS = 32 << 20, 4
STORE_MARKER = "evalframe-store.json"
HEAD_BYTES = 1 << 18
BLOCK_BYTES = 30 << 20  # glibc reuses buffers below 32 MB, and maps larger ones afresh
MEMORY_PER_BLOCK_BYTE = 64  # short lines grow tenfold as cells, and the libraries need their share

Reader = Callable[[], bytes]
Park = Callable[[bytes], Reader]  # puts bytes where any worker can fetch them


class WideRow(InputError):
    """The first line is too long for a row of a table."""


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """A file's bytes, unzipped."""
    try:
        with path.open("rb") as file:
            yield cast("IO[bytes]", gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(GZIP_MAGIC) else file
    except UnicodeError as error:
        raise limits.not_text(path) from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}.") from error


def _decoded(data: bytes) -> str:
    return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")


def read_whole(path: Path, file: IO[bytes], head: bytes, remedy: str, copies: int = limits.VECTOR_COPIES) -> bytes:
    """The `head` that was read of an `opened` file, and the rest. One that starts as text must have line breaks."""
    data, line_start, piece = io.BytesIO(), 0, head
    is_text, size_on_disk = b"\0" not in head, os.fstat(file.fileno()).st_size
    while piece:
        if (end := _last_break(piece)) >= 0:
            line_start = data.tell() + end + 1
        data.write(piece)
        if is_text:
            limits.check_line(path, line_start, data.tell() - line_start)
        limits.check_held(path, max(data.tell(), size_on_disk), remedy, copies)
        piece = file.read(HEAD_BYTES)
    return data.getvalue()


def _last_break(data: bytes) -> int:
    feed = data.rfind(b"\n")
    return max(feed, data.rfind(b"\r", feed + 1))


def read_text(path: Path) -> str:
    with opened(path) as file:
        limits.check_text(path, head := file.read(HEAD_BYTES))
        data = read_whole(path, file, head, "If this is the right file, keep only what is used.", limits.TEXT_COPIES)
        if len(data) > limits.MAX_ROWS:
            limits.check_rows(path, data.count(b"\n"))
        return _decoded(data)


def read_head(path: Path) -> tuple[list[str], int]:
    """The first whole lines of a text, and about how many lines it has in all."""
    with opened(path) as file:
        limits.check_text(path, data := file.read(HEAD_BYTES))
        if len(data) < HEAD_BYTES:
            lines = _decoded(data).split("\n")
            return lines, len(lines)
        if (end := _last_break(data)) < 0:
            raise WideRow(
                f"{path}, line 1 is longer than the limit of {HEAD_BYTES:,} bytes for a row of a table. "
                "If this is the right file, write one trial or id on each line. Call a lang2utt by that name."
            )
        lines = _decoded(data[:end]).split("\n")
        packed = len(zlib.compress(data, 1)) // 2 if isinstance(file, gzip.GzipFile) else len(data)
        return lines, len(lines) * path.stat().st_size // packed


def text_blocks(path: Path, park: Park, memory: int) -> Iterator[Reader]:
    """Readers of consecutive blocks of whole lines. A gzipped file has no random access, so its blocks are parked."""
    step = min(BLOCK_BYTES, memory // MEMORY_PER_BLOCK_BYTE)
    with opened(path) as file:
        if isinstance(file, gzip.GzipFile):
            while data := file.read(step) + _rest_of_line(path, file):
                yield park(data)
            return
        start, size = 0, path.stat().st_size
        while start < size:
            file.seek(start + step)
            stop = min(start + step + len(_rest_of_line(path, file)), size)
            yield partial(_read_range, path.absolute(), start, stop)
            start = stop


def _rest_of_line(path: Path, file: IO[bytes]) -> bytes:
    position, rest = file.tell(), file.readline(limits.MAX_LINE_BYTES + 1)
    limits.check_line(path, position, len(rest) - rest.endswith(b"\n"))
    return rest


def _read_range(path: Path, start: int, stop: int) -> bytes:
    with opened(path) as file:
        file.seek(start)
        return file.read(stop - start)


def member(folder: Path, name: str) -> Path | None:
    """A data directory's file, plain or gzipped. A broken link counts, so that reading it fails aloud."""
    return next((path for path in (folder / name, folder / f"{name}.gz") if os.path.lexists(path)), None)


def first_member(folder: Path, *names: str) -> Path:
    if path := next(filter(None, (member(folder, name) for name in names)), None):
        return path
    raise InputError(f"{folder} holds no {' or '.join(names)}. Give a Kaldi data directory, or the list itself.")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


@dataclass(frozen=True)
class Content:
    """Stands for a file's content in a key of the store. It is only hashed if such a key is made."""

    path: Path

    def identity(self) -> object:
        if self.path.is_dir():  # a data directory by its lists, and a corpus by its files' names
            lists = [(file.name, Content(file)) for file in sorted(self.path.glob("[a-z]*2[a-z]*")) if file.is_file()]
            return lists or sorted(str(file.relative_to(self.path)) for file in self.path.rglob("*"))
        status = self.path.stat()
        return _digest(self.path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def whole_content(path: Path) -> object:
    """The digest of a file, or those of all files in a folder."""
    if not path.is_dir():
        return Content(path).identity()
    files = (file for file in sorted(path.rglob("*")) if file.is_file())
    return [(file.relative_to(path).as_posix(), Content(file).identity()) for file in files]


@lru_cache(maxsize=256)
def _digest(path: Path, size: int, *times: int) -> str:
    """A long file's is that of its pieces' digests, which several threads take."""
    if size <= HASHED_AT_ONCE:
        return _piece_digest(path, size, 0)
    with ThreadPoolExecutor(HASHING_THREADS) as pool:
        pieces = pool.map(partial(_piece_digest, path, size), range(0, size, HASHED_AT_ONCE))
        return hashlib.sha256("".join(pieces).encode()).hexdigest()


def _piece_digest(path: Path, size: int, start: int) -> str:
    digest, buffer = hashlib.sha256(), memoryview(bytearray(min(size + 1, HASHED_AT_ONCE >> 7)))
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        while file.tell() < start + HASHED_AT_ONCE and (count := file.readinto(buffer)):
            digest.update(buffer[:count])
    return digest.hexdigest()


def suffix_of(set_name: str | None) -> str:
    """Of the names of a set's files."""
    return f"-{set_name}" if set_name else ""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path beside `path`, which takes its place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid4().hex}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
