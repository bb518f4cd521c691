"""Time and memory of LRE05-sized language jobs on simulated vectors, on a local cluster.

python benchmarks/language_scale.py
"""

import tempfile
from itertools import count
from pathlib import Path

import numpy as np
from common import evalframe_command, watching_memory, write_list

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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        svms(Path(scratch))
