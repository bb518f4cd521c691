"""Which array holds the vectors, and which id belongs to each row. Nothing is paired by guesswork."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from evalframe.errors import InputError, counted, some, suggestion
from evalframe.formats.embeddings.catalog import Catalog, Entry
from evalframe.formats.embeddings.storage import Packed, Storage
from evalframe.formats.ids import UTT
from evalframe.formats.limits import check_dimension, check_ids
from evalframe.formats.lists import read_utterances
from evalframe.formats.tables import bare_name

ID_NAMES = (*UTT, "key", "name", "file", "filename", "path", "segset")
LIST_WORDS = ("ids", "utts", "keys", "names", "utt_ids")
LIST_ENDINGS = (".txt", ".list", ".lst", ".csv", ".tsv")


def names_ids(name: str) -> bool:
    return bare_name(name.rpartition("/")[2]).removesuffix("s") in ID_NAMES


@dataclass(frozen=True)
class Array:
    """One array of a file. `place` gives its storage and its start there; `axes` are named where the format can."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    values: Callable[[], np.ndarray]
    place: Callable[[], tuple[Storage, int]]
    axes: Sequence[str | None] = ()

    @property
    def is_vector(self) -> bool:
        return self.dtype.kind == "f" and bool(self.shape) and math.prod(self.shape) == self.shape[-1]

    @property
    def is_matrix(self) -> bool:
        """Rows of numbers, with any axes of length 1 in between, as models return them."""
        shape = self.shape
        return self.dtype.kind == "f" and len(shape) > 1 and shape[-1] > 1 and math.prod(shape[1:-1]) == 1

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "USOT" and bool(self.shape) and math.prod(self.shape) == max(self.shape)

    def ids(self) -> pl.Series:
        check_ids(self.path, math.prod(self.shape), self.dtype.itemsize)
        values = self.values().ravel().tolist()
        names = [one.decode(errors="replace") if isinstance(one, bytes) else str(one) for one in values]
        return pl.Series(names, dtype=pl.String).str.strip_chars()

    def entry(self, name: str) -> Entry:
        return Entry(name, *self._located(), self.shape[-1])

    def catalog(self, ids: pl.Series, lists: Sequence[Path]) -> Catalog:
        storage, start, step = self._located()
        rows = Catalog.of_columns(ids, storage, start + step * np.arange(len(ids)), step, self.shape[-1])
        return replace(rows, lists=lists)

    def _located(self) -> tuple[Storage, int, int]:
        """Also the step from one vector to the next."""
        check_dimension(self.path, self.shape[-1])
        storage, start = self.place()
        return storage, start, self.shape[-1] * self.dtype.itemsize if isinstance(storage, Packed) else 1


@dataclass
class Pairing:
    """The user's settings, and the id list that each matrix took. `read_array` reads a list saved as .npy."""

    ids: Path | None
    array: str | None
    read_array: Callable[[Path], Array]
    taken: dict[Path, Path] = field(default_factory=dict)

    def index_arrays(self, path: Path, arrays: Sequence[Array]) -> Catalog:
        """The vectors among one file's arrays: a matrix with its ids, or else one array for each id."""
        texts = [one for one in arrays if one.is_text or (one.dtype.kind in "iu" and names_ids(one.name))]
        one_row_counts = self.array or any(one.shape == (1,) and names_ids(one.name) for one in texts)
        matrices = [one for one in arrays if one.is_matrix and (one_row_counts or not one.is_vector)]
        if self.array:
            if not (chosen := [one for one in matrices if one.name == self.array.strip("/")]):
                advice = suggestion(self.array, [one.name for one in matrices[:99]])
                raise InputError(f"{path} has no matrix '{self.array}'. {advice}")
            matrices = chosen
        if len(matrices) > 1:
            raise InputError(
                f"{path} has several matrices: {some([f'{one.name} {one.shape}' for one in matrices])}. "
                'Choose one with array = "NAME". If each belongs to an utterance, pool its rows into one vector.'
            )
        if matrices:
            return self.index_matrix(path, matrices[0], texts)
        if not (vectors := [one for one in arrays if one.is_vector]):
            found = some([f"{one.name} {one.dtype} {one.shape}" for one in arrays]) or "nothing"
            raise InputError(f"{path} holds no vectors or matrix of floats, but {found}.")
        return Catalog.of_entries(one.entry(one.name) for one in vectors)

    def index_matrix(self, path: Path, matrix: Array, texts: Sequence[Array] = ()) -> Catalog:
        if self.ids or not texts:
            return matrix.catalog(*self.listed_ids(path, matrix.shape[0]))
        # In a file with a group for each subset, a matrix takes the ids of its own group.
        texts = [one for one in texts if Path(one.name).parent == Path(matrix.name).parent] or texts
        ids, *more = [one for one in texts if names_ids(one.name)] or texts
        if more:
            names = some([one.name for one in (ids, *more)])
            raise InputError(f'{path}: the ids could be any of {names}. Keep one, or list them with ids = "FILE".')
        if ids.axes and matrix.axes and ids.axes[0] != matrix.axes[0]:
            raise InputError(f"{path}: the rows of {matrix.name} do not run along {ids.name}. Save it transposed.")
        return matrix.catalog(_one_for_each_row(path, matrix.shape[0], ids.name, ids.ids()), [])

    def listed_ids(self, path: Path, rows: int) -> tuple[pl.Series, list[Path]]:
        """The ids of a matrix that has none of its own, and the list that they came from."""
        listing = self.ids or _list_beside(path)
        if (other := self.taken.setdefault(listing.resolve(), path)) != path:
            raise InputError(
                f"{listing} cannot name the rows of both {other} and {path}. "
                f"Put a list beside each matrix, such as {path.stem}.ids, and set no ids."
            )
        ids = self.read_array(listing).ids() if listing.suffix == ".npy" else read_utterances(listing)["utt"]
        return _one_for_each_row(path, rows, listing, ids), [listing]


def _one_for_each_row(path: Path, rows: int, listing: object, ids: pl.Series) -> pl.Series:
    if len(ids) != rows:
        raise InputError(
            f"{path} has {counted(rows, 'row')}, and {listing} has {counted(len(ids), 'id')}. "
            "Give one id for each row, in the rows' order, with a vector in each row."
        )
    return ids


def _list_beside(path: Path) -> Path:
    stem, endings = Path(path.name.removesuffix(".gz")).stem, (*LIST_ENDINGS, ".npy")
    own = [f"{stem}{ending}" for ending in (*LIST_ENDINGS, *(f".{word}" for word in LIST_WORDS))]
    own += [f"{stem}{mark}{word}{ending}" for mark in "._-" for word in LIST_WORDS for ending in endings]
    general = [f"{word}{ending}" for word in LIST_WORDS for ending in endings]
    # A list that is not named after the matrix could be that of another one in the folder.
    alone = all(one == path or one.name in general for one in path.parent.iterdir() if one.suffix == path.suffix)
    for names in (own, general if alone else []):
        found = [one for name in names if (one := path.with_name(name)) != path and one.is_file()]
        if len(found) > 1:
            lists = some([one.name for one in found])
            raise InputError(f'{path}: its ids could be in any of {lists}. Choose one with ids = "FILE".')
        if found:
            return found[0]
    raise InputError(
        f'{path} is a matrix with no ids. List them in the rows\' order, in {stem}.ids beside it or with ids = "FILE". '
        "If it belongs to one utterance, pool its rows into one vector."
    )
