"""Frozen, validated settings, and their faults as messages that a user can act on."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from evalframe.errors import InputError, suggestion


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder = (info.context or {}).get("folder", Path.cwd())
    return folder / path.expanduser()


UserPath = Annotated[Path, AfterValidator(_beside_the_file)]
Item = TypeVar("Item")
OneOrMore = Annotated[
    tuple[Item, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="wrap")
    @classmethod
    def _suggest_known_keys(cls, value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            faults: list[Any] = error.errors()
            for fault in faults:
                if fault["type"] == "extra_forbidden":
                    advice = suggestion(str(fault["loc"][-1]), cls.model_fields)
                    fault.update(type="value_error", ctx={"error": f"unknown key. {advice}"})
            raise ValidationError.from_exception_data(error.title, faults) from None


class SettingsError(InputError):
    """`keys` holds the path to each faulty setting."""

    keys: Sequence[tuple[int | str, ...]] = ()


def validate[SettingsType: Settings](cls: type[SettingsType], data: Any, path: Path | None = None) -> SettingsType:
    """Settings from a file's contents, or InputError with every fault. Paths are relative to the file."""
    try:
        return cls.model_validate(data, context={"folder": path.absolute().parent if path else Path.cwd()})
    except ValidationError as error:
        problems = []
        for fault in error.errors():
            key = ".".join(str(part) for part in fault["loc"] if part != "[key]")
            message = fault["msg"].removeprefix("Value error, ").rstrip(".")
            parts = (path, key, message if message.endswith("?") else f"{message}.")
            problems.append(": ".join(str(part) for part in parts if part))
        refusal = SettingsError(*problems)
        refusal.keys = [fault["loc"] for fault in error.errors()]
        raise refusal from None
