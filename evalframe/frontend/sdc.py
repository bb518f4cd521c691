"""Shifted delta cepstra (Torres-Carrasquillo 2002), the usual front end for languages."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field, model_validator

from evalframe.frontend.cepstra import shifted_deltas
from evalframe.frontend.mfcc import Cepstral
from evalframe.stage import register

SHAPE = ("ceps", "d", "p", "k")


@register
class Sdc(Cepstral):
    """`shape = "N-d-P-k"` is another spelling of `ceps`, `d`, `p` and `k`."""

    kind = "sdc"
    ceps: int = Field(7, ge=1, le=256)
    c0: bool = True  # its deltas follow loudness, and so a language's rhythm
    d: int = Field(2, ge=1, le=50)
    p: int = Field(3, ge=1, le=50)
    k: int = Field(7, ge=1, le=50)
    statics: bool = False

    @model_validator(mode="before")
    @classmethod
    def _spell_out_shape(cls, settings: Any) -> Any:
        if not (isinstance(settings, Mapping) and "shape" in settings):
            return settings
        if not (numbers := re.fullmatch(r"(\d+)-(\d+)-(\d+)-(\d+)", str(settings["shape"]))):
            raise ValueError('shape must be N-d-P-k, such as "7-1-3-7"')
        if twice := [name for name in SHAPE if name in settings]:
            raise ValueError(f"shape already gives {twice[0]}; leave one of them out")
        others = {name: value for name, value in settings.items() if name != "shape"}
        return others | dict(zip(SHAPE, map(int, numbers.groups()), strict=True))

    @property
    def dimension(self) -> int:
        return self.ceps * (self.statics + self.k)

    def parts(self, cepstra: np.ndarray) -> list[np.ndarray]:
        return [cepstra] * self.statics + shifted_deltas(cepstra, self.d, self.p, self.k)
