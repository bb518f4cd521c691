"""The lists of a protocol: manifests, enrolment, and plain lists of utterances."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evalframe.errors import InputError, Problems
from evalframe.formats.audio import find_audio
from evalframe.formats.commands import resolve_commands
from evalframe.formats.files import first_member, member
from evalframe.formats.ids import CHANNELS, MODEL, SIDE, SPEAKER, UTT, side_columns, with_side
from evalframe.formats.kaldi_data import read_columns, utterances_of
from evalframe.formats.tables import LINE, Layout, read_table, refuse_rows, without_repeats

MAX_SUBSETS = 10


def _fields(lines: pl.DataFrame) -> pl.DataFrame:
    return lines.with_columns(fields=pl.col("text").str.extract_all(r"[^\s,;]+"))


def _field(position: int) -> pl.Expr:
    return pl.col("fields").list.get(position, null_on_oob=True)


def _refuse_other_widths(path: Path, lines: pl.DataFrame, widths: range, forms: str) -> int:
    """The number of fields, which must be the same on every line."""
    width = pl.col("fields").list.len()
    usual = lines.select(width.mode().max()).item()
    wrong = width != usual if usual in widths else pl.lit(True)
    refuse_rows(path, lines, wrong, "a wrong number of fields", ["text"], f"With no header, a line is {forms}.")
    return usual


def _wav_scp(path: Path, lines: pl.DataFrame) -> pl.DataFrame:
    return lines.select(LINE, pl.col("text").str.extract_groups(r"^(?<utt>\S+)\s+(?<path>.+)$").struct.unnest())


def _utt2spk(path: Path, lines: pl.DataFrame) -> pl.DataFrame:
    lines = _fields(lines)
    _refuse_other_widths(path, lines, range(1, 3), "'utt' or 'utt speaker'")
    return lines.select(LINE, utt=_field(0), speaker=_field(1))


def _spk2utt(path: Path, lines: pl.DataFrame) -> pl.DataFrame:
    lines = _fields(lines)
    sexed = _field(1).str.to_lowercase().is_in(["m", "f"]).fill_null(False)
    if lines.select(sexed.mean()).item() > 0.5:  # NIST's .trn has a sex column from SRE10 on
        wrong = ~sexed | _field(2).is_null()
        refuse_rows(path, lines, wrong, "no sex or no utterance", ["text"], "A line is 'model m|f utt,...'.")
        return lines.select(LINE, model=_field(0), gender=_field(1), utt=pl.col("fields").list.slice(2)).explode("utt")
    refuse_rows(path, lines, _field(1).is_null(), "no utterance", ["text"], "A line is 'model utt...'.")
    return lines.select(LINE, model=_field(0), utt=pl.col("fields").list.slice(1)).explode("utt")


MANIFEST = Layout(
    {
        "utt": UTT,
        "path": ("path", "filepath", "audiopath", "wavpath", "file", "filename", "wav", "audio"),
        "side": SIDE,
        "start": ("start", "starttime", "begin"),
        "end": ("end", "endtime", "stop"),
        "speaker": SPEAKER,
    },
    ("utt", "path"),
    _wav_scp,
)
UTTERANCES = Layout({"utt": UTT, "side": SIDE, "speaker": SPEAKER, "model": MODEL}, ("utt",), _utt2spk)
ENROLMENT = Layout(UTTERANCES.names, ("model", "utt"), _spk2utt)


def _read(path: Path, layout: Layout, optional: tuple[str, ...]) -> pl.DataFrame:
    table = read_table(path, layout)
    table = table.with_columns(**side_columns(table))
    return table.with_columns(pl.lit(None, pl.String).alias(name) for name in optional if name not in table)


def read_manifest(path: Path, problems: Problems | None = None, allow_commands: bool = False) -> pl.DataFrame:
    """Columns utt, path, channel, start, end and speaker, from a table, a wav.scp, a data directory or a folder.

    An allowed command stands in `path`, with its closing |.
    """
    if scp := member(path, "wav.scp"):
        recordings = without_repeats(scp, _read_places(scp), ["utt"], "recording id", problems)
        table = utterances_of(path, resolve_commands(scp, recordings, allow_commands))
    elif path.is_dir():
        return read_folder(path).with_columns(channel=None, start=None, end=None)
    else:
        table = _read_places(path)
        several_sides = pl.col("utt").is_duplicated() | pl.col("utt").str.contains(":[abAB]$")
        table = table.with_columns(pl.when(several_sides).then(with_side(table, "utt")).otherwise("utt"))
        table = resolve_commands(path, without_repeats(path, table, ["utt"], "utterance id", problems), allow_commands)
    return table.select("utt", "path", "channel", "start", "end", "speaker")


def _read_places(path: Path) -> pl.DataFrame:
    table = _read(path, MANIFEST, ("side", "start", "end", "speaker"))
    table = table.with_columns(
        channel=pl.col("side").str.to_lowercase().replace_strict(CHANNELS, default=None, return_dtype=pl.Int64)
    )
    unknown = pl.col("side").is_not_null() & pl.col("channel").is_null()
    refuse_rows(path, table, unknown, "an unknown side", ["side"], "A side is A, B or a number from 1.")
    for name in ("start", "end"):
        seconds = pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False)
        wrong = pl.col(name).is_not_null() & ~(seconds.is_finite() & (seconds >= 0)).fill_null(False)
        refuse_rows(path, table, wrong, f"a bad {name}", [name], "Give seconds, from 0.")
        table = table.with_columns(seconds)
    backwards = pl.col("end") <= pl.col("start").fill_null(0)
    refuse_rows(path, table, backwards, "an end that is not after its start", ["utt"])
    return table


def read_folder(folder: Path) -> pl.DataFrame:
    """Columns utt, path, speaker and session of speaker/[session/]file audio. An id is a path without its ending."""
    files = [path.relative_to(folder) for path in find_audio(folder)]
    if not files:
        raise InputError(f"{folder} holds no audio files.")
    level = _speaker_level([path.parent.parts for path in files])
    rows = [
        (
            path.with_suffix("").as_posix(),
            str(path),
            path.parts[level] if len(path.parts) > level + 1 else None,
            "/".join(path.parts[: level + 2]) if len(path.parts) > level + 2 else None,
        )
        for path in files
    ]
    table = pl.DataFrame(rows, dict.fromkeys(("utt", "path", "speaker", "session"), pl.String), orient="row")
    if len(twins := table.filter(pl.col("utt").is_duplicated())):
        raise InputError(f"{folder}: {twins['path'][0]} has a twin with another ending. Keep one of them.")
    return table


def _speaker_level(folders: list[tuple[str, ...]]) -> int:
    """How many folders stand above the speakers': a download's lone wrapper, or its few subsets."""
    level, depth = 0, min(map(len, folders))
    while depth - level > 1:
        names = len({parts[level] for parts in folders})
        if names > (MAX_SUBSETS if depth - level > 2 else 1):
            break
        level += 1
    return level


def read_utterances(path: Path, problems: Problems | None = None) -> pl.DataFrame:
    """Columns utt, speaker and model; the last two may be null. A data directory means its utt2spk."""
    if path.is_dir():
        path = first_member(path, "utt2spk")
    table = _read(path, UTTERANCES, ("side", "speaker", "model"))
    table = table.with_columns(with_side(table, "utt"))
    table = without_repeats(path, table, ["utt"], "utterance", problems)
    return table.select("utt", "speaker", "model")


def read_enrolment(path: Path, problems: Problems | None = None, further: Sequence[str] = ()) -> pl.DataFrame:
    """Columns utt, speaker, model and any of the `further` ones. An utterance may serve several models.

    A data directory means its spk2utt, or else its utt2spk inverted.
    """
    if path.is_dir() and not member(path, "spk2utt"):
        path = first_member(path, "spk2utt", "utt2spk")
        nothing = pl.lit(None, pl.String)
        table = read_columns(path, "utt", "model").with_columns(side=nothing, speaker=nothing)
    else:
        path = member(path, "spk2utt") or path
        table = _read(path, ENROLMENT, ("side", "speaker"))
    table = table.with_columns(with_side(table, "utt"))
    table = without_repeats(path, table, ["model", "utt"], "enrolment", problems)
    return table.select("utt", "speaker", "model", *(name for name in further if name in table))
