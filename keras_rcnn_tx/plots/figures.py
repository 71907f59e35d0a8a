"""Matplotlib figures that need no window."""

import functools
import io
import math
from collections.abc import Sequence
from typing import Any


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # A third of a second, which most programs never need.

    figure: Any = Figure((width, height), layout="constrained")
    figure._repr_png_ = functools.partial(_as_png, figure)  # so that a notebook shows it
    return figure


def _as_png(figure: Any) -> bytes:
    figure.savefig(png := io.BytesIO(), format="png")
    return png.getvalue()


def panels(titles: Sequence[str], size: tuple[float, float], columns: int = 4) -> tuple[Any, Any]:
    """Return a figure and one set of axes of `size` for each title."""
    columns = max(min(len(titles), columns), 1)
    rows = max(math.ceil(len(titles) / columns), 1)
    figure = new_figure(columns * size[0], rows * size[1])
    axes = [figure.add_subplot(rows, columns, number + 1) for number in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        # A name with dollar signs is text, not a formula.
        panel.set_title(title, fontsize=9, parse_math=False)
    return figure, axes
