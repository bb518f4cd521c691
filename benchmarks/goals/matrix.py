"""Every model against every test of simulated vectors, beside the bare matrix product on the same two cores.

The job is the whole command: cosine in 256 dimensions, AS-norm, and all figures but Cllr. Ids say nothing of their
speaker.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from common import best_of, evalframe_command, watching_memory, write_archive, write_list
from threadpoolctl import threadpool_limits

from goals import note, report

TRIALS, DIMENSION, COHORT, WORKERS = 10**9, 256, 6000, 2
NOISE = 1.7  # gives an EER of a few percent
EXPERIMENT = """[protocol]
trials = "all"
tests = "tests.tsv"
enroll = "enroll.tsv"
cohort = "cohort.tsv"

[systems.cosine]
vectors = { kind = "file", path = "vectors.ark" }
model = "cosine"
norm = { kind = "as", top = 300 }
"""


def simulate(folder, side, targets):
    random = np.random.default_rng(0)
    count = max(round(side**2 / targets), 2)
    speakers = np.r_[random.integers(count, size=2 * side), count + np.arange(COHORT)]
    vectors = random.standard_normal((count + COHORT, DIMENSION), np.float32)[speakers]
    vectors += NOISE * random.standard_normal(vectors.shape, np.float32)
    write_archive(folder / "vectors.ark", [f"u{row}" for row in range(len(vectors))], vectors)
    write_list(folder / "enroll.tsv", "model utt speaker", (f"m{at} u{at} s{speakers[at]}" for at in range(side)))
    write_list(folder / "tests.tsv", "utt speaker", (f"u{at} s{speakers[at]}" for at in range(side, 2 * side)))
    write_list(folder / "cohort.tsv", "utt", (f"u{at}" for at in range(2 * side, len(vectors))))
    (folder / "experiment.toml").write_text(EXPERIMENT)
    return vectors[:side], vectors[side : 2 * side]


def bare_product(models, tests, tile):
    """Each tile is written to one buffer and forgotten."""

    def strip(start):
        rows, scores = models[start : start + tile], np.empty((tile, tile), np.float32)
        for at in range(0, len(tests), tile):
            columns = tests[at : at + tile]
            np.matmul(rows, columns.T, out=scores[: len(rows), : len(columns)])

    with threadpool_limits(1), ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(strip, range(0, len(models), tile)))


def compare(folder, targets, goal):
    folder.mkdir()
    models, tests = simulate(folder, int(np.ceil(TRIALS**0.5)), targets)
    products = [lambda tile=tile: bare_product(models, tests, tile) for tile in (512, 1024, 2048)]
    bare = min(best_of(2, *products)[0])
    for name, where in (("threads", ()), ("`--cluster local`", ("--cluster", "local", "--memory", "2GB"))):
        options = "--json", "--workers", str(WORKERS), "--no-report", *where
        output, seconds, peaks = watching_memory(
            evalframe_command(folder / "experiment.toml", folder / f"run{len(where)}", *options)
        )
        system, bare = json.loads(output)["systems"][0], min(bare, *best_of(1, *products)[0])
        work = f"10⁹ trials with AS-norm, {targets:,} targets, {name}; {max(peaks) / 1e9:.2f} GB a process"
        report(work, "The bare product", bare, seconds, goal, is_limit=True)
        note(f"{system['targets']:,} targets; simulated EER {100 * system['eer']:.2f}%")


def main(folder):
    compare(folder / "few", 100_000, 8)
    compare(folder / "many", 10_000_000, None)
