"""A sweep's points, which of them failed, and how the winner is to be chosen."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from evalframe.errors import InputError, SharedFault, counted, some
from evalframe.settings import Settings
from evalframe.sweep.axes import Axis, as_text

Metric = Literal["eer", "min_dcf", "act_dcf", "cllr", "min_cllr", "cavg", "accuracy", "eer_per_model", "eer_per_test"]

MEMBER_FAULT = "A system of the fusion fails there."


class Select(Settings):
    """Left out, `on` is the first set that has labels."""

    on: str | None = None
    folds: int | None = Field(None, ge=2, le=20)
    metric: Metric = "eer"
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _folds_have_the_metric(self) -> Self:
        if self.folds and self.metric.startswith("eer_per"):
            raise ValueError(f"folds leave too few trials for {self.metric}; choose on a set, or by another metric")
        return self


@dataclass(frozen=True)
class Point:
    """One variant of the system or fusion `name`: its row of each axis, and the values that set it apart."""

    name: str
    places: Mapping[str, int]
    values: Mapping[str, Any]

    @property
    def label(self) -> str:
        return f"{self.name}[{','.join(f'{key}={as_text(value)}' for key, value in self.values.items())}]"


@dataclass(frozen=True)
class Sweep:
    """`points` are by their labels. Those with `faults` in their settings are no systems of the experiment."""

    axes: Sequence[Axis] = ()
    points: Mapping[str, Point] = field(default_factory=dict)
    faults: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def labels(self) -> dict[str, list[str]]:
        """Of each swept system and fusion."""
        labels: dict[str, list[str]] = {}
        for label, point in self.points.items():
            labels.setdefault(point.name, []).append(label)
        return labels

    def name_of(self, label: str) -> str:
        return self.points[label].name if label in self.points else label


def leading(entries: Iterable[Mapping[str, Any]]) -> list[Any]:
    """Of entries of results.json, those that their names stand for: all but a sweep's points that were not chosen."""
    return [entry for entry in entries if entry.get("chosen", True)]


def failure_messages(reasons: Mapping[str, str], verb: str) -> list[str]:
    """One for each reason."""
    labels: dict[str, list[str]] = {}
    for label, reason in reasons.items():
        labels.setdefault(reason, []).append(label)
    return [
        f"{counted(len(own), 'point')} {verb}: {reason}\n  {some(own, separator=' ')}" for reason, own in labels.items()
    ]


class Failures:
    """Why points failed, by their labels. What fails a whole system is no point's fault, and stops the run."""

    def __init__(self, sweep: Sweep | None = None) -> None:
        self._sweep, self._lock = sweep or Sweep(), Lock()
        self._reasons = dict(self._sweep.faults)
        self._alive = {name: set(labels).difference(self._reasons) for name, labels in self._sweep.labels.items()}

    def __contains__(self, label: str) -> bool:
        return label in self._reasons

    def add(self, label: str, error: Exception) -> None:
        if label not in self._sweep.points:
            raise error
        problems = error.problems if isinstance(error, InputError) else [f"{type(error).__name__}: {error}"]
        with self._lock:
            self._reasons.setdefault(label, " ".join(one.removeprefix(f"System {label}: ") for one in problems))
            (alive := self._alive[self._sweep.name_of(label)]).discard(label)
            if not alive:
                raise error

    @contextmanager
    def caught(self, label: str) -> Iterator[None]:
        try:
            yield
        except SharedFault:
            raise
        except InputError as error:
            self.add(label, error)

    @property
    def reasons(self) -> dict[str, str]:
        """In the sweep's order."""
        return {label: self._reasons[label] for label in self._sweep.points if label in self}
