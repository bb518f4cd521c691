"""Vectors that another tool extracted."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from evalframe.settings import UserPath
from evalframe.stage import Stage, register


@register
class VectorFiles(Stage):
    """Kaldi archives or scp files. Each path may be a glob."""

    slot = "vectors"
    kind = "file"
    path: Annotated[
        tuple[UserPath, ...],
        BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
        Field(min_length=1),
    ]
