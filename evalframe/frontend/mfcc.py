"""The MFCC front end, and what it shares with other front ends on mel cepstra."""

from abc import abstractmethod
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from pydantic import Field, SerializeAsAny, model_validator

from evalframe.frontend.cepstra import Analyser, cepstral_basis, deltas, mel_filters
from evalframe.frontend.compensation import COMPENSATIONS, warp
from evalframe.frontend.mapping import ChannelMap, MappingSettings, marked, unmarked
from evalframe.frontend.spectral import Spectral
from evalframe.frontend.vad import detect_speech
from evalframe.stage import Arrays, FrameMap, FrontEnd, register
from evalframe.vectors.ubm import Ubm

TELEPHONE_RATE = 8000
TELEPHONE_BAND = (300.0, 3300.0)
FEWEST_WARP_FRAMES = 3
MAX_FEATURES = 1024  # an hour of such frames takes 1.5 GB


class Cepstral(Spectral):
    """Cepstra are compensated and perhaps mapped, then joined by their dynamics, and only then are pauses dropped."""

    version = 2
    rate: int = Field(TELEPHONE_RATE, ge=TELEPHONE_RATE, le=192_000)
    window_ms: float = Field(20, ge=5, le=200)
    filters: int = Field(26, ge=2, le=256)
    ceps: int = Field(19, ge=1, le=256)
    c0: bool = False
    lifter: int = Field(22, ge=0, le=1000)
    compensate: tuple[Literal["cmn", "rasta", "variance", "warp"], ...] = ("cmn", "rasta")
    warp_ms: float = Field(3000, gt=0, le=60_000)
    mapping: MappingSettings | None = None
    vad: bool = True
    vad_range_db: float = Field(30, gt=0)
    min_speech_ms: float = Field(30, ge=0, le=60_000)
    min_silence_ms: float = Field(30, ge=0, le=60_000)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.ceps + (not self.c0) > self.filters:
            raise ValueError(f"{self.filters} filters cannot give {self.ceps} cepstra; raise filters")
        if "warp" in self.compensate and self._warp_frames < FEWEST_WARP_FRAMES:
            raise ValueError(f"warp_ms must span at least {FEWEST_WARP_FRAMES} frames of {self.step_ms:g} ms")
        if self.dimension > MAX_FEATURES:
            raise ValueError(
                f"a frame has {self.dimension:,} values, and the limit is {MAX_FEATURES:,}; lower ceps or k"
            )
        if self.mapping:
            Ubm(components=self.mapping.components).check_frames(self.ceps)
        return self

    @property
    def analysed_band(self) -> tuple[float, float]:
        return self.band or (TELEPHONE_BAND if self.rate == TELEPHONE_RATE else (20.0, 0.475 * self.rate))

    @property
    def filter_bank(self) -> np.ndarray:
        return _analyser(self).filters

    @property
    def _warp_frames(self) -> int:
        return round(self.warp_ms / self.step_ms)

    @property
    def steps(self) -> tuple[FrontEnd, FrameMap | None]:
        if not self.mapping:
            return self, None
        unmapped = self.model_copy(update={"mapping": None})
        analysis = {name: value for name, value in unmapped if name in Mfcc.model_fields}
        return _MarkedStatics(**analysis | {"deltas": 0}), _Mapping(**dict(self.mapping), front_end=unmapped)

    def frames(self, samples: np.ndarray) -> np.ndarray:
        if self.mapping:
            raise TypeError("A mapping has to be trained, so its frames come from the two stages in `steps`.")
        return self.finish(*self.compensated(samples))

    def compensated(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every frame's compensated cepstra, and which frames are speech."""
        analyser = _analyser(self)
        self.check_samples(samples, len(analyser.window))
        with np.errstate(all="ignore"):
            cepstra, level = analyser.analyse(samples)
        self.check_level(level)
        speech = detect_speech(
            level,
            range_db=self.vad_range_db,
            floor_db=self.silence_db,
            min_speech=round(self.min_speech_ms / self.step_ms),
            min_silence=round(self.min_silence_ms / self.step_ms),
        )
        if not speech.any():
            raise self.silence()
        if not self.vad:
            speech[:] = True
        for name in self.compensate:
            cepstra = (
                warp(cepstra, speech, self._warp_frames) if name == "warp" else COMPENSATIONS[name](cepstra, speech)
            )
        return cepstra, speech

    def finish(self, cepstra: np.ndarray, speech: np.ndarray) -> np.ndarray:
        """The final speech frames."""
        return np.hstack(self.parts(cepstra)).compress(speech, axis=0)

    @abstractmethod
    def parts(self, cepstra: np.ndarray) -> list[np.ndarray]:
        """The arrays (frame, coefficient) that stand side by side in the final frames."""


@register
class Mfcc(Cepstral):
    kind = "mfcc"
    deltas: int = Field(1, ge=0, le=2)
    delta_window: int = Field(2, ge=1, le=50)

    @property
    def dimension(self) -> int:
        return self.ceps * (1 + self.deltas)

    def parts(self, cepstra: np.ndarray) -> list[np.ndarray]:
        parts = [cepstra]
        for _ in range(self.deltas):
            parts.append(deltas(parts[-1], self.delta_window))
        return parts


class _MarkedStatics(Mfcc):
    kind = "mfcc-statics"

    @property
    def dimension(self) -> int:
        return self.ceps + 1

    def frames(self, samples: np.ndarray) -> np.ndarray:
        return marked(*self.compensated(samples))


class _Mapping(ChannelMap):
    front_end: SerializeAsAny[Cepstral]  # or the subclass's own settings would be missing from the identity

    def apply(self, state: Arrays, frames: np.ndarray) -> np.ndarray:
        cepstra, speech = unmarked(frames)
        return self.front_end.finish(self.mapped(state, cepstra, speech), speech)


@lru_cache(maxsize=16)
def _analyser(settings: Cepstral) -> Analyser:
    length, step = (int(ms * settings.rate / 1000 + 0.5) for ms in (settings.window_ms, settings.step_ms))
    fft_size = 1 << (length - 1).bit_length()
    orders = np.arange(settings.ceps) + (not settings.c0)
    return Analyser(
        window=np.hamming(length),
        step=step,
        fft_size=fft_size,
        preemphasis=settings.preemphasis,
        filters=mel_filters(settings.filters, fft_size, settings.rate, settings.analysed_band),
        basis=cepstral_basis(settings.filters, orders, settings.lifter),
    )
