"""Time and peak memory of two large jobs on simulated vectors, on a local cluster of two workers.

python benchmarks/scale.py SRE06_KEY

The key is a table with the columns model, test, chan, target, mcond and tcond.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import evalframe_command, watching_memory, write_archive, write_list
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from evalframe.formats.ids import with_side
from evalframe.formats.opening import open_trials
from evalframe.plan.keys import CODED_LABEL, Key

CORE_CONDITION = "mcond = '1conv4w' and tcond = '1conv4w'"
COHORT = 200


def simulate(speakers, dimension):
    """A vector for each speaker number: a voice and a channel in subspaces of their own, and noise."""
    random = np.random.default_rng(0)
    voices = random.normal(size=(speakers.max() + 1, 100))[speakers]
    factors = np.hstack([voices, random.normal(size=(len(speakers), 150))]).astype(np.float32)
    factors[:, :100] += random.normal(size=voices.shape)
    vectors = factors @ random.standard_normal((250, dimension), np.float32) / 16
    return (vectors + random.standard_normal(vectors.shape, np.float32)) / 4


def measure(title, folder, trial_settings, ids, speakers, background, dimension, kinds):
    others = [f"x{row}" for row in range(background + COHORT)]
    other_speakers = speakers.max() + 1 + np.r_[np.arange(background) // 5, background + np.arange(COHORT)]
    write_archive(folder / "vectors.ark", [*ids, *others], simulate(np.r_[speakers, other_speakers], dimension))
    write_list(folder / "background.tsv", "utt", others[:background])
    write_list(folder / "cohort.tsv", "utt", others[background:])
    for kind in kinds:
        (folder / "experiment.toml").write_text(
            f'[protocol]\n{trial_settings}\nbackground = "background.tsv"\ncohort = "cohort.tsv"\ncost = "sre06"\n'
            f'[systems.svm]\nvectors = {{ kind = "file", path = "vectors.ark" }}\nmodel = "{kind}"\nnorm = "t"\n'
        )
        options = "--cluster", "local", "--workers", "2", "--memory", "2GB"
        out = folder / f"{kind}-{background}"
        output, seconds, peaks = watching_memory(evalframe_command(folder / "experiment.toml", out, "--json", *options))
        system = json.loads(output)["systems"][0]
        print(
            f"{title}, {kind} with T-norm: {system['trials']:,} trials, {system['targets']:,} targets, "
            f"{seconds:.1f} s; peak {peaks[0] / 1e9:.2f} GB in the client and "
            f"{max(peaks[1:]) / 1e9:.2f} GB in a worker; "
            f"EER on simulated vectors {100 * system['eer']:.2f}%"
        )


def sre06(key, folder):
    core = Key(open_trials(key, scores=False), where=CORE_CONDITION)
    tables = (core.select(table)[0] for table in core.file.tables())
    trials = pl.concat(one.select("model", with_side(one, "test"), label=pl.col(CODED_LABEL) > 0) for one in tables)
    ids, numbers = np.unique(np.r_[trials["model"].to_numpy(), trials["test"].to_numpy()], return_inverse=True)
    links = numbers.reshape(2, -1)[:, trials["label"].to_numpy()]
    speakers = connected_components(coo_array((np.ones(links.shape[1]), links), (len(ids),) * 2))[1]
    title = f"SRE06 1conv4w-1conv4w, {trials['model'].n_unique()} models, 3,841 x 9,880"
    settings = f'trials = "{key.resolve()}"\nwhere = "{CORE_CONDITION}"'
    measure(title, folder, settings, ids, speakers, 3841, 9880, ["svc", "epsilon-svr"])


def large_background(folder, models=808, tests_each=3):
    speakers = np.r_[np.arange(models), np.repeat(np.arange(models), tests_each)]
    ids = [f"u{row}" for row in range(len(speakers))]
    pairs = ((model, test) for model in range(models) for test in range(models, len(ids)))
    rows = (f"u{model} u{test} {int(speakers[test] == model)}" for model, test in pairs)
    write_list(folder / "trials.tsv", "model test label", rows)
    measure(f"{models} models, 40,000 x 2,000", folder, 'trials = "trials.tsv"', ids, speakers, 40_000, 2000, ["svc"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sre06(Path(sys.argv[1]), Path(scratch))
        large_background(Path(scratch))
