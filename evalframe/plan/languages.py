"""What the language task adds to a plan: its keys, and the languages of its lists."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import polars as pl

from evalframe.errors import InputError, counted, some
from evalframe.experiment.schema import Experiment, Protocol
from evalframe.formats.files import member
from evalframe.formats.ids import folded, speaks
from evalframe.formats.languages import LanguageKey, read_languages, read_list
from evalframe.formats.meta import Meta
from evalframe.formats.tables import LINE, refuse_rows
from evalframe.formats.trials import TrialFile
from evalframe.plan.keys import Key
from evalframe.scores.fusion import Logistic, Sum
from evalframe.scores.normalization import SNorm
from evalframe.stage import CLASS

DURATION_COLUMNS = ("duration", "speech_duration", "seconds", "dur")


def described_list(path: Path, meta: Meta, columns: Sequence[str] = ()) -> pl.DataFrame:
    """A list with each utterance's `language`, `speaker` and further `columns`: its own, or else the metadata's."""
    table = read_languages(path)
    if "model" in table:
        differs = folded(pl.col("model")) != folded(pl.col("language"))
        remedy = "A model is a language here, so keep one of the two columns."
        refuse_rows(path, table, differs.fill_null(False), "a model that is not its language", ["utt"], remedy)
    return _described(table.drop("model", strict=False), meta, ("language", "speaker", *columns))


def _described(table: pl.DataFrame, meta: Meta, columns: Sequence[str]) -> pl.DataFrame:
    for name in columns:
        own = table.get_column(name.lower(), default=pl.repeat(None, len(table), dtype=pl.String, eager=True))
        if own.has_nulls() and (known := meta.column_named(name)):
            own = own.fill_null(meta.describe(table["utt"], known).replace("", None))
        table = table.with_columns(own.alias(name))
    return table


def list_meta(protocol: Protocol) -> Meta:
    """A folder of audio says nothing here, since its first level may be languages and not speakers."""
    is_folder = protocol.audio and protocol.audio.is_dir() and not member(protocol.audio, "wav.scp")
    return Meta(protocol.meta, None if is_folder else protocol.audio, None, protocol.ids)


def read_enrolment(path: Path | None, meta: Meta, columns: Sequence[str] = ()) -> pl.DataFrame:
    """Each language in one spelling."""
    if not path:
        raise InputError("Languages are trained on a list of utterances and their languages: set protocol.enroll.")
    table = described_list(path, meta, columns)
    if len(unknown := table.filter(pl.col("language").is_null())["utt"]):
        raise InputError(
            f"{path}: no language is known for {counted(len(unknown), 'utterance')}: {some(unknown.to_list())}. "
            "Add a language column to the list or the manifest."
        )
    return table.with_columns(pl.col("language").min().over(folded(pl.col("language"))))


def own_key(protocol: Protocol) -> LanguageKey | None:
    """The key of a set that has no trial list: its `tests`, or in folds the enrolment list."""
    if protocol.folds:
        if not protocol.enroll:
            raise InputError("Folds are made of the enrolment list: set protocol.enroll.")
        path, description = protocol.enroll, f"the enrolment list, in {protocol.folds} folds"
        read = partial(read_enrolment, path, list_meta(protocol))
    elif protocol.trials == "all" and protocol.tests:
        path, description = protocol.tests, "the tests that every language meets"
        read = partial(described_list, path, list_meta(protocol))
    else:
        return None
    return LanguageKey.of(path, read, description, read_list(path)[0].legacy)


def with_models(
    key: LanguageKey, experiment: Experiment, protocol: Protocol, files: Sequence[TrialFile]
) -> LanguageKey:
    """Every test meets the enrolled languages, or else those of the score files."""
    meta = list_meta(protocol)
    if experiment.trained:
        paths = [protocol.enroll] if protocol.enroll else [one.enroll for one in experiment.trained.values()]
        enrolments = (read_enrolment(path, meta) for path in dict.fromkeys(paths))
        models = sorted({name for one in enrolments for name in one["language"].unique()})
    else:
        models = [name for file in files for name in file.model_names()]
    if "label" not in key:
        key = key.changed(partial(_described, meta=meta, columns=["language"]))
    elif key.legacy and "dialect" in key and any("." in name for name in models):
        key = key.changed(_with_dialects)
    return key.against(models)


def _with_dialects(table: pl.DataFrame) -> pl.DataFrame:
    """LRE05's key has English and Indian where its records have English.Indian."""
    dialect = pl.when(pl.col("dialect").str.to_lowercase() != "na").then("dialect")
    return table.with_columns(pl.concat_str("language", dialect, separator=".", ignore_nulls=True))


def _with_their_models(spoken: pl.DataFrame, models: pl.Series) -> pl.DataFrame:
    """Each `language` with each `model` that it is a target for."""
    return spoken.join(models.to_frame("model"), how="cross").filter(speaks(pl.col("language"), pl.col("model")))


def with_classes(table: pl.DataFrame, enrolled: pl.Series) -> pl.DataFrame:
    """An utterance's language is the enrolled one that it speaks, if there is one, as the enrolment spells it."""
    spoken = table.select(pl.col("language").drop_nulls().unique())
    pairs = _with_their_models(spoken, enrolled.unique()).sort(pl.col("model").str.len_chars(), "model")
    pairs = pairs.unique("language", keep="last")
    language = pl.col("language").replace_strict(
        pairs["language"], pairs["model"], default=folded(pl.col("language")), return_dtype=pl.String
    )
    return table.with_columns(language, language.alias(CLASS), model=language).drop(LINE, strict=False)


def duration_conditions(key: Key, edges: Sequence[float]) -> dict[str, str]:
    if not edges:
        return {}
    if not (column := next(filter(key.find, DURATION_COLUMNS), None)):
        raise InputError(
            f"Results by duration need one of the columns {', '.join(DURATION_COLUMNS)} in {key.file.path}, the "
            "manifest or a --meta table."
        )
    column, edges = column if key.file.find(column) else f"test_{column}", sorted(set(edges))
    between = {f"{low:g} to {high:g} s": f"{column} >= {low} and {column} < {high}" for low, high in pairwise(edges)}
    first, last = edges[0], edges[-1]
    return {f"under {first:g} s": f"{column} < {first}", **between, f"{last:g} s or more": f"{column} >= {last}"}


def task_faults(experiment: Experiment, protocol: Protocol) -> Iterator[str]:
    """Settings that do not suit the task."""
    remedy = 'Set task = "language", or leave it out.'
    if protocol.task == "speaker":
        for name, fusion in experiment.fusions.items():
            if isinstance(fusion, Sum) and fusion.norm:
                yield f"fusions.{name}.norm takes the other languages as its cohort. {remedy}"
        if protocol.folds or protocol.cost.cavg:
            yield f"{'Folds are' if protocol.folds else 'Cavg is'} for languages. {remedy}"
        for name in (name for name, system in experiment.score_files.items() if system.likelihoods):
            yield f"{name}: likelihoods become ratios among languages. {remedy}"
        return
    if protocol.trial_by:
        yield "A test meets a language once, so trial_by does not apply. Use --where or --system-by."
    if protocol.folds and experiment.score_files:
        yield "Folds train each system again, so score files cannot take part."
    for name, system in experiment.trained.items():
        if isinstance(system.norm, SNorm):
            yield f"System {name}: languages take the norm t, z or zt, and not '{system.norm.kind}'."
        if system.split:
            yield f"System {name}: a language has one model, so it cannot be split by {system.split}."
    for name, fusion in experiment.fusions.items():
        if isinstance(fusion, Logistic) and fusion.prior:
            yield f"{name} weighs all languages alike, so it takes no prior."


def key_warnings(key: LanguageKey) -> Iterator[str]:
    """Another spelling of a language would silently make all its tests non-targets."""
    spoken = pl.DataFrame(list(key.languages.items()), {"language": pl.String, "tests": pl.Int64}, orient="row")
    modelled = _with_their_models(spoken, pl.Series(key.models))
    if len(outside := spoken.join(modelled, on="language", how="anti").sort("language")):
        yield (
            f"{key.path} has {counted(int(outside['tests'].sum()), 'test')} in languages with no model, which are "
            f"non-targets for all: {some(outside['language'].to_list())}. The models are {some(key.models)}."
        )
