"""GMM statistics beside scikit-learn, and i-vectors beside Kaldi's ivector-extract, on simulated frames."""

import numpy as np
from common import best_of
from gmm_peers import kaldi_ivectors, sklearn_mixture, write_extractor, write_utterances

from evalframe.vectors.ivector import Ivector
from evalframe.vectors.mixture import Mixture
from evalframe.vectors.ubm import Ubm
from goals import note, report

DIMENSION = 38
FRAMES_PER_SECOND = 100
BLOCK_UTTERANCES = 60  # of 10 s each: what a stored block holds


def simulated_mixture(random, components):
    shape = (components, DIMENSION)
    return Mixture(
        random.dirichlet(np.full(components, 5)), random.normal(0, 0.7, shape), random.uniform(0.3, 1, shape)
    )


def simulated_frames(random, mixture, seconds):
    chosen = random.choice(len(mixture), seconds * FRAMES_PER_SECOND, p=mixture.weights)
    return random.normal(mixture.means[chosen], mixture.deviations[chosen]).astype(np.float32)


def difference(own, peer):
    return np.linalg.norm(own - peer) / np.linalg.norm(peer)


def statistics(random, components=1024, seconds=150):
    """Both sides go from frames in memory to N and whitened F."""
    mixture = simulated_mixture(random, components)
    frames, ubm = simulated_frames(random, mixture, seconds), Ubm(components=components)

    def by_sklearn(dtype):
        typed = frames.astype(dtype, copy=False)
        posteriors = sklearn_mixture(mixture, dtype).predict_proba(typed)
        counts = posteriors.sum(axis=0)
        return np.r_[counts, ((posteriors.T @ typed - counts[:, None] * mixture.means) / mixture.deviations).ravel()]

    (double, single, ours), (peer, _, own) = best_of(
        5,
        lambda: by_sklearn(np.float64),
        lambda: by_sklearn(np.float32),
        lambda: ubm.extract(ubm.derive(mixture.arrays()), frames),
    )
    work = f"GMM statistics, {components:,} × {DIMENSION}, {seconds} s"
    report(work, "scikit-learn", double, ours, 2.5)
    report(work, "The same in float32", single, ours)
    note(f"relative difference {difference(own, peer):.1e}")


def ivectors(random, folder, components, rank, count):
    """Kaldi is handed its posteriors and works in float64, on one more dimension. evalframe computes its posteriors.

    Kaldi's are pruned below 0.001, which saves it work and is why the two results differ.
    Kaldi's time includes reading the model, frames and posteriors from cached files; evalframe has them in memory.
    """
    mixture, stage = simulated_mixture(random, components), Ivector(components=components, rank=rank)
    loadings = random.normal(0, (0.1 / rank) ** 0.5, (components, DIMENSION, rank)).astype(np.float32)
    utterances = [simulated_frames(random, mixture, 10) for _ in range(count)]
    write_extractor(folder / "extractor", mixture, loadings)
    write_utterances(folder / "all", mixture, utterances, 1e-3)

    def from_frames(some):
        ubm, state = stage.ubm.derive(mixture.arrays()), stage.derive({"loadings": loadings})
        blocks = (some[at : at + BLOCK_UTTERANCES] for at in range(0, len(some), BLOCK_UTTERANCES))
        return np.concatenate([stage.extract_all(state, stage.ubm.extract_all(ubm, block)) for block in blocks])

    times, (peer, own) = best_of(
        2, lambda: kaldi_ivectors(folder / "extractor", folder / "all"), lambda: from_frames(utterances)
    )
    report(f"{count} i-vectors of 10 s, {components:,} Gaussians, rank {rank}", "`ivector-extract`", *times)
    note(f"relative difference {difference(own, peer):.1e}")


def main(folder):
    random = np.random.default_rng(0)
    statistics(random)
    ivectors(random, folder, 512, 200, 300)
