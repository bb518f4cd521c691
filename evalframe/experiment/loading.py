"""From an experiment's tables, its overrides and its sweep to validated settings."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from evalframe.errors import Problems
from evalframe.experiment.overrides import MEMBERS, KeyPath, path_of, replaced
from evalframe.experiment.schema import Experiment, System
from evalframe.experiment.studies import ExperimentSource, read_tables
from evalframe.settings import SettingsError, validate
from evalframe.sweep.axes import flattened, read_axes
from evalframe.sweep.expansion import Expansion, member_table, within


def load_experiment(
    source: ExperimentSource,
    overrides: Mapping[str, Any] | None = None,
    problems: Problems | None = None,
    protocol: str | Path | None = None,
) -> Experiment:
    """Given `problems`, faulty settings are noted there and left out if possible, so that lists get checked too."""
    tables, file = read_tables(source, protocol)
    swept, changes = dict(flattened(tables.pop("sweep", {}))), {}
    for key, value in (overrides or {}).items():
        path = path_of(key, tables, list(Experiment.model_fields), "Override")
        if path[0] == "sweep":
            own = {".".join(path[1:]).strip("\"'"): value}
            swept = swept | dict(flattened(own)) if path[1:] else dict(flattened(value))
            continue
        changes[path] = value
        if path[0] not in MEMBERS or len(path) < 3:
            tables = replaced(tables, path, value, f"Override {key}")
        elif path[1] not in tables.get(path[0], ()):
            tables = replaced(tables, path[:2], {}, f"Override {key}")

    expansion = Expansion(tables, changes, read_axes(swept), file) if swept else None
    for kind in (kind for kind in MEMBERS if isinstance(tables.get(kind), Mapping)):
        members = {}
        for name, table in tables[kind].items():
            if expansion and (variants := expansion.variants.get((kind, name))):
                # A setting that the sweep gives may be missing from the file, so a point stands in for its system.
                members[name] = min(variants, key=lambda one: bool(one.fault)).table
            else:
                members[name] = member_table(kind, name, table, within(changes, kind, name))
        tables = tables | {kind: members}
    experiment = _validated(tables, file, problems, changes)
    return expansion.applied_to(experiment) if expansion and not (problems and problems.found) else experiment


def _validated(
    data: dict[str, Any], file: Path | None, problems: Problems | None, changes: Mapping[KeyPath, Any]
) -> Experiment:
    try:
        return validate(Experiment, data, file)
    except SettingsError as error:
        for path, value in changes.items():
            is_several = isinstance(value, list | tuple | range) or (isinstance(value, str) and "," in value)
            if is_several and path[0] in MEMBERS and path in error.keys:
                error.args += (f"An override gives {'.'.join(path[1:])} one value. To try several, use --sweep.",)
        if problems:
            with suppress(SettingsError):
                rest = validate(Experiment, _without(data, error.keys), file)
                problems.add(*error.problems)
                return rest
        raise


def _without(data: dict[str, Any], faulty: Sequence[tuple[int | str, ...]]) -> dict[str, Any]:
    """The settings less the fusions, and less each stage or key that holds a fault."""
    data = deepcopy(data) | {"fusions": {}}
    for key in faulty:
        # With faulty vectors it is unknown where a system's ids lead, so the whole system goes.
        depth = 2 if key[:1] == ("protocol",) or key[2:3] in (("vectors",), ("scores",)) else 3
        table: Any = data
        for part in key[:depth][:-1]:
            table = table.get(part, {})
        if key and isinstance(table, dict):
            table.pop(key[:depth][-1], None)
    return data | {"systems": {name: System.with_default_stages(one) for name, one in data.get("systems", {}).items()}}
