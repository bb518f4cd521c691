"""ε-SVR at six ε on GLDS vectors of speech, beside scikit-learn's SVR on a shared Gram matrix.

Both sides are given the background's Gram matrix, and the peer also the tests' products with the background. Nothing
else is carried from one ε to the next.
"""

import time
from functools import cache, partial

import numpy as np
import polars as pl
import sklearn
from common import best_of
from sklearn.svm import SVR

from evalframe.formats.audio import Recording, read
from evalframe.formats.lists import read_manifest
from evalframe.frontend.mfcc import Mfcc
from evalframe.models.background import Background
from evalframe.models.svm import EpsilonSvr
from evalframe.models.working_set import Problem, solve
from evalframe.stage import Batch, Targets
from evalframe.vectors.glds import Glds
from goals import note, report

EPSILONS = (0.01, 0.05, 0.1, 0.2, 0.4, 0.8)
MODELS, UTTERANCES, TESTS, DIMENSION = 16, 5, 64, 9880


def vectors_of(folder):
    """(background, models, tests) from the background's recordings, then from their halves and the cohort's."""
    paths = dict(read_manifest(folder / "manifest.tsv").select("utt", "path").iter_rows())
    background, cohort, enroll, trials = (
        pl.read_csv(folder / f"{name}.tsv", separator="\t", infer_schema=False)
        for name in ("background", "cohort", "enroll", "trials")
    )
    enrolled = enroll.filter(pl.len().over("model") >= UTTERANCES).group_by("model", maintain_order=True)
    enrolled = enrolled.head(UTTERANCES)["utt"][: MODELS * UTTERANCES]
    tested = trials["test"].unique().sort().sample(TESTS, seed=0)
    front_end, glds = Mfcc(), Glds(orders="top")

    @cache
    def frames(utterance):
        return front_end.frames(read(Recording(str(folder / paths[utterance])), 8000))

    halves = [half for one in (*background["utt"], *cohort["utt"]) for half in np.array_split(frames(one), 2)]
    for negatives in (list(map(frames, background["utt"])), halves):
        state, _ = glds.update({}, glds.accumulate({}, Batch(negatives)))
        vectors = [
            np.array([glds.extract(state, one) for one in some], np.float32)
            for some in (negatives, map(frames, enrolled), map(frames, tested))
        ]
        yield vectors[0], vectors[1].reshape(-1, UTTERANCES, DIMENSION), vectors[2]


def peer_scores(epsilon, kernel, background, models, tests, test_products):
    """The scores, and the seconds that `fit` took. One kernel buffer serves all models."""
    own, scores, seconds = models.shape[1], [], 0.0
    labels = np.repeat([1.0, -1.0], [own, len(background)])
    products = (np.concatenate(models) @ background.T).reshape(len(models), own, -1)
    for model, model_products in zip(models, products, strict=True):
        start = time.perf_counter()
        kernel[:own, own:], kernel[own:, :own], kernel[:own, :own] = model_products, model_products.T, model @ model.T
        fitted = SVR(kernel="precomputed", C=10, epsilon=epsilon).fit(kernel, labels)
        seconds += time.perf_counter() - start
        scores.append(fitted.predict(np.hstack([tests @ model.T, test_products])))
    return np.array(scores), seconds


def own_scores(svm, shared, models, tests):
    counts = np.full(len(models), models.shape[1])
    targets = Targets([""] * len(models), np.concatenate(models), counts, np.empty((0, 2), np.int64))
    return svm.score(svm.enroll(targets, shared)[0], tests, shared)


def own_solve(svm, shared, models, products):
    every = np.ones(len(shared), bool)
    problems = [Problem("", model, rows, every) for model, rows in zip(models, products, strict=True)]
    solve(svm, problems, shared)
    return np.mean([len(problem.support) for problem in problems])


def compare(background, models, tests):
    own, gram = models.shape[1], background @ background.T
    shared = Background(lambda: background, lambda: gram)
    products = np.split(shared.products_with(np.concatenate(models)), len(models))
    doubles = [vectors.astype(np.float64) for vectors in (background, models, tests)]
    peer_data = np.pad(gram.astype(np.float64), (own, 0)), *doubles, doubles[2] @ doubles[0].T
    totals = np.zeros(4)
    for epsilon in EPSILONS:
        svm, fits = EpsilonSvr(C=10, epsilon=epsilon), []

        def peer(epsilon=epsilon, fits=fits):
            scores, seconds = peer_scores(epsilon, *peer_data)
            fits.append(seconds)
            return scores

        (peer_whole, own_whole, solving), (expected, scores, support) = best_of(
            1,
            peer,
            partial(own_scores, svm, shared, models, tests),
            partial(own_solve, svm, shared, models, products),
        )
        times = np.array([min(fits), solving, peer_whole, own_whole]) / len(models)
        totals += times
        difference = np.abs(scores - expected).max()
        note(f"ε = {epsilon}: {support:,.0f} support vectors; scores differ by {difference:.1e}")
    work = f"ε-SVR at six ε, a model of {own} against {len(background):,} vectors"
    report(f"{work}: the solver", "scikit-learn on a Gram matrix", *totals[:2], 5)
    report(f"{work}: with scores", "The same", *totals[2:])


def main(speech):
    tiny = np.eye(4, dtype=np.float32)  # loads the solver
    own_scores(EpsilonSvr(), Background(lambda: tiny[1:], lambda: np.eye(3, dtype=np.float32)), tiny[None, :1], tiny)
    with sklearn.config_context(assume_finite=True):
        for (background, models, tests), own in zip(vectors_of(speech), (UTTERANCES, 1), strict=True):
            compare(background, models[:, :own], tests)
