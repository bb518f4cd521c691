"""The recordings of a corpus that is given to train on."""

import logging
from pathlib import Path

import polars as pl

from evalframe.corpus.folders import read_speakers
from evalframe.corpus.layouts import Part, read_layout
from evalframe.corpus.parts import DESCRIBED, completed, find_parts
from evalframe.corpus.search import Files
from evalframe.corpus.speakers import with_speakers
from evalframe.errors import InputError, counted, some
from evalframe.experiment.studies import shipped_protocols
from evalframe.formats.files import member
from evalframe.formats.ids import FOLDERS, recording
from evalframe.formats.kaldi_data import base_folder
from evalframe.formats.lists import read_manifest
from evalframe.formats.meta import Meta

log = logging.getLogger("evalframe")


def read_background(source: Path, task: str, seed: int, notes: list[str]) -> pl.DataFrame:
    """All recordings of a manifest, a Kaldi data directory, any protocols' corpora, or else of a plain folder."""
    if source.is_file() or member(source, "wav.scp"):
        table = _of_manifest(source)
    elif not source.is_dir():
        raise InputError(f"--background {source} does not exist.")
    else:
        files = Files(source)
        if not len(paths := files.audio("*")):
            raise InputError(f"{source} holds no audio files.{files.advice}")
        utts = paths.str.strip_prefix(f"{source.as_posix()}/").alias("utt")
        if known := _of_protocols(files, task, seed):
            table = pl.concat(known, how="diagonal")
            if len(unread := utts.filter(~paths.is_in(table["path"].implode()))):
                notes.append(
                    f"--background {source.name} is read as a protocol's corpus, which leaves out {len(unread):,} of "
                    f"its {len(paths):,} audio files: {some(unread.to_list())}. To train on them, give them apart."
                )
            return table
        if task == "speaker":
            return completed(read_speakers(source))
        table = completed(pl.DataFrame([recording(utts), paths]).with_columns(language=utts.str.extract("^([^/]+)/")))
    file_name = recording(table["path"]).str.replace(FOLDERS, "")
    return table.with_columns(pl.col("call").fill_null(file_name)) if task == "language" else table


def _of_manifest(source: Path) -> pl.DataFrame:
    table, meta = read_manifest(source), Meta(manifest=source)
    for name in ("gender", "language", "call"):
        if column := next(filter(None, map(meta.column_named, DESCRIBED[name])), None):
            table = table.with_columns(meta.describe(table["utt"], column).replace("", None).alias(name))
    folder = base_folder(source, table["path"])
    paths = pl.Series("path", [str(folder / path) for path in table["path"]])
    side = pl.col("channel").cast(pl.String).replace({"1": "a", "2": "b"})
    return completed(table.with_columns(paths, side=side).drop("channel")).with_columns(path="file")


def _of_protocols(files: Files, task: str, seed: int) -> list[pl.DataFrame]:
    seen, known = list[Part](), []
    for name in shipped_protocols():
        if (layout := read_layout(name)).task != task:
            continue
        new: dict[str, Part] = {}
        for key, part in layout.parts.items():
            # Where folders name the speakers, no trials are needed to tell them.
            if (own := part.model_copy(update={"trials": None}) if "speaker" in part.folders else part) not in seen:
                seen.append(new.setdefault(key, own))
        for key, found in find_parts(layout.model_copy(update={"parts": new}), files, seed).items():
            # Several corpora may have the same folders, so only a key tells which one it is.
            which = f"of {name} ({key})" if new[key].trials else f"as {' or '.join(new[key].audio)}"
            log.info("Found %s %s in %s.", counted(len(found.recordings), "recording"), which, files.folder)
            known.append(with_speakers(found).recordings)
    return known
