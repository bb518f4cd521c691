"""The schema of a protocol's file, which says where a corpus keeps its audio and its lists."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from evalframe.errors import InputError, suggestion
from evalframe.experiment.schema import Name, Protocol
from evalframe.experiment.studies import shipped_protocols
from evalframe.formats.files import read_toml
from evalframe.settings import OneOrMore, Settings, validate


class Table(Settings):
    """The files of the first glob that finds any. With no header, `columns` names their first fields."""

    files: OneOrMore[str] = Field(min_length=1)
    columns: str | None = None
    separator: str | None = Field(None, min_length=1)  # left out, any white space
    where: str | None = None
    optional: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_globs(cls, value: Any) -> Any:
        return {"files": value} if isinstance(value, str | list) else value


class Part(Settings):
    """A part with trials is evaluated, and one without them trains. A `development` part may do either."""

    audio: OneOrMore[str] = ("*",)
    folders: OneOrMore[str] = ()  # what the folders right above a file name
    trials: Literal["drawn"] | Table | None = Field(None, union_mode="left_to_right")
    enroll: Table | None = None
    enrolled_only: bool = False  # the key also has the models of other conditions
    bad_models: OneOrMore[str] = ()  # this and the next are lists of errors, which count if they are there
    bad_tests: OneOrMore[str] = ()
    describe: tuple[Table, ...] = ()
    development: bool = False


class Overlap(Settings):
    """Another corpus that has evaluated speakers under other names."""

    audio: OneOrMore[str] = Field(min_length=1)
    warning: str


class Layout(Settings):
    protocol: dict[str, Any] = Field(default_factory=dict)
    sets: dict[Name, dict[str, Any]] = Field(default_factory=dict)
    languages: tuple[str, ...] = ()  # the targets of a language task
    parts: dict[Name, Part]
    overlaps: tuple[Overlap, ...] = ()

    @property
    def task(self) -> str:
        return "language" if self.languages else "speaker"

    @property
    def settings(self) -> Protocol:
        return validate(Protocol, self.protocol)

    @model_validator(mode="after")
    def _has_trials(self) -> Self:
        if not any(part.trials for part in self.parts.values()):
            raise ValueError("no part has trials")
        return self


def read_layout(protocol: str | Path) -> Layout:
    """A file, or the name of a protocol that comes with the package."""
    known, path = shipped_protocols(), Path(protocol).expanduser()
    if not path.is_file():
        if (name := str(protocol).lower()) not in known:
            raise InputError(f"'{protocol}' is neither a file nor a protocol's name. {suggestion(name, known)}")
        path = known[name]
    tables = read_toml(path)
    if "parts" not in tables:
        raise InputError(f"{path} has no [parts], so it describes no corpus. `evalframe protocols sre06` shows one.")
    for settings in (layout := validate(Layout, tables, path)).protocol, *layout.sets.values():
        validate(Protocol, settings, path)
    return layout
