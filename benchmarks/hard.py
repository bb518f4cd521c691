"""`evalframe hard` as a whole command on eight simulated systems, on a local cluster of two workers of 2 GB.

python benchmarks/hard.py stored [TRIALS...]    a finished run's stored scores; 10^8 trials need 6 GB of disk
python benchmarks/hard.py text [TRIALS...]      a key and eight text files, each in an order of its own
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import evalframe_command, watching_memory, write_archive, write_list
from goals.hard_svm import simulated_scores
from goals.score_files import WRITTEN_AT_ONCE, pairs

SYSTEMS, DIMENSION, TARGET_SHARE = 8, 32, 0.005
CLUSTER = "--cluster", "local", "--workers", "2", "--memory", "2GB"


def stored_run(folder, trials):
    """Every model against every test. The systems' vectors share a voice and a channel, and differ by noise."""
    random, side = np.random.default_rng(0), round(trials**0.5)
    speakers = random.integers(round(1 / TARGET_SHARE), size=2 * side)
    heard = random.normal(size=(speakers.max() + 1, DIMENSION))[speakers] + 0.8 * random.normal(
        size=(2 * side, DIMENSION)
    )
    write_list(folder / "enroll.tsv", "model utt speaker", (f"m{at} u{at} s{speakers[at]}" for at in range(side)))
    write_list(folder / "tests.tsv", "utt speaker", (f"u{at} s{speakers[at]}" for at in range(side, 2 * side)))
    lines = ['[protocol]\ntrials = "all"\ntests = "tests.tsv"\nenroll = "enroll.tsv"\nkeep_scores = true']
    for at in range(SYSTEMS):
        write_archive(
            folder / f"{at}.ark", [f"u{row}" for row in range(2 * side)], heard + 0.5 * random.normal(size=heard.shape)
        )
        lines.append(f'[systems.s{at}]\nvectors = {{ kind = "file", path = "{at}.ark" }}\nmodel = "cosine"')
    (folder / "experiment.toml").write_text("\n".join(lines))
    subprocess.run(
        evalframe_command(folder / "experiment.toml", folder / "run", "--no-report"), check=True, capture_output=True
    )
    return lambda method: [folder / "run"]


def text_files(folder, trials):
    scores, is_target = simulated_scores(trials, TARGET_SHARE, SYSTEMS)
    columns = {"key": pl.Series(["nontarget", "target"]).gather(is_target.astype(np.uint8))}
    columns |= {f"s{at}": pl.Series(own).round(5) for at, own in enumerate(scores)}
    ids, random = pairs("dense", trials), np.random.default_rng(0)
    for name, column in columns.items():
        with (folder / name).open("wb") as file:
            for at in np.array_split(random.permutation(trials), trials // WRITTEN_AT_ONCE + 1):
                table = pl.DataFrame(dict(zip("mtv", [*ids(at), column.gather(at)], strict=True)))
                table.write_csv(file, separator=" ", include_header=False)
    key, *files = (folder / name for name in columns)
    return lambda method: [*files, "--key", key, "--out", folder / method]


def measure(kind, trials):
    with tempfile.TemporaryDirectory() as scratch:
        inputs = {"stored": stored_run, "text": text_files}[kind](Path(scratch), trials)
        for method in ("threshold", "svm"):
            arguments = *inputs(method), "--method", method, "--json", *CLUSTER
            output, seconds, peaks = watching_memory([sys.executable, "-m", "evalframe", "hard", *map(str, arguments)])
            (hard,) = json.loads(output)["hard"]
            print(
                f"{SYSTEMS} systems x {hard['trials']:,} trials, {kind}, {method}: {hard['list']['trials']:,} listed, "
                f"{seconds:.1f} s, {1e9 * seconds / hard['trials']:.0f} ns a trial; peak {peaks[0] / 1e9:.2f} GB in "
                f"the client and {max(peaks[1:]) / 1e9:.2f} GB in a worker"
                + (f"; {hard['svm']['passes']} passes of the SVM" if hard["svm"] else ""),
                flush=True,
            )


if __name__ == "__main__":
    kind, *sizes = sys.argv[1:]
    for trials in map(float, sizes or {"stored": (25e6, 5e7, 1e8), "text": (25e5, 5e6, 1e7)}[kind]):
        measure(kind, int(trials))
