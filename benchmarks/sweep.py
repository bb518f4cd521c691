"""A sweep of 100 points over epsilon, C and NAP's rank, against separate runs.

python benchmarks/sweep.py FOLDER_OF_LISTS OUT [SEPARATE_RUNS]

The folder has the lists that protocols/glds-svm.toml names. The audio is first converted to WAV, so that decoding
does not flatter the sweep. Every command starts with an empty store. Unless all 100 separate runs are asked for, a
seeded sample with each epsilon and each rank equally often is timed, and scaled to 100.
"""

import json
import shutil
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import soundfile
from common import evalframe_command

GRID = {
    "svr.model.epsilon": [0.01, 0.05, 0.1, 0.4, 0.8],
    "svr.transforms.0.rank": [10, 20, 30, 40, 64],
    "svr.model.C": [0.1, 1, 10, 100],
}
SYSTEM = '[systems.svr]\ntransforms = [{ kind = "nap" }]\nmodel = "epsilon-svr"\n'


def as_wav(lists, out):
    """A protocol file on copies of the recordings."""
    manifest = pl.read_csv(lists / "manifest.tsv", separator="\t")
    (out / "wav").mkdir(parents=True, exist_ok=True)
    paths = {path: f"wav/{at}.wav" for at, path in enumerate(manifest["path"].unique().sort())}
    for path, copy in paths.items():
        if not (out / copy).exists():
            soundfile.write(out / copy, *soundfile.read(lists / path))
    manifest.with_columns(pl.col("path").replace(paths)).write_csv(out / "manifest.tsv", separator="\t")
    named = "".join(
        f"{name} = {json.dumps(str(lists / f'{name}.tsv'))}\n" for name in ("enroll", "trials", "background", "cohort")
    )
    (out / "protocol.toml").write_text(f'[protocol]\naudio = "manifest.tsv"\n{named}cost = "sre06"\n')
    return out / "protocol.toml"


def timed(experiment, out, overrides):
    shutil.rmtree(out, ignore_errors=True)
    options = [part for key, value in overrides.items() for part in ("--override", f"{key}={value}")]
    start = time.perf_counter()
    done = subprocess.run(
        evalframe_command(experiment, out, "--json", "--no-report", *options), check=True, capture_output=True
    )
    return time.perf_counter() - start, json.loads(done.stdout)


def main(lists, out, separate=10):
    (experiment := out / "svr.toml").write_text(as_wav(lists, out).read_text() + SYSTEM)
    seconds, results = timed(experiment, out / "sweep", {f"sweep.{key}": values for key, values in GRID.items()})
    entries = {tuple(entry["point"].values()): entry for entry in results["systems"]}
    print(f"{len(entries)} points: {seconds:.1f} s, {results['stages']['computed']} stages", flush=True)

    random, points = np.random.default_rng(0), list(product(*GRID.values()))
    if separate < len(points):
        columns = (
            [values[at] for at in random.permutation(np.arange(separate) % len(values))] for values in GRID.values()
        )
        points = list(zip(*columns, strict=True))
    times = []
    for point in points:
        own, alone = timed(experiment, out / "alone", dict(zip(GRID, point, strict=True)))
        assert all(alone["systems"][0][figure] == entries[point][figure] for figure in ("eer", "min_dcf", "cllr"))
        times.append(own)
    total = len(entries) * np.mean(times)
    print(f"{len(times)} separate runs: {min(times):.1f} to {max(times):.1f} s, with the sweep's figures")
    print(f"{len(entries)} separate runs: {total:.0f} s. The sweep costs 1/{total / seconds:.1f} of that (goal 1/10)")


if __name__ == "__main__":
    main(*(Path(one).resolve() for one in sys.argv[1:3]), *map(int, sys.argv[3:]))
