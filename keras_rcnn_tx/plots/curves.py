"""The course of a training run."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras_rcnn_tx.plots.figures import panels


def plot_curves(rows: Sequence[Mapping[str, float]]) -> Any:
    """Return the losses, the validation scores and the learning rate of a log, against its seconds."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    groups = {
        "losses": [name for name in names if name.endswith("loss")],
        "validation": [name for name in names if name.startswith("val_")],
        "learning rate": [name for name in names if name == "learning_rate"],
    }
    groups = {title: own for title, own in groups.items() if own}
    figure, axes = panels(list(groups), (4.2, 3.4))
    for panel, (title, own) in zip(axes, groups.items(), strict=True):
        for name in own:
            points = [(row["seconds"], row[name]) for row in rows if name in row]
            panel.plot(*zip(*points, strict=True), "o-" if len(points) < 12 else "-", label=name)
        is_positive = any(row.get("loss", 0) > 0 for row in rows)
        panel.set(xlabel="seconds", yscale="log" if title == "losses" and is_positive else "linear")
        panel.legend(fontsize=8)
    return figure
