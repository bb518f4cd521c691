"""LDA and PLDA from archives to an EER as whole commands: Kaldi's VoxCeleb recipe against `evalframe run`.

The vectors are simulated, in the shape of VoxCeleb1-E. Kaldi's programs must be on PATH.
"""

import json
import os
import subprocess
from functools import partial
from itertools import count

import numpy as np
import polars as pl
from common import best_of, evalframe_command, write_archive

from goals import note, report

DIMENSION, LDA_DIMENSION = 512, 200
TRAINING, TRAINING_SPEAKERS = 100_000, 5000
EVALUATION, EVALUATION_SPEAKERS, TRIALS = 145_160, 1251, 579_818

TRANSFORMS = "transform-vec transform.mat ark:- ark:- | ivector-normalize-length ark:- ark:- |"
EVALUATED = f'"ark:ivector-subtract-global-mean mean.vec ark:eval.ark ark:- | {TRANSFORMS}"'
RECIPE = f"""set -eo pipefail
ivector-mean ark:train.ark mean.vec
ivector-compute-lda --total-covariance-factor=0.0 --dim={LDA_DIMENSION} \
    "ark:ivector-subtract-global-mean ark:train.ark ark:- |" ark:utt2spk transform.mat
ivector-compute-plda ark:spk2utt "ark:ivector-subtract-global-mean ark:train.ark ark:- | {TRANSFORMS}" plda
ivector-plda-scoring --normalize-length=true "ivector-copy-plda --smoothing=0.0 plda - |" \
    {EVALUATED} {EVALUATED} "cut -d' ' -f1,2 trials |" scores
paste trials scores | awk '{{print $6, $3}}' | compute-eer -
"""
EXPERIMENT = f"""[protocol]
trials = "trials"
background = "utt2spk"
eer = "kaldi"

[systems.plda]
vectors = {{ kind = "file", path = ["train.ark", "eval.ark"] }}
transforms = ["center", {{ kind = "lda", dimension = {LDA_DIMENSION} }}, "length"]
model = {{ kind = "plda", normalize_length = true }}
"""


def write_vectors(path, random, mixing, utterances, speakers):
    """An archive of speakers with unequal numbers of utterances, and the table of its `utt` and `speaker`."""
    shares = random.lognormal(sigma=0.5, size=speakers)
    speaker = np.repeat(np.arange(speakers), 2 + random.multinomial(utterances - 2 * speakers, shares / shares.sum()))
    voices = random.standard_normal((speakers, DIMENSION), np.float32) * 1.2 * np.exp(-np.arange(DIMENSION) / 90)
    vectors = voices.astype(np.float32)[speaker] + random.standard_normal((utterances, DIMENSION), np.float32)
    names = [f"{path.stem}{number:05}" for number in speaker]
    table = pl.DataFrame({"utt": [f"{name}-{row:011}" for row, name in enumerate(names)], "speaker": names})
    write_archive(path, table["utt"], vectors @ mixing + 1)
    return table


def write_trials(path, random, table, wanted_trials):
    """Distinct pairs of different utterances, half of them of one speaker."""
    speaker = table["speaker"].rle_id().to_numpy()
    sizes = np.bincount(speaker)
    first = random.integers(len(table), size=4 * wanted_trials)
    own = (np.cumsum(sizes) - sizes)[speaker[first]] + random.integers(sizes[speaker[first]])
    halves = []
    for label, second in (("target", own), ("nontarget", random.integers(len(table), size=len(first)))):
        wanted = (first != second) & ((speaker[first] == speaker[second]) == (label == "target"))
        pairs = pl.DataFrame({"model": first, "test": second}).filter(wanted).unique(maintain_order=True)
        halves.append(pairs.head(wanted_trials // 2).with_columns(label=pl.lit(label)))
    trials = pl.concat(halves).sort("model", "test")
    named = trials.with_columns(**{side: table["utt"].gather(trials[side]) for side in ("model", "test")})
    named.write_csv(path, separator=" ", include_header=False)
    return len(trials)


def output_of(command, folder, threads):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": str(threads)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True).stdout


def main(folder):
    random = np.random.default_rng(0)
    mixing = (np.eye(DIMENSION) + 0.03 * random.standard_normal((DIMENSION, DIMENSION))).astype(np.float32)
    training, evaluation = (
        write_vectors(folder / name, random, mixing, utterances, speakers)
        for name, utterances, speakers in (
            ("train.ark", TRAINING, TRAINING_SPEAKERS),
            ("eval.ark", EVALUATION, EVALUATION_SPEAKERS),
        )
    )
    by_speaker = training.group_by("speaker", maintain_order=True).agg(pl.col("utt").str.join(" "))
    for name, table in (("utt2spk", training), ("spk2utt", by_speaker)):
        table.write_csv(folder / name, separator=" ", include_header=False, quote_style="never")
    (folder / "plda.toml").write_text(EXPERIMENT)

    for factor, goal, turns in ((1, 2, 2), (10, 8, 1)):
        trials = write_trials(folder / "trials", random, evaluation, factor * TRIALS)
        commands = (evalframe_command("plda.toml", f"run{factor}-{at}", "--no-report", "--json") for at in count())
        # Kaldi's pipes fill the cores already, and BLAS threads in each of its programs would only compete.
        times, (kaldi_eer, output) = best_of(
            turns,
            partial(output_of, ["bash", "-c", RECIPE], folder, 1),
            lambda commands=commands: output_of(next(commands), folder, 2),
        )
        report(f"LDA and PLDA from archives to the EER, {trials:,} trials", "Kaldi's recipe", *times, goal)
        note(f"EER: Kaldi {float(kaldi_eer):.4g}%, evalframe {100 * json.loads(output)['systems'][0]['eer']:.4g}%")
