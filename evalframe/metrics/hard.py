"""Hard trials: those on the wrong side of a system's threshold. Arrays by class have non-targets first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_serializer, model_validator

from evalframe.errors import InputError, counted, suggestion
from evalframe.metrics.roc import rounded_up
from evalframe.settings import OneOrMore, Settings

Method = Literal["threshold", "svm"]
OWN_SETTINGS: dict[Method, tuple[str, ...]] = {
    "threshold": ("at_least",),
    "svm": ("C", "balanced", "tolerance", "select"),
}
HARDEST = 50
RATIOS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)


class Hard(Settings):
    """A study of hard trials. Its list is the SVM's set, or the trials hard for `at_least` so many systems, or all."""

    method: Method = "threshold"
    systems: OneOrMore[str] = ()
    at: Literal["eer", "min_dcf", "act_dcf"] = "eer"
    at_least: int | None = Field(None, ge=1)
    C: float = Field(1.0, ge=1e-6, le=1e6)
    balanced: bool = True
    tolerance: float = Field(1e-8, ge=1e-10, lt=1)
    select: Literal["misclassified", "support"] = "misclassified"
    eer_ratios: OneOrMore[Annotated[float, Field(ge=1e-9, le=1e9)]] = RATIOS

    @field_validator("method", "at", "select", mode="before")
    @classmethod
    def _as_typed(cls, word: Any) -> Any:
        """minDCF and min-dcf are min_dcf."""
        return word.lower().replace("-", "").replace("_", "").replace("dcf", "_dcf") if isinstance(word, str) else word

    @model_validator(mode="after")
    def _fits_its_method(self) -> Self:
        for method, names in OWN_SETTINGS.items():
            for name in names if method != self.method else ():
                if getattr(self, name) != Hard.model_fields[name].default:
                    raise ValueError(f"{name} goes with the method '{method}'")
        if len(set(self.systems)) < len(self.systems):
            raise ValueError("a system is named twice")
        return self

    @model_serializer(mode="wrap")
    def _in_effect(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        idle = {name for method, names in OWN_SETTINGS.items() if method != self.method for name in names}
        return {name: value for name, value in dump(self).items() if name not in idle}

    def compared(self, systems: Sequence[str], known: Sequence[str]) -> list[str]:
        """Those that take part: the `systems`, or the named ones among the `known`, which has the fusions too."""
        for name in self.systems:
            if name not in known:
                raise InputError(f"Hard trials: there is no system '{name}'. {suggestion(name, known)}")
        if len(chosen := list(self.systems or systems)) < 2:
            raise InputError("A study of hard trials needs two systems or more.")
        if (self.at_least or 0) > len(chosen):
            raise InputError(f"No trial is hard for at least {self.at_least} of {counted(len(chosen), 'system')}.")
        return chosen


@dataclass(frozen=True)
class Thresholds:
    """Each system's threshold, and the `spread` of its scores.

    A target below it is hard. So is a non-target above it, or equal to it if that `accepts_ties`, as a cost does.
    """

    values: np.ndarray
    spread: np.ndarray
    accepts_ties: bool = False


def _packed(flags: np.ndarray) -> np.ndarray:
    words = np.zeros(-(-len(flags) // 64), np.uint64)
    words.view(np.uint8)[: -(-len(flags) // 8)] = np.packbits(flags)
    return words


def _ones(words: np.ndarray) -> np.ndarray:
    return np.bitwise_count(words).sum(axis=-1, dtype=np.int64)


def count_hard(
    scores: Sequence[np.ndarray], label: np.ndarray, thresholds: Thresholds
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """For how many systems each trial is hard, and counts that add up over blocks. A negative label is no trial."""
    classes = np.array([_packed(label == one) for one in (0, 1)])
    hard, tied = np.empty((len(scores), classes.shape[1]), np.uint64), []
    systems = np.zeros(len(label), np.min_scalar_type(len(scores)))
    for own, marks, threshold in zip(scores, hard, thresholds.values, strict=True):
        lowest = rounded_up(threshold, own.dtype)
        below, equal = _packed(own < lowest), _packed(own == lowest) * (lowest == threshold)
        marks[:] = below & classes[1] | ~(below if thresholds.accepts_ties else below | equal) & classes[0]
        tied.append(_ones(equal & (classes[0] | classes[1])))
        systems += np.unpackbits(marks.view(np.uint8), count=len(label))
    some = np.flatnonzero(systems > 0)
    slots = label[some] * np.intp(len(scores) + 1) + systems[some]
    exactly = np.bincount(slots, minlength=2 * len(scores) + 2).reshape(2, -1)
    exactly[:, 0] = _ones(classes) - exactly.sum(axis=1)
    shared = np.array([_ones(hard & marks) for marks in hard])
    return systems, {
        "shared": shared,
        "own_targets": _ones(hard & classes[1]),
        "tied": np.array(tied),
        "exactly": exactly,
    }


def depths(scores: Sequence[np.ndarray], label: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    """How far past the thresholds each trial lies, as a mean over systems in units of their spreads."""
    total = np.zeros(len(label))
    with np.errstate(over="ignore", invalid="ignore"):
        for own, threshold, spread in zip(scores, thresholds.values, thresholds.spread, strict=True):
            if np.isfinite(threshold):
                total += (own - threshold) / spread
    return np.nan_to_num(total * (1 - 2 * label) / len(scores))


def hardest(systems: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """The first few rows by `systems` and then by `depth`. Equal ones keep their order."""
    systems, rows = systems.astype(np.int64), np.arange(len(depth))
    if len(rows) > HARDEST:  # sorting them all would cost as much as finding them
        fewest = np.partition(systems, -HARDEST)[-HARDEST]
        rank = np.where(systems == fewest, depth, np.where(systems > fewest, np.inf, -np.inf))
        rows = np.flatnonzero(rank >= np.partition(rank, -HARDEST)[-HARDEST])
    return rows[np.lexsort((-depth[rows], -systems[rows]))[:HARDEST]]


def summarize_hard(counts: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The counts, each beside what systems would give whose errors are independent within a class."""
    exactly, sizes = counts["exactly"], counts["shared"].diagonal()
    totals, own = exactly.sum(axis=1, keepdims=True), np.array([sizes - counts["own_targets"], counts["own_targets"]])
    rates = own / totals
    chance = totals * np.array([reduce(np.convolve, np.column_stack([1 - one, one])) for one in rates])
    at_least, chance_at_least = (one[:, ::-1].cumsum(axis=1)[:, ::-1] for one in (exactly, chance))

    def beside(found: np.ndarray, expected: np.ndarray) -> dict[str, Any]:
        return {
            "trials": found.sum().item(),
            "targets": found[1].item(),
            "expected": expected.sum().item(),
            "expected_targets": expected[1].item(),
        }

    def overlaps(shared: np.ndarray, own_too: bool) -> list[list[float | None]]:
        return [
            [
                both / total if total and (own_too or row != at) else None
                for at, (both, total) in enumerate(zip(*pair, strict=True))
            ]
            for row, pair in enumerate(zip(shared.tolist(), np.add.outer(sizes, sizes).tolist(), strict=True))
        ]

    common = beside(exactly[:, -1], chance[:, -1])
    return {
        "trials": int(totals.sum()),
        "targets": int(totals[1, 0]),
        "per_system": sizes.tolist(),
        "per_system_targets": own[1].tolist(),
        "tied": counts["tied"].tolist(),
        "overlap": overlaps(counts["shared"], own_too=True),
        "overlap_expected": overlaps(
            (own[:, :, None] * own[:, None].astype(float) / totals[..., None]).sum(axis=0), own_too=False
        ),
        "common": common["trials"],
        "common_targets": common["targets"],
        "common_expected": common["expected"],
        "common_targets_expected": common["expected_targets"],
        "counts": [
            {
                "systems": k,
                "exactly": beside(exactly[:, k], chance[:, k]),
                "at_least": beside(at_least[:, k], chance_at_least[:, k]),
            }
            for k in range(len(sizes) + 1)
        ],
    }


def surprise(hard: np.ndarray, trials: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """For groups (group, class): the log-likelihood ratio of their own rates of hard trials to the list's.

    A class adds to it only where it is harder than in the list.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        own, easy = hard / trials, trials - hard
        ratios = hard * np.log(own / rates) + np.where(easy > 0, easy * np.log((1 - own) / (1 - rates)), 0)
    return np.where(own > rates, ratios, 0).sum(axis=1)
