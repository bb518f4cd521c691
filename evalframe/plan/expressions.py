"""SQL expressions on the columns of a list, which are read as text."""

import re
from collections.abc import Mapping
from itertools import combinations

import polars as pl

from evalframe.errors import InputError
from evalframe.formats.tables import LINE, as_numbers

MOST_DIGIT_COLUMNS_AS_TEXT = 3
ORDERED_PAIR = re.compile(r'(\w+)"?\s*[<>]=?\s*"?(\w+)')
FRACTION = re.compile(r"""(?P<quoted>'[^']*'|"[^"]*")|(?<![\w.])(\d*\.\d+|\d+\.|\d+(?=e))(e[-+]?\d+)?""", re.IGNORECASE)


def _parsed(text: str) -> pl.Expr:
    try:
        return pl.sql_expr(text)
    except pl.exceptions.PolarsError as error:
        raise InputError(f'"{text}" fails as SQL: {_reason(error)}.') from error


def _reason(error: Exception) -> str:
    return str(error).splitlines()[0].partition(";")[0]


def columns_in(text: str) -> list[str]:
    return sorted(set(_parsed(text).meta.root_names()))


def asks_for_null(text: str, column: str) -> bool:
    return bool(re.search(rf'\b{re.escape(column)}"?\s+is\s+(not\s+)?null', text, re.IGNORECASE))


def numbers_of(column: pl.Series) -> pl.Series:
    return as_numbers(column) if column.dtype == pl.String else column


def holds(text: str, columns: pl.DataFrame, texts: Mapping[str, str]) -> pl.Series:
    """Where the expression is true. All but the `texts` are numbers, unless it needs text, as in pin = '07'."""
    expression, numeric = _parsed(text), [name for name in columns.columns if name != LINE and name not in texts]

    def evaluated(as_text: tuple[str, ...]) -> pl.Series:
        numbers = (numbers_of(columns[name]).fill_nan(None) for name in numeric if name not in as_text)
        typed = columns.with_columns(numbers)
        if not expression.meta.is_row_separable(schema=typed.schema):  # or its value would depend on the block
            raise InputError("it looks at several trials at once, and may only look at one")
        # Polars refuses to compare text with a whole number, but compares it with 2.5 as text.
        typed.clear().select(_parsed(FRACTION.sub(lambda found: found["quoted"] or "1", text)))
        return typed.with_columns(expression.alias(LINE))[LINE]

    for pair in ORDERED_PAIR.findall(text):
        if {*pair} & {*numeric} and (words := {*pair} & texts.keys()):
            raise InputError(f"it orders {min(words)}, which holds {texts[min(words)]}, against numbers")
    failure = None
    for as_text in (one for size in range(MOST_DIGIT_COLUMNS_AS_TEXT + 1) for one in combinations(numeric, size)):
        try:
            result = evaluated(as_text)
        except pl.exceptions.PolarsError as error:
            failure = failure or _reason(error)
            continue
        if result.dtype != pl.Boolean:
            raise InputError("it is neither true nor false")
        return result.fill_null(False)
    causes = [f"{name} is text, since it holds {texts[name]}" for name in columns.columns if name in texts]
    causes += [
        f"for one side's, write test_{name}"
        for name in columns.columns
        if "/" in texts.get(name, "").replace("n/a", "")
    ]
    raise InputError("; ".join([str(failure), *causes]))
