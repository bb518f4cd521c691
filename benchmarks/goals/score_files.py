"""`evalframe eval` as a whole command on text files, beside the usual script."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from common import best_of

from goals import report

WRITTEN_AT_ONCE = 2_000_000


def clips(numbers):
    """Ids as long as VoxCeleb's."""
    video = pl.Series((numbers // 7 * 2654435761 % 10**11).astype(str)).str.zfill(11)
    return (
        "id"
        + pl.Series(10_000 + numbers // 120).cast(str)
        + "-"
        + video
        + "-"
        + pl.Series(numbers % 120).cast(str).str.zfill(5)
    )


def pairs(shape, trials):
    """A function from a trial's number to its model and test, each pair once."""
    if shape == "dense":  # as NIST's: every model meets every test, in order
        tests = "t" + pl.int_range(20_000, eager=True).cast(str).str.zfill(7) + "_sre"
        return lambda at: ("m" + pl.Series(at // len(tests)).cast(str).str.zfill(5), tests.gather(at % len(tests)))
    if shape == "sparse":  # as VoxCeleb1-E's: 145,000 clips, each in a few trials
        ids = clips(np.arange(145_007))
        each = -(-trials // len(ids))
        return lambda at: (ids.gather(at // each), ids.gather((at // each * 7919 + at % each * 104_729) % len(ids)))
    return lambda at: ("m" + pl.Series(at % 1000).cast(str), clips(at))  # "unique": a new test on every line


def simulate(folder, shape, trials, share):
    """A key, and scores in another order."""
    ids, key, scores = pairs(shape, trials), folder / "key.txt", folder / "scores.txt"
    random, step = np.random.default_rng(0), next(n for n in range(trials * 5 // 8, trials) if np.gcd(n, trials) == 1)
    is_target = random.random(trials, np.float32) < share
    with key.open("wb") as key_file, scores.open("wb") as score_file:
        for start in range(0, trials, WRITTEN_AT_ONCE):
            at = np.arange(start, min(start + WRITTEN_AT_ONCE, trials))
            label = pl.Series(["nontarget", "target"]).gather(is_target[at].astype(np.uint8))
            pl.DataFrame(dict(zip("mtl", [*ids(at), label], strict=True))).write_csv(
                key_file, separator=" ", include_header=False
            )
            at = at * step % trials
            score = (random.normal(size=len(at)) + 3 * is_target[at]).round(6)
            pl.DataFrame(dict(zip("mts", [*ids(at), score], strict=True))).write_csv(
                score_file, separator=" ", include_header=False
            )
    return scores, key


def eval_command(scores, key, *options):
    return [sys.executable, "-m", "evalframe", "eval", str(scores), "--key", str(key), "--json", *options]


def compare(work, scores, key, repeats, goal):
    peer = [sys.executable, Path(__file__).parent.with_name("dict_join.py"), scores, key]
    call = partial(subprocess.run, check=True, capture_output=True)
    times, (theirs, ours) = best_of(repeats, partial(call, peer), partial(call, eval_command(scores, key)))
    figures = json.loads(ours.stdout)["systems"][0]
    np.testing.assert_allclose([figures["eer"], figures["min_dcf"]], np.array(theirs.stdout.split(), float), rtol=1e-9)
    report(f"`eval`, {work}", "dicts, scikit-learn", *times, goal)


def main(folder, voxceleb):
    if voxceleb:
        compare("VoxCeleb1-O's 37,720 trials", *voxceleb, 7, 2)
    shapes = {"dense": "dense", "sparse": "among 145,000 clips", "unique": "a new test on every line"}
    for (shape, words), share in zip(shapes.items(), (0.01, 0.5, 0.1), strict=True):
        compare(f"10⁷ trials, {words}, {share:.0%} targets", *simulate(folder, shape, 10**7, share), 1, 5)
