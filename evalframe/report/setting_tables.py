"""The settings and versions behind a report. Reports get passed on, so files are shown without their folders."""

import json
import os
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import groupby
from pathlib import PurePath
from typing import Any

from evalframe.report.cells import Entry, Table

LIBRARIES = ("numpy", "scipy", "polars", "scikit-learn", "dask", "zarr", "matplotlib", "torch", "onnxruntime")
FOLDERS = re.compile(r"(?<![^\s'\"(])/(?:[^\s/]+/)+")
# Each means nothing without the other setting.
GOES_WITH = {"draws": "ci", "fold_by": "folds", "keep_scores": "tests", "cllr": "tests"}


def _paths(value: Any) -> Iterator[PurePath]:
    if isinstance(value, Mapping | list | tuple):
        for one in value.values() if isinstance(value, Mapping) else value:
            yield from _paths(one)
    elif isinstance(value, str) and PurePath(value).is_absolute():
        yield PurePath(value)


def without_folders(texts: Sequence[str], settings: Any) -> list[str]:
    """The folders that the settings name are known, spaces and all. Others are told by their look."""
    known = {f"{folder}{os.sep}" for path in _paths(settings) for folder in path.parents if folder.name}
    longest_first = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w/])(?:{longest_first})(?:[^\s/]+/)*") if known else FOLDERS
    return [FOLDERS.sub("", pattern.sub("", text)) for text in texts]


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{_assignments(value)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, str):
        return PurePath(value).name if PurePath(value).is_absolute() else value
    return f"{value:.15g}" if isinstance(value, float) else json.dumps(value)


def _given(settings: Entry) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value not in (None, [], ())}


def _assignments(settings: Entry) -> str:
    return ", ".join(f"{key} = {_shown(value)}" for key, value in _given(settings).items())


def protocol_table(protocol: Entry) -> Table:
    rows = [
        [key, _assignments(value) if isinstance(value, Mapping) else _shown(value)]
        for key, value in _given(protocol).items()
        if key not in GOES_WITH or protocol[GOES_WITH[key]]
    ]
    return Table("protocol", "The protocol", ["setting", "value"], rows, 2)


def systems_table(systems: Sequence[Entry]) -> Table:
    """A row for each stage of a system, or one for a score file or a fusion."""
    rows = []
    for one in systems:
        for slot, items in groupby(one["settings"].items(), key=lambda item: item[0].rpartition(".")[0]):
            text = _assignments({key.removeprefix(f"{slot}."): value for key, value in items})
            rows.append([one["name"], f"{slot}: {text}" if slot else text])
        if one["learned"] and len(one["learned"]) == 1:  # in folds there are too many to show
            rows.append([one["name"], f"learned: {_assignments(one['learned'][0])}"])
    return Table("settings", "The systems", ["system", "settings"], rows, 2)


def unusable_table(unusable: Mapping[str, str], settings: Any) -> Table | None:
    rows = list(zip(unusable, without_folders(list(unusable.values()), settings), strict=True))
    return Table("unusable", "Utterances that were left out", ["utterance", "reason"], rows, 2) if rows else None


@cache
def versions_table(own: str) -> Table:
    rows = [["evalframe", own], ["Python", platform.python_version()]]
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            rows.append([name, version(name)])
    return Table("versions", "Installed when the report was written", ["software", "version"], rows, 2)
