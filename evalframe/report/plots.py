"""DET, ROC, score, Bayes error and confusion plots, sized for one column of a paper."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.markers import TICKDOWN
from matplotlib.patches import Patch, StepPatch

from evalframe.metrics.languages import confusion_rows
from evalframe.report.canvas import (
    GUIDE,
    PANEL_INCHES,
    PAPER_STYLE,
    SHAPES,
    Sheet,
    panel,
    shortened,
    system_style,
    wrapped,
)
from evalframe.report.hard_plots import HARD_PLOTS
from evalframe.report.sweep_plots import sweep_figure

KIND_NAMES = {"minimum": "minDCF", "decisions": "Decisions", "actual": "actDCF"}  # in the key's order
DET_TICKS_BY_PRIORITY = np.array([1, 10, 0.1, 50, 90, 0.01, 0.001, 99, 99.9, 30, 70, 20, 5, 3, 2, 0.3]) / 100
MOST_LABELLED_LANGUAGES = 60
NORMAL = NormalDist()  # SciPy's takes longer to load than a plot to draw
DENSE_RATES = np.array([NORMAL.cdf(deviate) for deviate in np.linspace(-6, 6, 241)])


@dataclass(frozen=True)
class OperatingPoint:
    kind: Literal["minimum", "actual", "decisions"]  # minDCF threshold; Bayes threshold; submitted decisions
    p_target: float  # as the user knows it, for the legend
    log_odds: float  # effective prior log odds = minus the Bayes threshold
    miss: float
    false_alarm: float


@dataclass(frozen=True)
class Curves:
    eer: float
    threshold: float  # the EER threshold
    miss: np.ndarray  # ROC points from accept-all (0, 1) to reject-all (1, 0)
    false_alarm: np.ndarray
    points: Sequence[OperatingPoint]
    edges: np.ndarray  # of the histogram's bins
    target_shares: np.ndarray  # share of the class in each bin
    nontarget_shares: np.ndarray
    log_odds: np.ndarray  # a grid of prior log odds
    actual_error: np.ndarray  # normalized Bayes error rate on that grid (1 = deciding by the prior alone)
    minimum_error: np.ndarray
    hard_threshold: float | None = None  # if hard trials are not taken at the EER's


def _with_eer(name: str, curves: Curves) -> str:
    return wrapped(f"{name} (EER\N{NO-BREAK SPACE}{curves.eer:.2%})")


def _deviates(rates: np.ndarray | Sequence[float]) -> np.ndarray:
    return np.fromiter(map(NORMAL.inv_cdf, np.clip(rates, 1e-9, 1 - 1e-9).tolist()), float)


def _dense_rates(curves: Curves) -> tuple[np.ndarray, np.ndarray]:
    """False alarms and misses with points added along each segment, which bends on probit and log axes."""
    grid, position = DENSE_RATES, curves.miss - curves.false_alarm
    added = np.r_[np.interp(grid, curves.miss, position), np.interp(-grid, -curves.false_alarm, position)]
    dense = np.union1d(position, added)
    return np.interp(dense, position, curves.false_alarm), np.interp(dense, position, curves.miss)


def _det_limits(systems: Mapping[str, Curves]) -> tuple[float, float]:
    eers = _deviates([max(curves.eer, 1e-3) for curves in systems.values()])
    minima = [point for curves in systems.values() for point in curves.points if point.kind == "minimum"]
    places = _deviates([rate for point in minima for rate in (point.miss, point.false_alarm) if 0 < rate < 1])
    low, high = np.clip([min([eers.min() - 1, *places]), max([eers.max() + 1.5, *places])], -4.5, 3)
    return low - 0.15, high + 0.15


def _mark_operating_points(axes: Axes, systems: Mapping[str, Curves]) -> list[tuple[Artist, str]]:
    """Returns the key: a shape for each prior, hollow at minDCF and filled at actDCF."""
    points = [(number, point) for number, curves in enumerate(systems.values()) for point in curves.points]
    shapes = dict(zip(dict.fromkeys(point.p_target for _, point in points), cycle(SHAPES)))
    key: dict[str, Artist] = {}
    in_view = set()
    for number, point in sorted(points, key=lambda pair: list(KIND_NAMES).index(pair[1].kind)):
        label = KIND_NAMES[point.kind]
        marker: dict[str, Any] = {"marker": "x", "linestyle": "", "zorder": 3}
        if point.kind != "decisions":
            label += f", P(tar) {point.p_target:g}"
            marker["marker"] = shapes[point.p_target]
        if point.kind == "minimum":
            marker |= {"fillstyle": "none", "markersize": 6.5}  # rings the actual point of a calibrated system
        place = _deviates([point.false_alarm, point.miss])
        if label not in key:
            key[label] = Line2D([], [], color="0.2", **marker)
        if axes.viewLim.contains(*place):
            axes.plot(*place, color=system_style(number)["color"], **marker)
            in_view.add(label)
    return [(handle, label if label in in_view else f"{label}\n(off the axes)") for label, handle in key.items()]


def _det(systems: Mapping[str, Curves]) -> Sheet:
    low, high = limits = _det_limits(systems)
    figure, axes = panel(xlabel="False alarm rate (%)", ylabel="Miss rate (%)", xlim=limits, ylim=limits)
    ticks: list[float] = []
    for place in _deviates(DET_TICKS_BY_PRIORITY):
        if low <= place <= high and all(abs(place - tick) > (high - low) / 10 for tick in ticks):
            ticks = sorted([*ticks, place])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ticks, [f"{100 * NORMAL.cdf(tick):g}" for tick in ticks])
    axes.plot(limits, limits, **GUIDE)
    entries = []
    for number, (name, curves) in enumerate(systems.items()):
        (line,) = axes.plot(*map(_deviates, _dense_rates(curves)), **system_style(number))
        entries.append((line, _with_eer(name, curves)))
    figure.legend_below(entries)
    figure.legend_below(_mark_operating_points(axes, systems), columns=2, handlelength=1, columnspacing=1)
    return figure


def _minor_ticks_as_one_line(axes: Axes) -> None:
    """Each of Matplotlib's is five artists, and together they cost as much as the rest of a plot."""
    low, high = axes.get_xlim()
    places = [place for place in axes.xaxis.get_minorticklocs() if low <= place <= high]
    axes.minorticks_off()
    look: dict[str, Any] = {"marker": TICKDOWN, "markersize": 2, "markeredgewidth": 0.6, "color": "black"}
    axes.plot(places, [0] * len(places), linestyle="", clip_on=False, transform=axes.get_xaxis_transform(), **look)


def _roc(systems: Mapping[str, Curves]) -> Sheet:
    rarest = min(curves.false_alarm[curves.false_alarm > 0].min() for curves in systems.values())
    left = 100 * np.clip(rarest, 1e-6, 1e-3)
    figure, axes = panel(2.4, xlabel="False alarm rate (%)", ylabel="Hit rate (%)", xscale="log", xlim=(left, 100))
    axes.xaxis.set_major_formatter("{x:g}")
    entries = []
    for number, (name, curves) in enumerate(systems.items()):
        false_alarm, miss = _dense_rates(curves)
        # Only the hit rates in view may set the vertical limits.
        in_view = false_alarm * 100 >= left / 2
        (line,) = axes.plot(100 * false_alarm[in_view], 100 * (1 - miss[in_view]), **system_style(number))
        entries.append((line, _with_eer(name, curves)))
    lowest = min(axes.dataLim.y0, 90)
    axes.set_ylim(lowest, 100 + (100 - lowest) / 50)
    _minor_ticks_as_one_line(axes)
    figure.legend_below(entries)
    return figure


def _density(axes: Axes, shares: np.ndarray, edges: np.ndarray, **look: Any) -> StepPatch:
    """`Axes.stairs` would look for the limits one segment at a time."""
    density = shares / np.diff(edges)
    axes.add_artist(steps := StepPatch(density, edges, **look))
    steps.sticky_edges.y.append(0)
    axes.update_datalim([(edges[0], 0), (edges[-1], density.max())])
    return steps


def _scores(systems: Mapping[str, Curves]) -> Sheet:
    columns = 1 if len(systems) <= 5 else 2
    rows = -(-len(systems) // columns)
    titles = [_with_eer(name, curves) for name, curves in systems.items()]
    # Scores on an extreme scale put a power of ten above the vertical axis, and another below the horizontal one.
    has_powers = not all(1e-4 < np.ptp(curves.edges) < 5e3 for curves in systems.values())
    height, gap = max(0.8, 1.8 / rows), 0.45 + 0.25 * has_powers + 0.13 * max(title.count("\n") for title in titles)
    figure = Sheet(PANEL_INCHES * (1.2 * columns - 0.2), rows * (height + gap) - gap)
    grid = figure.add_gridspec(rows, columns, left=0, right=1, bottom=0, top=1, wspace=0.2, hspace=gap / height)
    hard = None
    for number, (title, curves) in enumerate(zip(titles, systems.values(), strict=True)):
        axes = figure.add_subplot(grid[number], ylabel="Density")
        axes.set_title(title, pad=12 if has_powers else None)
        axes.set_xlabel("Score" if number >= len(systems) - columns else "")
        nontarget = _density(axes, curves.nontarget_shares, curves.edges, color="0.78", linewidth=0)
        colour = system_style(number)["color"]
        _density(axes, curves.target_shares, curves.edges, color=colour, linewidth=1.1, fill=False)
        axes.autoscale_view()
        threshold = axes.axvline(curves.threshold, color="0.2", linewidth=0.7)
        if curves.hard_threshold is not None:
            hard = axes.axvline(curves.hard_threshold, color="0.2", linewidth=0.9, linestyle="--")
    target = Patch(fill=False, edgecolor="0.2")
    figure.legend_below([(nontarget, "Non-target"), (target, "Target"), (threshold, "EER threshold")], columns=3)
    figure.legend_below([(hard, "Hard-trial threshold")] if hard else [])
    return figure


def _bayes_error(systems: Mapping[str, Curves]) -> Sheet:
    figure, axes = panel(2.4, xlabel="Prior log odds", ylabel="Normalized Bayes error rate", ylim=(0, 1.2), xmargin=0)
    axes.locator_params("x", nbins=4)
    entries = []
    for number, (name, curves) in enumerate(systems.items()):
        # Dashes tell minimum from actual here, so staggered shapes tell the systems apart in grey.
        step = len(curves.log_odds) // 8 + 1
        look = system_style(number)
        look.update(linestyle="-", marker=SHAPES[number % len(SHAPES)], markersize=3)
        look.update(markevery=(number * step // len(systems), step))
        (line,) = axes.plot(curves.log_odds, np.minimum(curves.actual_error, 1e3), **look)
        look.update(linestyle="--", fillstyle="none")
        axes.plot(curves.log_odds, curves.minimum_error, **look)
        entries.append((line, wrapped(name)))
    key = [(Line2D([], [], color="0.2"), "Actual"), (Line2D([], [], color="0.2", linestyle="--"), "Minimum")]
    key.append((axes.axhline(1, **GUIDE), "Prior alone"))
    costs = sorted({(point.log_odds, point.p_target) for curves in systems.values() for point in curves.points})
    if marks := [axes.axvline(log_odds, color="0.2", linewidth=0.7, linestyle=":") for log_odds, _ in costs]:
        key.append((marks[0], "P(tar) " + ", ".join(f"{p_target:g}" for _, p_target in costs)))
    figure.legend_below(entries)
    figure.legend_below(key, columns=2)
    return figure


def _confusion(systems: Mapping[str, Any]) -> Sheet:
    """A panel for each system's entry. The outer ones name the languages, unless those are too many."""
    languages = next(iter(systems.values()))["languages"]
    is_labelled, across = len(languages) <= MOST_LABELLED_LANGUAGES, int(np.ceil(np.sqrt(len(systems))))
    side, down = max(PANEL_INCHES, 0.11 * len(languages) * is_labelled), -(-len(systems) // across)
    titles = list(map(wrapped, systems))
    gap = 0.3 + 0.13 * max(title.count("\n") for title in titles)
    figure = Sheet(across * (side + gap) - gap, down * (side + gap) - gap)
    grid = figure.add_gridspec(down, across, left=0, right=1, bottom=0, top=1, wspace=gap / side, hspace=gap / side)
    for number, (title, confusion) in enumerate(zip(titles, systems.values(), strict=True)):
        rows = confusion_rows(confusion)
        tests = np.array(list(rows.values()), float)
        axes = figure.add_subplot(grid[number], title=title)
        shares = 100 * tests / tests.sum(axis=1, keepdims=True).clip(1)
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto")
        axes.grid(False)
        for axis, is_outer, label, names, rotation in (
            (axes.xaxis, number + across >= len(systems), "Highest score", languages, 90),
            (axes.yaxis, number % across == 0, "Spoken", rows, 0),
        ):
            axis.set_label_text(label * is_outer)
            if not is_outer:
                axis.set_ticks([])
            elif is_labelled:
                axis.set_ticks(range(len(names)), list(map(shortened, names)), rotation=rotation, fontsize=6.5)
    width, height = figure.get_size_inches()
    bar = figure.add_axes((1 + 0.15 / width, 1 - side / height, 0.12 / width, side / height))
    figure.colorbar(image, bar, label="Share of a language's tests (%)")
    return figure


PLOTS: dict[str, Callable[[Mapping[str, Curves]], Sheet]] = {
    "det": _det,
    "roc": _roc,
    "scores": _scores,
    "bayes-error": _bayes_error,
}


@style.context(PAPER_STYLE)
def save_plot(kind: str, systems: Mapping[str, Any], title: str, paths: Sequence[Path]) -> None:
    """Draws once, and saves to each path in the format of its suffix.

    The kind is one of PLOTS or "confusion"; one of HARD_PLOTS, which takes an entry of results["hard"]; or "sweep".
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # once for each letter and plot; see `lacks_letters`
        figure = (PLOTS | HARD_PLOTS | {"confusion": _confusion, "sweep": sweep_figure})[kind](systems)
        figure.save(title, paths)


@style.context(PAPER_STYLE)
def lacks_letters(text: str) -> bool:
    """Whether the plots' font would show part of it as boxes."""
    return not all(map(get_font(findfont(FontProperties())).get_char_index, map(ord, "".join(text.split()))))
