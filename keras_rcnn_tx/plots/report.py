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
from keras_rcnn_tx.runtime.images.drawing import draw_boxes
from keras_rcnn_tx.runtime.transform import Transform

CLOSE_UP = 256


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
        "misses": plot_mistakes(mistakes.misses[:16]),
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
    figure = new_figure(3 + 0.35 * len(names), 2.5 + 0.35 * len(names))
    axes = figure.add_subplot(xlabel="detected as", ylabel="truth")
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1.6)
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
    return figure


def plot_mistakes(mistakes: Sequence[Mistake]) -> Any:
    """Return a close-up of each mistake."""
    figure, axes = panels([name_of(mistake.sample) for mistake in mistakes], (3, 3.2))
    for panel, (sample, box, name, score) in zip(axes, mistakes, strict=True):
        side = max(2 * (box[2:] - box[:2]).max(), 64)
        corner = ((box[:2] + box[2:] - side) / 2).round()
        view = read_image(sample.image).crop(np.append(corner, corner + side).tolist())
        view = view.resize((CLOSE_UP, CLOSE_UP), Image.Resampling.BICUBIC)
        close_up = Transform((CLOSE_UP, CLOSE_UP), CLOSE_UP / side, -corner * CLOSE_UP / side)
        moved = close_up.boxes(box[None])
        panel.imshow(draw_boxes(view, moved, np.zeros(1, int), [f"{name} {score:.2f}"]))
        panel.set_axis_off()
    if not mistakes:
        figure.text(0.5, 0.5, "none", ha="center")
    return figure
