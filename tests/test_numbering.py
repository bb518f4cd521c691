import numpy as np
import polars as pl
import pytest

from evalframe.formats.numbering import factorize, places, sorted_distinct
from evalframe.support.sorting import as_ranks, search_rising, sort_in_place, sorted_with_order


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


def test_a_few_long_runs_are_merged_in_a_stable_order():
    keys = np.sort(np.random.default_rng(0).integers(1 << 18, size=(3, 1 << 19), dtype=np.uint64) << 40).ravel()
    ordered, order = sorted_with_order(keys)
    np.testing.assert_array_equal(order, np.lexsort([np.arange(len(keys)), keys]))
    np.testing.assert_array_equal(ordered, np.sort(keys))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ranks_order_and_tie_as_the_floats_do(dtype):
    values = np.r_[np.random.default_rng(0).normal(size=300).round(1), -0.0, 0.0, -np.inf, np.inf].astype(dtype)
    values = np.r_[values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)]
    ranks = as_ranks(values)
    np.testing.assert_array_equal(ranks[:, None] < ranks, values[:, None] < values)


@pytest.mark.parametrize("size", [0, 1, 2, 63, 64, 5000])
@pytest.mark.parametrize("order", [np.random.default_rng(0).permutation, np.sort, lambda some: np.tile(some[:9], 200)])
def test_places_agree_with_a_dictionary(size, order):
    random = np.random.default_rng(size)
    known = [f"speaker/session/{number}" if number % 9 else None for number in random.integers(2 * size + 1, size=size)]
    ids = [f"speaker/session/{number}" for number in order(random.integers(2 * size + 3, size=4 * size + 9))]
    first = {name: place for place, name in reversed(list(enumerate(known)))}
    assert places(pl.Series(ids), pl.Series(known, dtype=pl.String)).tolist() == [first.get(one, -1) for one in ids]


@pytest.mark.parametrize("ids", [[], ["a"], ["a", "b"], ["a", "a", "b"], ["b", "a"], ["a", None, "b"]])
def test_distinct_ids_are_sorted_however_they_come(ids):
    expected = [None] * (None in ids) + sorted(filter(None, set(ids)))
    assert sorted_distinct(pl.Series(ids, dtype=pl.String)).to_list() == expected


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
