"""Matplotlib figures that need no window."""

import functools
import io
import math
from collections.abc import Sequence
from typing import Any

from keras_rcnn_tx.runtime.images.lettering import legible, text_style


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
        lines = [legible(line) for line in title.split("\n")]
        panel.set_title("\n".join(lines), fontsize=9, **text_style(lines))
    return figure, axes


def name_ticks(axis: Any, names: Sequence[str], **style: Any) -> None:
    """Write `names`, in any script, at 0, 1, 2 and so on of a figure's x or y `axis`."""
    names = [legible(name) for name in names]
    axis.set_ticks(range(len(names)), names, **text_style(names), **style)
