"""What a listener hears of a model or a test: plain WAV that tells nothing of the files behind it."""

import hashlib
import io
import logging
import wave
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from evalframe.errors import InputError, Problems, UnusableUtterance, counted, some
from evalframe.experiment.schema import Protocol
from evalframe.formats import audio
from evalframe.formats.files import Content
from evalframe.formats.ids import Matching, describe_unknown, match_ids
from evalframe.formats.lists import read_enrolment
from evalframe.plan.keys import Key
from evalframe.plan.sources import AudioSource

log = logging.getLogger(__name__)

RATE = 32_000
LEVEL = 10 ** (-26 / 20)  # RMS. Loudness would hint at the session, and a jump in it hurts in headphones
PEAK = 0.98
PAUSE_SECONDS = 0.5
SHORTEST_SHARE = 5  # seconds of an enrolment recording; less is too little to get to know a voice
MAX_SECONDS = 300
DECODING_THREADS = 4
MODEL_ADVICE = " A model that is no recording needs --enroll. A list of languages cannot be listened to."


@dataclass(frozen=True)
class Excerpt:
    """The first `seconds` of a recording that has about `length`, or 0 if that is unknown."""

    utt: str
    recording: audio.Recording
    length: float
    seconds: float

    def samples(self) -> np.ndarray:
        recording = self.recording
        if self.length > self.seconds + 1:  # an MP3's length is a guess
            recording = replace(recording, end=(recording.start or 0) + self.seconds)
        try:
            samples = audio.read(recording, RATE)[: round(self.seconds * RATE)].astype(np.float64)
        except OSError as error:
            raise UnusableUtterance(f"{recording.path}: {error.strerror}") from error
        if not np.isfinite(samples).all():
            raise UnusableUtterance(f"{recording.path} has samples that are not finite")
        if not samples.any():
            raise UnusableUtterance(f"{recording.path} is silent in its first {self.seconds:g} s")
        return samples * min(LEVEL / np.sqrt(np.mean(samples**2)), PEAK / np.abs(samples).max())


Clip = tuple[Excerpt, ...]


def wav_of(clip: Clip) -> bytes:
    pause = np.zeros(round(PAUSE_SECONDS * RATE))
    samples = np.concatenate([part for excerpt in clip for part in (pause, excerpt.samples())][1:])
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, RATE, len(samples), "NONE", ""))
        file.writeframes(np.round(samples * 32767).astype(np.int16).tobytes())
    return buffer.getvalue()


def find_clips(
    key: Key, pairs: pl.DataFrame, protocol: Protocol, seconds: float, allow_commands: bool
) -> tuple[list[tuple[Clip, Clip]], pl.DataFrame]:
    """Each pair's two clips, and the pairs with what is played of them. All is decoded once, to name every fault."""
    assert protocol.audio
    if not 1 <= seconds <= MAX_SECONDS:
        raise InputError(f"--seconds is {seconds:g}. Give a number from 1 to {MAX_SECONDS}.")
    problems = Problems()
    source = AudioSource(protocol.audio, problems, allow_commands)
    models = _enrolment(key, pairs["model"].unique().sort(), protocol, max(int(seconds // SHORTEST_SHARE), 1), problems)
    tests = {test: [test] for test in pairs["test"]}
    _locate(source, models, f"{protocol.enroll or key.file.path}", key.matching, problems, not protocol.enroll)
    _locate(source, tests, f"{key.file.path}", key.matching, problems)

    def clip(utts: Sequence[str]) -> Clip:
        found = ((utt, *source.found[utt]) for utt in utts if utt in source.found)
        return tuple(Excerpt(utt, recording, probe.seconds, seconds / len(utts)) for utt, recording, probe in found)

    clips = [(clip(models.get(model, ())), clip([test])) for model, test in pairs.select("model", "test").iter_rows()]
    identities = _played({one for pair in clips for side in pair for one in side}, source.unusable)
    if faults := [f"{utt} ({reason})" for utt, reason in sorted(source.unusable.items())]:
        problems.add(
            f"{source.name}: {counted(len(faults), 'recording')} cannot be played: {some(faults, separator='; ')}. "
            "Repair them, or take their trials out of the list."
        )
    problems.raise_if_any()
    played = [
        {side: [identities[one] for one in own] for side, own in zip(("model", "test"), pair, strict=True)}
        for pair in clips
    ]
    return clips, pairs.with_columns(pl.Series("#played", played, pl.Object))


def _enrolment(key: Key, models: pl.Series, protocol: Protocol, most: int, problems: Problems) -> dict[str, list[str]]:
    if not protocol.enroll:
        return {model: [model] for model in models}
    listed = (
        read_enrolment(protocol.enroll, problems).group_by("model", maintain_order=True).agg(pl.col("utt").head(most))
    )
    rows = match_ids(models, listed["model"], key.matching)
    if len(unknown := models.filter(rows < 0)):
        problems.add(describe_unknown(f"{key.file.path}", unknown, f"{protocol.enroll}", listed["model"], key.matching))
    return dict(zip(models.filter(rows >= 0), listed["utt"].gather(rows[rows >= 0]).to_list(), strict=True))


def _locate(
    source: AudioSource,
    utts: Mapping[str, Sequence[str]],
    list_name: str,
    matching: Matching,
    problems: Problems,
    are_models: bool = False,
) -> None:
    ids = pl.Series(sorted({utt for own in utts.values() for utt in own}), dtype=pl.String)
    if unknown := source.locate(ids, matching):
        problems.add(
            describe_unknown(list_name, pl.Series(unknown), source.name, source.ids, matching)
            + MODEL_ADVICE * are_models
        )


def _played(excerpts: set[Excerpt], unusable: dict[str, str]) -> dict[Excerpt, list[object]]:
    """What identifies each excerpt, wherever its file lies and whichever release of a decoder reads it."""

    def identify(excerpt: Excerpt) -> list[object]:
        try:
            excerpt.samples()
        except UnusableUtterance as error:
            unusable[excerpt.utt] = str(error)
            return []
        own = excerpt.recording
        content = own.path if isinstance(own, audio.Piped) else Content(Path(own.path)).identity()
        digest = hashlib.sha256(repr([content, own.channel or 1, own.start or 0, own.end]).encode()).hexdigest()
        return [excerpt.utt, round(min(excerpt.seconds, excerpt.length or excerpt.seconds), 1), digest[:16]]

    if excerpts:
        log.info("Checking %s.", counted(len(excerpts), "recording"))
    in_order = sorted(excerpts, key=lambda one: one.recording.path)  # the decoders keep only the last files
    with ThreadPoolExecutor(DECODING_THREADS) as pool:
        return dict(zip(in_order, pool.map(identify, in_order), strict=True))
