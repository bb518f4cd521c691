from functools import reduce
from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy.stats import percentileofscore
from sklearn.preprocessing import MinMaxScaler

import evalframe
from evalframe import InputError
from evalframe.stage import Batch
from evalframe.vectors.glds import Glds, monomial_sums
from evalframe.vectors.nap import Nap
from evalframe.vectors.scaling import MinMax, Rank
from tests.protocols import write_table


def trained(stage, batches):
    if getattr(stage, "basis", None):
        return stage.from_basis(trained(stage.basis, batches))
    return stage.update({}, reduce(stage.merge, [stage.accumulate({}, batch) for batch in batches]))[0]


def monomials(frames, degree, orders):
    degrees = range(degree + 1) if orders == "all" else [degree]
    terms = [list(term) for one in degrees for term in combinations_with_replacement(range(frames.shape[1]), one)]
    return np.stack([frames[:, term].prod(axis=1, dtype=float) for term in terms], axis=1)


@pytest.mark.parametrize("orders", ["all", "top"])
@pytest.mark.parametrize(("features", "degree"), [(1, 3), (2, 3), (7, 1), (7, 2), (7, 3), (38, 3), (4, 4), (3, 5)])
def test_glds_is_the_scaled_mean_of_the_explicit_monomials(features, degree, orders):
    random = np.random.default_rng(0)
    first, second, test = (random.normal(0.3, 2, (length, features)).astype("f4") for length in (1, 300, 2500))
    glds = Glds(degree=degree, orders=orders)
    vector = glds.extract(trained(glds, [Batch([first]), Batch([second, first])]), test)
    scale = np.sqrt(np.square(monomials(np.r_[first, second, first], degree, orders)).mean(axis=0))
    np.testing.assert_allclose(vector, monomials(test, degree, orders).mean(axis=0) / scale, atol=1e-5)


def test_glds_dimensions():
    assert [len(monomial_sums(np.ones((2, 38), "f4"), 3, lower)) for lower in (False, True)] == [9880, 10660]


@pytest.mark.parametrize("dimension", [12, 50, 200])
def test_nap_removes_the_leading_eigenvectors_of_the_within_class_scatter(dimension):
    random = np.random.default_rng(1)
    classes = np.r_[np.repeat(np.arange(20), 4), 20]
    vectors = (
        random.normal(size=(81, dimension)) * np.linspace(3, 1, dimension)
        + 9 * random.normal(size=(21, dimension))[classes]
    )
    nap, parts = Nap(rank=5), [slice(0, 8), slice(8, 40), slice(40, 80), slice(80, 81)]
    state = trained(nap, [Batch(vectors[part].astype("f4"), classes[part]) for part in parts])
    deviations = vectors - np.array([vectors[classes == one].mean(axis=0) for one in classes])
    leading = np.linalg.svd(deviations)[2][:5]
    np.testing.assert_allclose(nap.apply(state, vectors), vectors - vectors @ leading.T @ leading, atol=2e-3)


def test_nap_refuses_a_rank_that_the_data_lack():
    vectors = np.zeros((30, 10), "f4")
    vectors[:, :2] = np.random.default_rng(0).normal(size=(30, 2))
    with pytest.raises(InputError, match="only 2 directions"):
        trained(Nap(rank=3), [Batch(vectors, np.arange(30) // 3)])


def test_rank_and_minmax_match_scipy_and_scikit_learn():
    random = np.random.default_rng(2)
    background, tests = (
        random.normal(size=(rows, 4)).round(1).astype("f4") * scale for rows, scale in ((50, 1), (30, 2))
    )
    background[:, 0] = 1
    batches = [Batch(background[:20]), Batch(background[20:])]
    ranks = np.stack([percentileofscore(*pair, kind="mean") / 100 for pair in zip(background.T, tests.T, strict=True)])
    np.testing.assert_allclose(Rank().apply(trained(Rank(), batches), tests), ranks.T)
    expected = MinMaxScaler((-1, 1)).fit(background).transform(tests)
    expected[:, 0] = 0
    np.testing.assert_allclose(MinMax().apply(trained(MinMax(), batches), tests), expected, atol=1e-6)


def test_nap_takes_its_classes_from_any_column(protocol):
    experiment = protocol.experiment({"nap": {"transforms": [{"kind": "nap", "rank": 3, "by": "room"}]}})
    rows = sorted((utt, speaker, f"room{utt[-1]}") for utt, speaker in protocol.background)
    write_table(protocol.folder / "background.tsv", "utt speaker room", rows)
    run = evalframe.run(experiment, out=protocol.folder / "out", report=False, progress=False)
    vectors, rooms = protocol.matrix(row[0] for row in rows), np.array([row[2] for row in rows])
    leading = np.linalg.svd(vectors - [vectors[rooms == one].mean(axis=0) for one in rooms])[2][:3]
    np.testing.assert_allclose(run.vectors("nap", "background"), vectors - vectors @ leading.T @ leading, atol=1e-4)
    with pytest.raises(InputError, match="first of each room, and its list of 160 has 156"):
        evalframe.check(experiment, overrides={"nap.transforms.0.rank": 157})
