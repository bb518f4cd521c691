"""The DET plot."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtri

from evalframe.metrics.costs import Cost
from evalframe.metrics.roc import Roc

TICKS_PERCENT = np.array([0.001, 0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 40, 60, 80, 90, 95, 99])
CELLS_PER_UNIT = 400  # finer than the picture's pixels
LINE_STYLES = ("-", "--", ":", "-.")


def _deviates(rates: np.ndarray) -> np.ndarray:
    return ndtri(np.clip(rates, 1e-9, 1 - 1e-9))


def plot_det(curves: Mapping[str, Roc], cost: Cost, title: str, path: Path) -> None:
    figure = Figure(figsize=(6, 6), dpi=130)
    axes = figure.add_axes((0.12, 0.1, 0.83, 0.83))
    eers = {name: float(roc.group_eers()[0]) for name, roc in curves.items()}
    lines = []
    for number, roc in enumerate(curves.values()):
        miss, alarm = roc.points()
        points = np.column_stack([_deviates(alarm), _deviates(miss)])
        visible = np.r_[True, np.diff(np.round(points * CELLS_PER_UNIT), axis=0).any(axis=1)]
        lines += axes.plot(*points[visible].T, linewidth=1.5, linestyle=LINE_STYLES[number // 10 % 4])
        axes.plot(*points[cost.of(miss, alarm).argmin()], "o", color=lines[-1].get_color(), markersize=5)

    lowest = 0.1 if min(eers.values()) > 0.01 else 0.01
    highest = 40 if max(eers.values()) < 0.03 else 80 if max(eers.values()) < 0.3 else 99
    ticks = TICKS_PERCENT[(lowest <= TICKS_PERCENT) & (highest >= TICKS_PERCENT)]
    places, labels = _deviates(ticks / 100), [f"{tick:g}" for tick in ticks]
    axes.set_xticks(places, labels)
    axes.set_yticks(places, labels)
    axes.set(xlim=places[[0, -1]], ylim=places[[0, -1]], xlabel="False alarms (%)", ylabel="Misses (%)")
    axes.axline((0, 0), slope=1, color="0.6", linewidth=0.8)
    axes.grid(color="0.9")
    axes.set_title(title, parse_math=False)
    names = [f"{name}: EER {100 * eer:.2f}%" for name, eer in eers.items()]
    marker = axes.plot([], [], "o", color="0.3", markersize=5)
    axes.legend([*lines, *marker], [*names, f"minDCF at\n{cost}"], loc="upper right", fontsize=9)
    figure.savefig(path)
