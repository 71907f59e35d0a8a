"""Made-up data for the demo and for first experiments. It needs no files and no network."""

import numpy as np
from PIL import Image, ImageDraw

from keras_rcnn_tx.data.detection_data import DetectionData, Sample

SHAPES = ["circle", "square", "triangle"]


def draw_scenes(count: int, size: tuple[int, int] = (96, 128), seed: int = 0) -> DetectionData:
    """Return `count` pictures of up to four shapes, whose colours say nothing of their class.

    >>> draw_scenes(2).class_names
    ['circle', 'square', 'triangle']
    """
    rng = np.random.default_rng(seed)
    return DetectionData([_scene(size, rng) for _ in range(count)], list(SHAPES))


def _scene(size: tuple[int, int], rng: np.random.Generator) -> Sample:
    blotches = Image.fromarray(rng.integers(0, 110, (4, 5, 3), "uint8"))
    image = blotches.resize(size[::-1], Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    boxes, labels = np.zeros((0, 4), "float32"), []
    for _ in range(4):
        side = int(min(size) * rng.uniform(0.2, 0.45))
        top, left = (int(rng.integers(0, extent - side)) for extent in size)
        box = np.array([left, top, left + side, top + side], "float32")
        if ((boxes[:, :2] < box[2:]) & (box[:2] < boxes[:, 2:])).all(axis=1).any():
            continue
        label, colour = int(rng.integers(len(SHAPES))), tuple(rng.integers(130, 256, 3).tolist())
        right, bottom = left + side - 1, top + side - 1  # Pillow's far corner is inclusive.
        if SHAPES[label] == "triangle":
            pen.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], colour)
        else:
            (pen.rectangle if label else pen.ellipse)((left, top, right, bottom), colour)
        boxes = np.vstack([boxes, box])
        labels.append(label)
    return Sample(
        np.asarray(image), size, boxes, np.array(labels, "int32"), np.zeros(len(labels), bool)
    )
