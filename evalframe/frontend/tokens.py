"""Token strings as frames, and the tokenizer that takes its strings from files."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

from evalframe.settings import OneOrMore, UserPath
from evalframe.stage import Tokenizer, register
from evalframe.support.sorting import run_starts

SILENCE_LABELS = (
    *("sil", "sp", "pau", "h#", "epi", "!sil", "<sil>", "[sil]", "<eps>", "<s>", "</s>"),
    *("spn", "nsn", "lau", "<noise>", "[noise]", "<spoken_noise>"),  # Kaldi's noises
    *("+spn+", "+nsn+", "+breath+", "+cough+", "+noise+", "+smack+", "+uh+", "+um+"),  # Sphinx's fillers
    *("int", "spk"),  # SpeechDat's noises
)
WORD_POSITION = re.compile(r"(?<=.)_[BEIS]$")


def symbol_of(label: str) -> int:
    """The same in every process and for every list, so that no vocabulary has to be shared."""
    return int.from_bytes(hashlib.blake2b(label.encode(), digest_size=8).digest(), "little", signed=True)


SILENCE = symbol_of("")


def stream_frames(stream: int, symbols: np.ndarray) -> np.ndarray:
    return np.column_stack([np.full(len(symbols), stream, np.int64), symbols])


class Labelled(Tokenizer):
    """A tokenizer whose tokens have names."""

    silence: OneOrMore[str] = Field(SILENCE_LABELS, validate_default=True)

    @field_validator("silence")
    @classmethod
    def _ignoring_case_and_order(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        if any(len(label.split()) != 1 for label in labels):
            raise ValueError('give a list of single labels, such as ["sil", "sp"]')
        return tuple(sorted({label.strip().lower() for label in labels}))

    def spelling(self, label: str) -> str:
        """Labels that are spelled alike here are one symbol."""
        return label

    def tokens(self, text: str) -> np.ndarray:
        """The frames of an utterance's space-separated labels, as stream 0."""
        return next(self.tokens_of_all([text]))

    def tokens_of_all(self, texts: Iterable[str]) -> Iterator[np.ndarray]:
        symbol = cache(self._symbol)
        for labels in map(str.split, texts):
            symbols = np.fromiter(map(symbol, labels), np.int64, len(labels)) if labels else np.array([SILENCE])
            yield stream_frames(0, symbols[(symbols != SILENCE) | run_starts(symbols)])

    def _symbol(self, label: str) -> int:
        is_silence = label.lower() in self.silence or WORD_POSITION.sub("", label).lower() in self.silence
        return SILENCE if is_silence else symbol_of(self.spelling(label))


@register
class Transcripts(Labelled):
    """Strings that another recognizer wrote, as Kaldi text or CTM."""

    kind = "file"
    path: OneOrMore[UserPath] = Field(min_length=1)
    format: Literal["text", "ctm"] | None = None
    strip_positions: bool = False  # not by default: t_S is a phone of its own in SAMPA

    def identity(self) -> dict[str, Any]:
        """The files enter keys through the texts of the utterances that are used."""
        return Labelled.identity(self.model_copy(update={"path": (), "format": None}))

    def spelling(self, label: str) -> str:
        return WORD_POSITION.sub("", label) if self.strip_positions else label
