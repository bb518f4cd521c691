"""Finding a corpus's files by globs, in any letter case and at any depth."""

import filecmp
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from evalframe.errors import InputError, some
from evalframe.formats.audio import EXTENSIONS, find_files
from evalframe.formats.ids import recording


class Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._paths = pl.Series("path", [path.as_posix() for path in find_files(folder)], pl.String)
        self._audio = self._paths.filter(self._paths.str.contains(f"(?i)({'|'.join(map(re.escape, EXTENSIONS))})$"))

    def lists(self, globs: Sequence[str]) -> list[Path]:
        """Those of the first glob that finds any, gzipped or not, and without copies."""
        for glob in globs:
            if found := self._paths.filter(self._paths.str.contains(_pattern(glob) + r"(\.gz)?$")).to_list():
                return list(map(Path, _without_copies(found)))
        return []

    def audio(self, globs: Sequence[str]) -> pl.Series:
        return self._audio.filter(ends_in(self._audio, globs))

    def locate(self, ids: pl.Series, globs: Sequence[str]) -> pl.Series:
        """The file whose path ends in each id, or null."""
        wanted, paths = bare(ids), self.audio(globs)
        depths = wanted.str.count_matches("/").unique()
        tails = (bare(paths).str.extract(f"/((?:[^/]+/){{{depth}}}[^/]+)$").alias("tail") for depth in depths)
        found = pl.concat(pl.DataFrame([tail, paths]) for tail in tails).filter(pl.col("tail").is_in(wanted.implode()))
        for tail, twins in (
            found.filter(pl.col("tail").is_duplicated()).group_by("tail").agg("path").sort("tail").rows()
        ):
            if len(different := _without_copies(twins)) > 1:
                raise InputError(
                    f"The recording {tail} could be any of {some(different)}. Give a folder that has only one of them."
                )
        found = found.unique("tail", keep="first")
        return wanted.replace_strict(found["tail"], found["path"], default=None, return_dtype=pl.String).alias("path")

    @property
    def advice(self) -> str:
        """For a folder whose audio is not found."""
        has_aac = self._paths.str.ends_with(".m4a").any()
        return " Its .m4a files cannot be read: convert them to WAV or FLAC." if has_aac else ""


def ends_in(paths: pl.Series, globs: Sequence[str]) -> pl.Series:
    return paths.str.contains("|".join(f"{_pattern(glob)}$" for glob in globs))


def resolved(paths: pl.Series) -> pl.Series:
    """Absolute paths without links. One listing of a folder spares a system call for each of its files."""
    folders, real, links = paths.str.extract("(?s)^(.*/)"), {}, dict[str, str]()
    for folder in folders.drop_nulls().unique():
        real[folder] = os.path.realpath(folder).rstrip("/") + "/"
        with suppress(OSError), os.scandir(real[folder]) as entries:  # a run names what is missing
            links |= {entry.path: os.path.realpath(entry) for entry in entries if entry.is_symlink()}
    return (folders.replace(real) + paths.str.strip_prefix(folders)).replace(links)


def bare(ids: pl.Series) -> pl.Series:
    """One spelling for a recording, without its side."""
    return recording(ids).str.to_lowercase().str.replace_all("\\", "/", literal=True)


def _pattern(glob: str) -> str:
    """As in a shell, a wildcard stays within one name."""
    return "(?i)/" + "".join({"*": "[^/]*", "?": "[^/]"}.get(mark) or pl.escape_regex(mark) for mark in glob)


def _without_copies(paths: Sequence[str]) -> list[str]:
    return [
        path
        for at, path in enumerate(paths)
        if not any(filecmp.cmp(path, other, shallow=False) for other in paths[:at])
    ]
