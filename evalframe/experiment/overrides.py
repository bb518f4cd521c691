"""Changing one setting in an experiment's tables, by its dotted key."""

import tomllib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evalframe.errors import InputError, suggestion

MEMBERS = ("systems", "fusions")
STAGE_LISTS = ("transforms", "tokens")
SHORT_FORMS = {"cost": "preset", "hard": "method"}  # what a word in place of a protocol's table stands for

KeyPath = tuple[str, ...]


def path_of(key: str, tables: Mapping[str, Any], top_level: Sequence[str], what: str) -> KeyPath:
    """A key may start with the name of a system or a fusion."""
    first, *rest = (part.strip() for part in key.split("."))
    if first in top_level:
        return first, *rest
    names = {name: kind for kind in MEMBERS[::-1] if isinstance(tables.get(kind), Mapping) for name in tables[kind]}
    if first not in names:
        raise InputError(f"{what} {key}: no system '{first}'. {suggestion(first, [*names, *top_level])}")
    return names[first], first, *rest


def replaced(container: Any, parts: Sequence[str], value: Any, key: str) -> Any:
    """A copy with one nested value replaced. `key` names the change in errors."""
    if not parts:
        return value
    first, *rest = parts
    if isinstance(container, list | tuple):
        if len(container) == 1 and not first.isdecimal():
            return [replaced(container[0], parts, value, key)]
        if not first.isdecimal() or int(first) >= len(container):
            raise InputError(f"{key}: '{first}' is no position in a list of {len(container)}, from 0.")
        at = int(first)
        return [*container[:at], replaced(container[at], rest, value, key), *container[at + 1 :]]
    if not isinstance(container, Mapping):
        container = {"kind": container}
    own = container.get(first, {})
    if first in SHORT_FORMS and isinstance(own, str | bool):
        own = {SHORT_FORMS[first]: own} if isinstance(own, str) else {}
    return {**container, first: replaced(own, rest, value, key)}


def changed(table: Any, changes: Mapping[KeyPath, Any], name: str, with_defaults: Callable[[Any], Any]) -> Any:
    """A system's or a fusion's table. Stages are chosen first, then the defaults that suit them, and last settings."""
    for chooses_stages in (True, False):
        for path in sorted(changes, key=len):
            if chooses_stages == (len(path) < 2 or path[1:] == ("kind",)):
                table = replaced(table, path, changes[path], ".".join([name, *path]))
        table = with_defaults(table)
    return table


def spelled_out(path: KeyPath) -> KeyPath:
    """With the position that a list of one stage can do without."""
    is_short = len(path) > 3 and path[2] in STAGE_LISTS and not path[3].isdecimal()
    return (*path[:3], "0", *path[3:]) if is_short else path


def sets_within(path: KeyPath, value: Any, inner: KeyPath) -> bool:
    """Whether a value at one path also says what the setting at an `inner` one is."""
    if inner[: len(path)] != path:
        return False
    for part in inner[len(path) :]:
        if part.isdecimal():
            value = dict(enumerate(value if isinstance(value, list | tuple) else [value])).get(int(part))
        else:
            value = (value if isinstance(value, Mapping) else {"kind": value}).get(part)
        if value is None:
            return False
    return True


def parse_override(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is TOML or else plain text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"An override is KEY=VALUE, such as glds.model.C=1, not '{text}'.")
    return key.strip(), _parsed(value)


def parse_sweep(text: str) -> tuple[str, Any]:
    """KEY=A,B,C, or KEY= and a TOML list or distribution."""
    key, equals, values = text.partition("=")
    if not (equals and values.strip()):
        raise InputError(f"A sweep is KEY=VALUES, such as glds.model.C=0.1,1,10, not '{text}'.")
    whole = _parsed(values)
    if isinstance(whole, list | dict) or key.strip() in ("samples", "seed"):
        return key.strip(), whole
    each = _parsed(f"[{values}]")
    return key.strip(), each if isinstance(each, list) else list(map(_parsed, values.split(",")))


def _parsed(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()


def with_sweep(overrides: Mapping[str, Any] | None, sweep: Mapping[str, Any] | None) -> dict[str, Any]:
    return {**(overrides or {}), **{f"sweep.{key}": values for key, values in (sweep or {}).items()}}
