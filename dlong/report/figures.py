"""Matplotlib figures in one style, made without pyplot or global settings."""

import io
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

Place = Literal["best", "upper left", "upper center", "upper right", "lower left", "lower right"]

# Blue and orange stay apart for colour-blind readers.
BLUE, PALE_BLUE, ORANGE, GREEN, GREY = "#1f5fa8", "#8db4dc", "#d55e00", "#00906a", "#7b8490"
INK = "#1d2530"
DOTS_PER_INCH = 130
_LONGEST_LABEL = 32

# Room round each panel, in inches. Fixed, because a layout engine draws everything twice.
_LEFT, _RIGHT, _BELOW, _ABOVE = 0.7, 0.15, 0.52, 0.34


class ReportFigure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return png(self)


def plain(text: object) -> str:
    """Make a user's text safe as a label: one short line, in which ``$`` starts no formula."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if len(line) > _LONGEST_LABEL:
        line = line[: _LONGEST_LABEL - 1] + "…"
    return line.replace("$", r"\$")


def panels(
    count: int = 1, columns: int | None = None, width: float = 3.4, height: float = 2.9
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its panels, row by row. Sizes are of one panel, in inches."""
    columns = min(columns or count, count)
    rows = -(-count // columns)
    figure = ReportFigure(figsize=(columns * width, rows * height), dpi=DOTS_PER_INCH)
    figure.set_layout_engine("none")
    for index in range(count):
        row, column = divmod(index, columns)
        axes = figure.add_axes(
            (
                (column + _LEFT / width) / columns,
                (rows - 1 - row + _BELOW / height) / rows,
                (1 - (_LEFT + _RIGHT) / width) / columns,
                (1 - (_BELOW + _ABOVE) / height) / rows,
            )
        )
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8.5, length=3)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        # Given positions spare matplotlib from measuring every tick label again.
        axes.xaxis.set_label_coords(0.5, -0.28 / (height - _BELOW - _ABOVE))
        axes.yaxis.set_label_coords(-0.48 / (width - _LEFT - _RIGHT), 0.5)
    return figure, figure.axes


def label(axes: Axes, title: str, x: str, y: str) -> None:
    """Name a panel and its axes. Pass users' text through `plain` first."""
    axes.set_title(title, loc="left", y=1.0, fontsize=10, fontweight="bold", color=INK)
    axes.set_xlabel(x, fontsize=9)
    axes.set_ylabel(y, fontsize=9)


def legend(axes: Axes, place: Place = "best", columns: int = 1) -> None:
    spacing = {"handlelength": 1.2, "handletextpad": 0.4, "borderaxespad": 0.1}
    axes.legend(loc=place, ncols=columns, frameon=False, fontsize=8.5, **spacing)


def explain_absence(axes: Axes, reason: str) -> None:
    """Say in a panel why it has no plot."""
    axes.set_axis_off()
    axes.text(0.5, 0.5, reason, ha="center", va="center", color=GREY, transform=axes.transAxes)


def png(figure: Figure) -> bytes:
    """Draw a figure. Pixels, unlike SVG, hold no exact values and do not grow with the data."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())
    # A palette makes the file a third of the size, and quicker to compress.
    indexed = image.convert("RGB").quantize(method=Image.Quantize.FASTOCTREE)
    palette = indexed.getpalette() or []
    indexed.putpalette([255 if level > 250 else level for level in palette])
    stream = io.BytesIO()
    indexed.save(stream, "PNG")
    return stream.getvalue()
