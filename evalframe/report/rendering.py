"""A table as terminal text, Markdown, LaTeX and CSV. The report's HTML is in page.html."""

import re
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import polars as pl

from evalframe.formats.scores import write_figures
from evalframe.report.cells import Cell, Table, as_cell, printable

PLAIN_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+)*")  # most cells, which need no escapes
# Markup, and what some renderers would make a link of.
MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$^@]|:(?=/)|(?<=www)\.", re.IGNORECASE)
LATEX_SPECIAL = str.maketrans(
    {one: f"\\{one}" for one in "_%&#${}"}
    | {one: f"{{{one}}}" for one in "[]*"}  # after a row's end they would be its arguments
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", "'": r"\textquotesingle{}"}
    | {'"': r"\texttt{\char34}"}
)
LATEX_LIGATURE = re.compile(r"([-,])(?=\1)")
FIT_TO_THE_LINE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
MOST_ROWS_ON_A_PAGE, MOST_ROWS_OF_PROSE = 56, 10


def _widths(lines: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*lines, strict=True)]


def _padded(line: Sequence[str], widths: Sequence[int], labels: int) -> list[str]:
    return [
        *map(str.ljust, line[:labels], widths, strict=False),
        *map(str.rjust, line[labels:], widths[labels:], strict=False),
    ]


def as_text(table: Table) -> str:
    """Never narrowed to the terminal, which would cut digits off."""
    texts = ([as_cell(cell).text for cell in line] for line in (table.header, *table.rows))
    header, *rows = ([text if text.isprintable() else ascii(text) for text in line] for line in texts)
    widths = _widths([header, *rows])
    lines = ["  ".join(_padded(line, widths, table.labels)) for line in (header, ["-" * one for one in widths], *rows)]
    above = table.title if table.headline is None else table.headline
    return "\n".join(filter(None, [printable(above), *lines, *map(printable, table.notes)]))


def as_html(table: Table) -> str:
    """What the terminal shows, for a notebook to style."""

    def element(tag: str, text: str) -> str:
        return f"<{tag}>{escape(printable(text))}</{tag}>"

    lines = [("th", table.header), *(("td", row) for row in table.rows)]
    header, *rows = (f"<tr>{''.join(element(tag, as_cell(one).text) for one in line)}</tr>" for tag, line in lines)
    above = element("b", table.title if table.headline is None else table.headline)
    notes = element("small", " ".join(table.notes))
    return f"<p>{above}</p><table><thead>{header}</thead><tbody>{''.join(rows)}</tbody></table><p>{notes}</p>"


def _texts(table: Table) -> list[list[str]]:
    """The header and the rows, with the asides in brackets."""
    lines = (map(as_cell, line) for line in (table.header, *table.rows))
    return [[f"{cell.text} ({cell.aside})" if cell.aside else cell.text for cell in line] for line in lines]


def all_notes(table: Table) -> list[str]:
    return list(filter(None, [table.asides, *table.notes]))


def _markdown(text: str) -> str:
    if PLAIN_NUMBER.fullmatch(text):
        return text
    return re.sub("^ | $", "&#32;", MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text)))


def as_markdown(table: Table) -> str:
    header, *rows = ([*map(_markdown, line)] for line in _texts(table))
    widths = [max(width, 3) for width in _widths([header, *rows])]
    rule = ["-" * (width - 1) + ("-" if at < table.labels else ":") for at, width in enumerate(widths)]
    lines = [f"| {' | '.join(_padded(line, widths, table.labels))} |" for line in (header, rule, *rows)]
    return "\n\n".join([f"**{_markdown(table.title)}**", "\n".join(lines), *map(_markdown, all_notes(table))]) + "\n"


def _latex(text: str) -> str:
    return LATEX_LIGATURE.sub(r"\1{}", printable(text).translate(LATEX_SPECIAL))


def _latex_number(text: str) -> str:
    if PLAIN_NUMBER.fullmatch(text):
        return text
    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", _latex(text))


def as_latex(table: Table) -> str:
    header, *rows = _texts(table)
    labels = table.labels
    rows = [[*map(_latex, row[:labels]), *map(_latex_number, row[labels:])] for row in rows]
    notes = " ".join(map(_latex, all_notes(table)))
    caption, is_prose = rf"\caption{{{_latex(table.title)}}}", labels == len(header)
    columns = "l" * (labels - 1) + r"p{0.6\linewidth}" if is_prose else "l" * labels + "r" * (len(header) - labels)
    top = [r"\toprule", " & ".join(map(_latex, header)) + r" \\", r"\midrule"]
    body = [*(" & ".join(row) + r" \\" for row in rows), r"\bottomrule"]
    below = [rf"\par\smallskip{{\footnotesize {notes}\par}}"] * bool(notes)
    if len(rows) > (MOST_ROWS_OF_PROSE if is_prose else MOST_ROWS_ON_A_PAGE):
        opening = [r"{\scriptsize\setlength\tabcolsep{3pt}", rf"\begin{{longtable}}{{{columns}}}", caption + r" \\"]
        lines = [*opening, *top, r"\endhead", *body, r"\end{longtable}}", *below]
    else:
        tabular = [rf"\begin{{tabular}}{{{columns}}}", *top, *body, r"\end{tabular}}"]
        size = r"\scriptsize" * (2 * len(rows) > MOST_ROWS_ON_A_PAGE)
        lines = [r"\begin{table}", r"\centering" + size, caption, FIT_TO_THE_LINE, *tabular, *below, r"\end{table}"]
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx,longtable}", *lines]) + "\n"


def _plain_columns(heading: Cell, cells: Sequence[Cell]) -> dict[str, list[Any]]:
    parts = dict.fromkeys(part for cell in cells for part in cell.plain) or [""]
    name = heading.plain[""]
    return {f"{name} {part}" if part else str(name): [cell.plain.get(part) for cell in cells] for part in parts}


def write_csv(table: Table, path: Path) -> None:
    """Text is quoted and numbers are not, so that a reader can tell the id 007 from 7."""
    columns: dict[str, pl.Series] = {}
    for at, heading in enumerate(table.header):
        for name, values in _plain_columns(as_cell(heading), [as_cell(row[at]) for row in table.rows]).items():
            while name.lstrip("'") in columns:  # a system may be called as another column is
                name += "_"
            columns[name.lstrip("'")] = pl.Series(name, values, strict=False)
    write_figures(pl.DataFrame(list(columns.values())), path)
