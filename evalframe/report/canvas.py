"""What all plots share: their style, a panel one column of a paper wide, legends and labels."""

import re
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PAPER_STYLE: list[Any] = [
    "default",
    {"font.size": 8, "axes.titlesize": 8, "legend.fontsize": 7, "legend.frameon": False, "legend.handlelength": 3},
    {"legend.borderpad": 0, "axes.titlepad": 3},
    {"lines.linewidth": 1.1, "lines.markersize": 4.5, "axes.grid": True, "axes.axisbelow": True, "grid.color": "0.92"},
    {"text.parse_math": False, "pdf.fonttype": 42, "svg.hashsalt": "evalframe", "figure.dpi": 200},
]
# Okabe and Ito's colours without the yellow. Seven colours and six dashes give 42 different pairs.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (9, 2)), (0, (4, 1, 1, 1, 1, 1)))
SHAPES = "os^Dvp"
GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.7, "zorder": 1.5}
PANEL_INCHES = 2.85
# Unlike textwrap, breaks after the underscores and slashes that long system names are made of.
TEXT_LINE = re.compile(r".{1,44}(?:$|(?<=[ _/-]))|.{44}", re.MULTILINE)


def system_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": DASHES[number % len(DASHES)]}


def panel(height: float = PANEL_INCHES, **settings: Any) -> tuple[Figure, Axes]:
    """The axes fill the figure and saving takes in the text around them, so no legend can shrink them."""
    figure = Figure(figsize=(PANEL_INCHES, height))
    return figure, figure.add_axes((0, 0, 1, 1), **settings)


def legend_below(figure: Figure, entries: Sequence[tuple[Artist, str]], columns: int = 1) -> None:
    if entries:
        top = (figure.get_tightbbox().y0 - 0.04) / figure.get_figheight()
        handles, labels = zip(*entries, strict=True)
        # Labels are set afterwards because older Matplotlib drops those that start with an underscore.
        blanks = [""] * len(labels)
        legend = figure.legend(handles, blanks, loc="upper center", bbox_to_anchor=(0.45, top), ncols=columns)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)


def wrapped(text: str) -> str:
    return "\n".join(line.rstrip() for line in TEXT_LINE.findall(text))


def shortened(name: str) -> str:
    """Dialects differ at the end of their names."""
    return name if len(name) <= 20 else f"{name[:7]}\N{HORIZONTAL ELLIPSIS}{name[-12:]}"
