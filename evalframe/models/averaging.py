"""What the models share that enrol the mean of a speaker's vectors."""

from typing import Literal

from evalframe.stage import Model


class Averaging(Model):
    """`average` says whether the mean is taken after the transforms or before them."""

    models_per_block = 4096
    average: Literal["after", "before"] = "after"

    @property
    def averages_first(self) -> bool:
        return self.average == "before"
