from itertools import groupby

import numpy as np
import pytest
from scipy.stats import norm

from evalframe.errors import InputError
from evalframe.frontend.gmm_tokens import GmmTokens
from evalframe.registry import REGISTRY
from evalframe.vectors.ubm import Ubm
from tests.mixtures import draw, random_mixture, trained

SETTINGS = {"components": 6, "ubm_iterations": 3}
CLASSES = [[2, 2], [0, 2, 0], [1, 0], [1, 2, 1]]


@pytest.fixture(scope="module")
def batches():
    languages = [random_mixture(5, 3, seed) for seed in range(3)]
    return [
        ([draw(languages[one], 900, 10 * number + at) for at, one in enumerate(classes)], np.array(classes))
        for number, classes in enumerate(CLASSES)
    ]


@pytest.fixture(scope="module")
def state(batches):
    return trained(GmmTokens(**SETTINGS), batches)


def test_each_mixture_is_the_ubm_of_its_language(batches, state):
    for language in range(3):
        own = [[item for item, one in zip(*batch, strict=True) if one == language] for batch in batches]
        alone = trained(Ubm(**SETTINGS), [(items,) for items in own if items])
        for name in ("weights", "means", "variances"):
            np.testing.assert_array_equal(state[name][language], alone[name])
    assert all(np.isfinite(array).all() for name, array in state.items() if name != "ubms")


@pytest.mark.parametrize("collapse", [False, True])
def test_tokens_are_the_likeliest_components(state, collapse):
    frames, expected = draw(random_mixture(5, 3), 200, 99), []
    for stream in range(3):
        densities = norm.logpdf(frames[:, None], state["means"][stream], np.sqrt(state["variances"][stream]))
        best = (densities.sum(axis=2) + np.log(state["weights"][stream])).argmax(axis=1).tolist()
        expected += [[stream, one] for one in ([key for key, _ in groupby(best)] if collapse else best)]
    tokens = GmmTokens(**SETTINGS, collapse=collapse).apply(state, frames)
    assert tokens.dtype == np.int64 and tokens.tolist() == expected


def test_languages():
    stage = GmmTokens(languages=["es", "de"])
    assert REGISTRY["tokens"]["gmm"] is GmmTokens and stage.components == 64
    assert (stage.class_column, stage.chosen_classes, GmmTokens().chosen_classes) == ("language", ("de", "es"), ())
    with pytest.raises(InputError, match="names 2 languages, de, es, and its list has 1"):
        stage.check_training(100, 1)
    items = [draw(random_mixture(2, 3), count) for count in (1000, 50)]
    with pytest.raises(InputError, match="language es: A mixture of 64 components needs"):
        trained(stage, [(items, np.arange(2))])
