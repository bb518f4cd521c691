"""Reading the parts of a corpus: their trials, their enrolment, and what is known of their recordings."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from evalframe.corpus.folders import draw_trials
from evalframe.corpus.layouts import Layout, Part, Table
from evalframe.corpus.omissions import of_bad_models, of_bad_tests, unenrolled_notes
from evalframe.corpus.search import Files, bare, resolved
from evalframe.errors import InputError, Problems, counted, some, suggestion
from evalframe.formats import tables
from evalframe.formats.declarations import LABELS, LEFT_OUT, TARGET
from evalframe.formats.files import read_text
from evalframe.formats.ids import MODEL, SPEAKER, STATED_SIDE, UTT, gather_found, match_ids, recording, with_side
from evalframe.formats.lists import read_enrolment
from evalframe.formats.opening import open_trials
from evalframe.formats.tables import LINE, refuse_rows
from evalframe.formats.trials import meanings
from evalframe.plan.expressions import columns_in, holds
from evalframe.plan.keys import as_part

UTT_OF_TEST, IS_TARGET = "#utt", "#is target"
# A table describes the first of these that it has, and adds the later ones. Each with its spellings in a header.
DESCRIBED = {
    "utt": UTT,
    "model": MODEL,
    "call": ("call", "callid"),
    "speaker": SPEAKER,
    "gender": ("gender", "sex"),
    "language": ("language", "languageid"),
    "phone": ("phone", "phoneid"),
    "side": (),
    "duration": ("duration",),
}
SUBJECTS, TRAITS = list(DESCRIBED)[:4], list(DESCRIBED)[2:]


@dataclass(frozen=True)
class Found:
    """A part as it is on disk. `recordings` has utt, path and what `completed` adds; a missing one has no path.

    `enrolment` has model, utt, speaker and gender. With `own_models`, no list enrols: model ids name recordings.
    """

    name: str
    recordings: pl.DataFrame
    trials: pl.DataFrame | None = None
    enrolment: pl.DataFrame | None = None
    own_models: bool = False
    development: bool = False
    notes: Sequence[str] = ()
    key: Path | None = None


def find_parts(layout: Layout, files: Files, seed: int) -> dict[str, Found]:
    """Those that the folder has."""
    problems, parts = Problems(), {}
    for name, part in layout.parts.items():
        with problems.caught():
            is_there = (
                files.lists(part.trials.files) if isinstance(part.trials, Table) else len(files.audio(part.audio))
            )
            if is_there:
                parts[name] = _read(name, part, files, bool(layout.languages), seed)
    problems.raise_if_any()
    return parts


def sought(part: Part) -> str:
    """What shows that a folder has the part."""
    return " or ".join(part.trials.files) if isinstance(part.trials, Table) else f"audio in {' or '.join(part.audio)}"


def with_traits(recordings: pl.DataFrame) -> pl.DataFrame:
    return recordings.with_columns(pl.lit(None, pl.String).alias(name) for name in TRAITS if name not in recordings)


def completed(recordings: pl.DataFrame) -> pl.DataFrame:
    """With the TRAITS, start and end as text, and the `file` that the path leads to."""
    return with_traits(recordings).with_columns(
        *(
            (pl.col(name) if name in recordings else pl.lit(None)).cast(pl.String).alias(name)
            for name in ("start", "end")
        ),
        file=resolved(recordings["path"]),
    )


def _read(name: str, part: Part, files: Files, of_languages: bool, seed: int) -> Found:
    listed = [one for one in (part.enroll, *part.describe) if one and not one.optional]
    if missing := [" or ".join(one.files) for one in listed if not files.lists(one.files)]:
        raise InputError(*(f"{files.folder} has no {globs}, which its part '{name}' needs." for globs in missing))
    if not isinstance(part.trials, Table):
        paths = files.audio(part.audio)
        utts = recording(paths).str.extract(f"((?:[^/]+/){{{len(part.folders)}}}[^/]+)$").alias("utt")
        found = Found(name, _in_folders(pl.DataFrame([utts, paths]), part.folders))
        found = _drawn(found, seed) if part.trials else found
    else:
        found = (
            _of_languages(name, part.trials, files) if of_languages else _of_speakers(name, part, part.trials, files)
        )
        found = _located(found, part, files)
    found = replace(found, recordings=completed(found.recordings), development=part.development)
    for table in part.describe:
        found = _described(found, table, files)
    return replace(found, recordings=found.recordings.with_columns(as_part(found.recordings["gender"])))


def _in_folders(recordings: pl.DataFrame, folders: Sequence[str]) -> pl.DataFrame:
    names = pl.col("path").str.split("/")
    levels = {name: names.list.get(at - len(folders) - 1, null_on_oob=True) for at, name in enumerate(folders)}
    return recordings.with_columns(**levels)


def _drawn(found: Found, seed: int) -> Found:
    """For a corpus with no trials of its own. Tests come from other sessions than the enrolment."""
    if not {"speaker", "session"} <= {*found.recordings.columns}:
        raise InputError(f'parts.{found.name}: trials = "drawn" needs folders = ["speaker", "session"].')
    usable = found.recordings.sort("utt").filter(pl.col("session").n_unique().over("speaker") > 1)
    if usable["speaker"].n_unique() < 2:
        raise InputError(f"The part '{found.name}' needs two speakers who have several sessions.")
    shuffled = usable[np.random.default_rng(seed).permutation(len(usable))]
    enrolment, trials = draw_trials(shuffled.with_columns(unit="session"))
    trials = trials.with_columns(pl.col("test").alias(UTT_OF_TEST), (pl.col("label") == "target").alias(IS_TARGET))
    return replace(found, trials=trials, enrolment=with_traits(enrolment))


def _only(what: str, globs: Sequence[str], files: Files) -> Path:
    if len(paths := files.lists(globs)) > 1:
        raise InputError(
            f"The {what} could be any of {some(paths)}. Give a folder that has only one of them, or name it in a copy "
            "of the protocol's file."
        )
    return paths[0]


def _of_languages(name: str, key: Table, files: Files) -> Found:
    path = _only("key", key.files, files)
    rows = _table(path, key)
    if "utt" not in rows or "language" not in rows:
        raise InputError(f"{path} needs the columns utt and language.")
    return Found(name, rows, rows.select(pl.col("utt").alias(UTT_OF_TEST)), key=path)


def _of_speakers(name: str, part: Part, key: Table, files: Files) -> Found:
    path = _only("key", key.files, files)
    file = open_trials(path, False, None, key.columns.split() if key.columns else None)
    if "label" not in file or "model" not in file:
        raise InputError(f"{path}, read as {file.description}, is no key of models, tests and labels.")
    trials = pl.concat(_selected(path, block, key.where) for block in file.tables())
    lists = files.lists(part.enroll.files) if part.enroll else []
    enrolment = _enrolment(lists, trials["model"].unique())
    is_kept = pl.col("model").is_in(enrolment["model"].implode()) | (not part.enrolled_only)
    unenrolled, (trials, notes) = trials.filter(~is_kept), _scored(path, trials.filter(is_kept))
    notes += unenrolled_notes(unenrolled, trials.filter(IS_TARGET), some(sorted({one.name for one in lists})))
    for globs, listed in ((part.bad_models, of_bad_models), (part.bad_tests, of_bad_tests)):
        if files.lists(globs):
            is_bad = listed(errors := _only("list of errors", globs, files), trials)
            notes.append(f"Left out {counted(int(is_bad.sum()), 'trial')} that {errors.name} lists as errors.")
            trials = trials.filter(~is_bad)
    if trials.is_empty():
        raise InputError(f"{path} has no trial of the protocol's condition and models.", *notes)
    models = trials.select(name for name in ("model", "gender") if name in trials).unique("model", keep="first")
    if len(unknown := models.join(enrolment, on="model", how="anti")["model"].sort()):
        raise InputError(f"{counted(len(unknown), 'model')} of {path} not in {some(lists)}: {some(unknown.to_list())}.")
    enrolment = _filled(with_traits(enrolment.join(models, on="model", how="semi")), models, "model")
    tests = trials.select(utt=UTT_OF_TEST, **{"speaker": "test_speaker"} if "test_speaker" in trials else {})
    recordings = pl.concat([tests, enrolment.select("utt")], how="diagonal").unique("utt", keep="first").sort("utt")
    recordings = recordings.with_columns(side=pl.col("utt").str.extract(STATED_SIDE))
    return Found(name, recordings, trials, enrolment.sort("model", "utt"), own_models=not lists, notes=notes, key=path)


def _enrolment(lists: Sequence[Path], models: pl.Series) -> pl.DataFrame:
    """Of these models, as the key spells them. With no list, each enrols from the recording that it names."""
    if not lists:
        return pl.DataFrame({"model": models, "utt": models})
    table = pl.concat((read_enrolment(one, further=["gender"]) for one in lists), how="diagonal")
    table, enrolled = table.unique(["model", "utt"], keep="first"), table["model"].unique()
    spelled = pl.DataFrame({"model": gather_found(enrolled, match_ids(models, enrolled, "caseless")), "#key": models})
    return table.join(spelled, on="model").with_columns(model="#key").drop("#key")


def _scored(path: Path, trials: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """The targets and non-targets, and what to say of the others."""
    labels = meanings(trials["label"].fill_null(""), LABELS)
    refuse_rows(path, trials, labels.is_null(), "an unknown label", ["label"], "Use target or nontarget.")
    left_out = trials.filter(labels == LEFT_OUT)["label"].str.to_lowercase().value_counts().sort("label").rows()
    trials = trials.with_columns((labels == TARGET).alias(IS_TARGET), with_side(trials, "test").alias(UTT_OF_TEST))
    trials = trials.filter(labels != LEFT_OUT).drop(LINE, "scored", strict=False)
    return trials, [f"Left out {counted(count, 'trial')} that {path.name} marks as {word}." for word, count in left_out]


def _located(found: Found, part: Part, files: Files) -> Found:
    recordings = found.recordings.with_columns(files.locate(found.recordings["utt"], part.audio))
    if len(missing := recordings.filter(pl.col("path").is_null())["utt"]):
        fault = (
            f"{files.folder} lacks {len(missing):,} of the {len(recordings):,} recordings of the part '{found.name}', "
            f"sought in {' and '.join(part.audio)}: {some(missing.to_list())}.{files.advice}"
        )
        if 2 * len(missing) > len(recordings):
            raise InputError(f"{fault} Give a folder that holds all of the corpus, or links to its releases.")
        found = replace(found, notes=[*found.notes, f"{fault} Add them, or run with drop_unusable = true."])
    return replace(found, recordings=_in_folders(recordings, part.folders))


def _described(found: Found, table: Table, files: Files) -> Found:
    if not (paths := files.lists(table.files)):
        return found
    rows = pl.concat((_table(path, table) for path in paths), how="diagonal")
    if (subject := next(iter(rows.columns), None)) not in SUBJECTS:
        raise InputError(f"The columns given for {paths[0]} have none of: {', '.join(SUBJECTS)}.")
    if subject == "model" and found.enrolment is not None:
        return replace(found, enrolment=_filled(found.enrolment, rows, subject))
    return replace(found, recordings=_filled(found.recordings, rows, subject))


def _filled(table: pl.DataFrame, rows: pl.DataFrame, subject: str) -> pl.DataFrame:
    """The table with its unknown TRAITS taken from the rows about the same `subject`."""
    rows = rows.with_columns(bare(rows[subject])).unique(subject, keep="first")
    own = bare(table[subject]).to_frame().join(rows, on=subject, how="left", maintain_order="left")
    return table.with_columns(table[name].fill_null(own[name]) for name in TRAITS if name in own and name != subject)


def _table(path: Path, table: Table) -> pl.DataFrame:
    """Its DESCRIBED columns, in that order."""
    if table.columns:
        lines = tables.split_lines(path, read_text(path).encode()).filter(pl.col("text").str.contains(r"^\s*[^#;\s]"))
        text, names = pl.col("text"), table.columns.split()
        cells = text.str.split(table.separator) if table.separator else text.str.extract_all(r"\S+")
        short = cells.list.len() < len(names)
        refuse_rows(path, lines, short, "too few fields", ["text"], f"A line starts with: {table.columns}.")
        rows = lines.select(
            LINE, **{name: cells.list.get(at).str.strip_chars() for at, name in enumerate(names) if name != "-"}
        )
    else:
        rows = _with_header(path)
    if rows.is_empty():
        raise InputError(f"{path} has no rows.")
    return _selected(path, rows, table.where).select(name for name in DESCRIBED if name in rows)


def _with_header(path: Path) -> pl.DataFrame:
    text, spellings = read_text(path), {name: own for name, own in DESCRIBED.items() if own}
    for subject in SUBJECTS:
        with suppress(tables.MissingColumn):
            if dialect := tables.find_header(path, text.split("\n", tables.HEADER_SEARCH_LINES), spellings, [subject]):
                return dialect.parse(path, text.encode()).drop("side", strict=False)
    raise InputError(f"{path} has no header that names a column of recordings, models, calls or speakers.")


def _selected(path: Path, rows: pl.DataFrame, where: str | None) -> pl.DataFrame:
    """All columns compare as text."""
    if not where:
        return rows
    for name in (names := columns_in(where)):
        if name not in rows:
            raise InputError(f"{path} has no column '{name}'. {suggestion(name, rows.columns[1:])}")
    return rows.filter(holds(where, rows.select(LINE, *names), dict.fromkeys(names, "text")))
