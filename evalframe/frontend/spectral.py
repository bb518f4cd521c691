"""What the front ends share that analyse short-time spectra with mel filters."""

from abc import abstractmethod
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from evalframe.errors import UnusableUtterance
from evalframe.stage import FrontEnd


class Spectral(FrontEnd):
    band: tuple[float, float] | None = None
    window_ms: float
    step_ms: float = Field(10, ge=1, le=200)
    preemphasis: float = Field(0.97, ge=0, le=1)
    silence_db: float = Field(-85, lt=0)

    @property
    @abstractmethod
    def analysed_band(self) -> tuple[float, float]:
        """`band`, or its default at this rate."""

    @property
    @abstractmethod
    def filter_bank(self) -> np.ndarray:
        """(FFT bin, filter)."""

    @property
    def highest_frequency(self) -> float:
        return self.analysed_band[1]

    @model_validator(mode="after")
    def _filters_fit_the_spectrum(self) -> Self:
        low, high = self.analysed_band
        if not 0 <= low < high <= self.rate / 2:
            raise ValueError(f"band must rise and lie between 0 and half the rate, {self.rate / 2:g} Hz")
        if not self.filter_bank.any(axis=0).all():
            raise ValueError("some mel filters cover no FFT bin; lower filters or raise window_ms")
        return self

    def check_samples(self, samples: np.ndarray, window: int) -> None:
        if samples.ndim != 1:
            raise UnusableUtterance("the audio has several channels; choose one")
        if len(samples) < window:
            raise UnusableUtterance(f"{len(samples)} samples are less than one {self.window_ms:g} ms frame")

    def check_level(self, level: np.ndarray) -> None:
        if not np.isfinite(level).all():
            raise UnusableUtterance("the audio has non-finite samples")
        if level.max() <= self.silence_db:
            raise self.silence()

    def silence(self) -> UnusableUtterance:
        return UnusableUtterance(f"the audio is silent: no speech above {self.silence_db:g} dB")
