"""Made-up data for the demo and for first experiments. It needs no files and no network."""

import itertools
import random
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.runtime.instances import Sample
from keras_rcnn_tx.runtime.keypoints import Skeleton
from keras_rcnn_tx.runtime.masks import Cutout, as_column
from keras_rcnn_tx.runtime.text.pairs import ParallelText

SHAPES = ["circle", "square", "triangle"]
#: The keypoints, and where they lie as shares of their shape's box.
SKELETON = Skeleton(["top", "left", "right"], [(0, 1), (0, 2)])
PLACES = ((0.5, 0.2), (0.25, 0.8), (0.75, 0.8))


def draw_scenes(
    count: int, size: tuple[int, int] = (96, 128), seed: int = 0, details: bool = False
) -> DetectionData:
    """Return `count` pictures of up to four shapes, whose colours say nothing of their class.

    With `details`, each shape also has its mask, and keypoints at its top, left and right.

    >>> draw_scenes(2).class_names
    ['circle', 'square', 'triangle']
    """
    rng = np.random.default_rng(seed)
    return DetectionData([_scene(size, rng, details) for _ in range(count)], list(SHAPES))


def _scene(size: tuple[int, int], rng: np.random.Generator, details: bool) -> Sample:
    blotches = Image.fromarray(rng.integers(0, 110, (4, 5, 3), "uint8"))
    image = blotches.resize(size[::-1], Image.Resampling.BICUBIC)
    cutouts, points = [], []
    boxes, labels = np.zeros((0, 4), "float32"), []
    for _ in range(4):
        side = int(min(size) * rng.uniform(0.2, 0.45))
        top, left = (int(rng.integers(0, extent - side)) for extent in size)
        box = np.array([left, top, left + side, top + side], "float32")
        if ((boxes[:, :2] < box[2:]) & (box[:2] < boxes[:, 2:])).all(axis=1).any():
            continue
        label, colour = int(rng.integers(len(SHAPES))), tuple(rng.integers(130, 256, 3).tolist())
        right, bottom = left + side - 1, top + side - 1  # Pillow's far corner is inclusive.
        pen = ImageDraw.Draw(stencil := Image.new("1", image.size))
        if SHAPES[label] == "triangle":
            pen.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], 1)
        else:
            (pen.rectangle if label else pen.ellipse)((left, top, right, bottom), 1)
        image.paste(colour, mask=stencil)
        if details:
            cutouts.append(Cutout.of(stencil))
            points.append([(left + side * x, top + side * y, 2) for x, y in PLACES])
        boxes = np.vstack([boxes, box])
        labels.append(label)
    scene = Sample(
        np.asarray(image), size, boxes, np.array(labels, "int32"), np.zeros(len(labels), bool)
    )
    keypoints = np.array(points, "float32")
    return (
        replace(scene, cutouts=as_column(cutouts), keypoints=keypoints, skeleton=SKELETON)
        if details
        else scene
    )


_ENGLISH = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"
)
_GERMAN = (
    "null ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn fünfzehn "
    "sechzehn siebzehn achtzehn neunzehn zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig "
    "neunzig"
)
_COLOURS = {"red": "rote", "green": "grüne", "blue": "blaue", "yellow": "gelbe", "white": "weiße"}
_THINGS = {"circles": "Kreise", "squares": "Quadrate", "triangles": "Dreiecke", "stars": "Sterne"}
_VERBS = {"seen": "gesehen", "drawn": "gezeichnet", "counted": "gezählt", "found": "gefunden"}
_SUBJECTS = {
    "I have": "Ich habe",
    "We have": "Wir haben",
    "He has": "Er hat",
    "You have": "Du hast",
}


def write_sentences(count: int, seed: int = 0) -> ParallelText:
    """Return `count` distinct English-German pairs, whose verbs and digits change places.

    >>> len(write_sentences(5))
    5
    """
    words = list(zip(_ENGLISH.split(), _GERMAN.split(), strict=True))
    numbers = words[2:] + [
        (f"{tens}-{ones}", f"{einer}und{zehner}")
        for tens, zehner in words[20:]
        for ones, einer in words[1:10]
    ]
    choices = itertools.product(
        _SUBJECTS.items(), _VERBS.items(), numbers, _COLOURS.items(), _THINGS.items()
    )
    return ParallelText.of(
        (
            f"{who[0]} {did[0]} {many[0]} {colour[0]} {thing[0]}.",
            f"{who[1]} {many[1]} {colour[1]} {thing[1]} {did[1]}.",
        )
        for who, did, many, colour, thing in random.Random(seed).sample(list(choices), count)
    )
