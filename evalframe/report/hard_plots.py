"""Plots of a set's hard trials, each from its entry of results["hard"]."""

from collections.abc import Callable

import numpy as np
from matplotlib.artist import Artist
from matplotlib.ticker import MaxNLocator

from evalframe.report.canvas import (
    COLOURS,
    PANEL_INCHES,
    SHAPES,
    Sheet,
    panel,
    shortened,
    system_style,
    wrapped,
)
from evalframe.report.cells import Entry, are_numbered
from evalframe.report.hard_tables import SAME_TRIALS

MOST_ANNOTATED = 10
MOST_LABELLED = 60
FEWEST_TRIALS_DRAWN = 0.01  # expected counts fall without end


def _overlap(hard: Entry) -> Sheet:
    systems, overlap = hard["systems"], 100 * np.array(hard["overlap"], float)
    size, most = len(systems), 100 * SAME_TRIALS
    figure, axes = panel(xticks=[], yticks=[], title="Overlap of hard trials (%); 50 is the same trials")
    side = max(PANEL_INCHES - 0.5, 0.11 * size * (size <= MOST_LABELLED))
    figure.set_size_inches(side, side)
    image = axes.imshow(overlap, cmap="Blues", vmin=0, vmax=most, interpolation="none")
    axes.grid(False)
    if size <= MOST_LABELLED:
        names, numbers = list(map(shortened, systems)), [str(at + 1) for at in range(size)]
        if are_numbered(systems):
            axes.set_xticks(range(size), numbers, fontsize=6.5 if size <= MOST_ANNOTATED else 5)
            axes.set_yticks(range(size), list(map("{} ({})".format, names, numbers, strict=True)), fontsize=6.5)
        else:
            axes.set_xticks(range(size), names, rotation=45, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(size), names)
    if size > MOST_ANNOTATED:
        figure.colorbar(image, figure.add_axes((1.03, 0, 0.1 / side, 1)))
        return figure
    for (row, column), value in np.ndenumerate(overlap):
        text, colour = "-" if np.isnan(value) else f"{value:.1f}", "white" if value > 0.6 * most else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=min(8, 52 / size))
    return figure


def _counts(hard: Entry) -> Sheet:
    found, by_chance = ([one["exactly"][key] for one in hard["counts"]] for key in ("trials", "expected"))
    limits = np.clip(min(by_chance) / 2, FEWEST_TRIALS_DRAWN, 0.5), 2 * hard["trials"]
    figure, axes = panel(2.2, xlabel="Systems for which a trial is hard", ylabel="Trials", yscale="log", ylim=limits)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter("{x:,.12g}")
    axes.minorticks_off()
    bars = axes.bar(range(len(found)), found, color="#9ecae1")
    (line,) = axes.plot(by_chance, color=COLOURS[1], marker="o", markersize=3.5 if len(found) < 20 else 2)
    figure.legend_below([(bars[0], "Observed"), (line, "Expected, if systems erred independently")])
    return figure


def _ratios(hard: Entry) -> Sheet:
    ratios = [one["ratio"] for one in hard["study"]["ratios"]]
    eer, low, high = (
        100 * np.array([one[key] for one in hard["study"]["ratios"]], float).T for key in ("eer", "low", "high")
    )
    figure, axes = panel(2.2, xlabel="Non-targets per target", ylabel="EER (%)", xscale="log")
    axes.xaxis.set_major_formatter("{x:g}")
    if max(ratios) < 100 * min(ratios):  # too few powers of ten to go by
        axes.set_xticks(ratios[:: len(ratios) // 6 + 1])
    axes.minorticks_off()
    entries: list[tuple[Artist, str]] = []
    for number, name in enumerate(hard["systems"]):
        look = system_style(number)
        axes.fill_between(ratios, low[number], high[number], color=look["color"], alpha=0.12, linewidth=0)
        (line,) = axes.plot(ratios, eer[number], marker=SHAPES[number % len(SHAPES)], markersize=3, **look)
        entries.append((line, wrapped(name)))
    axes.set_ylim(bottom=0)
    figure.legend_below(entries)
    return figure


HARD_PLOTS: dict[str, Callable[[Entry], Sheet]] = {"overlap": _overlap, "hard-counts": _counts, "eer-ratio": _ratios}
