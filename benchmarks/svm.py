"""353 SVMs against 3,841 GLDS vectors of 9,880 dimensions, and their 22,131 scores, beside LIBSVM and scikit-learn.

python benchmarks/svm.py MANIFEST

The manifest needs 2,882 recordings with speakers. Each half of a recording gives one vector.
"""

import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import peers
import sklearn
from common import best_of, compare_commands, report, write_archive, write_list
from libsvm import svmutil
from scipy.sparse import csr_matrix
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import evalframe
from evalframe.formats.audio import Recording, read
from evalframe.formats.lists import read_manifest
from evalframe.frontend.mfcc import Mfcc
from evalframe.models.background import Background
from evalframe.models.svm import EpsilonSvr, Svc
from evalframe.models.working_set import Problem, solve
from evalframe.stage import Batch
from evalframe.vectors.glds import Glds

BACKGROUND, MODELS, TESTS, TRIALS = 3841, 353, 1570, 22_131
LINEAR_MODELS_TIMED = 4
LABELS = np.r_[1.0, -np.ones(BACKGROUND)]
KINDS = {"svc": Svc(C=10), "epsilon-svr": EpsilonSvr(C=10, epsilon=0.1)}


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
    official = dense = 0
    for model in models[:LINEAR_MODELS_TIMED]:
        vectors = np.vstack([model, background]).astype(np.float64)
        problem = svmutil.svm_problem(LABELS, csr_matrix(vectors))
        start = time.perf_counter()
        svmutil.svm_train(problem, "-q -t 0 -c 10")
        middle = time.perf_counter()
        SVC(kernel="linear", C=10).fit(vectors, LABELS)
        official, dense = official + middle - start, dense + time.perf_counter() - middle
    return official * MODELS / LINEAR_MODELS_TIMED, dense * MODELS / LINEAR_MODELS_TIMED


def solver_alone(kind, background, models):
    gram, products = background @ background.T, models @ background.T
    shared, kernel = Background(lambda: background, lambda: gram), np.pad(gram.astype(np.float64), (1, 0))

    def peer():
        with sklearn.config_context(assume_finite=True):
            for model, model_products in zip(models, products, strict=True):
                peers.fit_target(kind, kernel, model_products, model @ model)

    def own():
        every = np.ones(BACKGROUND, bool)
        solve(
            KINDS[kind],
            [Problem("", one[None], row[None], every) for one, row in zip(models, products, strict=True)],
            shared,
        )

    report(f"{kind}, solver alone against assume_finite=True", *best_of(3, peer, own)[0])


def write_experiment(folder, background, models, tests, listed):
    for prefix, vectors in (("b", background), ("m", models), ("t", tests)):
        write_archive(folder / f"{prefix}.ark", [f"{prefix}{row:04}" for row in range(len(vectors))], vectors)
    write_list(folder / "background.tsv", "utt", (f"b{row:04}" for row in range(BACKGROUND)))
    # The labels are arbitrary: they only make evalframe compute its figures too.
    rows = (f"m{model:04} t{test:04} {int(test % 14 == 0)}" for model, test in np.argwhere(listed))
    write_list(folder / "trials.tsv", "model test label", rows)
    for kind in KINDS:
        (folder / f"{kind}.toml").write_text(
            'protocol = { trials = "trials.tsv", background = "background.tsv" }\n'
            f'[systems.svm]\nvectors = {{ kind = "file", path = "*.ark" }}\nmodel = {{ kind = "{kind}", C = 10 }}\n'
        )


def compare(kind, cores, folder, outs, data):
    experiment = folder / f"{kind}.toml"
    with threadpool_limits(cores):
        times, (expected, run) = best_of(
            3,
            lambda: peers.svm_scores(kind, **data),
            lambda: evalframe.run(experiment, out=next(outs), workers=cores, report=False, progress=False),
        )
    difference = np.abs(run.scores("svm").values - expected).max()
    print(f"{kind} on {cores} core(s); largest score difference {difference:.1e}")
    report("  scikit-learn from memory, evalframe.run from archives", *times, "2x")
    compare_commands("  as whole commands", 3, cores, [kind, folder / "peer.npz"], experiment, outs)
    return times[1]


def main(manifest, folder):
    background, models, tests = make_vectors(manifest)
    listed = np.random.default_rng(1).permutation(MODELS * TESTS).reshape(MODELS, TESTS) < TRIALS
    data = {"background": background, "models": models, "tests": tests, "listed": listed}
    write_experiment(folder, **data)
    np.savez(folder / "peer.npz", **data)
    outs = (folder / f"run{number}" for number in count())
    seconds = {(kind, cores): compare(kind, cores, folder, outs, data) for kind in KINDS for cores in (1, 2)}
    with threadpool_limits(1):
        official, dense = linear_kernel_seconds(background, models)
        report("svc, LIBSVM's linear kernel", official, seconds["svc", 1], "100x")
        report("svc, scikit-learn's dense build of it", dense, seconds["svc", 1])
        for kind in KINDS:
            solver_alone(kind, background, models)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
