"""The peers and limits of the cases: plain scripts that check nothing and store nothing.

python benchmarks/suite/yardsticks.py '["function", argument, ...]'

Each runs in its case's folder, calls `loaded()` after its imports, and returns an EER if ours should be the same.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))
started = time.perf_counter()


def loaded():
    global started
    started = time.perf_counter()


def load_figures():
    from dict_join import sklearn_figures

    loaded()
    return lambda scores, labels: sklearn_figures(np.asarray(scores), np.asarray(labels))[0]


def rows(path, opener=open):
    with opener(path, "rt") as file:
        yield from map(str.split, file)


# Score files


def joined(systems=1, form="kaldi"):
    """The key's pairs and labels, and each system's scores in its order."""
    import gzip

    opener = gzip.open if form == "gzip" else open
    (model, test, label), (scored_model, scored_test, score) = {
        "voxsrc": ((1, 2, 0), (1, 2, 0)),
        "sre08": ((0, 1, 3), (4, 5, 8)),
    }.get(form, ((0, 1, 2), (0, 1, 2)))
    key = {(row[model], row[test]): row[label] in ("target", "1") for row in rows("key", opener)}
    scores = []
    for at in range(systems):
        own = {(row[scored_model], row[scored_test]): float(row[score]) for row in rows(f"s{at}", opener)}
        scores.append([own[pair] for pair in key])
    return list(key), np.array(list(key.values())), np.array(scores)


def dict_join(form="kaldi"):
    eer = load_figures()
    if form == "kaldi":
        from dict_join import read

        return eer(*read("s0", "key"))
    _, labels, (scores,) = joined(1, form)
    return eer(scores, labels)


def pandas_merge(form):
    import pandas as pd
    import polars as pl

    eer = load_figures()
    if form == "csv":
        table = pd.read_csv("key").merge(pd.read_csv("s0"), on=["model", "test"])
    else:
        table = pl.read_parquet("key").join(pl.read_parquet("s0"), on=["model", "test"])
    return eer(table["score"], table["label"] == "target")


def bosaris():
    import h5py

    eer = load_figures()
    with h5py.File("key") as key, h5py.File("s0") as scores:
        return eer(scores["scores"][:].ravel(), key["trial_mask"][:].ravel() > 0)


def conditions():
    eer = load_figures()
    pairs, labels, (scores,) = joined()
    site = {utt: own for utt, _, own in rows("meta.tsv")}
    sites = np.array([int(site[test]) for _, test in pairs])
    for chosen in (sites == one for one in range(50)):
        eer(scores[chosen], labels[chosen])
    return eer(scores, labels)


def bootstrap(draws):
    from confidence_intervals import evaluate_with_conf_int

    eer = load_figures()
    pairs, labels, (scores,) = joined()
    speakers = np.array([int(model) % 40 for model, _ in pairs])
    return evaluate_with_conf_int(scores, lambda truth, own: eer(own, truth), labels, speakers, draws)[0]


def write_scores(pairs, scores):
    with open(os.devnull, "w") as file:  # noqa: PTH123
        file.writelines(
            f"{model} {test} {score}\n" for (model, test), score in zip(pairs, scores.tolist(), strict=True)
        )


def fusion(systems, folds):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    eer = load_figures()
    pairs, labels, scores = joined(systems)
    fused = scores.sum(axis=0)
    if folds:
        regression = LogisticRegression(alpha=0, class_weight="balanced")
        fused = cross_val_predict(regression, scores.T, labels, cv=folds, method="decision_function")
    write_scores(pairs, fused)
    for own in (*scores, fused):
        eer(own, labels)


def hard_trials(systems, by_svm):
    from sklearn.metrics import roc_curve
    from sklearn.svm import LinearSVC

    loaded()
    _, labels, scores = joined(systems)
    wrong = []
    for own in scores:
        alarm, hit, thresholds = roc_curve(labels, own)
        wrong.append((own >= thresholds[np.abs(1 - hit - alarm).argmin()]) != labels)
    [(one & other).sum() for one in wrong for other in wrong]
    if by_svm:
        LinearSVC(loss="hinge", class_weight="balanced").fit(scores.T, labels).predict(scores.T)


def plots(systems):
    """A DET plot, the scores' histograms and a curve of costs, as PNG files."""
    from matplotlib.figure import Figure
    from scipy.special import ndtri
    from sklearn.metrics import roc_curve

    loaded()
    _, labels, scores = joined(systems)
    det, histograms, costs = figures = [Figure() for _ in range(3)]
    for own, axes in zip(scores, histograms.subplots(systems, squeeze=False).ravel(), strict=True):
        alarm, hit, thresholds = roc_curve(labels, own)
        det.gca().plot(ndtri(alarm), ndtri(1 - hit))
        costs.gca().plot(thresholds[1:], (1 - hit + 99 * alarm)[1:])
        for side in (labels, ~labels):
            axes.stairs(*np.histogram(own[side], 100, density=True))
    for figure in figures:
        figure.savefig(os.devnull, format="png", dpi=150)


def rewritten_list():
    loaded()
    pairs = [row[:2] for row in rows("trials")]
    write_scores(pairs, np.random.default_rng(0).random(len(pairs), np.float32))


def languages(work):
    import language_peers

    if work != "prlm":
        import pandas  # noqa: F401
        import sklearn.svm  # noqa: F401

    loaded()
    language_peers.figure(work, Path())


def gaussian_back_end():
    from language_peers import languages_in
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    eer = load_figures()
    training, key = (np.array(list(languages_in(Path(name)).values())) for name in ("train.txt", "key.txt"))
    vectors, tests = np.split(np.load("vectors.npy"), [len(training)])
    model = LinearDiscriminantAnalysis(solver="lsqr").fit(vectors, training)
    eer(model.predict_log_proba(tests).ravel(), (key[:, None] == model.classes_).ravel())


def phone_svm():
    from language_peers import languages_in
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.svm import LinearSVC

    loaded()
    training = list(languages_in(Path("train.txt")).values())
    strings = [line.split(maxsplit=1)[1] for line in Path("text").read_text().splitlines()]
    counter = TfidfVectorizer(ngram_range=(1, 3), max_features=30_000)
    svm = LinearSVC().fit(counter.fit_transform(strings[: len(training)]), training)
    svm.decision_function(counter.transform(strings[len(training) :]))


# Vectors


def read_vectors(form="npy"):
    path = Path(f"vectors.{form}")
    if form == "npy":
        return Path("vectors.ids").read_text().split(), np.load(path)
    if form == "zarr":
        import zarr

        return zarr.open(path)["utt"][:].tolist(), zarr.open(path)["vectors"][:]
    if form == "h5":
        import h5py

        vectors = {utt: array[:] for utt, array in h5py.File(path).items()}
    else:
        vectors = dict(np.load(path)) if form == "npz" else {one.stem: np.load(one) for one in path.iterdir()}
    return list(vectors), np.array(list(vectors.values()))


def listed(ids):
    """The rows of the trials' two sides, and their labels."""
    row = {utt: at for at, utt in enumerate(ids)}
    trials = np.array([(row[model], row[test], label == "target") for model, test, label in rows("trials")])
    return trials[:, 0], trials[:, 1], trials[:, 2] > 0


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def products(vectors, models, tests):
    parts = (slice(at, at + 4096) for at in range(0, len(models), 4096))
    return np.concatenate([np.einsum("ij,ij->i", vectors[models[part]], vectors[tests[part]]) for part in parts])


def cosine(form):
    __import__({"h5": "h5py", "zarr": "zarr"}.get(form, "zipfile"))
    eer = load_figures()
    ids, vectors = read_vectors(form)
    models, tests, labels = listed(ids)
    return eer(products(unit(vectors), models, tests), labels)


def kaldi(vectors, with_plda=False):
    normalized = f"'ark:ivector-normalize-length {vectors} ark:- |'"
    scoring = f"ivector-compute-dot-products \"cut -d' ' -f1,2 trials |\" {normalized} {normalized} -"
    if with_plda:
        speakers = "awk '{s[\\$2]=s[\\$2] \\\" \\\" \\$1} END {for (k in s) print k s[k]}' utt2spk |"
        scoring = (
            f'ivector-compute-plda "ark:{speakers}" {vectors} - | '
            f"ivector-plda-scoring --normalize-length=true - {vectors} {vectors} \"cut -d' ' -f1,2 trials |\" -"
        )
    recipe = f"set -o pipefail; {scoring} | paste - trials | awk '{{print $3, $6}}' | compute-eer -"
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return float(subprocess.run(["bash", "-c", recipe], check=True, capture_output=True, env=environment).stdout) / 100


def transformed(kind):
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.preprocessing import MinMaxScaler, Normalizer, QuantileTransformer, StandardScaler

    eer = load_figures()
    ids, vectors = read_vectors()
    speakers = np.array([int(speaker) for _, speaker in rows("utt2spk")])
    background, others = np.split(vectors, [len(speakers)])
    if kind in ("wccn", "nap"):
        means = np.add.reduceat(background, np.arange(0, len(speakers), 10)) / 10
        within = PCA(40 if kind == "nap" else None, whiten=kind == "wccn").fit(background - means[speakers])
        others = (
            others - others @ within.components_.T @ within.components_ if kind == "nap" else within.transform(others)
        )
    else:
        fitted = {
            "center": StandardScaler(with_std=False),
            "length": Normalizer(),
            "whiten": PCA(whiten=True),
            "lda": LinearDiscriminantAnalysis(solver="eigen", n_components=40),
            "rank": QuantileTransformer(),
            "minmax": MinMaxScaler((-1, 1)),
        }[kind].fit(background, speakers)
        others = fitted.transform(others)
    models, tests, labels = listed(ids[len(speakers) :])
    figure = eer(products(unit(others), models, tests), labels)
    return figure if kind in ("center", "length", "minmax") else None


def normalized(kind):
    """As WeSpeaker, but with the trials in arrays and a partial sort."""
    eer = load_figures()
    ids, vectors = read_vectors()
    size = len(list(rows("cohort")))
    cohort, vectors = np.split(unit(vectors), [size])
    models, tests, labels = listed(ids[size:])
    scores, against = products(vectors, models, tests), vectors @ cohort.T
    if kind == "as":
        against = np.partition(against, -300)[:, -300:]
    mean, deviation = against.mean(axis=1), against.std(axis=1)
    z, t = ((scores - mean[side]) / deviation[side] for side in (models, tests))
    if kind == "zt":
        among = cohort @ cohort.T
        against = (against - among.mean(axis=1)) / among.std(axis=1)
        eer((z - against.mean(axis=1)[tests]) / against.std(axis=1)[tests], labels)
        return None
    return eer({"z": z, "t": t}.get(kind, z + t), labels)


def svms(kind, kernel="linear", costs=(10,)):
    """One float64 kernel matrix for all models, of which each fills the first row."""
    from sklearn import config_context, svm
    from sklearn.metrics.pairwise import pairwise_kernels

    eer = load_figures()
    ids, vectors = read_vectors()
    size = len(list(rows("utt2spk")))
    models, tests, labels = listed(ids)
    models, tests = (vectors[np.unique(side)].astype(np.float64) for side in (models, tests))
    background = vectors[:size].astype(np.float64)

    def kernels(one, other):
        return pairwise_kernels(one, other, kernel, filter_params=True, gamma=1)

    gram, of_tests = (
        np.pad(kernels(background, background), (1, 0)),
        np.pad(kernels(tests, background), ((0, 0), (1, 0))),
    )
    own = list(
        zip(kernels(models, background), kernels(models, models).diagonal(), kernels(models, tests), strict=True)
    )
    for cost in costs:
        estimator = {
            "svc": svm.SVC(C=cost),
            "nu-svc": svm.NuSVC(nu=1 / size),
            "epsilon-svr": svm.SVR(C=cost),
            "nu-svr": svm.NuSVR(C=cost),
        }[kind].set_params(kernel="precomputed")
        scores = []
        with config_context(assume_finite=True):
            for gram[0, 1:], gram[0, 0], of_tests[:, 0] in own:
                gram[1:, 0] = gram[0, 1:]
                fitted = estimator.fit(gram, np.r_[1.0, -np.ones(size)])
                scores.append(getattr(fitted, "decision_function", fitted.predict)(of_tests))
        figure = eer(np.concatenate(scores), labels)
    return figure if kind in ("svc", "epsilon-svr") and len(costs) == 1 else None


def one_class():
    from sklearn.svm import OneClassSVM

    eer = load_figures()
    ids, vectors = read_vectors()
    models, tests, labels = listed(ids)
    fitted = (OneClassSVM(kernel="linear").fit(vectors[[row]]) for row in np.unique(models))
    return eer(np.concatenate([one.decision_function(vectors[np.unique(tests)]) for one in fitted]), labels)


def bare_product():
    from goals.matrix import bare_product

    side = len(list(rows("tests.tsv"))) - 1
    vectors = np.ones((side, 256), np.float32)
    loaded()
    bare_product(vectors, vectors, 1024)


# Audio


def recordings(dtype="float32"):
    import soundfile

    for _, _, path, *cut in list(rows("manifest.tsv"))[1:]:
        start, stop = (round(8000 * float(one)) for one in cut) if cut else (0, None)
        yield soundfile.read(path, start=start, stop=stop, dtype=dtype)[0]


def decoder():
    import soundfile  # noqa: F401

    loaded()
    for _ in recordings():
        pass


def headers():
    import soundfile

    loaded()
    for path in Path("corpus").rglob("*.*"):
        soundfile.info(path)


def glds(front_end):
    import peers
    import python_speech_features  # noqa: F401
    import scipy.signal  # noqa: F401
    import sklearn.preprocessing  # noqa: F401

    loaded()
    for samples in recordings():
        # Pieces keep a long utterance's expansion in memory. A voice detector would keep about 80% of the frames.
        for piece in np.array_split(samples, 1 + len(samples) // 800_000):
            peers.glds_vector(piece, len(piece) // 100, np.float32, getattr(peers, front_end))


def supervectors(components):
    import peers
    import python_speech_features  # noqa: F401
    import scipy.signal  # noqa: F401
    from sklearn.mixture import GaussianMixture

    loaded()
    frames = [peers.mfcc_frames(samples)[: len(samples) // 100].astype(np.float32) for samples in recordings()]
    ubm = GaussianMixture(components, covariance_type="diag", max_iter=10, tol=0, init_params="random_from_data")
    ubm.set_params(reg_covar=1e-2, random_state=0)  # in float32, a variance can otherwise come out negative
    ubm.fit(np.concatenate(frames[::2]))
    for own in frames:
        ubm.predict_proba(own).T @ own


def operations(per_frame):
    """Decoding, and a float32 product on both cores with this many multiplications for each frame."""
    import soundfile  # noqa: F401

    matrix = np.ones((1024, 1024), np.float32)
    loaded()
    for _ in range(1 + int(per_frame * sum(len(samples) // 80 for samples in recordings()) / 1024**3)):
        matrix @ matrix


def network():
    import onnxruntime
    import python_speech_features as psf

    loaded()
    session = onnxruntime.InferenceSession("network.onnx")
    for samples in recordings():
        frames = psf.logfbank(samples, nfilt=80).astype(np.float32)
        session.run(None, {"feats": (frames - frames.mean(axis=0))[None]})


def recognizer():
    from pocketsphinx import Decoder, get_model_path

    loaded()
    phones = Decoder(
        lm=None, allphone=get_model_path("en-us/en-us-phone.lm.bin"), beam=1e-20, pbeam=1e-20, lw=2, loglevel="FATAL"
    )
    for samples in recordings("int16"):
        phones.start_utt()
        phones.process_raw(samples.tobytes(), full_utt=True)
        phones.end_utt()


if __name__ == "__main__":
    function, *arguments = json.loads(sys.argv[1])
    figure = globals()[function](*arguments)
    print(json.dumps([time.perf_counter() - started, figure]))
