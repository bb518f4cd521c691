"""353 SVMs against 3,841 GLDS vectors of 9,880 dimensions, and their 22,131 scores, beside LIBSVM and scikit-learn.

The manifest needs 2,882 recordings with speakers. Each half of a recording gives one vector.
"""

import time
from itertools import count

import numpy as np
import peers
import sklearn
from common import best_of, write_archive, write_list
from libsvm import svmutil
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import evalframe
from evalframe.formats.audio import Recording, read
from evalframe.formats.lists import read_manifest
from evalframe.frontend.mfcc import Mfcc
from evalframe.models.background import Background
from evalframe.models.svm import Svc
from evalframe.models.working_set import Problem, solve
from evalframe.stage import Batch
from evalframe.vectors.glds import Glds
from goals import note, report

BACKGROUND, MODELS, TESTS, TRIALS = 3841, 353, 1570, 22_131
LINEAR_MODELS_TIMED = 2
LABELS = np.r_[1.0, -np.ones(BACKGROUND)]


def make_vectors(manifest):
    paths = read_manifest(manifest).sort("speaker", "utt", descending=True)["path"][
        : (BACKGROUND + MODELS + TESTS) // 2
    ]
    front_end, glds = Mfcc(), Glds(orders="top")
    recordings = (front_end.frames(read(Recording(str(manifest.parent / path)), 8000)) for path in paths)
    halves = [half for frames in recordings for half in np.array_split(frames, 2)]
    state, _ = glds.update({}, glds.accumulate({}, Batch(halves[:BACKGROUND])))
    vectors = np.array([glds.extract(state, frames) for frames in halves], np.float32)
    rest = np.random.default_rng(0).permutation(vectors[BACKGROUND:])
    return vectors[:BACKGROUND], rest[:MODELS], rest[MODELS:]


def linear_kernel_seconds(background, models):
    """Training alone for all models, scaled up from a few, without converting the vectors or scoring."""
    seconds = 0
    for model in models[:LINEAR_MODELS_TIMED]:
        problem = svmutil.svm_problem(LABELS, csr_matrix(np.vstack([model, background]).astype(np.float64)))
        start = time.perf_counter()
        svmutil.svm_train(problem, "-q -t 0 -c 10")
        seconds += time.perf_counter() - start
    return seconds * MODELS / LINEAR_MODELS_TIMED


def solver_alone(background, models):
    gram, products = background @ background.T, models @ background.T
    shared, kernel = Background(lambda: background, lambda: gram), np.pad(gram.astype(np.float64), (1, 0))

    def peer():
        with sklearn.config_context(assume_finite=True):
            for model, model_products in zip(models, products, strict=True):
                peers.fit_target(kernel, model_products, model @ model)

    def own():
        every = np.ones(BACKGROUND, bool)
        solve(
            Svc(C=10),
            [Problem("", one[None], row[None], every) for one, row in zip(models, products, strict=True)],
            shared,
        )

    report("Their solver alone, one core", "The same, `assume_finite`", *best_of(3, peer, own)[0])


def write_experiment(folder, background, models, tests, listed):
    for prefix, vectors in (("b", background), ("m", models), ("t", tests)):
        write_archive(folder / f"{prefix}.ark", [f"{prefix}{row:04}" for row in range(len(vectors))], vectors)
    write_list(folder / "background.tsv", "utt", (f"b{row:04}" for row in range(BACKGROUND)))
    # The labels are arbitrary: they only make evalframe compute its figures too.
    rows = (f"m{model:04} t{test:04} {int(test % 14 == 0)}" for model, test in np.argwhere(listed))
    write_list(folder / "trials.tsv", "model test label", rows)
    (folder / "svc.toml").write_text(
        'protocol = { trials = "trials.tsv", background = "background.tsv" }\n'
        '[systems.svm]\nvectors = { kind = "file", path = "*.ark" }\nmodel = { kind = "svc", C = 10 }\n'
    )


def compare(cores, folder, outs, data):
    with threadpool_limits(cores):
        times, (expected, run) = best_of(
            3,
            lambda: peers.svm_scores(**data),
            lambda: evalframe.run(folder / "svc.toml", out=next(outs), workers=cores, report=False, progress=False),
        )
    work = f"{MODELS} SVCs and their scores, {'one core' if cores == 1 else 'two cores'}"
    report(work, "scikit-learn on a Gram matrix", *times, 2)
    note(f"largest score difference {np.abs(run.scores('svm').values - expected).max():.1e}")
    return times[1]


def main(speech, folder):
    background, models, tests = make_vectors(speech / "manifest.tsv")
    listed = np.random.default_rng(1).permutation(MODELS * TESTS).reshape(MODELS, TESTS) < TRIALS
    data = {"background": background, "models": models, "tests": tests, "listed": listed}
    write_experiment(folder, **data)
    outs = (folder / f"run{number}" for number in count())
    _, seconds = (compare(cores, folder, outs, data) for cores in (2, 1))
    with threadpool_limits(1):
        solver_alone(background, models)
        linear = linear_kernel_seconds(background, models)
    report(f"{MODELS} SVCs and their scores, one core", "LIBSVM's linear kernel", linear, seconds, 100)
