"""Kaldi's files of one object, binary or text: a vector, a matrix or a PLDA model."""

import math
import re
from pathlib import Path

import numpy as np

from evalframe.errors import InputError
from evalframe.formats.files import opened, read_text

BINARY_MARK = b"\0B"
BINARY_ARRAYS = {
    1: re.compile(rb"([FD])V \x04(.{4})", re.DOTALL),
    2: re.compile(rb"([FD])M \x04(.{4})\x04(.{4})", re.DOTALL),
}
TEXT_ARRAY = re.compile(rb"\s*\[([^\[\]]*)(\]?)")
NOUNS = {1: "vector", 2: "matrix"}
MAX_BYTES = 1 << 30
ROUNDING = 1e-6  # Kaldi's adaptation can leave a variance just below zero


def read_vector(path: Path) -> np.ndarray:
    return _read_alone(path, 1)


def read_matrix(path: Path) -> np.ndarray:
    return _read_alone(path, 2)


def read_plda(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the matrix that makes the within-speaker covariance I, and the between-speaker variances there."""
    reader = _Reader(path, "PLDA model")
    reader.token(b"<Plda>")
    mean, transform, between = reader.array(1), reader.array(2), reader.array(1)
    reader.token(b"</Plda>")
    reader.end()
    if transform.shape != (len(between), len(mean)):
        sizes = f"{len(mean)} means, a matrix of {transform.shape} and {len(between)} variances"
        raise reader.fault(f"its parts do not fit together, with {sizes}")
    if between.min() < -ROUNDING:
        raise reader.fault("it has a negative variance")
    return mean, transform, between.clip(0)


def _read_alone(path: Path, axes: int) -> np.ndarray:
    reader = _Reader(path, NOUNS[axes])
    array = reader.array(axes)
    reader.end()
    return array


class _Reader:
    """Takes the parts of a file in turn. Arrays come as float64."""

    def __init__(self, path: Path, noun: str) -> None:
        self._path, self._noun = path, noun
        with opened(path) as file:
            self._binary = file.read(len(BINARY_MARK)) in (BINARY_MARK, BINARY_MARK[:1])  # or cut short in the mark
            file.seek(MAX_BYTES)  # which unzips without keeping anything
            if file.read(1):
                raise self.fault(f"it is past the limit of {MAX_BYTES:,} bytes. Name the file of that one object")
            file.seek(0)
            self._data = file.read() if self._binary else read_text(path).encode()
        self._at = len(BINARY_MARK) if self._binary else 0

    def fault(self, reason: str) -> InputError:
        return InputError(f"{self._path} is not a usable Kaldi {self._noun}: {reason}.")

    def _cut_short(self) -> InputError:
        return self.fault("it is cut short. Copy or write it again")

    def _take(self, pattern: re.Pattern[bytes], expected: str) -> re.Match[bytes]:
        if match := pattern.match(self._data, self._at):
            self._at = match.end()
            return match
        if not (found := self._data[self._at :].lstrip()[:12]):
            raise self._cut_short()
        if self._binary and found.startswith(b"CM"):
            raise self.fault("it is compressed. Write it out with Kaldi's copy-matrix")
        raise self.fault(f"expected {expected} at byte {self._at}, and found {repr(found)[1:]}")

    def token(self, word: bytes) -> None:
        self._take(re.compile(rb"\s*" + word + rb" ?"), word.decode())

    def end(self) -> None:
        self._take(re.compile(rb"\s*\Z"), "the end of the file")

    def array(self, axes: int) -> np.ndarray:
        array = self._binary_array(axes) if self._binary else self._text_array(axes)
        if not (array.size and np.isfinite(array).all()):
            raise self.fault(f"a {NOUNS[axes]} in it is empty or not finite")
        return array.astype(np.float64)

    def _binary_array(self, axes: int) -> np.ndarray:
        precision, *sizes = self._take(BINARY_ARRAYS[axes], f"a {NOUNS[axes]}").groups()
        dtype, shape = np.dtype("<f4" if precision == b"F" else "<f8"), [int.from_bytes(n, "little") for n in sizes]
        start = self._at
        self._at += math.prod(shape) * dtype.itemsize
        if self._at > len(self._data):
            raise self._cut_short()
        return np.frombuffer(self._data[start : self._at], dtype).reshape(shape)

    def _text_array(self, axes: int) -> np.ndarray:
        body, closed = self._take(TEXT_ARRAY, f"a {NOUNS[axes]} in brackets").groups()
        if not closed:
            raise self._cut_short()
        rows = [line.split() for line in body.strip().splitlines()]
        if axes == 1 and len(rows) > 1:
            raise self.fault("it has a matrix in place of a vector")
        if axes == 2 and len(rows) == 1 and b"\n" not in body:
            raise self.fault("it has a vector in place of a matrix")
        try:
            array = np.array(rows, np.float64)
        except ValueError:
            raise self.fault("it has rows of unequal length, or text that is no number") from None
        return array.ravel() if axes == 1 else array
