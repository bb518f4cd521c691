"""Detection costs, and those of the public evaluations."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import exp, log
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from evalframe.errors import suggestion
from evalframe.metrics.languages import P_TARGET, CavgForm
from evalframe.settings import OneOrMore, Settings

_CTS_CELLS = ("num_enroll_segs", "phone_num_match", "gender", "source_type")
_CTS = {"p_target": (0.01, 0.005), "equalize": _CTS_CELLS}
PRESETS: dict[str, dict[str, Any]] = {
    "sre06": {"p_target": 0.01, "c_miss": 10},
    "sre08": {"p_target": 0.01, "c_miss": 10},
    "sre10": {"p_target": 0.001},
    "sre12": {"p_target": (0.01, 0.001), "equalize": ("label",)},
    "sre16": {"p_target": (0.01, 0.005), "equalize": ("num_enroll_segs", "language", "gender", "phone_num_match")},
    "sre18": _CTS | {"video_p_target": 0.05},
    "sre18-cmn2": _CTS | {"data_source": "cmn2"},
    "sre18-vast": {"p_target": 0.05, "data_source": "vast"},
    "sre19": _CTS | {"data_source": "cmn2"},
    "sre19-av": {"p_target": 0.05},
    "sre21": {
        "p_target": (0.01, 0.05),
        "equalize": ("gender", "source_type_match", "language_match", "phone_num_match"),
    },
    "sre24": {"p_target": (0.01, 0.005), "equalize": ("gender", "source_type_match", "language_match")},
    "sitw": {"p_target": 0.01},
    "voxceleb": {"p_target": 0.01},
    "voxsrc": {"p_target": 0.05},
    "lre05": {"p_target": 0.5, "cavg": "lre07-closed"},
    "lre07": {"p_target": 0.5, "cavg": "lre07-closed"},
    "lre07-open": {"p_target": 0.5, "cavg": "lre07-open"},
    "lre17": {"p_target": (0.5, 0.1), "cavg": "lre17"},
    "lre22": {"p_target": (0.5, 0.1), "cavg": "lre17"},
}

Probability = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True)
class Prior:
    """One operating point."""

    p_target: float
    c_miss: float = 1
    c_fa: float = 1

    def cost(self, miss: Any, false_alarm: Any) -> Any:
        return self.c_miss * self.p_target * miss + self.c_fa * (1 - self.p_target) * false_alarm

    @property
    def cost_of_guessing(self) -> float:
        """The cost of always giving the cheaper answer, by which costs are normalized."""
        return min(self.cost(1, 0), self.cost(0, 1))

    @property
    def bayes_threshold(self) -> float:
        return log(self.cost(0, 1) / self.cost(1, 0))


class Cost(Settings):
    """The primary cost is the mean over the priors. SRE18 also averages its two sources, or takes one `data_source`."""

    preset: str | None = None
    p_target: OneOrMore[Probability] = (0.01,)
    c_miss: float = Field(1.0, gt=0)
    c_fa: float = Field(1.0, gt=0)
    equalize: OneOrMore[str] = ()
    video_p_target: Probability | None = None
    data_source: Literal["cmn2", "vast"] | None = None
    cavg: CavgForm | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, value: Any) -> Any:
        value = {"preset": value} if isinstance(value, str) else value
        if not isinstance(value, Mapping) or value.get("preset") is None:
            return value
        if (name := str(value["preset"]).lower()) not in PRESETS:
            raise ValueError(f"unknown cost '{value['preset']}'. {suggestion(name, PRESETS)}")
        return {**PRESETS[name], **value, "preset": name}

    @model_validator(mode="after")
    def _has_a_prior(self) -> Self:
        if not self.p_target:
            raise ValueError("give at least one p_target")
        return self

    def for_languages(self, form: CavgForm) -> Self:
        """With the prior of the LREs and this form of Cavg, where none is set."""
        prior = {} if "p_target" in self.model_fields_set else {"p_target": (P_TARGET,)}
        return self.model_copy(update=prior | {"cavg": self.cavg or form})

    @property
    def priors(self) -> list[Prior]:
        return [Prior(p_target, self.c_miss, self.c_fa) for p_target in self.p_target]

    @property
    def video_priors(self) -> list[Prior]:
        return [Prior(self.video_p_target, self.c_miss, self.c_fa)] if self.video_p_target else []

    @property
    def effective_prior(self) -> float:
        """The prior that decides alike at unit costs; for several, at their mean threshold."""
        return 1 / (1 + exp(fmean(prior.bayes_threshold for prior in self.priors)))

    @property
    def equalizes_by_preset(self) -> bool:
        return self.equalize == PRESETS.get(self.preset or "", {}).get("equalize")
