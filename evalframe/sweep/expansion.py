"""A swept system's or fusion's settings at each of its points."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, product
from math import prod
from pathlib import Path
from typing import Any

from evalframe.errors import InputError, suggestion
from evalframe.experiment.overrides import MEMBERS, KeyPath, changed, path_of, sets_within, spelled_out
from evalframe.experiment.schema import Experiment, Lists, Members, System
from evalframe.settings import validate
from evalframe.sweep.axes import SAMPLE, Axis, as_text, check_points
from evalframe.sweep.points import MEMBER_FAULT, Point, Sweep

Member = tuple[str, str]  # systems or fusions, and a name
Places = dict[str, int]
Joined = tuple[Places, dict[str, "Variant"]]  # a point of a fusion, and those of its members there
Index = dict[tuple[str, ...], dict[tuple[int, ...], list[int]]]


@dataclass(frozen=True)
class Variant:
    """A point's `table`, and its validated `settings` unless it has a `fault`."""

    point: Point
    table: Any
    settings: Any = None
    fault: InputError | None = None


class Expansion:
    """The `tables` have neither default stages, which depend on the point, nor `overrides` within a system."""

    def __init__(
        self, tables: Mapping[str, Any], overrides: Mapping[KeyPath, Any], axes: Sequence[Axis], file: Path | None
    ) -> None:
        self._tables, self._overrides, self._file = tables, overrides, file
        self._paths = {key: self._path_of(key) for axis in axes for key in axis.keys}
        self._axes = {axis.name: axis for axis in map(self._less_overridden, axes) if axis.keys}
        self._paths = {key: self._paths[key] for axis in self._axes.values() for key in axis.keys}
        self._refuse_false_labels()
        self._reach: dict[str, set[str]] = {}  # the keys that change each system and fusion
        self.variants: dict[Member, list[Variant]] = {}
        self._indexes: dict[tuple[Member, frozenset[str]], Index] = {}
        self._labelling: dict[tuple[str, tuple[int, ...]], tuple[int, ...]] = {}
        members = [
            (kind, name, table)
            for kind in MEMBERS
            if isinstance(tables.get(kind), Mapping)
            for name, table in tables[kind].items()
        ]
        check_points(self._foreseen_points(members))
        points = 0
        for kind, name, table in members:
            variants = []
            for variant in self._variants(kind, name, table):
                check_points(points := points + 1)
                variants.append(variant)
            if variants:
                self.variants[kind, name] = variants
        for key in set(self._paths).difference(*self._reach.values()):
            raise InputError(f"sweep.{key} changes no system: each is a score file, or has a list of its own.")

    def _path_of(self, key: str) -> KeyPath:
        path = path_of(key, self._tables, list(Experiment.model_fields), "Sweep")
        if path[0] in MEMBERS and len(path) > 1:
            if path[1] not in (known := self._tables.get(path[0], {})):
                raise InputError(f"Sweep {key}: no system '{path[1]}'. {suggestion(path[1], known)}")
            return path
        if path[0] != "protocol" or len(path) != 2 or path[1] not in Lists.model_fields:
            raise InputError(
                f"Sweep {key}: a sweep varies systems, fusions and the protocol's {', '.join(Lists.model_fields)}. "
                "For other trials or costs, add [sets]."
            )
        rivals = {path[1], *("cohort", "t_cohort", "z_cohort") * path[1].endswith("cohort")}
        sets = self._tables.get("sets")
        tables = [one for one in (sets.values() if isinstance(sets, Mapping) else ()) if isinstance(one, Mapping)]
        if path[1] == "cohort" and isinstance(protocol := self._tables.get("protocol"), Mapping):
            tables.append(dict.fromkeys(protocol.keys() - {"cohort"}))
        if any(rivals.intersection(one) for one in tables):
            raise InputError(f"Sweep {key}: a set or the protocol names that list apart. Sweep a system's {path[1]}.")
        return path

    def _less_overridden(self, axis: Axis) -> Axis:
        """An override pins a swept key if it gives that setting, or the kind of that stage."""

        def is_pinned(path: KeyPath) -> bool:
            given = ((spelled_out(own), value) for own, value in self._overrides.items())
            return any(own == (*path, "kind") or (own[1:] and sets_within(own, value, path)) for own, value in given)

        kept = [at for at, key in enumerate(axis.keys) if not is_pinned(spelled_out(self._paths[key]))]
        if len(kept) == len(axis.keys):
            return axis
        keys, rows = [axis.keys[at] for at in kept], [[row[at] for at in kept] for row in axis.rows]
        if axis.name == SAMPLE:
            return Axis(SAMPLE, keys, rows)
        return Axis(", ".join(keys), keys, list({as_text(row): row for row in rows}.values()))

    def _refuse_false_labels(self) -> None:
        """Nothing may change a value that a point is named by."""
        columns = [
            one for axis in self._axes.values() for one in zip(axis.keys, zip(*axis.rows, strict=True), strict=True)
        ]
        swept = [(f"The sweep's key {key}", spelled_out(self._paths[key])) for key, _ in columns]
        fixed = [(f"The override {'.'.join(path[1:])}", spelled_out(path)) for path in self._overrides]
        for at, (key, values) in enumerate(columns):
            for other, path in [*swept[:at], *swept[at + 1 :], *fixed]:
                if any(sets_within(swept[at][1], value, path) for value in values):
                    raise InputError(f"{other} sets what the swept values of {key} do, so it is set twice. Keep one.")

    def _foreseen_points(self, members: Sequence[tuple[str, str, Any]]) -> int:
        """All but those that a fusion gets from members that are themselves a swept value."""
        keys: dict[str, set[str]] = {}
        for kind, name, table in members:
            reach = self._reach_of(kind, name, table)
            keys[name] = set(reach)
            with suppress(InputError):  # it is reported where the table is used
                if not any(path[:1] in ((), ("systems",)) for path in reach.values()):
                    listed = _fused(kind, member_table(kind, name, table, within(self._overrides, kind, name)))
                    keys[name].update(*(keys.get(member, ()) for member in listed))
        return sum(prod(len(axis.rows) for axis in self._axes_with(own)) for own in keys.values() if own)

    def _axes_with(self, keys: Collection[str]) -> list[Axis]:
        return [axis for axis in self._axes.values() if any(key in keys for key in axis.keys)]

    def _reach_of(self, kind: str, name: str, table: Any) -> dict[str, KeyPath]:
        """The keys that change a system's or a fusion's own table, and where."""
        fixed = within(self._overrides, kind, name)
        swept = {path[2:] for path in self._paths.values() if path[:2] == (kind, name)}
        has = {*(table if isinstance(table, Mapping) else ()), *(path[0] for path in (*fixed, *swept) if path)}
        reach: dict[str, KeyPath] = {}
        for key, path in self._paths.items():
            own_lists = {"scores", path[1], *["cohort"] * path[1].endswith("cohort")}
            if path[:2] == (kind, name) or (path[0] == "protocol" and kind == "systems" and not has & own_lists):
                reach[key] = path[2:] if path[0] == kind else path[1:]
        return reach

    def _variants(self, kind: str, name: str, table: Any) -> Iterator[Variant]:
        fixed, reach = within(self._overrides, kind, name), self._reach_of(kind, name, table)
        self._reach[name] = set(reach)
        for places in _crossed(self._axes_with(reach)):
            values = self._values(places)
            changes = fixed | {path: values[key] for key, path in reach.items()}
            try:
                own = member_table(kind, name, table, changes)
            except InputError as error:
                if places:
                    yield Variant(self._point(name, places), member_table(kind, name, table, {}), fault=error)
            else:
                yield from self._completed(kind, name, own, places)

    def _completed(self, kind: str, name: str, table: Any, places: Places) -> Iterator[Variant]:
        """A fusion also has a point for each of its members' points."""
        listed = _fused(kind, table)
        members = [member for member in self.variants if member[1] in listed]
        if not (places or members):
            return
        try:
            settings, fault = getattr(validate(Members, {kind: {name: table}}, self._file), kind)[name], None
        except InputError as error:
            settings, fault = None, InputError(*(one.removeprefix(f"{self._file}: ") for one in error.problems))
        joined: list[Joined] = [(places, {})]
        for member in members:
            joined = list(self._joined(joined, member))
            self._reach[name] |= self._reach[member[1]]
        for whole, chosen in joined:
            point = self._point(name, whole)
            if any(one.fault for one in chosen.values()):
                yield Variant(point, table, fault=fault or InputError(MEMBER_FAULT))
            elif settings and chosen:
                labels = tuple(chosen[one].point.label if one in chosen else one for one in settings.systems)
                yield Variant(point, table, settings.model_copy(update={"systems": labels}))
            else:
                yield Variant(point, table, settings, fault)

    def _joined(self, joined: Sequence[Joined], member: Member) -> Iterator[Joined]:
        """Each with every point of a member that agrees with it on the axes that they share."""
        count, variants = 0, self.variants[member]
        for places, chosen in joined:
            if (key := (member, frozenset(places))) not in self._indexes:
                self._indexes[key] = _index(variants, places)
            agreeing = (rows.get(tuple(places[axis] for axis in axes), ()) for axes, rows in self._indexes[key].items())
            for variant in (variants[at] for at in sorted(chain.from_iterable(agreeing))):
                check_points(count := count + 1)
                yield {**places, **variant.point.places}, chosen | {member[1]: variant}

    def _values(self, places: Places) -> dict[str, Any]:
        rows = ((self._axes[name].keys, self._axes[name].rows[at]) for name, at in places.items())
        return {key: value for keys, row in rows for key, value in zip(keys, row, strict=True)}

    def _point(self, name: str, places: Places) -> Point:
        places, values = {axis: places[axis] for axis in self._axes if axis in places}, {}
        for axis, at in ((self._axes[axis], at) for axis, at in places.items()):
            own = tuple(column for column, key in enumerate(axis.keys) if key in self._reach[name])
            if axis.name == SAMPLE:
                values[SAMPLE] = at
            else:
                own = self._label_columns(axis, own)
            for path, value in ((self._paths[axis.keys[column]], axis.rows[at][column]) for column in own):
                is_own = path[0] in MEMBERS and path[1] == name and len(path) > 2
                values[".".join(path[2 if is_own else path[0] in MEMBERS :])] = value
        return Point(name, places, values)

    def _label_columns(self, axis: Axis, own: tuple[int, ...]) -> tuple[int, ...]:
        """A system's own keys of an axis, or all of them if those would give two points one label."""
        if (axis.name, own) not in self._labelling:
            is_distinct = len({as_text([row[at] for at in own]) for row in axis.rows}) == len(axis.rows)
            self._labelling[axis.name, own] = own if is_distinct else tuple(range(len(axis.keys)))
        return self._labelling[axis.name, own]

    def applied_to(self, experiment: Experiment) -> Experiment:
        """The experiment with each swept system's and fusion's valid points in its place."""
        members: dict[str, dict[str, Any]] = {kind: {} for kind in MEMBERS}
        every: list[Variant] = []
        for kind, own in members.items():
            for name, settings in getattr(experiment, kind).items():
                every += (variants := self.variants.get((kind, name), []))
                if variants and all(one.fault for one in variants):
                    raise InputError(f"Every point of {name} fails. The first: {variants[0].fault}")
                if any(getattr(one.settings, "system_by", None) for one in variants):
                    raise InputError(f"'{name}' stands for several systems, and cannot be swept.")
                own |= {one.point.label: one.settings for one in variants if not one.fault} or {name: settings}
        faults = {one.point.label: " ".join(one.fault.problems) for one in every if one.fault}
        sweep = Sweep(list(self._axes.values()), {one.point.label: one.point for one in every}, faults)
        try:
            return experiment.model_copy(update=members | {"sweep": sweep}).with_names_checked()
        except ValueError as error:
            raise InputError(f"In the sweep, {error}") from None


def within(overrides: Mapping[KeyPath, Any], kind: str, name: str) -> dict[KeyPath, Any]:
    return {path[2:]: value for path, value in overrides.items() if path[:2] == (kind, name) and path[2:]}


def member_table(kind: str, name: str, table: Any, changes: Mapping[KeyPath, Any]) -> Any:
    return changed(table, changes, name, System.with_default_stages if kind == "systems" else lambda same: same)


def _fused(kind: str, table: Any) -> list[str]:
    """The members that a fusion's table names. It is not yet validated."""
    listed = table.get("systems") if kind == "fusions" and isinstance(table, Mapping) else None
    return [one for one in listed if isinstance(one, str)] if isinstance(listed, list | tuple) else []


def _crossed(axes: Sequence[Axis]) -> Iterator[Places]:
    names = [axis.name for axis in axes]
    return (dict(zip(names, own, strict=True)) for own in product(*(range(len(axis.rows)) for axis in axes)))


def _index(variants: Sequence[Variant], axes: Collection[str]) -> Index:
    """The variants' numbers, by those of the axes that they have, and then by their places on them."""
    index: Index = {}
    for number, variant in enumerate(variants):
        shared = {axis: at for axis, at in variant.point.places.items() if axis in axes}
        index.setdefault(tuple(shared), {}).setdefault(tuple(shared.values()), []).append(number)
    return index
