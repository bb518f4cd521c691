"""What `init` writes, and writing it without harm to what is there."""

import json
import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from evalframe.errors import InputError, some
from evalframe.experiment.studies import EXPERIMENT_FILE
from evalframe.formats.files import replacing


def as_seen_from(out: Path, whole: Path) -> str:
    """Relative, if the absolute path is so near that the two can be moved together."""
    return os.path.relpath(whole, out.resolve()) if whole.is_relative_to(out.resolve().parent) else str(whole)


@dataclass(frozen=True)
class Draft:
    """The lists by their names, and the experiment file's text. The manifest's paths are absolute."""

    lists: Mapping[str, pl.DataFrame]
    experiment: str

    def near(self, out: Path, corpus: Path) -> "Draft":
        """With the manifest's paths `as_seen_from` the folder `out`."""
        path, prefix = pl.col("path"), f"{corpus}/"
        nearby = f"{as_seen_from(out, corpus)}/" + path.str.strip_prefix(prefix)
        paths = pl.when(path.str.starts_with(prefix)).then(nearby).otherwise(path)
        return Draft({**self.lists, "manifest": self.lists["manifest"].with_columns(path=paths)}, self.experiment)

    def write(self, out: Path) -> Path:
        contents = {out / f"{name}.tsv": one.write_csv(separator="\t").encode() for name, one in self.lists.items()}
        contents[out / EXPERIMENT_FILE] = self.experiment.encode()
        if changed := [
            file.name for file, content in contents.items() if file.exists() and file.read_bytes() != content
        ]:
            raise InputError(f"{out} already has a different {some(changed)}. Choose another folder.")
        for file, content in contents.items():
            with replacing(file) as temporary:
                temporary.write_bytes(content)
        return out / EXPERIMENT_FILE


@dataclass
class Design:
    """A protocol's lists, and the keys that name them: those of all sets, and each set's own by its name's words.

    `subsets` stand in for the layout's sets, if there are any.
    """

    recordings: list[pl.DataFrame]
    lists: dict[str, pl.DataFrame] = field(default_factory=dict)
    shared: dict[str, Any] = field(default_factory=dict)
    sets: dict[tuple[str, ...], dict[str, Any]] = field(default_factory=dict)
    subsets: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, name: str, table: pl.DataFrame) -> str:
        """Returns the list's file name."""
        self.lists[name] = table
        return f"{name}.tsv"


def as_toml(comments: Sequence[str], tables: Mapping[str, Mapping[str, Any]]) -> str:
    blocks = [textwrap.fill(text, 120, initial_indent="# ", subsequent_indent="# ") for text in comments]
    for name, table in tables.items():
        width = max(map(len, table), default=0)
        blocks.append("\n".join([f"\n[{name}]", *(f"{key:{width}} = {_value(one)}" for key, one in table.items())]))
    return "\n".join(blocks) + "\n"


def _key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {_value(one)}" for key, one in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value, ensure_ascii=False)
