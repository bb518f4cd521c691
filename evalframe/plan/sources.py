"""Where an utterance id leads: to a recording, or to a vector in an archive."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from glob import escape, glob
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evalframe.errors import InputError, Problems, UnusableUtterance, counted, some
from evalframe.formats import audio, commands, kaldi
from evalframe.formats.files import Content
from evalframe.formats.ids import CHANNELS, Matching, added_sides, gather_found, match_ids, refuse_collisions
from evalframe.formats.kaldi_data import base_folder
from evalframe.formats.lists import read_manifest


class Source(ABC):
    """`known` holds every id that the source has; `unusable` says why a located id gives nothing."""

    def __init__(self, name: str, known: Mapping[str, Any]) -> None:
        self.name = name
        self.known = known
        self.unusable: dict[str, str] = {}
        self.found: dict[str, Any] = {}

    @cached_property
    def ids(self) -> pl.Series:
        return pl.Series(list(self.known), dtype=pl.String)

    def locate(self, utts: pl.Series, matching: Matching) -> list[str]:
        """Look utterances up, however either side spells them, and return those that the source does not know."""
        refuse_collisions(self.name, self.ids, matching)
        found = match_ids(utts, self.ids, matching)
        unknown, utts, spellings = utts.filter(found < 0), utts.filter(found >= 0), self.ids.gather(found[found >= 0])
        for utt, spelling, side in zip(utts, spellings, added_sides(utts, spellings), strict=True):
            if utt in self.found or utt in self.unusable:
                continue
            try:
                self.found[utt] = self._locate(utt, spelling, side)
            except UnusableUtterance as error:
                self.unusable[utt] = str(error)
        return unknown.to_list()

    def holds(self, utts: pl.Series) -> np.ndarray:
        """Which of the utterances were located, and are usable so far."""
        return np.array([utt in self.found for utt in utts], bool)

    @abstractmethod
    def _locate(self, utt: str, spelling: str, side: str | None) -> Any:
        """`side` is the one that the utterance's id gives, if the source's own `spelling` leaves it out."""

    @abstractmethod
    def identity(self, utts: pl.Series) -> Any:
        """What the store's key says of these utterances' content."""


class AudioSource(Source):
    found: dict[str, tuple[audio.Recording, audio.Probe]]

    def __init__(self, path: Path, problems: Problems, allow_commands: bool = False) -> None:
        manifest = read_manifest(path, problems, allow_commands)
        self._allow_commands = allow_commands
        self._folder = str(base_folder(path, manifest["path"]))
        rows = manifest.select("utt", "path", "channel", "start", "end").iter_rows()
        super().__init__(str(path), {utt: place for utt, *place in rows})
        self._speakers = manifest["speaker"]

    def speakers(self, utts: pl.Series, matching: Matching) -> pl.Series:
        return gather_found(self._speakers, match_ids(utts, self.ids, matching))

    def _locate(self, utt: str, spelling: str, side: str | None) -> tuple[audio.Recording, audio.Probe]:
        path, *place = self.known[spelling]
        recording = audio.Recording(os.path.join(self._folder, path), *place)  # noqa: PTH118 (far faster)
        if self._allow_commands and path.endswith(commands.PIPE):
            recording = audio.Piped(path, *place, folder=self._folder)
        if channel := CHANNELS.get(side or ""):
            if recording.channel not in (None, channel):
                raise UnusableUtterance(f"the manifest has only the other side of {spelling}")
            recording = replace(recording, channel=channel)
        return recording, audio.probe(recording)

    def identity(self, utts: pl.Series) -> Any:
        pairs = (self.found[utt] for utt in utts)
        return [(*vars(recording).values(), probe.size, probe.modified_ns, *probe.stamps) for recording, probe in pairs]


class VectorSource(Source):
    found: dict[str, kaldi.Entry]

    def __init__(self, patterns: Collection[Path]) -> None:
        known: dict[str, kaldi.Entry] = {}
        repeated = []
        for path in dict.fromkeys(path for pattern in patterns for path in _expand(pattern)):
            for key, entry in kaldi.index(path):
                if known.setdefault(key, entry) != entry:
                    repeated.append(key)
        super().__init__(", ".join(map(str, patterns)), known)
        if repeated:
            raise InputError(f"{self.name}: {counted(len(repeated), 'repeated id')}: {some(repeated)}.")
        dimensions = Counter(entry.dimension for entry in known.values()).most_common(1)
        self.dimension = dimensions[0][0] if dimensions else 0
        if not self.dimension:
            raise InputError(f"{self.name} holds no vectors.")
        self._side_of_bare_id: dict[str, str] = {}

    def _locate(self, utt: str, spelling: str, side: str | None) -> kaldi.Entry:
        if side and self._side_of_bare_id.setdefault(spelling, side) != side:
            raise InputError(f"The lists use two sides of {spelling}, and {self.name} has one vector for both.")
        entry = self.known[spelling]
        if entry.dimension != self.dimension:
            raise UnusableUtterance(f"its vector has {entry.dimension} dimensions, the others {self.dimension}")
        return entry

    def identity(self, utts: pl.Series) -> Any:
        entries = [self.found[utt] for utt in utts]
        digests = {path: Content(Path(path)).identity() for path in {entry.path for entry in entries}}
        return [(digests[entry.path], entry.start) for entry in entries]

    def readers(self, utts: pl.Series, blocks: Sequence[slice]) -> list[Callable[[], np.ndarray]]:
        """For each block of the utterances, what reads their float32 vectors in any process."""
        return [partial(kaldi.read_vectors, [self.found[utt] for utt in utts[rows]]) for rows in blocks]


def _expand(pattern: Path) -> list[Path]:
    if pattern.exists():
        return [pattern]
    # The folders that exist are taken literally, whatever characters their names hold.
    root = next(parent for parent in pattern.parents if parent.exists())
    matches = sorted(glob(f"{escape(str(root))}/{pattern.relative_to(root)}", recursive=True))  # noqa: PTH207
    if not matches:
        raise InputError(f"{pattern}: no such file.")
    return [Path(match) for match in matches]
