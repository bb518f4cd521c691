"""Stages that either learn from a list or take what Kaldi has learnt."""

from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from pydantic import model_validator

from evalframe.errors import InputError
from evalframe.settings import UserPath
from evalframe.stage import Arrays, Trained


class Importable(Trained):
    """`training_settings` are those that would have no effect beside `kaldi`."""

    training_settings: ClassVar[tuple[str, ...]] = ("train",)
    kaldi: UserPath | None = None

    @model_validator(mode="after")
    def _imported_or_trained(self) -> Self:
        for name in self.training_settings if self.kaldi else ():
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"what is read from a Kaldi file is not trained: leave out either kaldi or {name}")
        return self

    @property
    def learns(self) -> bool:
        return self.kaldi is None

    def start(self) -> Arrays:
        return self.imported(self.kaldi) if self.kaldi else {}

    def imported(self, path: Path) -> Arrays:
        """The state that a Kaldi file holds."""
        raise NotImplementedError


def check_fit(path: Path | None, vectors: np.ndarray, *dimensions: int) -> None:
    """Raise InputError unless the vectors have one of the dimensions that an imported file can take."""
    if vectors.shape[1] not in dimensions:
        raise InputError(
            f"{path} is for vectors of {' or '.join(map(str, dimensions))} dimensions, and those that reach it have "
            f"{vectors.shape[1]}. Check that it belongs to these vectors, and the order of the transforms."
        )
