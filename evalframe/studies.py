"""An experiment's tables, from a file, a dictionary or a study that comes with the package."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalframe.formats.files import read_toml

ExperimentSource = str | Path | Mapping[str, Any]


def read_tables(source: ExperimentSource, protocol: str | Path | None) -> tuple[dict[str, Any], Path | None]:
    """Also the file that their paths are relative to."""
    return (dict(source), None) if isinstance(source, Mapping) else (read_toml(Path(source)), Path(source))


def name_of(source: ExperimentSource, protocol: str | Path | None) -> str:
    """The default title, and the default folder under `runs`."""
    return "experiment" if isinstance(source, Mapping) else Path(source).stem
