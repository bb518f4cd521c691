"""Tables of listeners' answers: model, test and answer, and perhaps listener, label and conditions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import polars as pl

from evalframe.errors import InputError, counted
from evalframe.formats.declarations import DECISIONS, LABELS, LEFT_OUT, NONTARGET, SPELLINGS, TARGET
from evalframe.formats.files import Park
from evalframe.formats.ids import side_columns, with_side
from evalframe.formats.recognition import Columns, spellings_with
from evalframe.formats.tables import LINE, Layout, MissingColumn, bare_name, read_table, refuse_rows
from evalframe.formats.trials import TrialFile, meanings

ANSWER_WORDS = {TARGET: "same", NONTARGET: "different"}
LABEL_WORDS = {TARGET: "target", NONTARGET: "nontarget"}
_LISTENER = ("listener", "participant", "rater", "annotator", "judge", "worker", "user")
NAMES = {
    **{name: SPELLINGS[name] for name in ("model", "test", "side", "label")},
    "answer": ("answer", "response", "judgement", "judgment", "choice", "reply"),
    "listener": tuple(name + ending for name in _LISTENER for ending in ("", "id", "name")),
}
_PLAIN = {"same": TARGET, "different": NONTARGET, "diff": NONTARGET}
_NOUNS = ("", " speaker", " speakers", " person", " people", " voice", " voices")
WORDS = {
    **{word: code for word, code in (LABELS | DECISIONS).items() if code in ANSWER_WORDS},
    **{word + noun.replace(" ", gap): code for word, code in _PLAIN.items() for noun in _NOUNS for gap in " _-"},
    "s": TARGET,
    "d": NONTARGET,
}
GUARDED_FORMULA = r"^'([=+\-@])"  # as `write_figures` leaves it


@dataclass(frozen=True, kw_only=True)
class Answers(TrialFile):
    """A row for each answer. It is a trial file, so that conditions mean what they mean in a key."""

    rows: pl.DataFrame

    @classmethod
    def of(cls, path: Path, rows: pl.DataFrame, notes: Iterable[str] = ()) -> Self:
        return cls(path, "a table of answers", len(rows), rows.clear(), notes=list(notes), rows=rows)

    def blocks(self, park: Park, memory: int) -> list[None]:
        return [None]

    def fetch(self, block: Any) -> tuple[Callable[[], pl.DataFrame], int]:
        return lambda: self.rows, self.lines


def _needs_a_header(path: Path, lines: pl.DataFrame) -> pl.DataFrame:
    raise InputError(
        f"{path}, line {lines[LINE][0]} ({lines['text'][0][:200]}) is no header. Add one that names the columns model, "
        "test and answer, or say which they are, as in --columns model=NAME,test=NAME,answer=NAME."
    )


def read_answers(path: Path, columns: Columns | None = None) -> Answers:
    """Answers become same or different, and labels target or nontarget. The side joins the test's id."""
    if columns and not isinstance(columns, dict):
        raise InputError("Give the columns of the answers by their header, as in --columns answer=NAME.")
    # Where the user's name for a column is mistyped, one with the usual name must not stand in for it.
    names = {**spellings_with(columns, NAMES), **{f"{role} (unused)": (role,) for role in columns or ()}}
    try:
        table = read_table(path, Layout(names, ("model", "test"), _needs_a_header))
    except MissingColumn as error:
        raise InputError(f"{error} Say which it is, as in --columns {error.args[1]}=NAME.") from error
    for name in ("answer", *(columns or ())):
        if name not in table:
            among = ", ".join(table.columns[1:])
            raise InputError(f"{path}: no column '{name}' among: {among}. Say which it is: --columns {name}=NAME.")
    table = table.with_columns(pl.col(pl.String).str.replace(GUARDED_FORMULA, "$1"), **side_columns(table))
    table = table.with_columns(with_side(table, "test")).drop("side", strict=False)
    blank = table["answer"].null_count()
    if (table := table.drop_nulls("answer")).is_empty():
        raise InputError(f"{path} has no answers: the column is empty.")
    answers = meanings(table["answer"], WORDS)
    remedy = "Write same or different, or leave the cell empty."
    refuse_rows(path, table, answers.is_null(), "an unknown answer", ["answer"], remedy)
    table = table.with_columns(answers.replace_strict(ANSWER_WORDS))
    if "listener" in table:
        refuse_rows(path, table, pl.col("listener").is_null(), "no listener", remedy="Name one in every row.")
    if "label" in table:
        table = _with_labels(path, table)
    return Answers.of(path, table, [f"{path}: left out {counted(blank, 'row')} with no answer."] * bool(blank))


def _with_labels(path: Path, table: pl.DataFrame) -> pl.DataFrame:
    """Empty cells stay, since a key may fill them."""
    codes = meanings(table["label"].fill_null("spoof"), LABELS | WORDS)
    refuse_rows(path, table, codes.is_null(), "an unknown label", ["label"], "Use target or nontarget.")
    known = codes.replace_strict(LABEL_WORDS, default=None)
    return table.with_columns(label=pl.when(codes == LEFT_OUT).then("label").otherwise(known))


def is_condition(column: str) -> bool:
    """Whether a column can stand beside the answers without passing for one of their own."""
    return not column.startswith("#") and bare_name(column) not in (*NAMES, *NAMES["side"], "time")
