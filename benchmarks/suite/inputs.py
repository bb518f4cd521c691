"""Simulated inputs. Each maker fills a folder once for a size and a shape."""

import gzip
import os
import shutil
import subprocess
from functools import wraps

import numpy as np
import polars as pl
import soundfile
import soxr
from common import evalframe_command, markov_chains, markov_strings, write_archive, write_list
from goals.hard_svm import simulated_scores
from goals.score_files import pairs

from evalframe.api.simulation import RATE, simulate_corpus

SYSTEMS, RECORDINGS, SPEAKERS = 4, 24, 12
AUDIO_FORMATS = {"wav": {}, "flac": {}, "mp3": {}, "opus": {"format": "OGG", "subtype": "OPUS"}}
AUDIO_FORMATS["sph"] = {"format": "NIST", "subtype": "ULAW"}


def maker(fill):
    """maker(**shape) is a function from a root folder and a count to the filled folder."""

    @wraps(fill)
    def shaped(**shape):
        def folder_of(root, count):
            folder = root / "-".join([fill.__name__, str(count), *(f"{key}={one}" for key, one in shape.items())])
            if not (folder / "ready").exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
                fill(folder, count, np.random.default_rng(0), **shape)
                (folder / "ready").touch()
            return folder

        return folder_of

    return shaped


def write_plain(table, path):
    table.write_csv(path, separator=" ", include_header=False)


def labels(is_target):
    return pl.Series(["nontarget", "target"]).gather(is_target.ravel().astype(np.uint8))


@maker
def score_files(folder, trials, random, shape="dense", share=0.01, decimals=5, prefix="", form="kaldi", systems=1):
    """`key`, and scores `s0`, `s1`, ... in orders of their own. `meta.tsv` has a speaker and a site for each id."""
    scores, is_target = simulated_scores(trials, share, systems)
    if shape == "speakers":  # as VoxCeleb1-O's, with its 40 speakers
        at = np.arange(trials)
        models = at // 8
        others = (models + np.where(is_target, 0, 1 + at % 39)) % 40
        sides = [
            pl.Series(one).cast(str)
            for one in (models, 40 * (at % 8 + 8 * random.integers(trials // 320, size=trials)) + others)
        ]
    else:
        sides = pairs(shape, trials)(np.arange(trials))
    key = pl.DataFrame({"model": prefix + sides[0], "test": prefix + sides[1], "label": labels(is_target)})
    ids = pl.concat([key["model"], key["test"]]).unique().sort()
    numbers = ids.cast(int).to_numpy() if shape == "speakers" else np.arange(len(ids))
    pl.DataFrame({"utt": ids, "speaker": numbers % 40, "site": numbers % 50}).write_csv(
        folder / "meta.tsv", separator="\t"
    )
    tables = {"key": key}
    for at, own in enumerate(scores):
        standard = pl.Series(own / own.std(), dtype=pl.Float64).round(decimals)
        tables[f"s{at}"] = key.drop("label").with_columns(score=standard)[random.permutation(trials)]
    for name, table in tables.items():
        TRIAL_WRITERS[form](table, folder / name)


def write_gzipped(table, path):
    path.write_bytes(gzip.compress(table.write_csv(separator=" ", include_header=False).encode(), 1))


def write_sre08(table, path):
    model, test, side = pl.col("model"), pl.col("test"), pl.lit("a").alias("side")
    if "label" in table:
        return write_plain(table.select(model, test, side, "label", **{f"cc{n}": pl.lit("Y") for n in range(8)}), path)
    conditions = [pl.lit(word).alias(word) for word in ("short2", "n", "short3", "f")]
    write_plain(table.select(*conditions, model, test, side, pl.lit("t").alias("decision"), "score"), path)


def write_bosaris(table, path):
    import h5py

    (models, rows), (tests, columns) = (
        np.unique(table[side].to_numpy().astype("S"), return_inverse=True) for side in ("model", "test")
    )
    values = table["score"] if "score" in table else 2 * (table["label"] == "target").cast(pl.Int8) - 1
    matrix = np.zeros((len(models), len(tests)), values.to_numpy().dtype)
    matrix[rows, columns] = values
    with h5py.File(path, "w") as file:
        file["modelset"], file["segset"], file["scores" if "score" in table else "trial_mask"] = models, tests, matrix
        if "score" in table:
            file["score_mask"] = np.ones(matrix.shape, np.int8)


TRIAL_WRITERS = {
    "kaldi": write_plain,
    "voxsrc": lambda table, path: write_plain(
        table[:, [2, 0, 1]].with_columns(pl.col("^label$").eq("target").cast(int)), path
    ),
    "gzip": write_gzipped,
    "csv": pl.DataFrame.write_csv,
    "parquet": pl.DataFrame.write_parquet,
    "sre08": write_sre08,
    "bosaris": write_bosaris,
}


def language_lists(folder, random, languages, training, tests):
    spoken = random.permutation(training + tests) % languages
    ids = [f"u{number:07}" for number in range(len(spoken))]
    rows = [f"{utt} l{language:03}" for utt, language in zip(ids, spoken, strict=True)]
    write_list(folder / "train.txt", "utt language", rows[:training])
    write_list(folder / "key.txt", "utt language", rows[training:])
    return ids, spoken


@maker
def language_table(folder, tests, random, languages):
    ids, spoken = language_lists(folder, random, languages, 0, tests)
    scores = 3 * (random.normal(size=(tests, languages)) + 3 * np.eye(languages)[spoken])
    table = pl.DataFrame(scores, [f"l{language:03}" for language in range(languages)])
    table.insert_column(0, pl.Series("segmentid", ids))
    table.write_csv(folder / "scores.tsv", separator="\t", float_precision=5)


@maker
def language_vectors(folder, utterances, random, dimension, languages=7):
    ids, spoken = language_lists(
        folder, random, languages, min(utterances // 2, 3534), utterances - min(utterances // 2, 3534)
    )
    factors = random.standard_normal((len(ids), 200), np.float32) + 2 * np.eye(200, dtype=np.float32)[spoken]
    vectors = factors @ random.standard_normal((200, dimension), np.float32) / 14
    np.save(folder / "vectors.npy", (vectors + 4 * random.standard_normal(vectors.shape, np.float32)) / 100)
    (folder / "vectors.ids").write_text("\n".join(ids))


@maker
def phone_strings(folder, utterances, random, length):
    ids, spoken = language_lists(folder, random, 7, utterances // 2, utterances // 2)
    strings = markov_strings(random, markov_chains(random, 7, 40, 0.1), spoken, length)
    lines = (f"{utt} {' '.join(f'p{phone}' for phone in own)}" for utt, own in zip(ids, strings.tolist(), strict=True))
    (folder / "text").write_text("\n".join(lines))


@maker
def embeddings(folder, count, random, form="npy", dimension=192, background=0, cohort=0, models=0):
    """Speakers of ten utterances. A background of True is half of them. Each test has four trials, a quarter of them
    targets; with `models`, `count` is the number of models instead, and each meets that many tests."""
    tests = models or count
    background = count // 2 if background is True else background
    trained = background + cohort
    total = trained + tests + count * bool(models)
    speakers = np.r_[np.arange(trained) // 10, trained + np.arange(total - trained) % max(tests // 10, 8)]
    spread = np.linspace(1.6, 0.4, dimension, dtype=np.float32)
    vectors = random.standard_normal((speakers.max() + 1, dimension), np.float32)[speakers]
    vectors += (dimension / 20) ** 0.25 * spread * random.standard_normal(vectors.shape, np.float32) + 0.3
    vectors /= np.linalg.norm(vectors[:100], axis=1).mean()
    table = pl.DataFrame({"utt": [f"u{row:07}" for row in range(total)], "speaker": speakers})
    write_plain(table[:background], folder / "utt2spk")
    write_plain(table[background:trained, :1], folder / "cohort")
    if models:
        first, second = np.repeat(np.arange(tests, tests + count), tests), np.tile(np.arange(tests), count)
    else:
        first = np.repeat(np.arange(tests), 4)
        second = (first + np.tile([1, 2, 5, max(tests // 10, 8)], tests)) % tests
    first, second = first + trained, second + trained
    trials = [table["utt"].gather(first), table["utt"].gather(second), labels(speakers[first] == speakers[second])]
    write_plain(pl.DataFrame(dict(zip("mtl", trials, strict=True))), folder / "trials")
    write_vectors(folder, form, table["utt"].to_list(), vectors)


def write_vectors(folder, form, ids, vectors):
    path = folder / f"vectors.{form}"
    if form == "npy":
        np.save(path, vectors)
        (folder / "vectors.ids").write_text("\n".join(ids))
    elif form in ("ark", "scp"):
        write_archive(folder / "vectors.ark", ids, vectors)
        size = len(ids[0]) + 11 + vectors[0].nbytes
        lines = (f"{utt} vectors.ark:{row * size + len(utt) + 1}\n" for row, utt in enumerate(ids))
        (folder / "vectors.scp").write_text("".join(lines))
    elif form == "txt":
        table = pl.DataFrame(vectors).select(pl.Series("utt", ids), pl.lit("[").alias("open"), pl.all(), pl.lit("]"))
        table.write_csv(path, separator=" ", include_header=False, float_precision=5)
    elif form == "npz":
        np.savez(path, **dict(zip(ids, vectors, strict=True)))
    elif form == "files":
        path.mkdir()
        for utt, vector in zip(ids, vectors, strict=True):
            np.save(path / utt, vector)
    elif form == "h5":
        import h5py

        with h5py.File(path, "w") as file:
            file.update(dict(zip(ids, vectors, strict=True)))
    else:
        import xarray

        xarray.Dataset({"vectors": (("utt", "dimension"), vectors)}, {"utt": np.array(ids, object)}).to_zarr(
            path, consolidated=False
        )


@maker
def full_matrix(folder, trials, random, share):
    from goals.matrix import simulate

    simulate(folder, round(trials**0.5), trials * share)


@maker
def finished_run(folder, trials, random):
    embeddings.__wrapped__(folder, trials // 1000, random, models=1000)
    (folder / "made.toml").write_text(
        'protocol.trials = "trials"\n[systems.a]\nvectors = { kind = "file", path = "vectors.npy" }\nmodel = "cosine"'
    )
    subprocess.run(evalframe_command("made.toml", "run", "--no-report"), cwd=folder, check=True, capture_output=True)


@maker
def audio(folder, seconds, random, each=0, ending="wav", rate=RATE, segments=False):
    """Utterances of `each` seconds, or 24 that share the time. They are links to 24 recordings, or cuts of them, so
    their error rates mean nothing. Half are the background."""
    count = max(round(seconds / each), RECORDINGS) if each else RECORDINGS
    length = round(rate * seconds / (RECORDINGS if segments else count))
    simulate_corpus(folder / "voices", speakers=SPEAKERS, sessions=RECORDINGS // SPEAKERS, files=1, seconds=8)
    recordings = []
    for source in sorted((folder / "voices").rglob("*.wav")):
        samples = np.resize(soxr.resample(soundfile.read(source)[0], RATE, rate), length)
        recordings.append(source.with_name(f"long.{ending}"))
        soundfile.write(recordings[-1], samples + random.normal(0, 1e-3, length), rate, **AUDIO_FORMATS[ending])
    rows = []
    for at in range(count):
        speaker, source = at % RECORDINGS * SPEAKERS // RECORDINGS, recordings[at % RECORDINGS]
        path = folder / f"corpus/s{speaker}/{at % 2}/{at}.{ending}"
        if segments:
            start = at // RECORDINGS * length / rate / -(-count // RECORDINGS)
            rows.append((f"u{at}", speaker, source, start, start + length / rate / -(-count // RECORDINGS)))
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            os.link(source, path)
            rows.append((f"u{at}", speaker, path))
    lines = (" ".join(map(str, row)) for row in rows)
    write_list(folder / "manifest.tsv", "utt speaker path" + " start end" * segments, lines)
    background, tests = ([row for row in rows if row[1] % 2 == half] for half in (0, 1))
    write_list(folder / "utt2spk", "utt speaker", (f"{utt} {speaker}" for utt, speaker, *_ in background))
    trials = (
        f"{model[0]} {test[0]} {int(model[1] == test[1])}"
        for model in tests[:4]
        for test in tests[4:] + tests[1:2]
        if model != test
    )
    write_list(folder / "trials", "model test label", trials)
    for name, some in (("train.txt", background), ("key.txt", tests)):
        write_list(folder / name, "utt language", (f"{utt} l{speaker // 4}" for utt, speaker, *_ in some))


@maker
def audio_and_network(folder, seconds, random, **shape):
    """With an ONNX model of three random convolutions over 80 filters, and the mean over time."""
    from onnx import TensorProto, helper, numpy_helper, save

    audio.__wrapped__(folder, seconds, random, rate=16_000, **shape)
    nodes, weights = [helper.make_node("Transpose", ["feats"], ["x0"], perm=[0, 2, 1])], []
    for at, inputs in enumerate((80, 256, 256)):
        weights.append(numpy_helper.from_array(random.normal(0, 0.03, (256, inputs, 5)).astype("f4"), f"w{at}"))
        nodes += [
            helper.make_node("Conv", [f"x{at}", f"w{at}"], [f"y{at}"]),
            helper.make_node("Relu", [f"y{at}"], [f"x{at + 1}"]),
        ]
    nodes.append(helper.make_node("ReduceMean", ["x3"], ["embs"], axes=[2], keepdims=0))
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in (("feats", ["B", "T", 80]), ("embs", ["B", 256]))
    ]
    graph = helper.make_graph(nodes, "network", *ends, weights)
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)]), folder / "network.onnx")
