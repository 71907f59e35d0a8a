"""Pictures of a detector's scores and mistakes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_rcnn_tx.data import DetectionData, Detections, read_image
from keras_rcnn_tx.data.detection.own_pictures import save_picture
from keras_rcnn_tx.evaluation.detection import in_the_datas_classes
from keras_rcnn_tx.evaluation.mistakes import Mistake, find_mistakes
from keras_rcnn_tx.evaluation.voc_ap import rankings
from keras_rcnn_tx.plots.boxes import free_path
from keras_rcnn_tx.plots.data_set import MOST_CLASSES, name_of
from keras_rcnn_tx.plots.figures import name_ticks, new_figure, panels

CLOSE_UP = 256
STYLES = {"labelled": {"color": "lime"}, "detected": {"color": "red", "linestyle": "--"}}


def write_report(
    folder: str | os.PathLike[str],
    found: Sequence[Detections],
    data: DetectionData,
    min_score: float = 0.5,
) -> None:
    """Write a confusion matrix, precision-recall curves, and the worst misses and false alarms."""
    mistakes = find_mistakes(found, data, min_score)
    figures = {
        "confusion": plot_confusion(mistakes.confusion, data.class_names),
        "precision-recall": plot_precision_recall(found, data),
        "misses": plot_mistakes(mistakes.misses[:16], are_misses=True),
        "false-alarms": plot_mistakes(mistakes.false_alarms[:16]),
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        save_picture(figure, free_path(Path(folder, f"{name}.png")))


def plot_confusion(confusion: np.ndarray, class_names: Sequence[str]) -> Any:
    """Return the matrix of `find_mistakes` for the classes in use, shaded by each row's shares."""
    use = (confusion.sum(0) + confusion.sum(1))[:-1]
    shown = [*np.sort(np.argsort(-use)[: min(np.count_nonzero(use), MOST_CLASSES)]), len(use)]
    counts, names = (
        confusion[np.ix_(shown, shown)],
        [[*class_names, "(nothing)"][k][:30] for k in shown],
    )
    figure = new_figure(4 + 0.35 * len(names), 3 + 0.35 * len(names))
    axes = figure.add_subplot(xlabel="detected as", ylabel="truth")
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    shades = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1.6)
    figure.colorbar(
        shades, label="share of the row; numbers count objects", shrink=0.8
    ).ax.set_ylim(0, 1)
    for row, column in np.argwhere(counts):
        axes.text(column, row, counts[row, column], ha="center", va="center", fontsize=8)
    name_ticks(axes.xaxis, names, rotation=90)
    name_ticks(axes.yaxis, names)
    return figure


def plot_precision_recall(found: Sequence[Detections], data: DetectionData) -> Any:
    """Return each class's curve at an IoU of 0.5, with a dot at its best F1."""
    ranked = rankings(in_the_datas_classes(found, data), data.samples, len(data.class_names))
    present = [pair for pair in zip(data.class_names, ranked, strict=True) if pair[1].objects]
    present = sorted(present, key=lambda pair: -pair[1].objects)[:MOST_CLASSES]
    titles = ["{:.30}\nF1 {:.2f} from {:.2f}".format(name, *r.best_f1()) for name, r in present]
    figure, axes = panels(titles, (2.4, 2.5), columns=5)
    for panel, (_, ranking) in zip(axes, present, strict=True):
        panel.plot(*ranking.curve()[::-1])
        panel.plot(*ranking.precision_and_recall(ranking.best_f1()[1])[::-1], "o")
        panel.set(xlim=(0, 1.03), ylim=(0, 1.03), xlabel="recall", ylabel="precision")
    figure.legend(
        axes[0].lines, ["IoU 0.5", "best F1"], loc="outside upper center", ncols=2, fontsize=8
    )
    return figure


def plot_mistakes(mistakes: Sequence[Mistake], are_misses: bool = False) -> Any:
    """Return a close-up of each miss or false alarm, with the reason for it."""
    titles = [
        f"{name_of(m.sample)}\n{m.name:.30}{'' if are_misses else f' {m.score:.2f}'}\n{m.why:.50}"
        for m in mistakes
    ]
    figure, axes = panels(titles, (3, 3.5))
    kinds = ("labelled", "detected")[:: 1 if are_misses else -1]
    for panel, (sample, box, *_, other) in zip(axes, mistakes, strict=True):
        side = max(2 * (box[2:] - box[:2]).max(), 64)
        window = np.tile(((box[:2] + box[2:] - side) / 2).round(), 2) + np.array([0, 0, side, side])
        view = read_image(sample.image).crop(window.tolist())
        panel.imshow(
            view.resize((CLOSE_UP, CLOSE_UP), Image.Resampling.BICUBIC), extent=window[[0, 2, 3, 1]]
        )
        panel.set_autoscale_on(False)
        for kind, edges in zip(kinds, (box, other), strict=True):
            if edges is not None:
                panel.plot(
                    edges[[0, 2, 2, 0, 0]], edges[[1, 1, 3, 3, 1]], **STYLES[kind], label=kind
                )
        panel.set_axis_off()
    if mistakes:
        lines = [axes[0].plot([], [], **style)[0] for style in STYLES.values()]
        figure.legend(lines, list(STYLES), loc="outside upper center", ncols=2)
    else:
        figure.text(0.5, 0.5, "none", ha="center")
    return figure
