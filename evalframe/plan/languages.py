"""What the language task adds to a plan: its keys, the languages of its lists, and cross-validation."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from evalframe.errors import InputError, counted, some
from evalframe.experiment import Experiment, Protocol
from evalframe.formats.ids import folded, speaks
from evalframe.formats.languages import LanguageKey, read_languages
from evalframe.formats.meta import Meta
from evalframe.formats.tables import LINE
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
        table = table.with_columns(language=pl.coalesce("model", "language")).drop("model")
    for name in ("language", "speaker", *columns):
        own = table.get_column(name.lower(), default=pl.repeat(None, len(table), dtype=pl.String, eager=True))
        if own.has_nulls() and (known := meta.column_named(name)):
            own = own.fill_null(meta.describe(table["utt"], known).replace("", None))
        table = table.with_columns(own.alias(name))
    return table.with_columns(without_languages(table["speaker"], table["language"]))


def without_languages(speakers: pl.Series, languages: pl.Series) -> pl.Series:
    """A folder of audio takes its first level for speakers, and here that may be the languages."""
    names = languages.drop_nulls().unique().str.to_lowercase().implode()
    return speakers.set(speakers.str.to_lowercase().is_in(names).fill_null(False), None)


def list_meta(protocol: Protocol) -> Meta:
    return Meta(protocol.meta, protocol.audio, None, protocol.ids)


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
        read = partial(read_enrolment, protocol.enroll, list_meta(protocol))
        return LanguageKey.of(protocol.enroll or Path(), read, f"the enrolment list, in {protocol.folds} folds")
    if protocol.trials != "all" or not protocol.tests:
        return None
    read = partial(described_list, protocol.tests, list_meta(protocol))
    return LanguageKey.of(protocol.tests, read, "the tests that every language meets")


def with_models(
    key: LanguageKey, experiment: Experiment, protocol: Protocol, files: Sequence[TrialFile]
) -> LanguageKey:
    """Every test meets the enrolled languages, or else those of the score files."""
    if experiment.trained:
        path = protocol.enroll or next((one.enroll for one in experiment.trained.values() if one.enroll), None)
        return key.against(read_enrolment(path, list_meta(protocol))["language"].unique().sort().to_list())
    return key.against(name for file in files for name in file.model_names()) if files else key


def speakers_of_tests(key: Key, tests: pl.Series) -> pl.Series:
    """From the metadata, and from a key that names them."""
    described = key.meta.describe(tests, "speaker")
    if not isinstance(key.file, LanguageKey):
        return described
    return pl.concat([described, key.file.read().filter(pl.col("utt").is_in(tests.implode()))["speaker"]])


def with_classes(table: pl.DataFrame, enrolled: pl.Series) -> pl.DataFrame:
    """An utterance's language is the enrolled one that it speaks, if there is one, as the enrolment spells it."""
    spoken = table.select(pl.col("language").drop_nulls().unique())
    pairs = spoken.join(enrolled.unique().alias("model").to_frame(), how="cross")
    pairs = pairs.filter(speaks(pl.col("language"), pl.col("model"))).sort(pl.col("model").str.len_chars(), "model")
    pairs = pairs.unique("language", keep="last")
    language = pl.col("language").replace_strict(
        pairs["language"], pairs["model"], default=folded(pl.col("language")), return_dtype=pl.String
    )
    return table.with_columns(language, language.alias(CLASS), model=language).drop(LINE, strict=False)


def unit_of(column: str) -> pl.Expr:
    """What stays within one fold. An utterance with no value is a unit of its own."""
    return pl.coalesce("=" + pl.col(column), "#" + pl.col("utt")).alias("unit")


def deal_folds(protocol: Protocol) -> pl.DataFrame:
    """Each `utt` with its `unit` and `fold`. Units are dealt out language by language, so that folds are alike."""
    enrolment = read_enrolment(protocol.enroll, list_meta(protocol), [protocol.fold_by])
    if "fold_by" in protocol.model_fields_set and enrolment[protocol.fold_by].is_null().all():
        raise InputError(f"fold_by: neither {protocol.enroll} nor the manifest has a column '{protocol.fold_by}'.")
    table = enrolment.select("utt", "language", unit_of(protocol.fold_by))
    units = table.group_by("unit").agg(pl.col("language").mode().min()).sort("unit")
    lots = pl.Series(np.random.default_rng(protocol.seed).permutation(len(units)))
    units = units.sort("language", lots).select("unit", fold=pl.int_range(pl.len()) % protocol.folds + 1)
    table = table.join(units, on="unit")
    if len(alone := table.filter(pl.col("fold").n_unique().over("language") == 1)["language"].unique().sort()):
        raise InputError(
            f"{protocol.enroll}: all utterances of {some(alone.to_list())} fall into one fold, which would leave "
            f"nothing to train on. A language needs several values of fold_by, which is '{protocol.fold_by}'."
        )
    return table.drop("language")


def in_folds(table: pl.DataFrame, folds: pl.DataFrame, column: str) -> pl.DataFrame:
    """Any list with the `fold` for which each utterance must be left out, or null."""
    units = folds.unique("unit")
    by_utt = pl.col("utt").replace_strict(folds["utt"], folds["fold"], default=None)
    by_unit = unit_of(column).replace_strict(units["unit"], units["fold"], default=None)
    return table.with_columns(fold=pl.coalesce(by_utt, by_unit))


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
    spoken = pl.DataFrame({"language": list(key.languages), "tests": list(key.languages.values())})
    pairs = spoken.join(pl.DataFrame({"model": key.models}), how="cross")
    modelled = pairs.filter(speaks(pl.col("language"), pl.col("model")))
    if len(outside := spoken.join(modelled, on="language", how="anti").sort("language")):
        yield (
            f"{key.path} has {counted(int(outside['tests'].sum()), 'test')} in languages with no model, which are "
            f"non-targets for all: {some(outside['language'].to_list())}. The models are {some(key.models)}."
        )
