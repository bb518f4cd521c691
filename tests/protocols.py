"""Small simulated protocols, and ways to run them."""

import pickle
import subprocess
import sys

import numpy as np

import evalframe
from evalframe.plan.sources import VectorSource
from evalframe.stage import Targets
from evalframe.vectors.file import VectorFiles


def write_archive(path, vectors, dtype="<f4"):
    token = b"FV" if dtype == "<f4" else b"DV"
    path.write_bytes(
        b"".join(
            key.encode() + b" \0B" + token + b" \4" + len(row).to_bytes(4, "little") + np.asarray(row, dtype).tobytes()
            for key, row in vectors.items()
        )
    )


def vectors_of(path, block_rows=7, **settings):
    """Every usable vector by its id, read in sorted blocks as workers would."""
    source = VectorSource(VectorFiles(path=path, **settings))
    source.locate(source.ids, "exact")
    utts = source.ids.filter(source.holds(source.ids)).sort()
    readers = source.readers(utts, [slice(at, at + block_rows) for at in range(0, len(utts), block_rows)])
    blocks = [pickle.loads(pickle.dumps(reader))() for reader in readers]
    assert {block.dtype for block in blocks} == {np.dtype(np.float32)}
    return dict(zip(utts, np.concatenate(blocks).tolist(), strict=True))


def write_table(path, header, rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in [header.split(), *rows]))


def as_targets(enrolments):
    """A block of models from each one's vectors."""
    names, counts = [f"m{at}" for at in range(len(enrolments))], np.array([len(one) for one in enrolments])
    return Targets(names, np.concatenate(enrolments), counts, np.empty((0, 2), np.int64))


def command(*arguments, cwd=None):
    call = [sys.executable, "-m", "evalframe", *map(str, arguments)]
    return subprocess.run(call, capture_output=True, text=True, cwd=cwd, timeout=240)


def figures(results):
    """The results without what may differ between equal runs."""
    systems = [{key: value for key, value in one.items() if not key.endswith("_seconds")} for one in results["systems"]]
    return systems, results["hard"]


class VectorProtocol:
    """Simulated vectors named role + speaker + '-' + take. Change the attributes, then `run`."""

    def __init__(self, folder, models=8, tests_each=4, background=40, cohort=10, dimension=24, density=1.0):
        self.folder = folder
        random = np.random.default_rng(7)
        self.vectors = {}

        def speaker(name, takes):
            voice = random.normal(size=dimension)
            utts = [f"{name}-{take}" for take in range(takes)]
            self.vectors |= {utt: (voice + 1.6 * random.normal(size=dimension)).astype("f4") / 4 for utt in utts}
            return utts

        spoken = {f"e{number:04}": speaker(f"e{number:04}", 3 + tests_each) for number in range(models)}
        self.enroll = [(name, utt) for at, (name, utts) in enumerate(spoken.items()) for utt in utts[: 2 + at % 2]]
        self.trials = [
            (model, test, "target" if model == name else "nontarget", "mf"[int(name[1:]) % 2])
            for model in spoken
            for name, utts in spoken.items()
            for test in utts[3:]
            if model == name or random.random() < density
        ]
        self.background = [(utt, f"b{n}") for n in range(background) for utt in speaker(f"b{n}", 4)]
        self.cohort = [(utt, f"c{n}") for n in range(cohort) for utt in speaker(f"c{n}", 2)]

    def experiment(self, systems=None, **more):
        write_archive(self.folder / "vectors.ark", self.vectors)
        write_table(self.folder / "enroll.tsv", "model utt", self.enroll)
        write_table(self.folder / "trials.tsv", "model test label gender", self.trials)
        write_table(self.folder / "background.tsv", "utt speaker", self.background)
        write_table(self.folder / "cohort.tsv", "utt speaker", self.cohort)
        vectors = {"vectors": {"kind": "file", "path": str(self.folder / "vectors.ark")}}
        return {
            "protocol": {
                name: str(self.folder / f"{name}.tsv") for name in ("enroll", "trials", "background", "cohort")
            },
            "systems": {name: vectors | settings for name, settings in (systems or {"svm": {}}).items()},
            **more,
        }

    def run(self, systems=None, *, out="out", options=None, **more):
        experiment = self.experiment(systems, **more)
        return evalframe.run(
            experiment, out=self.folder / out, **{"report": False, "progress": False, **(options or {})}
        )

    def matrix(self, utts):
        return np.array([self.vectors[utt] for utt in utts], np.float64)

    def enrolment_of(self, model):
        return self.matrix(utt for name, utt in self.enroll if name == model)
