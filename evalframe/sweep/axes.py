"""The table [sweep] as axes: lists of values, linked values, and one axis of random samples."""

import json
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator
from pydantic_core import to_jsonable_python

from evalframe.errors import InputError
from evalframe.settings import Settings, validate

MAX_POINTS = 10_000
MAX_VALUES = 100_000  # of any list, such as a `choice`, of which few may become points
SAMPLE = "sample"
DIGITS = 4  # of a drawn number, so that it can be typed in again


@dataclass(frozen=True)
class Axis:
    """Each row has a value for each key."""

    name: str
    keys: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Sampling(Settings):
    samples: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0)


class Distribution(Settings):
    uniform: tuple[float, float] | None = None
    log_uniform: tuple[float, float] | None = None
    integers: tuple[int, int] | None = None
    choice: list[Any] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError(f"give one of {', '.join(type(self).model_fields)}")
        if (ends := self.uniform or self.log_uniform or self.integers) and ends[0] >= ends[1]:
            raise ValueError("give the lower end first")
        if self.log_uniform and self.log_uniform[0] <= 0:
            raise ValueError("log_uniform needs ends above 0")
        return self

    def at(self, share: float) -> Any:
        """The quantile."""
        if self.choice:
            return self.choice[int(share * len(self.choice))]
        if self.integers:
            return self.integers[0] + int(share * (self.integers[1] + 1 - self.integers[0]))
        low, high = self.uniform or self.log_uniform  # type: ignore[misc]
        value = low + share * (high - low) if self.uniform else math.exp(math.log(low) + share * math.log(high / low))
        return min(max(float(f"{value:.{DIGITS}g}"), low), high)


def check_points(points: int) -> None:
    if points > MAX_POINTS:
        raise InputError(
            f"The table [sweep] gives at least {points:,} points, and the limit is {MAX_POINTS:,} points. Link keys, "
            "draw a smaller number of samples at random, or split it over runs that share a store."
        )


def flattened(table: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML nests a dotted key that has no quotes."""
    if not isinstance(table, Mapping):
        raise InputError('sweep is a table of keys and their values, such as "glds.model.C" = [1, 10].')
    for key, value in table.items():
        if isinstance(value, Mapping) and value and not value.keys() & Distribution.model_fields.keys():
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def read_axes(table: Mapping[str, Any]) -> list[Axis]:
    sampling = _valid(Sampling, {key: table[key] for key in Sampling.model_fields if key in table}, "sweep")
    check_points(sampling.samples or 0)
    axes, drawn = [], []
    for name, given in table.items():
        if name in Sampling.model_fields:
            continue
        keys, given = [key.strip() for key in name.split(",")], _plain(given, name)
        if isinstance(given, dict):
            distribution = _valid(Distribution, given, f"sweep.{name}")
            if not sampling.samples:
                raise InputError(f"sweep.{name} is drawn at random. Say how often, as in samples = 20.")
            # A stream for each key, so that more samples or further keys leave the earlier draws as they are.
            random = np.random.default_rng([sampling.seed, zlib.crc32(keys[0].encode())])
            drawn.append(_axis(keys, [distribution.at(share) for share in random.random(sampling.samples).tolist()]))
        elif isinstance(given, list) and given:
            axes.append(_without_repeats(_axis(keys, given)))
        else:
            raise InputError(f"sweep.{name} needs a list of values, or a distribution such as {{ uniform = [0, 1] }}.")
    if sampling.samples and not drawn:
        raise InputError("sweep.samples needs a key with a distribution, such as { log_uniform = [0.1, 100] }.")
    if drawn:
        rows = [[value for part in row for value in part] for row in zip(*(one.rows for one in drawn), strict=True)]
        axes.append(Axis(SAMPLE, [key for one in drawn for key in one.keys], rows))
    return axes


def _valid(cls: Any, data: Any, where: str) -> Any:
    try:
        return validate(cls, data)
    except InputError as error:
        raise InputError(*(f"{where}: {problem}" for problem in error.problems)) from None


def _plain(given: Any, name: str) -> Any:
    """From Python, values may be arrays, ranges and paths."""
    try:
        plain = to_jsonable_python(_listed(given, name), fallback=lambda value: np.asarray(value).tolist())
        return json.loads(json.dumps(plain, allow_nan=False))
    except ValueError:
        raise InputError(f"sweep.{name} takes finite numbers, text, lists and tables.") from None


def _listed(value: Any, name: str) -> Any:
    """A range or an iterator takes no memory until it is listed, and may be endless."""
    if isinstance(value, Mapping):
        return {key: _listed(one, name) for key, one in value.items()}
    if not (isinstance(value, list | tuple | range | Iterator) or (isinstance(value, np.ndarray) and value.ndim)):
        return value
    if len(values := list(islice(value, MAX_VALUES + 1))) > MAX_VALUES:
        raise InputError(
            f"sweep.{name} has more than the limit of {MAX_VALUES:,} values. "
            "Draw samples from a distribution, such as { integers = [1, 1000000] }."
        )
    return [_listed(one, name) for one in values]


def _axis(keys: Sequence[str], values: Sequence[Any]) -> Axis:
    rows = [value if len(keys) > 1 and isinstance(value, list) else [value] * len(keys) for value in values]
    for row in (row for row in rows if len(row) != len(keys)):
        raise InputError(f"sweep.{', '.join(keys)}: {as_text(row)} must have a value for each of {len(keys)} keys.")
    return Axis(", ".join(keys), keys, rows)


def _without_repeats(axis: Axis) -> Axis:
    seen = set()
    for text in (", ".join(map(as_text, row)) for row in axis.rows):
        if text in seen:
            raise InputError(f"sweep.{axis.name} has the value {text} twice.")
        seen.add(text)
    return axis


def as_text(value: Any) -> str:
    """Short, and with no spaces of its own, since it is part of a point's label."""
    if isinstance(value, Mapping):
        rest = ",".join(f"{key}={as_text(one)}" for key, one in value.items() if key != "kind")
        return f"{value.get('kind', '')}{f'({rest})' * bool(rest)}" or "()"
    if isinstance(value, list):
        return f"[{','.join(map(as_text, value))}]"
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def is_numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)
