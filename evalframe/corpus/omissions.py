"""The trials of a key that a protocol leaves out, and what to say of them."""

from pathlib import Path

import polars as pl

from evalframe.corpus.search import bare
from evalframe.errors import counted
from evalframe.formats.files import read_text
from evalframe.plan.keys import as_part

EVERY_MODEL = "m0000"
GENDERS = {"f": "female", "m": "male"}


def of_bad_models(path: Path, trials: pl.DataFrame) -> pl.Series:
    """Which trials have a model that starts a line of the file."""
    return trials["model"].str.to_lowercase().is_in([model for model, *_ in _lines(path)])


def of_bad_tests(path: Path, trials: pl.DataFrame) -> pl.Series:
    """Which trials the file lists. A line has a test, of which both sides count, and then its models."""
    rows = [(test, model) for test, *models in _lines(path) for model in models]
    listed = pl.DataFrame(rows, {"test": pl.String, "model": pl.String}, orient="row")
    pairs, tests = (bare(listed["test"]) + " " + listed["model"]).implode(), bare(trials["test"]) + " "
    return (tests + trials["model"].str.to_lowercase()).is_in(pairs) | (tests + EVERY_MODEL).is_in(pairs)


def _lines(path: Path) -> list[list[str]]:
    return [fields for line in read_text(path).lower().splitlines() if (fields := line.partition("#")[0].split())]


def unenrolled_notes(left_out: pl.DataFrame, targets: pl.DataFrame, lists: str) -> list[str]:
    """A key need not tell a model of another condition from one whose list is missing, but a lost gender does."""
    if left_out.is_empty():
        return []
    trials, models = counted(len(left_out), "trial"), counted(left_out["model"].n_unique(), "model")
    notes = [f"Left out {trials} of {models} in no {lists}, which are taken to be of other conditions."]
    lost = {*as_part(left_out["gender"])} - {*as_part(targets["gender"])} if "gender" in left_out else set()
    return notes + [
        f"The key's {word} speakers are missing, since no {lists} enrols them. The figures are not those of the whole "
        f"evaluation. Add the {word} {lists}."
        for gender, word in GENDERS.items()
        if gender in lost
    ]
