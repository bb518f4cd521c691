"""150 s of speech to a GLDS vector of MFCC or SDC, beside python_speech_features and scikit-learn."""

from functools import partial
from math import comb

import numpy as np
import peers
from common import best_of

from evalframe.formats.audio import Recording, read
from evalframe.formats.lists import read_manifest
from evalframe.frontend.mfcc import Mfcc
from evalframe.frontend.sdc import Sdc
from evalframe.vectors.glds import Glds
from goals import note, report

RATE = 8000
FRONT_ENDS = [
    (Mfcc(), peers.mfcc_frames),
    (Sdc(), peers.sdc_frames),
]


def samples_of(manifest, seconds):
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
    times, _ = best_of(7, lambda: peer_vector(kept), lambda: Glds().extract(state, front_end.frames(samples)))
    work = f"150 s of speech to a GLDS vector, {front_end.dimension} {front_end.kind.upper()}"
    report(work, "psf, scikit-learn", *times, 10)
    note(f"{kept:,} speech frames; relative difference of the vectors {difference:.1e}")


def main(speech):
    samples = samples_of(speech / "manifest.tsv", 150)
    for front_ends in FRONT_ENDS:
        in_memory(samples, *front_ends)
