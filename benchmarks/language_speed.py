"""Time and memory of language jobs on simulated data, as whole commands, beside the scripts of language_peers.py.

python benchmarks/language_speed.py
"""

import json
import sys
import tempfile
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl
from common import best_of, evalframe_command, markov_chains, markov_strings, report, watching_memory, write_list

PEERS = [sys.executable, Path(__file__).with_name("language_peers.py")]
LRE05 = {"languages": 7, "training": 3534, "tests": 3662}
random = np.random.default_rng(0)


def write_lists(folder, languages, training, tests):
    """Ids and their languages' numbers, the training ones first."""
    spoken = random.integers(languages, size=training + tests)
    rows = [f"u{number:07} l{language:03}" for number, language in enumerate(spoken)]
    for name, own in (("train.txt", rows[:training]), ("key.txt", rows[training:])):
        write_list(folder / name, "utt language", own)
    return [row.split()[0] for row in rows], spoken


def runs(folder, system):
    """Commands that each start from an empty store."""
    (experiment := folder / "experiment.toml").write_text(
        f'protocol = {{ task = "language", enroll = "train.txt", trials = "key.txt" }}\n[systems.one]\n{system}\n'
    )
    for _ in count():
        yield evalframe_command(experiment, tempfile.mkdtemp(dir=folder), "--json", "--no-report")


def compare(work, repeats, peer, commands, figure):
    times, results = best_of(repeats, lambda: watching_memory([*PEERS, *peer]), lambda: watching_memory(next(commands)))
    report(work, *times)
    own = json.loads(results[1][0])["systems"][0][figure]
    print(f"  {figure}: peer {float(results[0][0]):.5f}, evalframe {own:.5f}")


def svms(folder, dimension=20_825):
    ids, spoken = write_lists(folder, **LRE05)
    factors = random.standard_normal((len(ids), 200), np.float32)
    factors[:, : LRE05["languages"]] += 2 * np.eye(LRE05["languages"])[spoken]
    vectors = factors @ random.standard_normal((200, dimension), np.float32) / 14
    vectors += 4 * random.standard_normal(vectors.shape, np.float32)
    np.save(folder / "vectors.npy", vectors / 100)
    (folder / "vectors.ids").write_text("\n".join(ids))
    source = 'vectors = { kind = "file", path = "vectors.npy" }\n'
    nap = 'transforms = [{ kind = "nap", rank = 40 }]\nmodel = "svc"'
    for title, system in (("SVC", 'model = "svc"'), ("epsilon-SVR", 'model = "epsilon-svr"'), ("NAP and SVC", nap)):
        options = "--cluster", "local", "--workers", "2", "--memory", "2GB"
        _, seconds, peaks = watching_memory([*next(runs(folder, f'{source}{system}\nnorm = "t"')), *options])
        print(
            f"LRE05-sized, {title} with T-norm, on a local cluster: {seconds:.1f} s; peak {peaks[0] / 1e9:.2f} GB in "
            f"the client and {max(peaks[1:]) / 1e9:.2f} GB in a worker"
        )
    for kind in ("svc", "epsilon-svr"):
        compare(f"LRE05-sized, {kind}", 2, [kind, folder], runs(folder, f'{source}model = "{kind}"'), "accuracy")


def prlm(folder, phones=40, length=300):
    ids, spoken = write_lists(folder, **LRE05)
    strings = markov_strings(random, markov_chains(random, LRE05["languages"], phones, 0.1), spoken, length)
    lines = (f"{utt} {' '.join(f'p{phone}' for phone in own)}" for utt, own in zip(ids, strings.tolist(), strict=True))
    (folder / "text").write_text("\n".join(lines))
    commands = runs(folder, 'tokens = { kind = "file", path = "text" }')
    compare(f"LRE05-sized, trigram PRLM on {length} phones each", 2, ["prlm", folder], commands, "accuracy")


def tables(folder, languages, tests):
    ids, spoken = write_lists(folder, languages, 0, tests)
    scores = 3 * (random.normal(size=(tests, languages)) + 3 * np.eye(languages)[spoken])
    table = pl.DataFrame(scores, [f"l{language:03}" for language in range(languages)])
    table.insert_column(0, pl.Series("segmentid", ids)).write_csv(
        folder / "scores.tsv", separator="\t", float_precision=5
    )
    command = [sys.executable, "-m", "evalframe", "eval", folder / "scores.tsv", "--key", folder / "key.txt", "--json"]
    compare(f"eval, {tests:,} tests of {languages} languages", 3, ["eval", folder], (command for _ in count()), "cavg")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for shape in ((17, 9000), (107, 100_000)):
            tables(Path(scratch), *shape)
        prlm(Path(scratch))
        svms(Path(scratch))
