"""The report as one HTML file, which needs no script and asks for nothing else."""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template

from evalframe.report.cells import Table, as_cell, printable
from evalframe.report.rendering import all_notes
from evalframe.report.sections import Chapter

MOST_ROWS, MOST_COLUMNS, MOST_WARNINGS = 200, 60, 50
SHADES = 10  # the classes s1 to s10 of page.css
SCALE = 0.62  # of a plot's pixels, which makes its text as large as the tables'


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _png_size(png: bytes) -> list[int]:
    return [round(SCALE * int.from_bytes(png[at : at + 4])) for at in (16, 20)]


def _bounded(table: Table, chapter: Chapter) -> Table:
    return table.cut(MOST_ROWS, MOST_COLUMNS, f"{chapter.file(table)} has all.")


@cache
def _template() -> Template:
    page, css = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.css"))
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"cell": as_cell, "printable": printable, "base64": _base64, "png_size": _png_size}
    environment.filters |= {"bounded": _bounded, "notes": all_notes, "step": lambda shade: round(SHADES * shade)}
    environment.tests["table"] = lambda part: isinstance(part, Table)
    return environment.from_string(page, {"css": css, "css_hash": _base64(sha256(css.encode()).digest())})


def page_html(title: str, summary: str, warnings: Sequence[str], chapters: Sequence[Chapter]) -> str:
    if (more := len(warnings) - MOST_WARNINGS) > 0:
        warnings = [*warnings[:MOST_WARNINGS], f"{more:,} more are in results.json."]
    return _template().render(title=title, summary=summary, warnings=warnings, chapters=chapters) + "\n"
