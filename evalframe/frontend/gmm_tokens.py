"""GMM tokenization (Torres-Carrasquillo et al. 2002): a frame's token is its likeliest Gaussian."""

from typing import Any

import numpy as np
from pydantic import field_validator

from evalframe.errors import InputError, counted
from evalframe.frontend.tokens import stream_frames
from evalframe.settings import OneOrMore
from evalframe.stage import Arrays, Batch, FrameMap, Tokenizer, added, register
from evalframe.support.sorting import run_starts
from evalframe.vectors.ubm import Components, UbmSettings


@register
class GmmTokens(Tokenizer, FrameMap, UbmSettings):
    """One mixture, and so one stream, per language.

    The state is that of a UBM, with the language as a first axis. Statistics are a UBM's too, named `language/name`,
    so that a batch has only those of its own languages.
    """

    kind = "gmm"
    components: Components = 64
    languages: OneOrMore[str] = ()
    collapse: bool = True

    @field_validator("languages")
    @classmethod
    def _in_the_order_of_classes(cls, languages: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted(set(languages)))

    @property
    def class_column(self) -> str:
        return "language"

    @property
    def chosen_classes(self) -> tuple[str, ...]:
        return self.languages

    def check_training(self, utterances: int, classes: int) -> None:
        if classes < len(self.languages):
            raise InputError(
                f"The tokenizer 'gmm' names {counted(len(self.languages), 'language')}, {', '.join(self.languages)}, "
                f"and its list has {classes} of them. Correct languages, or name another list as train."
            )

    def derive(self, state: Arrays) -> dict[str, Any]:
        return {"ubms": [own | self.ubm.derive(own) for own in _by_language(state)]}

    def accumulate(self, state: dict[str, Any], batch: Batch) -> Arrays:
        statistics: Arrays = {}
        for language in np.unique(np.asarray(batch.classes)).tolist():
            own = Batch([batch.items[at] for at in np.flatnonzero(batch.classes == language).tolist()])
            sums = self.ubm.accumulate(state["ubms"][language] if state else {}, own)
            statistics |= {f"{language}/{name}": array for name, array in sums.items()}
        return statistics

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        return first | second | added({name: first[name] for name in first if name in second}, second)

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        sums: dict[int, Arrays] = {}
        for key, array in statistics.items():
            number, _, name = key.partition("/")
            sums.setdefault(int(number), {})[name] = array
        before = _by_language(state) if state else [{}] * len(sums)
        # A UBM's size follows from the number of the pass alone, so all grow and end together.
        after, done = zip(*(self._updated(at, own, sums[at]) for at, own in enumerate(before)), strict=True)
        return {name: np.stack([own[name] for own in after]) for name in after[0]}, all(done)

    def _updated(self, language: int, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        try:
            return self.ubm.update(state, statistics)
        except InputError as error:
            name = self.languages[language] if self.languages else f"number {language + 1} in sorted order"
            raise InputError(f"The tokenizer 'gmm', language {name}: {error}") from error

    def apply(self, state: dict[str, Any], frames: np.ndarray) -> np.ndarray:
        strings = [own["mixture"].likeliest(frames, 1)[0][0] for own in state["ubms"]]
        if self.collapse:
            strings = [string[run_starts(string)] for string in strings]
        return np.concatenate([stream_frames(stream, string) for stream, string in enumerate(strings)])


def _by_language(state: Arrays) -> list[Arrays]:
    return [dict(zip(state, arrays, strict=True)) for arrays in zip(*state.values(), strict=True)]
