"""Pictures of a labelled data set, as Matplotlib figures."""

import collections
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.data import DetectionData, Sample, read_image
from keras_rcnn_tx.plots.figures import name_ticks, new_figure, panels
from keras_rcnn_tx.runtime.images.drawing import draw_instances
from keras_rcnn_tx.runtime.images.lettering import legible, text_style
from keras_rcnn_tx.runtime.transform import Transform

MOST_CLASSES, MOST_COLOURS = 100, 9


def plot_class_counts(data: DetectionData) -> Any:
    """Return a bar for each of the commonest classes."""
    counts = sorted(data.class_counts().items(), key=lambda item: item[1])[-MOST_CLASSES:]
    figure = new_figure(7, 1 + 0.22 * len(counts))
    axes = figure.add_subplot(xlabel="boxes")
    axes.bar_label(axes.barh(range(len(counts)), [count for _, count in counts]), fontsize=8)
    name_ticks(axes.yaxis, [name[:40] for name, _ in counts])
    return figure


def plot_box_sizes(data: DetectionData) -> Any:
    """Return the boxes' widths against their heights, coloured by class."""
    sides, labels = data.object_sides()
    some = np.random.default_rng(0).permutation(len(labels))[:20_000]
    figure = new_figure(8, 6)
    axes = figure.add_subplot(xlabel="width in pixels", ylabel="height in pixels", aspect="equal")
    sides, labels = sides[some], labels[some]
    named = [label for label, _ in collections.Counter(labels.tolist()).most_common(MOST_COLOURS)]
    groups = {legible(data.class_names[label][:30]): labels == label for label in named}
    if (rest := ~np.isin(labels, named)).any():
        groups["(the other classes)"] = rest
    dots = [axes.scatter(*sides[rows].T, s=6, alpha=0.5) for rows in groups.values()]
    if len(labels):
        for text in figure.legend(
            dots, list(groups), loc="outside right upper", markerscale=2
        ).get_texts():
            text.update(text_style(groups))
        axes.set(xscale="log", yscale="log")
    return figure


def plot_samples(data: DetectionData, count: int = 12) -> Any:
    """Return a sheet of labelled images, which shows at a glance whether boxes sit on objects."""
    samples = data.classes_in_turn().samples[:count]
    figure, axes = panels([name_of(sample) for sample in samples], (4, 3.3))
    for panel, sample in zip(axes, samples, strict=True):
        image = read_image(sample.image).copy()
        image.thumbnail((640, 640))
        shown = sample.moved(Transform.resizing(sample.size, (image.height, image.width)))
        texts = [data.class_names[label] for label in sample.labels]
        panel.imshow(draw_instances(image, shown, texts, data.class_names))
        panel.set_axis_off()
    return figure


def name_of(sample: Sample) -> str:
    """Return the end of an image's file name, in a form that can be drawn."""
    name = sample.image.name if isinstance(sample.image, Path) else ""
    return name.encode(errors="replace").decode()[:40]
