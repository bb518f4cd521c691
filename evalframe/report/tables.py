"""Results and job sizes as plain text, and results for a notebook."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from html import escape
from itertools import groupby

from evalframe.report import figure_tables, hard_tables, sweep_tables
from evalframe.report.cells import Entry, Table, count
from evalframe.report.rendering import as_html, as_text
from evalframe.sweep.points import leading

TOP_ROWS = 10
MOST_POINTS = 30


def results_text(results: Entry) -> str:
    return "\n\n".join(part if isinstance(part, str) else as_text(part) for part in _parts(results))


def results_html(results: Entry) -> str:
    return "\n".join(f"<p>{escape(part)}</p>" if isinstance(part, str) else as_html(part) for part in _parts(results))


def _parts(results: Entry) -> list[Table | str]:
    parts: list[Table | str | None] = []
    entries = leading(results["systems"])
    for name, grouped in groupby(entries, key=lambda entry: entry["set"]):
        systems = list(grouped)
        parts += _each_note_once(_sweeps(results, name))
        if systems[0]["targets"] is None:
            parts.append(figure_tables.headline(systems))
            continue
        parts += [
            figure_tables.results_table(systems, results["eer_definition"]),
            figure_tables.cavg_table(systems),
            figure_tables.confusion_table(systems),
            figure_tables.priors_table(systems),
            figure_tables.conditions_table(systems),
            figure_tables.intervals_table(systems),
            figure_tables.differences_table([one for one in results["comparisons"] if one["set"] == name]),
        ]
        for hard in (one for one in results["hard"] if one["set"] == name):
            parts += _study(hard) if hard.get("study") else [hard_tables.overlap_table(hard, narrow=False)]
    parts.append(figure_tables.lists_table(entries, results["eer_definition"]))
    return list(filter(None, parts))


def _study(hard: Entry) -> Iterator[Table | str | None]:
    overlap = hard_tables.overlap_table(hard)
    yield hard_tables.thresholds_table(hard)
    yield replace(overlap, notes=[*overlap.notes, *hard_tables.chance_overlap_text(hard)])
    yield hard_tables.counts_table(hard)
    yield hard_tables.svm_table(hard)
    yield hard_tables.list_text(hard)
    yield hard_tables.on_list_table(hard)
    yield hard_tables.without_list_table(hard)
    yield hard_tables.ratios_table(hard)
    long_tables = (
        hard_tables.hardest_table(hard),
        *hard_tables.suspects_tables(hard),
        hard_tables.hard_conditions_table(hard),
    )
    yield from (table.cut(TOP_ROWS) for table in _each_note_once(long_tables))


def _sweeps(results: Entry, name: str | None) -> Iterator[Table | None]:
    for choice, points in sweep_tables.swept(results, name):
        table = sweep_tables.points_table(choice, points, results["eer_definition"])
        table = replace(table, title=f"Set {name}. " * bool(name) + table.title)
        yield sweep_tables.best_rows(table, choice, points, MOST_POINTS)
        yield sweep_tables.folds_table(choice, name)


def _each_note_once(tables: Iterable[Table | None]) -> Iterator[Table]:
    said: set[str] = set()
    for table in filter(None, tables):
        yield replace(table, notes=[note for note in table.notes if note not in said])
        said.update(table.notes)


def size_text(size: Entry) -> str:
    """What `check` found."""
    from rich.filesize import decimal

    stages = [
        {key: one[key] for key in ("stage", "computed", "reused")} | {"MB": round(one["bytes"] / 1e6)}
        for one in size["stages"]
    ]
    needs = size["needs"]
    room = (
        f"A run adds about {decimal(needs['disk_bytes'])} in {needs['files']:,} files to its store, "
        f"and a worker needs about {decimal(needs['worker_bytes'])} of memory."
    )
    return "\n\n".join([*(records_text(rows) for rows in (size["sets"], size["systems"], stages) if rows), room])


def records_text(records: Sequence[Mapping[str, object]]) -> str:
    rows = [
        [count(value) if value is None or isinstance(value, int | float) else str(value) for value in record.values()]
        for record in records
    ]
    return as_text(Table("", "", [name.replace("_", " ") for name in records[0]], rows))
