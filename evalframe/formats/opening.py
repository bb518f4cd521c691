"""Opening a trial file as whatever its content says it is."""

from pathlib import Path

from evalframe.formats import binary_trials, matrices
from evalframe.formats.declarations import LANGUAGE_LISTS, LRE07_SETS, MATRICES
from evalframe.formats.files import member, opened, read_head
from evalframe.formats.language_lists import is_language_key, kaldi_name
from evalframe.formats.languages import open_language_key
from evalframe.formats.recognition import Columns
from evalframe.formats.trials import TrialFile, open_text

BY_MAGIC = {b"PAR1": binary_trials.open_parquet, b"\x89HDF": binary_trials.open_hdf5}


def open_trials(
    path: Path, scores: bool, format: str | None = None, columns: Columns | None = None, languages: bool = False
) -> TrialFile:
    """A file of `scores`, or else a key or list. A data directory means its `trials`, or else its utt2lang.

    In a task of `languages`, a key of two columns gives each test's language.
    """
    format = format and format.lower()
    if not scores and path.is_dir():
        if member(path, "utt2lang") and (format == "utt2lang" or not member(path, "trials")):
            return open_language_key(path)
        path = member(path, "trials") or path / "trials"
    with opened(path) as file:
        opener = BY_MAGIC.get(file.read(4))
    if opener:
        return opener(path, scores, columns)
    if not scores and (format or kaldi_name(path)) in ("utt2lang", "lang2utt"):
        return open_language_key(path, format, columns)
    lines, estimate = read_head(path)
    if scores:
        if format in MATRICES or (
            not format and "score" not in (columns or ()) and matrices.is_matrix(lines, languages)
        ):
            return matrices.open_matrix(path, lines, estimate, columns, of_languages=format in ("lre17", "lre22"))
    elif format in LANGUAGE_LISTS:
        # The input of LRE07's scoring script is a key too, but one of trials.
        if format != "lre07" or not any(name in line.lower() for line in lines for name in LRE07_SETS):
            return open_language_key(path, format, columns)
    elif format in (None, "table") and is_language_key(path, lines, columns, expected=languages):
        return open_language_key(path, format, columns)
    return open_text(path, lines, estimate, scores, format, columns)
