"""Kaldi data directories: wav.scp with its segments, and the maps from an id to a value."""

import re
from pathlib import Path

import polars as pl

from evalframe.errors import InputError
from evalframe.formats.audio import END_SLACK_SECONDS
from evalframe.formats.commands import possible_files
from evalframe.formats.files import first_member, member
from evalframe.formats.kaldi import recipe_folder
from evalframe.formats.tables import LINE, read_lines, refuse_rows

ID_MAPS = ("utt2spk", "spk2gender", "utt2lang", "utt2dur")
COLUMNS = {"spk": "speaker", "lang": "language", "dur": "duration"}
MAP_NAME = re.compile(r"[a-z]+2([a-z][a-z_]*)(?:\..*)?")
PATHS_TRIED = 100


def base_folder(manifest: Path, values: pl.Series) -> Path:
    """Where a manifest's relative paths start and its commands run."""
    if not (scp := member(manifest, "wav.scp")):
        return (manifest if manifest.is_dir() else manifest.parent).resolve()
    values = values.filter(~values.str.contains(r"^/.*[^|]$")).unique(maintain_order=True)
    sample = values.gather_every(len(values) // PATHS_TRIED + 1)
    names = {name for value in sample for name in possible_files(value)}
    return (recipe_folder(scp, list(names)) or manifest).resolve()


def utterances_of(folder: Path, recordings: pl.DataFrame) -> pl.DataFrame:
    """The rows of a directory's wav.scp, cut by its segments and with the speakers of its utt2spk."""
    table = _cut(segments, recordings) if (segments := member(folder, "segments")) else recordings
    if utt2spk := member(folder, "utt2spk"):
        speakers = read_columns(utt2spk, "utt", "speaker").drop(LINE)
        table = table.drop("speaker").join(speakers, on="utt", how="left", maintain_order="left")
    return table


def _cut(path: Path, recordings: pl.DataFrame) -> pl.DataFrame:
    table = read_columns(path, "utt", "recording", "start_time", "end_time")
    first, last = (pl.col(name).cast(pl.Float64, strict=False) for name in ("start_time", "end_time"))
    sound = first.is_finite() & last.is_finite() & (first >= 0) & ((last > first) | (last == -1))
    remedy = "Give seconds from 0, and an end after the start, or -1 for the end of the recording."
    refuse_rows(path, table, ~sound.fill_null(False), "bad times", ["utt", "start_time", "end_time"], remedy)

    table = table.join(recordings.drop(LINE), left_on="recording", right_on="utt", how="left", maintain_order="left")
    remedy = "Add the recording to wav.scp, or remove its segments."
    refuse_rows(path, table, pl.col("path").is_null(), "an unknown recording", ["utt", "recording"], remedy)

    # Times count from the start of the stretch that sph2pipe -t takes, and stay within it.
    offset, limit = pl.col("start").fill_null(0), pl.col("end")
    start, end = offset + first, pl.when(last != -1).then(offset + last)
    outside = (start >= limit) | (end > limit + END_SLACK_SECONDS)
    remedy = "A segment's times count from the start of that stretch."
    refuse_rows(
        path, table, outside, "times past the stretch that sph2pipe -t takes", ["utt", "start_time", "end_time"], remedy
    )
    return table.with_columns(start=start, end=pl.min_horizontal(end, limit))


def read_id_maps(path: Path) -> list[pl.DataFrame]:
    """Text tables of `id` and one more column: a data directory's maps, or that of one file."""
    if not path.is_dir():
        return [_id_map(path)]
    first_member(path, *ID_MAPS)  # refuses a folder that has none
    return [_id_map(file) for name in ID_MAPS if (file := member(path, name))]


def _id_map(path: Path) -> pl.DataFrame:
    named = MAP_NAME.fullmatch(path.name.lower())
    column = COLUMNS.get(named[1], named[1]) if named and named[1] != "id" else "speaker"
    return read_columns(path, "id", column).drop(LINE)


def read_columns(path: Path, *names: str) -> pl.DataFrame:
    """Text columns and line numbers of a file with no header, whose first field is each line's own id."""
    fields = pl.col("fields").list
    lines = read_lines(path).with_columns(fields=pl.col("text").str.extract_all(r"\S+")).filter(fields.len() > 0)
    if lines.is_empty():
        raise InputError(f"{path} has no rows.")
    remedy = f"A line is '{' '.join(names)}'."
    refuse_rows(path, lines, fields.len() != len(names), "a wrong number of fields", ["text"], remedy)
    table = lines.select(LINE, *(fields.get(at).alias(name) for at, name in enumerate(names)))
    if "gender" in names:
        table = table.with_columns(pl.col("gender").str.to_lowercase())
    table = table.unique(names, keep="first", maintain_order=True)
    refuse_rows(path, table, pl.col(names[0]).is_duplicated(), "a repeated id and different values", names, "Keep one.")
    return table
