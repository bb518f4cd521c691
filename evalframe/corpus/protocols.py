"""From a public corpus, and any others to train on, to its protocol."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from evalframe.corpus.drafts import Design, Draft, as_toml
from evalframe.corpus.folders import read_speakers
from evalframe.corpus.languages import design_languages
from evalframe.corpus.layouts import Layout, Part, read_layout
from evalframe.corpus.parts import Found, find_parts, sought, with_traits
from evalframe.corpus.search import Files
from evalframe.corpus.speakers import design_speakers, with_speakers
from evalframe.corpus.training import PLACE
from evalframe.errors import InputError, counted, some
from evalframe.formats.files import member
from evalframe.formats.ids import recording
from evalframe.formats.kaldi_data import base_folder
from evalframe.formats.lists import read_manifest
from evalframe.formats.meta import Meta
from evalframe.studies import shipped_protocols

log = logging.getLogger("evalframe")

SYSTEMS = {
    "speaker": {"features": {"kind": "mfcc", "rate": 8000}, "vectors": "glds", "model": "svc", "norm": "t"},
    "language": {"features": {"kind": "sdc", "rate": 8000}, "vectors": "glds", "model": "svc", "norm": "t"},
}
MANIFEST = ("utt", "path", "side", "start", "end", "speaker", "gender", "language", "call")


def from_protocol(folder: Path, protocol: str | Path, backgrounds: Sequence[Path], seed: int) -> Draft:
    layout, notes = read_layout(protocol), list[str]()
    parts = _required(layout, Files(folder), seed, notes)
    others = [_background(one, layout.task, seed) for one in backgrounds]
    design = (design_languages if layout.languages else design_speakers)(layout, parts, others, seed, notes)

    manifest = pl.concat(design.recordings, how="diagonal").drop_nulls("path")
    manifest = manifest.filter(pl.struct("utt", PLACE).is_first_distinct())
    if len(twice := manifest.filter(pl.col("utt").is_duplicated())):
        raise InputError(f"{folder}: two parts use one id for different recordings: {some(twice['utt'].to_list())}.")
    manifest = manifest.select(name for name in MANIFEST if manifest[name].is_not_null().any()).sort("utt")
    for note in notes:
        log.warning(note)
    log.info("Lists: %s.", "; ".join(f"{name}, {counted(len(one), 'row')}" for name, one in design.lists.items()))
    text = as_toml([f"The protocol {Path(protocol).stem}.", *notes], _tables(layout, design))
    return Draft({"manifest": manifest, **design.lists}, text)


def _tables(layout: Layout, design: Design) -> dict[str, dict[str, Any]]:
    """Each of the design's sets is crossed with the layout's."""
    settings = {key: value for key, value in layout.protocol.items() if key != "by" or layout.languages}
    tables = {"protocol": {"task": layout.task, "audio": "manifest.tsv", **design.shared, **settings}}
    for words, own in design.sets.items():
        for word, further in (layout.sets or {"": {}}).items():
            name = "-".join(filter(None, [word, *words]))
            tables.setdefault(f"sets.{name}" if name else "protocol", {}).update(own | further)
    return tables | {"systems.glds": SYSTEMS[layout.task]}


def _parts(layout: Layout, files: Files, seed: int) -> dict[str, Found]:
    found = {name: part for name, part in find_parts(layout, files, seed).items() if part}
    return {name: with_speakers(replace(one, recordings=_whole(one.recordings))) for name, one in found.items()}


def _whole(recordings: pl.DataFrame) -> pl.DataFrame:
    return with_traits(recordings).with_columns(
        pl.col(name).cast(pl.String) if name in recordings else pl.lit(None, pl.String).alias(name)
        for name in ("start", "end")
    )


def _required(layout: Layout, files: Files, seed: int, notes: list[str]) -> list[Found]:
    """The parts that the folder has, of which one at least has trials."""
    parts = _parts(layout, files, seed)
    absent = [
        f"{files.folder} has no {sought(part)}, so it lacks the part '{name}'."
        for name, part in layout.parts.items()
        if part.trials and not (part.development or name in parts)
    ]
    if all(part.trials is None for part in parts.values()):
        advice = f"Names are sought at any depth and in any letter case, and a list may be gzipped.{files.advice}"
        raise InputError(" ".join([*(absent or [f"{files.folder} has no part with trials."]), advice]))
    notes += [*absent, *(note for part in parts.values() for note in part.notes)]
    return list(parts.values())


def _background(source: Path, task: str, seed: int) -> pl.DataFrame:
    """All recordings of a manifest, a Kaldi data directory, any protocols' corpora, or else of a plain folder."""
    if source.is_file() or member(source, "wav.scp"):
        table, meta = read_manifest(source), Meta(manifest=source)
        folder = base_folder(source, table["path"])
        traits = (meta.describe(table["utt"], name).replace("", None) for name in ("gender", "language"))
        paths = pl.Series("path", [str((folder / path).resolve()) for path in table["path"]])
        side = pl.col("channel").cast(pl.String).replace({"1": "a", "2": "b"})
        return _whole(table.with_columns(paths, *traits, side=side).drop("channel"))
    if not source.is_dir():
        raise InputError(f"--background {source} does not exist.")
    files, known = Files(source), list[pl.DataFrame]()
    if not len(paths := files.audio("*")):
        raise InputError(f"{source} holds no audio files.{files.advice}")
    seen: set[str] = set()
    for name in shipped_protocols():
        if (layout := read_layout(name)).task == task:
            parts = {key: _for_training(part) for key, part in layout.parts.items()}
            new = {key: part for key, part in parts.items() if repr(part) not in seen}
            seen.update(map(repr, new.values()))
            for key, part in _parts(layout.model_copy(update={"parts": new}), files, seed).items():
                log.info("Found %s of %s (%s) in %s.", counted(len(part.recordings), "recording"), name, key, source)
                known.append(part.recordings)
    if known:
        return pl.concat(known, how="diagonal")
    if task == "speaker":
        return _whole(read_speakers(source))
    utts = recording(paths).str.strip_prefix(f"{source.as_posix()}/").alias("utt")
    return _whole(pl.DataFrame([utts, paths]).with_columns(language=utts.str.extract("^([^/]+)/")))


def _for_training(part: Part) -> Part:
    """Where folders name the speakers, no trials are needed to tell them."""
    return part.model_copy(update={"trials": None}) if "speaker" in part.folders else part
