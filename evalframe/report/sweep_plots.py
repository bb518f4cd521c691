"""A swept system's figures against each of its settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from evalframe.report.canvas import COLOURS, Sheet, shortened, system_style, wrapped
from evalframe.report.cells import Entry
from evalframe.report.figure_tables import COLUMNS
from evalframe.report.sweep_tables import metric_name, value_text
from evalframe.sweep.axes import SAMPLE, is_numeric

MOST_TICKS, MOST_NAMES = 7, 20
BEST: dict[str, Any] = {"marker": "*", "markersize": 11, "color": "#F0E442", "markeredgecolor": "0.1", "linestyle": ""}


def curves_of(choice: Entry, points: Sequence[Entry], axes: Sequence[Entry]) -> dict[str, Entry]:
    """What to draw, by the key on the horizontal axis. Where lines would be too many, the others are as chosen."""
    points = [one for one in points if not one["error"]]
    drawn: dict[str, Entry] = {}
    best = next(one for one in points if one["chosen"])
    figures = list(dict.fromkeys(["eer", choice["metric"] if choice["metric"] != "eer" else "min_dcf"]))
    shared = {"figures": figures, "chosen": f"Chosen by {metric_name(choice)}"}
    for axis in (axis for axis in axes if axis["name"] in best["places"] and len(axis["rows"]) > 1):
        name, keys = axis["name"], _keys_of(axis, best)
        lines: dict[str, list[Entry]] = {}
        for one in (one for one in points if name in one["places"]):
            lines.setdefault(_others(one, [*keys, *[SAMPLE] * (name == SAMPLE)]), []).append(one)
        if len(lines) > len(COLOURS):
            lines = {others: line for others, line in lines.items() if best in line}
        for along in [[key] for key in keys] if name == SAMPLE else [keys]:
            drawn[", ".join(along)] = shared | {"keys": along, "lines": lines, "joined": name != SAMPLE}
    return drawn


def _keys_of(axis: Entry, entry: Entry) -> list[str]:
    """As the system's points spell them."""
    spelled = (key.removeprefix("systems.").removeprefix("fusions.") for key in axis["keys"])
    return [key for key in (key.removeprefix(f"{entry['name']}.") for key in spelled) if key in entry["point"]]


def _others(entry: Entry, keys: Sequence[str]) -> str:
    return ", ".join(f"{key} = {value_text(value)}" for key, value in entry["point"].items() if key not in keys)


def sweep_figure(drawn: Entry) -> Sheet:
    keys, lines, figures = drawn["keys"], drawn["lines"], drawn["figures"]
    figure = Sheet()
    panels = figure.subplots(2, sharex=True, gridspec_kw={"left": 0, "right": 1, "bottom": 0, "top": 1, "hspace": 0.08})
    points = [one for line in lines.values() for one in line]
    places, is_scale = _horizontal(panels[-1], keys, points)
    for number, line in enumerate(() if is_scale else lines.values()):  # side by side, so that none hides another
        places |= {one["label"]: places[one["label"]] + (number - (len(lines) - 1) / 2) / 12 for one in line}
    legend: dict[str, Any] = {}
    for axes, name in zip(panels, figures, strict=True):
        heading = COLUMNS[name][0]
        unit = 100 if heading.endswith("%") else 1
        axes.set_ylabel(heading)
        axes.margins(y=0.1)
        for number, (others, line) in enumerate(lines.items()):
            line = sorted((one for one in line if one[name] is not None), key=lambda one: places[one["label"]])
            x, y = [places[one["label"]] for one in line], [unit * one[name] for one in line]
            style = system_style(number) | ({} if drawn["joined"] and is_scale else {"linestyle": ""})
            (legend[others],) = axes.plot(x, y, marker="o", markersize=3.5, **style)
            if len(lines) == 1 and (spans := [(one["ci"] or {}).get(name) for one in line]) and all(spans):
                axes.vlines(x, *(unit * np.array(spans, float).T), color=style["color"], linewidth=0.7)
        for one in (one for one in points if one["chosen"] and one[name] is not None):
            axes.plot(places[one["label"]], unit * one[name], zorder=1.8, **BEST)
            legend[drawn["chosen"] + " on these trials, so optimistic" * one["optimistic"]] = Line2D([], [], **BEST)
    figure.legend_below([(handle, wrapped(text)) for text, handle in legend.items() if text])
    return figure


def _horizontal(axes: Axes, keys: Sequence[str], points: Sequence[Entry]) -> tuple[dict[str, float], bool]:
    """Each point's place by its label, and whether the values are numbers on a scale."""
    axes.set_xlabel(wrapped(", ".join(keys)))
    rows = {one["label"]: [one["point"][key] for key in keys] for one in points}
    texts = {label: ", ".join(dict.fromkeys(map(value_text, row))) for label, row in rows.items()}
    if not all(is_numeric(row) and len({*row}) == 1 for row in rows.values()):
        names = list(dict.fromkeys(texts.values()))
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 36 else {}
        step = -(-len(names) // MOST_NAMES)
        axes.set_xticks(range(0, len(names), step), list(map(shortened, names[::step])), **slant)
        axes.set_xlim(-0.5, len(names) - 0.5)
        places = {name: at for at, name in enumerate(names)}
        return {label: places[text] for label, text in texts.items()}, False
    ticks = dict(sorted((row[0], texts[label]) for label, row in rows.items()))
    if min(ticks) > 0 and max(ticks) >= 20 * min(ticks):
        axes.set_xscale("log")
    elif is_whole := all(isinstance(one, int) for one in ticks):
        axes.xaxis.set_major_locator(MaxNLocator(integer=is_whole))
    gaps = np.diff(axes.xaxis.get_transform().transform(np.array(list(ticks), float)))
    if len(ticks) <= MOST_TICKS and (gaps >= gaps.sum() / 12).all():
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.xaxis.set_minor_locator(NullLocator())
    return {label: row[0] for label, row in rows.items()}, True
