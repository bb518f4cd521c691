import numpy as np
import polars as pl
import pytest

from evalframe.formats.numbering import factorize, places
from evalframe.support.sorting import search_rising, sort_in_place, sorted_with_order


@pytest.mark.parametrize("highest", [5, 1 << 40, (1 << 64) - 1])
@pytest.mark.parametrize("size", [0, 1, 9000])
def test_sorting_agrees_with_numpy(size, highest):
    random = np.random.default_rng(size)
    keys = random.integers(highest, size=size, dtype=np.uint64)
    keys[1::3] = keys[::3][: len(keys[1::3])] ^ np.uint64(1)  # neighbours in the last bit alone
    ordered, order = sorted_with_order(keys)
    np.testing.assert_array_equal(order, keys.argsort(kind="stable"))
    np.testing.assert_array_equal(ordered, np.sort(keys))
    np.testing.assert_array_equal(search_rising(ordered[::2], ordered), ordered[::2].searchsorted(ordered))


def test_ids_with_equal_hashes_stay_apart(monkeypatch):
    real = pl.Series.hash
    monkeypatch.setattr(pl.Series, "hash", lambda ids, seed: real(ids, seed) % 7 if seed < 2 else real(ids, seed))
    ids = pl.Series([f"id{number % 50}" for number in range(200)])
    distinct, codes = factorize(ids)
    assert (len(distinct), distinct.gather(codes).to_list()) == (50, ids.to_list())
    assert places(pl.Series(["id3", "other", None, "id49"]), ids[:50]).tolist() == [3, -1, -1, 49]
    assert places(pl.Series([f"x{number}" for number in range(50)]), ids[:1]).tolist() == [-1] * 50


def test_floats_sort_as_numpy_sorts_them():
    values = np.r_[np.random.default_rng(0).normal(size=999).round(1), -0.0, 0.0, -np.inf, np.inf].astype(np.float32)
    for some in (values, -np.abs(values), np.abs(values), values[:0]):
        sort_in_place(ordered := some.copy())
        np.testing.assert_array_equal(ordered, np.sort(some))


@pytest.mark.parametrize("pattern", [np.repeat, np.tile])
@pytest.mark.parametrize(("width", "changed"), [(1, None), (7, None), (7, 1500), (300, None), (300, -1)])
def test_runs_and_cycles_are_numbered_like_any_other_ids(pattern, width, changed):
    numbers = pattern(np.arange(width) % 250, 3000 // width)[:-2]
    if changed:
        numbers[changed] = 999
    ids = pl.Series([f"id{number}" for number in numbers])
    distinct, codes = factorize(ids)
    assert distinct.gather(codes).equals(ids)
    assert distinct.equals(factorize(ids.unique())[0])
