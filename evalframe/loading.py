"""From an experiment's tables, its overrides and its sweep to validated settings."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from evalframe.errors import Problems
from evalframe.experiment import Experiment, System
from evalframe.overrides import MEMBERS, path_of, replaced
from evalframe.settings import SettingsError, validate
from evalframe.studies import ExperimentSource, read_tables
from evalframe.sweep.axes import flattened, read_axes
from evalframe.sweep.expansion import Expansion


def load_experiment(
    source: ExperimentSource,
    overrides: Mapping[str, Any] | None = None,
    problems: Problems | None = None,
    protocol: str | Path | None = None,
) -> Experiment:
    """Given `problems`, faulty settings are noted there and left out if possible, so that lists get checked too."""
    written, file = read_tables(source, protocol)
    swept = dict(flattened(written.pop("sweep", {})))
    data, changes = _with_default_stages(written), {}
    for key, value in (overrides or {}).items():
        path = path_of(key, data, list(Experiment.model_fields), "Override")
        if path[0] == "sweep":
            swept = (
                swept | dict(flattened({".".join(path[1:]).strip("\"'"): value}))
                if path[1:]
                else dict(flattened(value))
            )
        elif path[0] in MEMBERS and len(path) > 2:
            data, changes[path] = replaced(data, path, value, f"Override {key}"), value
            written = written if path[1] in written.get(path[0], ()) else replaced(written, path[:2], {}, key)
        else:
            written, changes[path] = replaced(written, path, value, f"Override {key}"), value
            data = _with_default_stages(replaced(data, path, value, f"Override {key}"))
    if not swept:
        return _validated(data, file, problems)

    expansion = Expansion(written, changes, read_axes(swept), file)
    # A setting that the sweep gives may be missing from the file, so a point stands in for its system.
    for (kind, name), variants in expansion.variants.items():
        data = replaced(data, (kind, name), min(variants, key=lambda one: bool(one.fault)).table, name)
    experiment = _validated(data, file, problems)
    return experiment if problems and problems.found else expansion.applied_to(experiment)


def _with_default_stages(data: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(systems := data.get("systems"), Mapping):
        return data
    return data | {"systems": {name: System.with_default_stages(system) for name, system in systems.items()}}


def _validated(data: dict[str, Any], file: Path | None, problems: Problems | None) -> Experiment:
    try:
        return validate(Experiment, data, file)
    except SettingsError as error:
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
    return _with_default_stages(data)
