"""Where an utterance id leads: to a recording, or to a vector or a transcript in a file."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evalframe.errors import InputError, Problems, UnusableUtterance
from evalframe.formats import audio, commands
from evalframe.formats.embeddings.catalog import Catalog
from evalframe.formats.embeddings.opening import open_embeddings
from evalframe.formats.ids import (
    CHANNELS,
    ENDING,
    FOLDERS,
    Matching,
    added_sides,
    gather_found,
    match_ids,
    refuse_collisions,
)
from evalframe.formats.kaldi_data import base_folder
from evalframe.formats.lists import read_manifest
from evalframe.formats.numbering import Lookup
from evalframe.formats.stamps import Stamps, from_unchanged, stamps_of
from evalframe.formats.transcripts import read_transcripts
from evalframe.vectors.file import VectorFiles


class Source(ABC):
    """`ids` are all that the source has; `unusable` says why a located id gives nothing; `found` has recordings."""

    def __init__(self, name: str, ids: pl.Series) -> None:
        self.name = name
        self.ids = ids
        self.unusable: dict[str, str] = {}
        self.found: dict[str, Any] = {}
        self._side_of_bare_id: dict[str, str] = {}

    def locate(self, utts: pl.Series, matching: Matching, by_name: bool = False) -> list[str]:
        """Look utterances up, however either side spells them, and return those that the source does not know.

        An id that is not found may also match `by_name` the only file so called, in any folder, as in an LRE's keys.
        """
        refuse_collisions(self.name, self.ids, matching)
        rows = match_ids(utts, self.ids, matching)
        if by_name and (unknown := rows < 0).any():
            own, names = (
                ids.str.replace(ENDING, "") for ids in (utts.filter(unknown), self.ids.str.replace(FOLDERS, ""))
            )
            rows[unknown] = match_ids(own, names.set(names.is_duplicated(), None), matching)
        self._keep(utts.filter(rows >= 0), rows[rows >= 0])
        return utts.filter(rows < 0).to_list()

    @abstractmethod
    def _keep(self, utts: pl.Series, rows: np.ndarray) -> None:
        """Note that the utterances are these rows of `ids`, unless they were located before."""

    def _refuse_two_sides(self, utts: pl.Series, spellings: pl.Series) -> None:
        sided = pl.DataFrame({"spelling": spellings, "side": added_sides(utts, spellings)}).drop_nulls()
        for spelling, side in sided.iter_rows():
            if self._side_of_bare_id.setdefault(spelling, side) != side:
                raise InputError(f"The lists use two sides of {spelling}, and {self.name} has one entry for both.")

    def holds(self, utts: pl.Series) -> np.ndarray:
        """Which of the utterances were located, and are usable so far."""
        return np.array([utt in self.found for utt in utts], bool)

    @abstractmethod
    def recordings(self, utts: pl.Series) -> pl.Series:
        """A value that is equal for utterances that lead to one recording, however they are spelled; or null."""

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
        super().__init__(str(path), manifest["utt"])
        self._places = {utt: place for utt, *place in rows}
        self._speakers = manifest["speaker"]

    def speakers(self, utts: pl.Series, matching: Matching) -> pl.Series:
        return gather_found(self._speakers, match_ids(utts, self.ids, matching))

    def recordings(self, utts: pl.Series) -> pl.Series:
        found = (self.found[utt][0] if utt in self.found else None for utt in utts)
        return pl.Series(
            [one and f"{one.path} {one.channel or 1} {one.start or 0} {one.end}" for one in found], dtype=pl.String
        )

    def _keep(self, utts: pl.Series, rows: np.ndarray) -> None:
        spellings = self.ids.gather(rows)
        for utt, spelling, side in zip(utts, spellings, added_sides(utts, spellings), strict=True):
            if utt in self.found or utt in self.unusable:
                continue
            try:
                self.found[utt] = self._probe(spelling, side)
            except UnusableUtterance as error:
                self.unusable[utt] = str(error)

    def _probe(self, spelling: str, side: str | None) -> tuple[audio.Recording, audio.Probe]:
        """`side` is the one that the utterance's id gives, if the manifest's `spelling` leaves it out."""
        path, *place = self._places[spelling]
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

    def stamps(self, utts: pl.Series) -> Stamps:
        """The files behind the utterances, as `identity` has them."""
        stamps: dict[str, tuple[int, int]] = {}
        for recording, probe in (self.found[utt] for utt in utts):
            if isinstance(recording, audio.Piped):
                stamps |= {str(Path(recording.folder, word)): (size, time) for word, size, time in probe.stamps}
            else:
                stamps[recording.path] = probe.size, probe.modified_ns
        return stamps


class VectorSource(Source):
    def __init__(self, files: VectorFiles) -> None:
        self._named = stamps_of(path for path in (*files.path, files.ids) if path and path.is_file())
        self._catalog = open_embeddings(files.path, files.ids, files.array)
        self._stamps = stamps_of({one.path for one in self._catalog.storages})
        super().__init__(", ".join(map(str, files.path)), self._catalog.ids)
        dimensions = self._catalog.table["dimension"]
        self.dimension: int = dimensions.filter(dimensions > 0).mode().sort()[-1]
        self._located, self._rows = Lookup.of(self.ids.clear()), np.empty(0, np.int32)

    def _keep(self, utts: pl.Series, rows: np.ndarray) -> None:
        new = ~self.holds(utts)
        utts, found = utts.filter(new), self._catalog.table[rows := rows[new]]
        respelled = utts != found["id"]
        self._refuse_two_sides(utts.filter(respelled), found["id"].filter(respelled))
        fits = (found["dimension"] == self.dimension).to_numpy()
        for utt, storage, dimension in found.select(utts.alias("id"), "storage", "dimension").filter(~fits).rows():
            self.unusable[utt] = (
                f"its vector has {dimension} dimensions, the others {self.dimension}, so "
                f"{self._catalog.storages[storage].path} is damaged or comes from another extractor"
            )
        if fits.any():
            self._located = Lookup.of(pl.concat([self._located.known, utts.filter(fits)]))
            self._rows = np.concatenate([self._rows, rows[fits]])

    def holds(self, utts: pl.Series) -> np.ndarray:
        return self._located.places(utts) >= 0

    def recordings(self, utts: pl.Series) -> pl.Series:
        return gather_found(pl.Series(self._rows), self._located.places(utts))

    @property
    def archives(self) -> list[Path]:
        """The files that workers read, which those that were unpacked here are not."""
        return [one.path for one in self._catalog.storages if getattr(one, "unpacked", None) is None]

    def _entries(self, utts: pl.Series) -> Catalog:
        if ((places := self._located.places(utts)) < 0).any():
            raise KeyError(utts.filter(places < 0)[0])
        return self._catalog.take(self._rows[places])

    def identity(self, utts: pl.Series) -> Any:
        entries = self._entries(utts)
        return from_unchanged({**self._stamps_of(entries), **self._named}, entries.identity)

    def _stamps_of(self, entries: Catalog, read_later: bool = False) -> Stamps:
        """A compressed file was read whole when it was opened, so workers need not see it."""
        storages = (entries.storages[number] for number in entries.table["storage"].unique())
        paths = (str(one.path) for one in storages if not (read_later and getattr(one, "unpacked", None)))
        return {path: self._stamps[path] for path in paths}

    def readers(self, utts: pl.Series, blocks: Sequence[slice]) -> list[Callable[[], np.ndarray]]:
        """For each block of the utterances, what reads their float32 vectors in any process."""
        entries = self._entries(utts)
        return [
            partial(from_unchanged, self._stamps_of(replace(entries, table=entries.table[rows]), read_later=True), read)
            for rows, read in zip(blocks, entries.readers(blocks, self.dimension), strict=True)
        ]


class TranscriptSource(Source):
    found: dict[str, int]  # each utterance's row

    def __init__(self, paths: Sequence[Path], format: str | None) -> None:
        table = read_transcripts(paths, format)
        super().__init__(", ".join(map(str, paths)), table["utt"])
        self._texts = table["text"]

    def _keep(self, utts: pl.Series, rows: np.ndarray) -> None:
        self._refuse_two_sides(utts, self.ids.gather(rows))
        self.found |= zip(utts, rows.tolist(), strict=True)

    def recordings(self, utts: pl.Series) -> pl.Series:
        return pl.Series([self.found.get(utt) for utt in utts], dtype=pl.Int64)

    def identity(self, utts: pl.Series) -> pl.Series:
        """The texts themselves."""
        return self._texts.gather(self.recordings(utts))
