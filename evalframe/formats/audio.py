"""Audio files: whatever libsndfile reads (WAV, FLAC, Ogg, MP3, SPHERE), and shorten SPHERE through desphere."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import desphere
import numpy as np
import soundfile
import soxr

from evalframe.errors import UnusableUtterance
from evalframe.formats import commands

EXTENSIONS = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".sph"}
SPHERE_MAGIC = b"NIST_1A"
SPHERE_HEADER_BYTES = 1 << 14
UNKNOWN_LENGTH = b"\xff" * 4  # libsndfile then reads a WAV to its end
UNKNOWN_FRAMES = (1 << 63) - 1  # libsndfile's count for FLAC that was written to a pipe
MAX_SAMPLES = 1 << 29  # 2 GB decoded: 18 hours at 8 kHz, or 3 at 48 kHz
END_SLACK_SECONDS = 0.5  # segment lists round their times; Kaldi allows as much


@dataclass(frozen=True)
class Recording:
    """One channel of a stretch of a file. Channels count from 1, and times are in seconds."""

    path: str
    channel: int | None = None
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True, kw_only=True)
class Piped(Recording):
    """A recording whose `path` is a command, to be run in `folder`."""

    folder: str


@dataclass(frozen=True)
class Probe:
    """A command's rate and length are 0 where unknown, and `stamps` stand for its size and time."""

    rate: int
    seconds: float
    size: int
    modified_ns: int
    stamps: tuple[commands.Stamp, ...] = ()


def probe(recording: Recording) -> Probe:
    """Check from the file's header alone that the recording exists. A command is not run."""
    if isinstance(recording, Piped):
        commands.check_programs(recording.path, recording.folder)
        seconds = recording.end - (recording.start or 0) if recording.end else 0.0
        return Probe(0, seconds, 0, 0, commands.stamps(recording.path, recording.folder))
    try:
        status = os.stat(recording.path)  # noqa: PTH116
        with _decoding(recording):
            rate, channels, frames = _header(recording.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise UnusableUtterance(f"{recording.path}: {error.strerror}") from error
    _, first, stop = _extent(recording, rate, channels, frames)
    return Probe(rate, (stop - first) / rate, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=1024)  # a file may have many segments
def _header(path: str, *stamp: int) -> tuple[int, int, int]:
    """The rate, channels and frames."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        if header := _shorten_header(file):
            return header.sample_rate, header.channel_count, header.sample_count
        with _open(file) as sound:
            return sound.samplerate, sound.channels, sound.frames


def read(recording: Recording, rate: int | None = None) -> np.ndarray:
    """Float32 samples between -1 and 1, resampled to `rate` if one is given."""
    with _decoding(recording), _sound(recording) as sound:
        own_rate = sound.samplerate
        column, first, stop = _extent(recording, own_rate, sound.channels, sound.frames)
        if first:
            sound.seek(first)
        samples = sound.read(stop - first, dtype="float32", always_2d=True)
        length_is_a_guess = sound.format == "MP3" and recording.end is None
    if not length_is_a_guess and len(samples) < stop - first - END_SLACK_SECONDS * own_rate:
        raise UnusableUtterance(f"{recording.path} ends {len(samples) / own_rate:.1f} s in: it is cut short")
    samples = np.ascontiguousarray(samples[:, column])
    return samples if rate in (None, own_rate) else soxr.resample(samples, own_rate, rate)


@contextmanager
def _decoding(recording: Recording) -> Iterator[None]:
    try:
        yield
    except (soundfile.LibsndfileError, desphere.DesphereError) as error:
        reason = getattr(error, "error_string", error)
        raise UnusableUtterance(f"{recording.path} cannot be decoded: {reason}") from error


def _sound(recording: Recording) -> soundfile.SoundFile:
    if isinstance(recording, Piped):
        command, folder = recording.path, recording.folder
        return soundfile.SoundFile(io.BytesIO(_output(command, folder, commands.stamps(command, folder))))
    with open(recording.path, "rb", buffering=0) as file:  # noqa: PTH123
        wav = _shorten_header(file) and _shorten_as_wav(recording.path, os.fstat(file.fileno()).st_mtime_ns)
        return soundfile.SoundFile(io.BytesIO(wav)) if wav else _open(file)


def _open(file: io.FileIO) -> soundfile.SoundFile:
    """By descriptor, so that the content decides the format and the name does not."""
    file.seek(0)
    return soundfile.SoundFile(os.dup(file.fileno()))


def _shorten_header(file: io.FileIO | io.BytesIO) -> desphere.SphereHeader | None:
    start = file.read(SPHERE_HEADER_BYTES)
    if start.startswith(SPHERE_MAGIC) and b"embedded-" in start.partition(b"end_head")[0]:
        return desphere.SphereHeader.parse(start)
    return None


@lru_cache(maxsize=2)  # a call's sides and segments usually follow one another
def _shorten_as_wav(path: str, modified_ns: int) -> bytes:
    return desphere.transcode_bytes(Path(path).read_bytes())


@lru_cache(maxsize=2)
def _output(command: str, folder: str, stamps: tuple[commands.Stamp, ...]) -> bytes:
    if not (data := commands.run(command, folder)):
        raise UnusableUtterance(f"{command} wrote nothing to its standard output")
    return desphere.transcode_bytes(data) if _shorten_header(io.BytesIO(data)) else _with_true_length(data)


def _with_true_length(wav: bytes) -> bytes:
    """A program cannot go back in a pipe to fill in a WAV's length, so the samples run to the end."""

    def size_at(position: int) -> int:
        return int.from_bytes(wav[position + 4 : position + 8], "little")

    if not wav.startswith(b"RIFF"):
        return wav
    chunk = 12
    while chunk < len(wav) and not wav.startswith(b"data", chunk):
        chunk += 8 + size_at(chunk) + size_at(chunk) % 2
    if chunk >= len(wav) or (size_at(0) == len(wav) - 8 and size_at(chunk)):
        return wav
    return b"".join([wav[:4], UNKNOWN_LENGTH, wav[8 : chunk + 4], UNKNOWN_LENGTH, memoryview(wav)[chunk + 8 :]])


def _extent(recording: Recording, rate: int, channels: int, frames: int) -> tuple[int, int, int]:
    """The recording's column, first frame and end frame."""
    if recording.channel is None and channels > 1:
        raise UnusableUtterance(f"{recording.path} has {channels} channels; give a side (A, B or a number)")
    if (channel := recording.channel or 1) > channels:
        raise UnusableUtterance(f"{recording.path} has no channel {channel}")
    if not frames:
        raise UnusableUtterance(f"{recording.path} holds no samples")
    if frames == UNKNOWN_FRAMES and recording.end is None:
        raise UnusableUtterance(f"{recording.path} does not state its length; write it as WAV")
    first = round((recording.start or 0) * rate)
    stop = frames if recording.end is None else round(recording.end * rate)
    if first >= frames or stop > frames + END_SLACK_SECONDS * rate:
        raise UnusableUtterance(f"{recording.path} ends at {frames / rate:.2f} s, before the segment does")
    if (min(stop, frames) - first) * channels > MAX_SAMPLES:
        raise UnusableUtterance(f"{recording.path} is past the limit of {MAX_SAMPLES:,} samples; list segments of it")
    return channel - 1, first, min(stop, frames)


def find_audio(folder: Path) -> list[Path]:
    return [path for path in find_files(folder) if path.suffix.lower() in EXTENSIONS]


def find_files(folder: Path) -> list[Path]:
    """The files below a folder, in sorted order, through links and without hidden files."""
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in files if not name.startswith(".")]
    return sorted(found)
