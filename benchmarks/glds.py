"""150 s of speech to a GLDS vector of MFCC or SDC, beside python_speech_features and scikit-learn, on one core.

python benchmarks/glds.py MANIFEST
"""

import sys
import tempfile
from functools import partial
from itertools import count, product
from math import comb
from pathlib import Path

import numpy as np
import peers
import soundfile
from common import best_of, compare_commands, report, write_list
from threadpoolctl import threadpool_limits

import evalframe
from evalframe.formats.audio import Recording, read
from evalframe.formats.lists import read_manifest
from evalframe.frontend.mfcc import Mfcc
from evalframe.frontend.sdc import Sdc
from evalframe.vectors.glds import Glds

RATE = 8000
FRONT_ENDS = [
    (Mfcc(), peers.mfcc_frames),
    (Sdc(), peers.sdc_frames),
    (Sdc(statics=True), partial(peers.sdc_frames, with_statics=True)),
]


def speech(manifest, seconds):
    parts, paths = [], iter(read_manifest(manifest)["path"])
    while sum(map(len, parts)) < seconds * RATE:
        parts.append(read(Recording(str(manifest.parent / next(paths))), RATE))
    return np.concatenate(parts)[: seconds * RATE]


def in_memory(samples, front_end, peer_front_end):
    state = {"scale": np.ones(comb(front_end.dimension + 3, 3))}
    every_frame = front_end.model_copy(update={"vad": False})
    peer_vector = partial(peers.glds_vector, samples, front_end=peer_front_end)
    own, peer = Glds().extract(state, every_frame.frames(samples)), peer_vector()
    difference = np.linalg.norm(own - peer) / np.linalg.norm(peer)
    kept = len(front_end.frames(samples))
    (double, single, ours), _ = best_of(
        7,
        lambda: peer_vector(kept),
        lambda: peer_vector(kept, np.float32),
        lambda: Glds().extract(state, front_end.frames(samples)),
    )
    seconds = len(samples) // RATE
    print(
        f"{front_end.dimension} {front_end.kind.upper()} features, {seconds} s, {kept:,} speech frames; "
        f"relative difference of the vectors {difference:.1e}"
    )
    report("  samples to vector", double, ours, "10x" if seconds == 150 else "")
    report("  the same, the peer expanding in float32", single, ours)


def whole_runs(samples, folder, files=60):
    """Files to results, which for evalframe includes the store, the scaling pass, SVMs and figures."""
    names = [f"u{number}" for number in range(files)]
    recordings = np.split(samples, files)
    for name, recording in zip(names, recordings, strict=True):
        soundfile.write(folder / f"{name}.wav", recording, RATE)
    kept = [len(Mfcc().frames(recording)) for recording in recordings]
    write_list(folder / "manifest.tsv", "utt path", (f"{name} {name}.wav" for name in names))
    write_list(folder / "background.tsv", "utt", names[: files // 2])
    trials = (f"{names[-1]} {name} {at % 2}" for at, name in enumerate(names[files // 2 : -1]))
    write_list(folder / "trials.tsv", "model test label", trials)
    experiment = folder / "experiment.toml"
    experiment.write_text(
        'protocol = { audio = "manifest.tsv", trials = "trials.tsv", background = "background.tsv" }\n[systems.glds]\n'
    )
    outs = (folder / f"run{number}" for number in count())
    paths = [str(folder / f"{name}.wav") for name in names]
    times, _ = best_of(
        2,
        lambda: peers.glds_vectors(paths, kept),
        lambda: evalframe.run(experiment, out=next(outs), workers=1, report=False, progress=False),
    )
    report(f"{files} WAV files of 150 s, from Python", *times)
    np.savez(folder / "peer.npz", paths=paths, kept=kept)
    compare_commands("  as whole commands", 2, 1, ["glds", folder / "peer.npz"], experiment, outs)


if __name__ == "__main__":
    audio = speech(Path(sys.argv[1]), 60 * 150)
    with threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
        for front_ends, length in product(FRONT_ENDS, (150, 5)):
            in_memory(audio[: length * RATE], *front_ends)
        whole_runs(audio, Path(scratch))
