"""A mixture for scikit-learn, and a total-variability model with its input for Kaldi. The tests use them too."""

import struct
import subprocess

import numpy as np
from sklearn.mixture import GaussianMixture

PRIOR_OFFSET = 1e6


def sklearn_mixture(mixture, dtype=np.float64):
    peer = GaussianMixture(len(mixture), covariance_type="diag")
    peer.weights_, peer.means_ = mixture.weights.astype(dtype), mixture.means.astype(dtype)
    peer.covariances_, peer.precisions_cholesky_ = (
        mixture.variances.astype(dtype),
        (mixture.variances**-0.5).astype(dtype),
    )
    return peer


def _integers(*values):
    return b"".join(struct.pack("<bi", 4, value) for value in values)


def write_extractor(path, mixture, loadings):
    """Kaldi keeps the UBM's means in one more dimension, whose prior mean is so large that it cannot move them."""
    with path.open("wb") as file:
        file.write(b"\0B<IvectorExtractor> <w> DM " + _integers(0, 0))
        file.write(b"<w_vec> DV " + _integers(len(mixture)) + mixture.weights.tobytes())
        file.write(b"<M> " + _integers(len(mixture)))
        for mean, deviation, rows in zip(mixture.means, mixture.deviations, loadings, strict=True):
            matrix = np.column_stack([mean / PRIOR_OFFSET, deviation[:, None] * rows])
            file.write(b"DM " + _integers(*matrix.shape) + matrix.tobytes())
        file.write(b"<SigmaInv> ")
        for variances in mixture.variances:
            triangle = np.diag(1 / variances)[np.tril_indices(len(variances))]
            file.write(b"DP " + _integers(len(variances)) + triangle.tobytes())
        file.write(b"<IvectorOffset> " + struct.pack("<bd", 8, PRIOR_OFFSET) + b"</IvectorExtractor> ")


def write_utterances(stem, mixture, utterances, smallest_posterior):
    """Archives of frames and of scikit-learn's posteriors, at the stem plus .frames and .posteriors."""
    peer = sklearn_mixture(mixture)
    with stem.with_suffix(".frames").open("wb") as features, stem.with_suffix(".posteriors").open("wb") as posteriors:
        for number, frames in enumerate(utterances):
            key = f"u{number:06} \0B".encode()
            features.write(key + b"FM " + _integers(*frames.shape) + frames.astype("<f4").tobytes())
            posteriors.write(key + _integers(len(frames)))
            for row in peer.predict_proba(frames.astype(np.float64)):
                kept = np.flatnonzero(row >= smallest_posterior)
                posteriors.write(
                    _integers(len(kept)) + b"".join(struct.pack("<bibf", 4, at, 4, row[at]) for at in kept)
                )


def kaldi_ivectors(extractor, stem):
    archives = [f"ark:{stem.with_suffix(suffix)}" for suffix in (".frames", ".posteriors")]
    command = ["ivector-extract", "--compute-objf-change=false", extractor, *archives, "ark,t:-"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return np.array([line.split()[3:-1] for line in lines], float)
