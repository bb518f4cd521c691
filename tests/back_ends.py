"""What the tests of the transforms and of PLDA share: simulated embeddings, and Kaldi as an oracle."""

import shutil
import subprocess

import numpy as np
import pytest

from tests.protocols import VectorProtocol, write_archive, write_table

needs_kaldi = pytest.mark.skipif(not shutil.which("ivector-compute-plda"), reason="Kaldi is not on PATH")


class Embeddings(VectorProtocol):
    """Vectors of a two-covariance model. Models have 1 to 10 utterances, and background speakers those of `takes`.

    All but the background are moved by `shift`, and `unlabelled` is more speech from their domain.
    """

    def __init__(self, folder, models=10, background=60, takes=(1, 2, 5, 8), dimension=12, density=1.0, shift=0.0):
        self.folder, self.vectors = folder, {}
        random = np.random.default_rng(3)
        between, within = np.eye(dimension) + random.normal(size=(2, dimension, dimension)) / np.sqrt(2 * dimension)
        centre, moved = 2 * random.normal(size=dimension), shift * random.normal(size=dimension)

        def speaker(name, count, offset=moved):
            rows = random.normal(size=dimension) @ between + random.normal(size=(count, dimension)) @ within
            utts = [f"{name}-{take}" for take in range(count)]
            self.vectors |= dict(zip(utts, (centre + offset + rows).astype("f4"), strict=True))
            return utts

        spoken = {f"e{number:04}": speaker(f"e{number:04}", 4 + number % 10) for number in range(models)}
        self.enroll = [(name, utt) for name, utts in spoken.items() for utt in utts[3:]]
        self.trials = [
            (model, test, "target" if model == name else "nontarget", "f")
            for model in spoken
            for name, utts in spoken.items()
            for test in utts[:3]
            if model == name or random.random() < density
        ]
        self.background = [
            (utt, f"b{n}") for n in range(background) for utt in speaker(f"b{n}", takes[n % len(takes)], 0)
        ]
        self.cohort = [(utt, f"c{n}") for n in range(10) for utt in speaker(f"c{n}", 2)]
        self.unlabelled = [utt for n in range(40) for utt in speaker(f"u{n}", 2)]
        self.adapt = str(folder / "unlabelled.tsv")
        write_table(folder / "unlabelled.tsv", "utt", zip(self.unlabelled))

    def change(self, function):
        self.vectors = {utt: function(vector).astype("f4") for utt, vector in self.vectors.items()}

    def training(self):
        """The background's vectors and speakers."""
        utts, speakers = zip(*self.background, strict=True)
        return self.matrix(utts), np.array(speakers)

    def kaldi(self, script):
        """Run Kaldi's programs in the folder, on these vectors and lists in its formats."""
        lists = {
            "train": [utt for utt, _ in self.background],
            "enroll": [utt for _, utt in self.enroll],
            "test": sorted({trial[1] for trial in self.trials}),
            "unlabelled": self.unlabelled,
        }
        for name, utts in lists.items():
            write_archive(self.folder / f"{name}.ark", {utt: self.vectors[utt] for utt in utts})
        texts = {
            "utt2spk": self.background,
            "spk2utt": _by_first([pair[::-1] for pair in self.background]),
            "model2utt": _by_first(self.enroll),
            "pairs": [trial[:2] for trial in self.trials],
        }
        for name, rows in texts.items():
            (self.folder / name).write_text("".join(" ".join(row) + "\n" for row in rows))
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=self.folder, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()


def _by_first(pairs):
    return [[key, *(value for own, value in pairs if own == key)] for key in dict(pairs)]
