"""What all plots share: their style, a sheet one column of a paper wide, and labels."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

PAPER_STYLE: list[Any] = [
    "default",
    {"font.size": 8, "axes.titlesize": 8, "legend.fontsize": 7, "legend.frameon": False, "legend.handlelength": 3},
    {"legend.borderpad": 0, "axes.titlepad": 3, "axes.titley": 1},
    {"lines.linewidth": 1.1, "lines.markersize": 4.5, "axes.grid": True, "axes.axisbelow": True, "grid.color": "0.92"},
    {"text.parse_math": False, "pdf.fonttype": 42, "svg.hashsalt": "evalframe", "figure.dpi": 200},
]
# Okabe and Ito's colours without the yellow. Seven colours and six dashes give 42 different pairs.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (9, 2)), (0, (4, 1, 1, 1, 1, 1)))
SHAPES = "os^Dvp"
GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.7, "zorder": 1.5}
PANEL_INCHES = 2.85
UNDATED: dict[str, dict[str, None]] = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}
# Unlike textwrap, breaks after the underscores and slashes that long system names are made of.
TEXT_LINE = re.compile(r".{1,44}(?:$|(?<=[ _/-]))|.{44}", re.MULTILINE)


def system_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": DASHES[number % len(DASHES)]}


class Sheet(Figure):
    """The axes fill the figure and saving takes in the text around them, so no legend can shrink them.

    Measuring that text costs more than drawing, so it is done once: finish the axes before adding a legend.
    """

    def __init__(self, width: float = PANEL_INCHES, height: float = PANEL_INCHES) -> None:
        super().__init__(figsize=(width, height))
        FigureCanvasAgg(self)  # or each measurement makes a renderer of its own

    @cached_property
    def _boxes(self) -> list[Bbox]:
        """Of all that is drawn, in pixels."""
        return [_settled(axes) for axes in self.axes]

    def _extent(self) -> Bbox:
        return Bbox.union(self._boxes).transformed(self.dpi_scale_trans.inverted())

    def legend_below(self, entries: Sequence[tuple[Artist, str]], columns: int = 1, **look: Any) -> None:
        if entries:
            top = (self._extent().y0 - 0.04) / self.get_figheight()
            handles, labels = zip(*entries, strict=True)
            # Labels are set afterwards because older Matplotlib drops those that start with an underscore.
            blanks = [""] * len(labels)
            legend = self.legend(handles, blanks, loc="upper center", bbox_to_anchor=(0.45, top), ncols=columns, **look)
            for text, label in zip(legend.get_texts(), labels, strict=True):
                text.set_text(label)
            self._boxes.append(legend.get_window_extent())

    def save(self, title: str, paths: Sequence[Path]) -> None:
        if title:
            bottom = (self._extent().y1 + 0.06) / self.get_figheight()
            heading = self.suptitle(wrapped(title), y=bottom, verticalalignment="bottom", fontsize=9)
            self._boxes.append(heading.get_window_extent())
        bounds = self._extent().padded(0.04)
        for path in paths:
            self.savefig(path, bbox_inches=bounds, metadata=UNDATED.get(path.suffix.lower()))


def _settled(axes: Axes) -> Bbox:
    """The box of the axes and their text. Their labels are pinned, or drawing would measure every tick again."""
    axes.apply_aspect()
    boxes = [axes.bbox.padded(1), axes.title.get_window_extent()]
    for axis in (axes.xaxis, axes.yaxis):
        boxes += filter(None, [axis.get_tightbbox()])
        to_axes = axis.label.get_transform() - axes.transAxes
        axis.set_label_coords(*to_axes.transform(axis.label.get_position()))
    return Bbox.union(boxes)


def panel(height: float = PANEL_INCHES, **settings: Any) -> tuple[Sheet, Axes]:
    figure = Sheet(height=height)
    return figure, figure.add_axes((0, 0, 1, 1), **settings)


def wrapped(text: str) -> str:
    return "\n".join(line.rstrip() for line in TEXT_LINE.findall(text))


def shortened(name: str) -> str:
    """Dialects differ at the end of their names."""
    return name if len(name) <= 20 else f"{name[:7]}\N{HORIZONTAL ELLIPSIS}{name[-12:]}"
