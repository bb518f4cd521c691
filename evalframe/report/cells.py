"""A table as a value, and the ways in which its numbers are shown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

Entry = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Cell:
    """`text` is for people. `plain` is for programs, by what each value adds to the column's heading.

    An `aside`, such as an interval, is left out on the terminal. `shade` runs from 0 to 1.
    """

    text: str
    plain: Mapping[str, str | float | None]
    aside: str = ""
    shade: float = 0


Show = Callable[[Any], Cell]
Row = Sequence[str | Cell]


@dataclass(frozen=True)
class Table:
    """The first `labels` columns hold text. `name` is that of its files.

    `asides` explains those of the cells. On the terminal, any `headline` stands in for the title.
    """

    name: str
    title: str
    header: Row
    rows: Sequence[Row]
    labels: int = 1
    notes: Sequence[str] = ()
    asides: str = ""
    headline: str | None = None

    def cut(self, rows: int, columns: int | None = None, rest: str = "") -> Self:
        """At most so large, with a note if that leaves something out."""
        sizes = {"rows": (rows, len(self.rows)), "columns": (columns or len(self.header), len(self.header))}
        parts = [f"{most:,} of {size:,} {what}" for what, (most, size) in sizes.items() if size > most]
        if not parts:
            return self
        note = f"The first {' and '.join(parts)} are shown. {rest}".strip()
        kept = [row[:columns] for row in self.rows[:rows]]
        return replace(self, header=self.header[:columns], rows=kept, notes=[note, *self.notes])


def as_cell(cell: str | Cell) -> Cell:
    return Cell(cell, {"": cell}) if isinstance(cell, str) else cell


def printable(text: str) -> str:
    """With line breaks, control codes and changes of direction spelled out, so that an id cannot disturb a table."""
    return text if text.isprintable() else "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


def number(value: float | None, spec: str) -> Cell:
    return Cell("-" if value is None else format(value, spec), {"": value})


def count(value: float | None) -> Cell:
    return number(value, ",")


def percent(rate: float | None, decimals: int = 3) -> Cell:
    # Scaling leaves noise in the last digit, which a CSV file would show.
    text = number(None if rate is None else 100 * rate, f".{decimals}f").text
    return Cell(text, {"": None if rate is None else float(f"{100 * rate:.15g}")})


def share(part: float, whole: float) -> Cell:
    return percent(part / whole if whole else None, 2)


def cost(value: float | None) -> Cell:
    return number(value, ".4g" if value and abs(value) >= 1e9 else ".4f")


def expected(value: float | None) -> Cell:
    """An expected count, which can be far below 1."""
    return number(value, ",.0f" if value and value >= 100 else ".3g")


def score(value: float | None) -> Cell:
    return number(value, ".4g" if value and not 0.001 <= abs(value) < 1e6 else ".4f")


def span(show: Show, ends: Sequence[float | None] | None) -> Cell:
    low, high = map(show, ends or (None, None))
    text = "-" if low.plain[""] is None else f"{low.text} to {high.text}"
    return Cell(text, {"low": low.plain[""], "high": high.plain[""]})


def with_span(show: Show, value: float | None, ends: Sequence[float | None] | None) -> Cell:
    cell, around = show(value), span(show, ends)
    return Cell(cell.text, {**cell.plain, **around.plain}, "" if around.text == "-" else around.text)


def shaded(cell: Cell, value: float | None, most: float) -> Cell:
    return replace(cell, shade=min(value / most, 1)) if value and most else cell


def are_numbered(systems: Sequence[str]) -> bool:
    """Whether a column for each system, headed by its name, would be too wide."""
    return len(systems) > 8 or sum(map(len, systems)) > 64


def system_columns(systems: Sequence[str]) -> tuple[Row, list[str]]:
    """Their headings, and the note that explains any numbers."""
    if not are_numbered(systems):
        return systems, []
    key = ", ".join(f"{at} = {name}" for at, name in enumerate(systems, 1))
    return [Cell(str(at), {"": name}) for at, name in enumerate(systems, 1)], [f"Systems: {key}."]
