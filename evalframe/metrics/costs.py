"""Detection costs."""

from math import log
from typing import Any

import numpy as np
from pydantic import Field, model_validator

from evalframe.errors import suggestion
from evalframe.settings import Settings

PRESETS = {
    "sre06": {"p_target": 0.01, "c_miss": 10},
    "sre08": {"p_target": 0.01, "c_miss": 10},
    "sre10": {"p_target": 0.001},
    "sitw": {"p_target": 0.01},
    "voxceleb": {"p_target": 0.01},
    "voxsrc": {"p_target": 0.05},
}


class Cost(Settings):
    p_target: float = Field(0.01, gt=0, lt=1)
    c_miss: float = Field(1, gt=0)
    c_fa: float = Field(1, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if value.lower() not in PRESETS:
            raise ValueError(f"unknown cost '{value}'. {suggestion(value, PRESETS)}")
        return PRESETS[value.lower()]

    def of(self, miss: np.ndarray, false_alarm: np.ndarray) -> np.ndarray:
        return self.c_miss * self.p_target * miss + self.c_fa * (1 - self.p_target) * false_alarm

    @property
    def of_guessing(self) -> float:
        """The cost of always giving the cheaper answer, by which costs are normalized."""
        return min(self.c_miss * self.p_target, self.c_fa * (1 - self.p_target))

    @property
    def bayes_threshold(self) -> float:
        return log(self.c_fa * (1 - self.p_target) / (self.c_miss * self.p_target))

    def __str__(self) -> str:
        return f"Ptarget = {self.p_target:g}, Cmiss = {self.c_miss:g}, Cfa = {self.c_fa:g}"
