"""Vectors that another tool extracted."""

from pydantic import Field

from evalframe.settings import OneOrMore, UserPath
from evalframe.stage import Stage, register


@register
class VectorFiles(Stage):
    """Kaldi, NumPy, HDF5, Zarr or text files. Each path may be a glob or a folder.

    `ids` lists the rows of a matrix, and `array` chooses among several matrices in a file.
    """

    slot = "vectors"
    kind = "file"
    path: OneOrMore[UserPath] = Field(min_length=1)
    ids: UserPath | None = None
    array: str | None = None
