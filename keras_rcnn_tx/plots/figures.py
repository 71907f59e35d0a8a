"""Matplotlib figures that need no window."""

import math
from collections.abc import Sequence
from typing import Any


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # A third of a second, which most programs never need.

    return Figure((width, height), layout="constrained")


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
