"""The analysis of answers as plain text."""

from collections.abc import Iterator
from itertools import groupby

from evalframe.errors import counted
from evalframe.report.cells import Entry
from evalframe.report.tables import records_text

FEW_LISTENERS = 5


def analysis_text(results: Entry) -> str:
    whole = results["overall"]["all"]
    shown = {"level": results["level"], "per_pair": whole["answers"] > whole["pairs"]}

    def rows(heading: str, name: str, entry: Entry, *labels: str) -> Iterator[dict[str, object]]:
        for label in labels:
            if entry[label]:
                title = ", ".join(filter(None, [label if label != "all" else "", name])) or "all"
                yield {heading: title, **_cells(entry[label], **shown)}

    tables = [list(rows("label", "", results["overall"], "all", "target", "nontarget"))]
    for column, grouped in groupby(results["conditions"], key=lambda one: one["column"]):
        own, heading = list(grouped), f"label, {column}"
        labels = ("target", "nontarget", "all")
        tables.append([row for label in labels for one in own for row in rows(heading, one["value"], one, label)])
    tables.append([_listener_row(one, results["level"]) for one in results["listeners"]])
    title = f"{counted(whole['answers'], 'answer')} to {counted(whole['pairs'], 'pair')}"
    title += f", by {counted(whole['listeners'], 'listener')}" * bool(results["listeners"])
    legend = "\n".join(_legend(whole["listeners"], bool(shown["per_pair"])))
    return f"{title}\n" + "\n\n".join([*(records_text(table) for table in tables if table), legend])


def _percent(figures: Entry | None, key: str = "accuracy") -> str | None:
    return f"{100 * figures[key]:.2f}" if figures else None


def _cells(figures: Entry, level: float, per_pair: bool = False) -> dict[str, object]:
    cells = {name: figures[name] for name in ("answers", "pairs", "listeners")}
    interval = " to ".join(f"{100 * end:.1f}" for end in figures["interval"])
    cells |= {"accuracy %": _percent(figures), f"{level:.0%} interval": interval}
    return cells | ({"per pair %": _percent(figures, "accuracy_per_pair")} if per_pair else {})


def _listener_row(entry: Entry, level: float) -> dict[str, object]:
    cells = {name: cell for name, cell in _cells(entry["all"], level).items() if name not in ("pairs", "listeners")}
    by_label = {f"{label} %": _percent(entry[label]) for label in ("target", "nontarget")}
    return {"listener": entry["listener"], **cells, **by_label}


def _legend(listeners: int, per_pair: bool) -> Iterator[str]:
    yield "Intervals: Clopper-Pearson, widened for answers that share a listener or a pair."
    yield "A row with one listener speaks of that listener alone."
    if 1 < listeners < FEW_LISTENERS:
        yield f"{listeners} listeners say little of listeners in general, so their joint intervals may be very wide."
    if per_pair:
        yield "per pair: the mean of the pairs' own accuracies, however often each was answered."
