"""The tables of a sweep: every point's figures and training time, and the choice among them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from evalframe.errors import counted
from evalframe.report.cells import Cell, Entry, Row, Table, count, number
from evalframe.report.figure_tables import COLUMNS, definitions, figure_cells
from evalframe.report.setting_tables import FOLDERS
from evalframe.sweep.axes import as_text, is_numeric

TIMES = (
    "training: processor seconds of all that the point learns, as if it ran alone. models: those of its enrolment, "
    "the cohort's included."
)


def swept(results: Entry, set: str | None) -> Iterator[tuple[Entry, list[Entry]]]:
    """Each swept system's choice, with the entries of its points on a set."""
    choices = {one["name"]: one for one in results["sweep"]["chosen"]} if results["sweep"] else {}
    entries = (one for one in results["systems"] if one["set"] == set and "point" in one)
    return ((choices[name], list(points)) for name, points in groupby(entries, lambda one: one["name"]))


def value_text(value: object) -> str:
    """Reports get passed on, so files are shown without their folders."""
    return FOLDERS.sub("", as_text(value))


def _setting(point: Entry, key: str) -> Cell:
    if key not in point:
        return Cell("-", {"": None})
    return Cell(text := value_text(point[key]), {"": point[key] if is_numeric([point[key]]) else text})


def _state(entry: Entry, choice: Entry) -> str:
    if entry["error"]:
        return "failed"
    return "" if not (entry["chosen"] and choice["metric"]) else "best, optimistic" if entry["optimistic"] else "chosen"


def points_table(choice: Entry, points: Sequence[Entry], definition: str) -> Table:
    keys = list(dict.fromkeys(key for one in points for key in one["point"]))
    headings, figures = figure_cells(points)
    seconds = {"training s": [one["training_seconds"] for one in points]}
    seconds["models s"] = [None if one["error"] else one["cpu_seconds"].get("models") for one in points]
    seconds = {heading: column for heading, column in seconds.items() if any(column)}
    rows: list[Row] = [
        [
            *(_setting(one["point"], key) for key in keys),
            _state(one, choice),
            *figures[at],
            *(number(column[at], ".2f") for column in seconds.values()),
        ]
        for at, one in enumerate(points)
    ]
    chosen = next(one for one in points if one["chosen"])
    notes = [definitions(chosen, definition), _how_chosen(choice)] if chosen["costs"] else []
    if chosen["optimistic"]:
        notes.append("Trials of this list took part in that choice, so the best point's figures are optimistic.")
    if any(one["trained_on_trials"] for one in points):
        notes.append("The points learnt from trials of this list, so all their figures are optimistic.")
    title = f"The sweep of {choice['name']}, {counted(len(points), 'point')}"
    header = [*keys, "state", *headings, *seconds]
    return Table(
        f"sweep-{choice['name']}.points", title, header, rows, len(keys) + 1, [*notes, *[TIMES] * bool(seconds)]
    )


def metric_name(choice: Entry) -> str:
    return COLUMNS[choice["metric"]][0].removesuffix(" %")


def _how_chosen(choice: Entry) -> str:
    where = f"the set {choice['on']}" if choice["on"] else "the trial list"
    best = "highest" if choice["metric"] == "accuracy" else "lowest"
    return f"{choice['name']} stands for the point of {best} {metric_name(choice)} on {where}."


def best_rows(table: Table, choice: Entry, points: Sequence[Entry], most: int) -> Table:
    """For the terminal: the chosen point, and those that do best on this set."""
    if len(points) <= most:
        return table
    metric, sign = choice["metric"] or "eer", -1 if choice["metric"] == "accuracy" else 1
    ranks = [(not one["chosen"], one[metric] is None, sign * (one[metric] or 0)) for one in points]
    rows = [table.rows[at] for at in sorted(range(len(points)), key=ranks.__getitem__)[:most]]
    return replace(
        table, rows=rows, notes=[f"The best {most} are shown. The report and --json have all.", *table.notes]
    )


def folds_table(choice: Entry, set: str | None) -> Table | None:
    if not choice["folds"] or choice["on"] != set:
        return None
    headings, figures = figure_cells([*choice["folds"], choice["held_out"]])
    rows: list[Row] = [
        [
            str(at),
            FOLDERS.sub("", one["label"].removeprefix(choice["name"])[1:-1]),
            count(one["trials"]),
            count(one["targets"]),
            *own,
        ]
        for at, (one, own) in enumerate(zip(choice["folds"], figures, strict=False), 1)
    ]
    is_biased = choice["held_out"]["optimistic"]
    rows.append(["mean", "optimistic" * is_biased, count(None), count(None), *figures[-1]])
    note = "A fold's point is chosen on the trials among the other speakers, and measured on those among its own."
    meaning = (
        f"{choice['name']} learnt from the trials of every fold, so nothing is held out. Give it folds of its own."
        if is_biased
        else "The mean estimates how the chosen point does on new speakers."
    )
    header = ["fold", "point", "trials", "targets", *headings]
    return Table(
        f"sweep-{choice['name']}.folds", f"The choice for {choice['name']}, held out", header, rows, 2, [note, meaning]
    )
