"""The rows of the table: what is run, on what, and beside what."""

from suite import inputs
from suite.inputs import SYSTEMS, audio, embeddings, score_files
from suite.timing import OUT, Case

FILES = [f"s{at}" for at in range(SYSTEMS)]
RUN = ("run", ["experiment.toml"], {"out": OUT, "report": False})
SPEAKERS = 'trials = "trials"'
WITH_BACKGROUND = f'{SPEAKERS}\nbackground = "utt2spk"'
LANGUAGES = 'task = "language"\nenroll = "train.txt"\ntrials = "key.txt"'
AUDIO = f'{WITH_BACKGROUND}\naudio = "manifest.tsv"'
DICT, SKLEARN, KALDI = "dicts, scikit-learn", "scikit-learn", "Kaldi"


def vectors_in(form="npy"):
    return f'vectors = {{ kind = "file", path = "vectors.{form}" }}\n'


def experiment(name, made, usual, unit, protocol, system, yardstick, is_limit=False, call=RUN):
    files = {"experiment.toml": f"[protocol]\n{protocol}\n[systems.one]\n{system}\n"}
    return Case(name, made, usual, unit, call, yardstick, is_limit, files)


def scored(name, yardstick=(DICT, "dict_join"), usual=200_000, call=("eval", FILES[:1], {}), **shape):
    command, files, options = call
    made = score_files(**shape, systems=len(files))
    return Case(name, made, usual, "trials", (command, files, {"key": "key", **options}), yardstick)


def stored_as(name, form, yardstick=None, usual=20_000):
    system = vectors_in(form) + 'model = "cosine"'
    yardstick = yardstick or ("NumPy", "cosine", form)
    return experiment(name, embeddings(form=form), usual, "vectors", SPEAKERS, system, yardstick)


def transform(kind, settings=""):
    system = f'{vectors_in()}transforms = [{{ kind = "{kind}"{settings} }}]\nmodel = "cosine"'
    yardstick = SKLEARN, "transformed", kind
    return experiment(f"`{kind}`", embeddings(background=True), 20_000, "tests", WITH_BACKGROUND, system, yardstick)


def norm(kind):
    protocol, system = f'{SPEAKERS}\ncohort = "cohort"', f'{vectors_in()}model = "cosine"\nnorm = "{kind}"'
    made, yardstick = embeddings(cohort=2000), ("NumPy", "normalized", kind)
    return experiment(f"`{kind}`-norm, cohort of 2,000", made, 10_000, "tests", protocol, system, yardstick)


def svm(name, kind, usual, kernel="linear", costs=(10,)):
    gamma = ", gamma = 1" * (kernel == "rbf")
    system = f'{vectors_in()}model = {{ kind = "{kind}", kernel = "{kernel}"{gamma} }}'
    system += f'\n[sweep]\n"one.model.C" = {list(costs)}' * (len(costs) > 1)
    made, yardstick = embeddings(dimension=4000, background=2000, models=200), (SKLEARN, "svms", kind, kernel, costs)
    yardstick = (SKLEARN, "one_class") if kind == "one-class" else yardstick
    return experiment(name, made, usual, "models", WITH_BACKGROUND, system, yardstick)


def heard(name, system, yardstick, usual=2000, is_limit=True, made=audio, protocol=AUDIO, **shape):
    return experiment(name, made(**shape), usual, "s", protocol, system, yardstick, is_limit)


def decoded(name, usual=2000, each=5, **shape):
    system = 'vectors = { kind = "glds", degree = 1 }\nmodel = "cosine"'
    return heard(name, system, ("the decoder", "decoder"), usual, each=each, **shape)


def expanded(name, features, peer="mfcc_frames", **shape):
    system, yardstick = f'features = {features}\nmodel = "cosine"', ("psf, scikit-learn", "glds", peer)
    return heard(name, system, yardstick, 600, False, **shape)


def counted(name, system, multiplications, usual=1000, **more):
    return heard(name, system, ("the bare product", "operations", multiplications), usual, each=5, **more)


# Multiplications a frame. Half of the frames train, in 10 passes of likelihoods and two orders of statistics.
STATISTICS = 64 * 38 * 4
UBM = STATISTICS * (10 / 2 + 1)
TDNN = 64 * (5 * 38 + 3 * 64 + 3 * 64 + 64 + 3 * 64)

CASES = {
    "Score files": [
        scored("Dense, 1% targets"),
        scored("Sparse, 50% targets", shape="sparse", share=0.5),
        scored("A new test on every line", shape="unique", share=0.1),
        scored("Ids of 200 characters", usual=100_000, shape="sparse", share=0.5, prefix="corpus/" * 25),
        scored("Scores of one decimal", share=0.5, decimals=1),
        scored("VoxSRC", (DICT, "dict_join", "voxsrc"), shape="sparse", share=0.5, form="voxsrc"),
        scored("SRE08 records and key", (DICT, "dict_join", "sre08"), form="sre08"),
        scored("Gzipped", (DICT, "dict_join", "gzip"), form="gzip"),
        scored("CSV", ("pandas", "pandas_merge", "csv"), form="csv"),
        scored("Parquet", ("Polars", "pandas_merge", "parquet"), form="parquet"),
        scored("BOSARIS HDF5", ("h5py", "bosaris"), form="bosaris"),
        Case(
            "A table of 50 languages",
            inputs.language_table(languages=50),
            10_000,
            "tests",
            ("eval", ["scores.tsv"], {"key": "key.txt"}),
            ("pandas", "languages", "eval"),
        ),
    ],
    "Metrics and reports": [
        scored("`--ids loose`", call=("eval", FILES[:1], {"ids": "loose"}), shape="sparse", share=0.5),
        scored(
            "`--meta`, `--by` 50 values",
            (DICT, "conditions"),
            call=("eval", FILES[:1], {"meta": "meta.tsv", "by": ["test_site"]}),
            shape="sparse",
            share=0.5,
        ),
        scored(
            "`--ci`, 200 draws",
            ("confidence_intervals", "bootstrap", 200),
            20_000,
            ("eval", FILES[:1], {"meta": "meta.tsv", "ci": True, "draws": 200}),
            shape="speakers",
            share=0.5,
        ),
        scored("`fuse`, sum of 4", (DICT, "fusion", SYSTEMS, 0), 50_000, ("fuse", FILES, {"out": OUT}), share=0.1),
        scored(
            "`fuse`, logistic in 5 folds",
            (DICT, "fusion", SYSTEMS, 5),
            50_000,
            ("fuse", FILES, {"out": OUT, "folds": 5, "meta": "meta.tsv"}),
            shape="speakers",
            share=0.5,
        ),
        scored("`hard`, 4 systems", (DICT, "hard_trials", SYSTEMS, False), 50_000, ("hard", FILES, {}), share=0.1),
        scored(
            "`hard --method svm`",
            (DICT, "hard_trials", SYSTEMS, True),
            50_000,
            ("hard", FILES, {"method": "svm"}),
            shape="speakers",
            share=0.5,
        ),
        scored("Report, 1 system", ("Matplotlib", "plots", 1), call=("eval", FILES[:1], {"out": OUT})),
        scored("Report, 4 systems", ("Matplotlib", "plots", 4), 50_000, ("eval", FILES, {"out": OUT}), share=0.1),
        Case(
            "`export`",
            inputs.finished_run(),
            200_000,
            "trials",
            ("export", ["run"], {"system": "a", "format": "kaldi", "out": OUT}),
            ("a loop", "rewritten_list"),
        ),
    ],
    "Vector files, with the cosine": [
        stored_as("Kaldi archive", "ark", (KALDI, "kaldi", "ark:vectors.ark")),
        stored_as("Kaldi scp", "scp", (KALDI, "kaldi", "scp:vectors.scp")),
        stored_as("Text", "txt", (KALDI, "kaldi", "ark:vectors.txt"), 10_000),
        stored_as("A .npy matrix", "npy"),
        stored_as("Zarr", "zarr"),
        stored_as("A .npy file each", "files", usual=5000),
        stored_as(".npz, an array each", "npz", usual=5000),
        stored_as("HDF5, an array each", "h5", usual=5000),
    ],
    "Back ends": [
        *map(transform, ("center", "length", "whiten", "wccn", "rank", "minmax")),
        transform("lda", ", dimension = 40"),
        transform("nap"),
        experiment(
            "`plda`",
            embeddings(form="ark", background=True),
            10_000,
            "tests",
            WITH_BACKGROUND,
            vectors_in("ark") + 'model = { kind = "plda", normalize_length = true, shrinkage = 0 }',
            (KALDI, "kaldi", "ark:vectors.ark", True),
        ),
        *map(norm, ("z", "t", "zt", "s", "as")),
        Case(
            "All pairs, AS-norm, 1% targets",
            inputs.full_matrix(share=0.01),
            2 * 10**7,
            "trials",
            RUN,
            ("the bare product", "bare_product"),
            True,
        ),
        svm("`svc`, background of 2,000 × 4,000", "svc", 100),
        svm("`svc`, RBF", "svc", 40, "rbf"),
        svm("`nu-svc`", "nu-svc", 100),
        svm("`epsilon-svr`", "epsilon-svr", 20),
        svm("`nu-svr`", "nu-svr", 5),
        svm("`one-class`", "one-class", 100),
        svm("A sweep of 5 costs", "svc", 20, costs=(0.01, 0.1, 1, 10, 100)),
    ],
    "Languages": [
        experiment(
            "`gaussian`",
            inputs.language_vectors(dimension=400),
            10_000,
            "vectors",
            LANGUAGES,
            vectors_in() + 'model = "gaussian"',
            (SKLEARN, "gaussian_back_end"),
        ),
        experiment(
            "`svc`, 10,000 dimensions",
            inputs.language_vectors(dimension=10_000),
            700,
            "vectors",
            LANGUAGES,
            vectors_in() + 'model = "svc"',
            (SKLEARN, "languages", "svc"),
        ),
        experiment(
            "`prlm`",
            inputs.phone_strings(length=300),
            700,
            "strings",
            LANGUAGES,
            'tokens = { kind = "file", path = "text" }',
            ("dicts", "languages", "prlm"),
        ),
        experiment(
            "`ngrams` and `svc`",
            inputs.phone_strings(length=300),
            700,
            "strings",
            LANGUAGES,
            'tokens = { kind = "file", path = "text" }\nvectors = "ngrams"\nmodel = "svc"',
            (SKLEARN, "phone_svm"),
        ),
        counted(
            "`gmm` tokens", 'tokens = "gmm"', UBM + 2 * STATISTICS, protocol=f'{LANGUAGES}\naudio = "manifest.tsv"'
        ),
        heard(
            "`pocketsphinx`",
            'tokens = "pocketsphinx"',
            ("pocketsphinx", "recognizer"),
            20,
            False,
            protocol=f'{LANGUAGES}\naudio = "manifest.tsv"',
            rate=16_000,
        ),
    ],
    "Audio files, with MFCC": [
        decoded("WAV of 5 s"),
        decoded("WAV of 1 s", each=1),
        decoded("24 long WAV files", each=0),
        decoded("Cuts of 5 s from those", segments=True),
        decoded("WAV at 44.1 kHz", 1000, rate=44_100),
        decoded("FLAC", ending="flac"),
        decoded("SPHERE, µ-law", ending="sph"),
        decoded("MP3", ending="mp3"),
        decoded("Opus", 500, ending="opus"),
        Case(
            "`init`",
            audio(each=1),
            2000,
            "files",
            ("init", ["corpus"], {"out": OUT}),
            ("reading headers", "headers"),
            True,
        ),
        experiment(
            "`check`",
            audio(each=1),
            2000,
            "files",
            AUDIO,
            "",
            ("reading headers", "headers"),
            True,
            ("check", ["experiment.toml"], {"out": OUT}),
        ),
    ],
    "Systems on audio": [
        expanded("MFCC to `glds`, 2 s each", '"mfcc"', each=2),
        expanded("The same, 24 long files", '"mfcc"'),
        expanded("`sdc`", '"sdc"', "sdc_frames", each=5),
        expanded("`warp`, beside none", '{ kind = "mfcc", compensate = ["warp"] }'),
        expanded("`mapping`, beside none", '{ kind = "mfcc", mapping = { channels = 2 } }', each=5),
        heard(
            "`supervector`, 64 Gaussians",
            'vectors = { kind = "supervector", components = 64 }\nmodel = "cosine"',
            ("psf, scikit-learn", "supervectors", 64),
            1000,
            False,
            each=5,
        ),
        counted("`gmm`, by frames", 'model = { kind = "gmm", components = 64 }', UBM),
        counted("`gmm`, linear", 'model = { kind = "gmm", components = 64, scoring = "linear" }', UBM),
        counted(
            "`ivector`, rank 10", 'vectors = { kind = "ivector", components = 64, rank = 10 }\nmodel = "cosine"', UBM
        ),
        counted(
            "`xvector`, 64 channels, 2 epochs",
            'vectors = { kind = "xvector", channels = 64, epochs = 2, rounds = 2 }\nmodel = "cosine"',
            4 * TDNN,
            500,
        ),
        heard(
            "`fbank` and `onnx`",
            'vectors = { kind = "onnx", path = "network.onnx" }\nmodel = "cosine"',
            ("psf, onnxruntime", "network"),
            300,
            False,
            inputs.audio_and_network,
            each=5,
        ),
    ],
}
