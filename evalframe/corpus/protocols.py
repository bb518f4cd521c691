"""From a public corpus, and any others to train on, to its protocol."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from evalframe.corpus.backgrounds import read_background
from evalframe.corpus.drafts import Design, Draft, as_toml
from evalframe.corpus.languages import design_languages
from evalframe.corpus.layouts import Layout, read_layout
from evalframe.corpus.parts import Found, find_parts, sought
from evalframe.corpus.search import Files, ends_in
from evalframe.corpus.speakers import design_speakers, with_speakers
from evalframe.corpus.training import PLACE
from evalframe.errors import InputError, counted, some

log = logging.getLogger("evalframe")

SYSTEMS = {
    "speaker": {"features": {"kind": "mfcc", "rate": 8000}, "vectors": "glds", "model": "svc", "norm": "t"},
    "language": {"features": {"kind": "sdc", "rate": 8000}, "vectors": "glds", "model": "svc", "norm": "t"},
}
MANIFEST = ("utt", "path", "side", "start", "end", "speaker", "gender", "language", "call")


def from_protocol(folder: Path, protocol: str | Path, backgrounds: Sequence[Path], seed: int) -> Draft:
    layout, notes = read_layout(protocol), list[str]()
    parts = _required(layout, Files(folder), seed, notes)
    others = [read_background(one, layout.task, seed, notes) for one in backgrounds]
    for overlap in layout.overlaps:
        if any(ends_in(one[name], overlap.audio).any() for one in others for name in ("path", "file")):
            notes.append(overlap.warning)
    design = (design_languages if layout.languages else design_speakers)(layout, parts, others, seed, notes)

    manifest = pl.concat(design.recordings, how="diagonal").drop_nulls("path")
    manifest = manifest.filter(pl.struct("utt", PLACE).is_first_distinct())
    if len(twice := manifest.filter(pl.col("utt").is_duplicated())):
        raise InputError(f"{folder}: two parts use one id for different recordings: {some(twice['utt'].to_list())}.")
    manifest = manifest.select(name for name in MANIFEST if manifest[name].is_not_null().any()).sort("utt")
    for note in notes:
        log.warning(note)
    log.info("Lists: %s.", "; ".join(f"{name}, {counted(len(one), 'row')}" for name, one in design.lists.items()))
    keys = (f"The key of '{part.name}' is {part.key.name}." for part in parts if part.key)
    text = as_toml([" ".join([f"The protocol {Path(protocol).stem}.", *keys]), *notes], _tables(layout, design))
    return Draft({"manifest": manifest, **design.lists}, text)


def _tables(layout: Layout, design: Design) -> dict[str, dict[str, Any]]:
    """Each of the design's sets is crossed with the layout's."""
    settings = {key: value for key, value in layout.protocol.items() if key != "by" or layout.languages}
    tables = {"protocol": {"task": layout.task, "audio": "manifest.tsv", **design.shared, **settings}}
    for words, own in design.sets.items():
        for word, further in (design.subsets or layout.sets or {"": {}}).items():
            name = "-".join(filter(None, [word, *words]))
            tables.setdefault(f"sets.{name}" if name else "protocol", {}).update(own | further)
    return tables | {"systems.glds": SYSTEMS[layout.task]}


def _required(layout: Layout, files: Files, seed: int, notes: list[str]) -> list[Found]:
    """The parts that the folder has, of which one at least has trials."""
    parts = find_parts(layout, files, seed)
    absent = [
        f"{files.folder} has no {sought(part)}, so it lacks the part '{name}'."
        for name, part in layout.parts.items()
        if part.trials and not (part.development or name in parts)
    ]
    if all(part.trials is None for part in parts.values()):
        advice = f"Names are sought at any depth and in any letter case, and a list may be gzipped.{files.advice}"
        raise InputError(" ".join([*(absent or [f"{files.folder} has no part with trials."]), advice]))
    notes += [*absent, *(note for part in parts.values() for note in part.notes)]
    return list(map(with_speakers, parts.values()))
