"""Lists of utterances with their languages, and the key that sets each test against every language's model."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import polars as pl

from evalframe.errors import InputError, counted
from evalframe.formats.files import Park, Reader, first_member, member, read_text
from evalframe.formats.ids import folded, side_columns, with_side
from evalframe.formats.language_lists import BY_GROUP, BY_UTTERANCE, FIELD, LRE_KEYS, ListForm, recognize_list
from evalframe.formats.recognition import ROW, Columns
from evalframe.formats.stamps import from_unchanged
from evalframe.formats.tables import LINE, SPREADSHEET_ERROR, BadRows, refuse_rows, split_lines, without_repeats
from evalframe.formats.trials import MOST_MODELS, TrialFile, language_label

MAX_LANGUAGES = 512
BLOCK_TRIALS = 1 << 20
MEMORY_PER_TRIAL = 1024
OF_TRIALS = ("model", "test", "side", "label", "score", "decision", "model_speaker", "test_speaker")
ALSO_CALLED = {"utt": "test", "segmentid": "test", "speaker": "test_speaker"}
ALSO_CALLED |= dict.fromkeys(("class", "lang", "language_code"), "language")
TITLE_REMEDY = "Start a title with #, and give a file with other columns a header."


def check_languages(owner: str, count: int) -> None:
    if count > MAX_LANGUAGES:
        raise InputError(
            f'{owner} has {count:,} languages, and the limit is {MAX_LANGUAGES}. For speakers, set task = "speaker".'
        )


def read_languages(path: Path, format: str | None = None, columns: Columns | None = None) -> pl.DataFrame:
    """Line numbers, utt, language and speaker, then any further columns. Language and speaker may be null."""
    return read_list(path, format, columns)[1]


def read_list(path: Path, format: str | None = None, columns: Columns | None = None) -> tuple[ListForm, pl.DataFrame]:
    """The same, with the form that it was read as."""
    if path.is_dir():
        return _read_directory(path)
    text = read_text(path)
    form = recognize_list(path, text.split("\n"), format and format.lower(), columns)
    table = _rows(path, text.encode(), form)
    if table.is_empty():
        raise InputError(f"{path} has no rows.")
    refuse_rows(path, table, pl.col("utt").is_null(), "no utt")
    if not form.legacy:  # there a channel is that of the call which the segment was cut from
        table = table.with_columns(**side_columns(table))
    table = table.with_columns(with_side(table, "utt")).drop("side", strict=False)
    table = table.with_columns(
        pl.lit(None, pl.String).alias(name) for name in ("language", "speaker") if name not in table
    )
    failed = pl.any_horizontal(pl.col("utt", "language").str.contains(SPREADSHEET_ERROR))
    refuse_rows(path, table, failed, "a spreadsheet's error for a value", ["utt", "language"])
    advice = f"It was read as {form.description}, which lists each one once."
    table = without_repeats(path, table, ["utt"], "utterance", None, lambda _: advice)
    first = [LINE, "utt", "language", "speaker"]
    return form, table.select(*first, *(table[name] for name in table.columns if name not in first))


def _rows(path: Path, data: bytes, form: ListForm) -> pl.DataFrame:
    remedy = f"It was read as {form.description}. {TITLE_REMEDY}"
    if not (dialect := form.dialect):
        lines = split_lines(path, data).filter(pl.col("text").str.contains(f"^{ROW.pattern}"))
        fields = pl.col("text").str.extract_all(FIELD).list
        refuse_rows(path, lines, fields.len() < 2, "no utterance", ["text"], remedy)
        return lines.select(LINE, fields.first().alias(BY_GROUP[form.name]), utt=fields.slice(1)).explode("utt")
    try:
        table = dialect.parse(path, data)
    except BadRows as error:
        raise BadRows(replace(error.fault, remedy=remedy)) from None
    if form.legacy:
        for name, pattern in LRE_KEYS[form.name].patterns.items():
            fits = pl.col(name).str.contains(f"(?i)^({pattern})$").fill_null(False)
            refuse_rows(path, table, ~fits, f"a bad {name}", table.columns[1:], remedy)
    elif form.name in BY_UTTERANCE and table[dialect.names[1]].null_count() == len(table):  # only ids
        return table.select(LINE, "utt")
    elif form.name in BY_UTTERANCE or dialect.separator == " ":  # where a cell is missing, the others move
        short = pl.any_horizontal(pl.all().is_null())
        refuse_rows(path, table, short, "a wrong number of fields", table.columns[1:], remedy)
    return table


def _read_directory(folder: Path) -> tuple[ListForm, pl.DataFrame]:
    """The lines are those of its utt2lang, or else of its utt2spk."""
    first = first_member(folder, "utt2lang", "utt2spk")
    form, table = read_list(first)
    for name, column in BY_UTTERANCE.items():
        if (path := member(folder, name)) and path != first and column in (further := read_languages(path)):
            if name == "utt2spk":
                unlisted = ~pl.col("utt").is_in(table["utt"].implode())
                remedy = f"Add them there, or give {first} in place of its folder."
                refuse_rows(path, further, unlisted, f"an utterance that {first.name} lacks", ["utt"], remedy)
            values = pl.col("utt").replace_strict(further["utt"], further[column], default=None, return_dtype=pl.String)
            table = table.with_columns(values.alias(column))
    return form, table


@dataclass(frozen=True, kw_only=True)
class LanguageKey(TrialFile):
    """Every test meets every model, and is a target for those whose language it speaks, or is `exact`ly.

    `languages` counts the tests; with none, there are no labels. Of the table that `read` gives, the key holds only a
    `digest`, as it travels with every task.
    """

    read: Callable[[], pl.DataFrame]
    digest: str
    languages: Mapping[str, int]
    models: Sequence[str] = ()
    exact: bool = False
    of_languages: bool = True

    @classmethod
    def of(cls, path: Path, read: Callable[[], pl.DataFrame], description: str, legacy: bool = False) -> Self:
        """Against its own languages."""
        tests = _as_tests(path, table := read(), exact=False)
        languages = dict(sorted(tests["language"].value_counts().iter_rows())) if "language" in tests else {}
        if len(languages) > MOST_MODELS:
            raise InputError(
                f"{path}, read as {description}, has {counted(len(languages), 'language')}. A key gives each test's "
                f"language, of up to {MOST_MODELS:,}."
            )
        sample, digest = _crossed(tests.clear(), [], False), hashlib.sha256(table.write_csv().encode()).hexdigest()
        written = {name: column for name, column in ALSO_CALLED.items() if column in sample}
        about: dict[str, Any] = {"read": read, "digest": digest, "languages": languages, "models": list(languages)}
        return cls(path, description, len(tests) * max(len(languages), 1), sample, legacy, written=written, **about)

    def against(self, models: Iterable[str]) -> Self:
        """The same tests against other models. Of names that differ only in letter case, the first counts."""
        given = pl.Series("model", list(models), pl.String).to_frame()
        names = given.filter(self.exact | folded(pl.col("model")).is_first_distinct())["model"]
        if not 0 < len(names) <= MOST_MODELS:
            raise InputError(f"The tests of {self.path} can meet 1 to {MOST_MODELS:,} models, not {len(names):,}.")
        return replace(self, models=names.to_list(), lines=self.lines // max(len(self.models), 1) * len(names))

    def changed(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> Self:
        """The key of the table after a change."""
        return self.of(self.path, partial(_read_and_change, self.read, change), self.description, self.legacy)

    def of_classes(self) -> Self:
        """For speakers, in whose names neither letter case nor dots may be passed over."""
        return replace(self, exact=True).against(self.read()["language"].drop_nulls().unique().sort())

    def blocks(self, park: Park, memory: int) -> Iterator[Reader]:
        step = max(min(BLOCK_TRIALS, memory // MEMORY_PER_TRIAL) // len(self.models), 1)
        for tests in _as_tests(self.path, from_unchanged(self.stamps, self.read), self.exact).iter_slices(step):
            tests.write_ipc(data := io.BytesIO())
            yield park(data.getvalue())

    def fetch(self, block: Reader) -> tuple[Callable[[], pl.DataFrame], int]:
        """The rows have the file's own line numbers, so a block spans none."""
        return lambda: _crossed(pl.read_ipc(block()), self.models, self.exact), 0

    def identity(self) -> Any:
        return [self.digest, self.description, list(self.models), self.exact]

    def model_names(self) -> list[str]:
        return sorted(self.models)


def _read_and_change(read: Callable[[], pl.DataFrame], change: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    return change(read())


def _as_tests(path: Path, table: pl.DataFrame, exact: bool) -> pl.DataFrame:
    """With one spelling of each language, and no column that would pass for one of a trial."""
    table = table.drop(name for name in ("language", "speaker") if table[name].null_count() == len(table))
    table = table.rename({name: f"{name} (unused)" for name in OF_TRIALS if name in table})
    table = table.rename({"utt": "test", "speaker": "test_speaker"}, strict=False)
    if "language" not in table:
        return table
    remedy = "A key gives each test's language, after its id or in a column called language."
    refuse_rows(path, table, pl.col("language").is_null(), "no language", ["test"], remedy)
    return table if exact else table.with_columns(pl.col("language").min().over(folded(pl.col("language"))))


def _crossed(tests: pl.DataFrame, models: Sequence[str], exact: bool) -> pl.DataFrame:
    names = pl.DataFrame({"model": models}, {"model": pl.String})
    if "language" in tests:
        pairs = tests.select(pl.col("language").unique()).join(names, how="cross").with_columns(language_label(exact))
        trials = tests.join(pairs, on="language", maintain_order="left_right")
    else:
        trials = tests.join(names, how="cross", maintain_order="left_right")
    return trials.select(trials[name] for name in dict.fromkeys([LINE, *OF_TRIALS, *trials.columns]) if name in trials)


def open_language_key(path: Path, format: str | None = None, columns: Columns | None = None) -> LanguageKey:
    form = read_list(path, format, columns)[0]
    file = first_member(path, "utt2lang") if path.is_dir() else path
    return LanguageKey.of(file, partial(read_languages, path, format, columns), form.description, form.legacy)
