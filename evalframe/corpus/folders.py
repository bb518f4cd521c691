"""From a folder of recordings to a speaker-disjoint protocol."""

import logging
from pathlib import Path

import numpy as np
import polars as pl

from evalframe.corpus.drafts import Draft
from evalframe.errors import InputError, counted, some
from evalframe.formats.lists import read_folder

log = logging.getLogger("evalframe")

MIN_SPEAKERS = 6
EVALUATION_SHARE = 0.4
COHORT_SHARE = 0.25  # of the speakers who are not evaluated
MAX_EVALUATION_SPEAKERS = 200
MAX_ENROLMENT = 5
MAX_TESTS_PER_SPEAKER = 50
MAX_BACKGROUND = 5000
MAX_COHORT = 200

EXPERIMENT = """\
[protocol]
audio      = "manifest.tsv"
enroll     = "enroll.tsv"
trials     = "trials.tsv"
background = "background.tsv"
cohort     = "cohort.tsv"
cost       = "sre06"

[systems.svc]
features = { kind = "mfcc", rate = 8000 }
vectors  = { kind = "glds" }
model    = { kind = "svc" }
norm     = { kind = "t" }

[systems.svr]
features = { kind = "mfcc", rate = 8000 }
vectors  = { kind = "glds" }
model    = { kind = "epsilon-svr", epsilon = 0.1 }
norm     = { kind = "t" }

[fusions.sum]
kind    = "sum"
systems = ["svc", "svr"]
"""


def from_folder(folder: Path, seed: int) -> Draft:
    """The lists of speaker/[session/]file audio."""
    manifest = read_speakers(folder)
    return Draft({"manifest": manifest, **_split(manifest, seed)}, EXPERIMENT)


def read_speakers(folder: Path) -> pl.DataFrame:
    manifest = read_folder(folder)
    if len(loose := manifest.filter(pl.col("speaker").is_null())):
        raise InputError(f"{folder}: these files lie in no speaker's folder: {some(loose['path'].to_list())}.")
    _, path, speaker, _ = manifest.row(0)
    found = f"{len(manifest):,} files of {manifest['speaker'].n_unique():,} speakers"
    log.info("Found %s; the speaker of %s is %s.", found, path, speaker)
    return manifest.with_columns(path=f"{folder}/" + pl.col("path"))


def _split(manifest: pl.DataFrame, seed: int) -> dict[str, pl.DataFrame]:
    random = np.random.default_rng(seed)
    shuffled = manifest[random.permutation(len(manifest))].with_columns(unit=pl.coalesce("session", "utt"))
    speakers = shuffled.group_by("speaker").agg(files=pl.len(), units=pl.col("unit").n_unique()).sort("speaker")
    speakers = speakers[random.permutation(len(speakers))]
    # Tests from the enrolment's own session flatter a system, so they are the last resort.
    across_sessions = (speakers["units"] > 1).sum() >= 2
    candidates = speakers.filter(pl.col("units" if across_sessions else "files") > 1)["speaker"]
    if len(speakers) < MIN_SPEAKERS or len(candidates) < 2:
        raise InputError(
            f"A protocol needs {MIN_SPEAKERS} speakers, two of them with several files. Found "
            f"{counted(len(speakers), 'speaker')}, {len(candidates)} with several: "
            f"{some(speakers['speaker'].sort().to_list())}. "
            "Give the folder that holds one folder per speaker."
        )
    if not across_sessions:
        log.warning("Too few speakers have two sessions, so tests share the enrolment's, which lowers error rates.")
        shuffled = shuffled.with_columns(unit="utt")

    evaluated = candidates.head(int(np.clip(EVALUATION_SHARE * len(speakers), 2, MAX_EVALUATION_SPEAKERS)))
    others = speakers["speaker"].filter(~speakers["speaker"].is_in(evaluated.implode()))
    cohort_size = max(int(COHORT_SHARE * len(others)), 2)

    def of(chosen: pl.Series) -> pl.DataFrame:
        return shuffled.filter(pl.col("speaker").is_in(chosen.implode()))

    enrolment, trials = draw_trials(of(evaluated))
    return {
        "enroll": enrolment,
        "trials": trials,
        "background": spread(of(others[cohort_size:]), MAX_BACKGROUND),
        "cohort": spread(of(others[:cohort_size]), MAX_COHORT),
    }


def turn() -> pl.Expr:
    return pl.int_range(pl.len()).over("speaker")


def draw_trials(files: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each speaker enrols from one session, or from up to half of the files if there are no sessions."""
    by_session = (pl.col("unit") == pl.col("session")).fill_null(False).all().over("speaker")
    first_session = pl.col("unit") == pl.col("unit").first().over("speaker")
    first_half = turn() < (pl.len().over("speaker") // 2).clip(upper_bound=MAX_ENROLMENT)
    files = files.with_columns(enrols=pl.when(by_session).then(first_session).otherwise(first_half))
    enrolment = files.filter("enrols").filter(turn() < MAX_ENROLMENT).select(model="speaker", utt="utt")
    tests = files.filter(~pl.col("enrols")).filter(turn() < MAX_TESTS_PER_SPEAKER).select("speaker", test="utt")
    label = pl.when(pl.col("model") == pl.col("speaker")).then(pl.lit("target")).otherwise(pl.lit("nontarget"))
    trials = enrolment.select("model").unique().join(tests, how="cross").select("model", "test", label=label)
    return enrolment.sort("model", "utt"), trials.sort("model", "test")


def spread(files: pl.DataFrame, most: int) -> pl.DataFrame:
    """At most so many files, taken from the speakers in turn."""
    return files.sort(turn(), maintain_order=True).head(most).select("utt", "speaker").sort("utt")
