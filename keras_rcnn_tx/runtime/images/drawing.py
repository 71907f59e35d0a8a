"""Boxes, masks and keypoints, drawn on their image."""

import colorsys
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ..boxes import areas, shared_areas
from ..keypoints import LEAST_SEEN
from .lettering import lettered
from .reading import ImageSource, read_image

#: A caption is left out where it would hide more than this share of an object.
MOST_HIDDEN = 0.1
TINT = 0.45


def draw_boxes(
    image: ImageSource,
    boxes: np.ndarray,
    labels: np.ndarray,
    texts: Sequence[str],
    names: Sequence[str] = (),
) -> Image.Image:
    """Return a copy of `image` with each box in its label's colour, the first on top.

    A text that would hide an object or another text is left out. A legend then tells the `names`
    of the labels' colours.
    """
    picture = read_image(image).copy()
    pen, unit = ImageDraw.Draw(picture), _unit(picture, boxes)
    size = max(int(unit // 50), 10)
    for box, label in zip(boxes[::-1].tolist(), labels[::-1].tolist(), strict=True):
        pen.rectangle(box, outline=colour_of(label), width=max(int(unit // 300), 1))
    taken = np.zeros((0, 4))
    for index, (box, label, text) in enumerate(zip(boxes, labels.tolist(), texts, strict=True)):
        ink = _ink(text, size)
        width, height = ink.width + 2, ink.height + 1
        left = max(min(box[0], picture.width - width), 0)
        for top in (max(box[1] - height, 0), min(box[3], picture.height - height)):
            place = np.array([[left, top, left + width, top + height]])
            hides = shared_areas(place, boxes)[0] > MOST_HIDDEN * areas(boxes)
            hides[index] = False
            if not (hides.any() or shared_areas(place, taken).any()):
                _caption(pen, ink, left, top, label)
                taken = np.vstack([taken, place])
                break
    top = 0
    for label in np.unique(labels).tolist() if names and len(taken) < len(boxes) else ():
        _caption(pen, ink := _ink(names[label], size), 0, top, label)
        top += ink.height + 2
    return picture


def draw_instances(
    image: ImageSource, objects: Any, texts: Sequence[str], names: Sequence[str] = ()
) -> Image.Image:
    """Like `draw_boxes` for a `Sample` or `Detections`, with its masks and its keypoints."""
    picture = read_image(image).copy()
    for number, cutout in enumerate(() if objects.cutouts is None else objects.cutouts):
        if cutout:  # Each has a colour of its own, so that neighbours can be told apart.
            (rows, columns), pixels = cutout.pixels((picture.height, picture.width))
            stencil = Image.fromarray(pixels * np.uint8(255 * TINT))
            picture.paste(colour_of(number, 0.9), (columns.start, rows.start), stencil)
    picture = draw_boxes(picture, objects.boxes, objects.labels, texts, names)
    pen, radius = ImageDraw.Draw(picture), max(_unit(picture, objects.boxes) / 200, 2)
    for points in () if objects.keypoints is None else objects.keypoints:
        seen = points[:, 2] >= LEAST_SEEN
        for link in map(list, objects.skeleton.links if objects.skeleton else ()):
            if seen[link].all():
                pen.line(points[link, :2].ravel().tolist(), "white", round(radius / 2))
        for number, point in itertools.compress(enumerate(points[:, :2].tolist()), seen):
            pen.circle(point, radius, colour_of(number, 0.9), "black")
    return picture


def colour_of(number: int, saturation: float = 0.6) -> tuple[int, ...]:
    """Steps of the golden ratio keep the hues of neighbouring numbers apart."""
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(number * 0.618 % 1, saturation, 1))


def _unit(picture: Image.Image, boxes: np.ndarray) -> float:
    """Lines and letters grow with the image, but must not bury small objects."""
    return min(max(picture.size), 30 * np.median(boxes[:, 2:] - boxes[:, :2]) if len(boxes) else 0)


def _ink(text: str, size: int) -> Image.Image:
    # Chinese or Thai has finer detail than Latin, and needs more pixels.
    return lettered(text, size if text.isascii() else max(size, 14))


def _caption(pen: Any, ink: Image.Image, left: float, top: float, label: int) -> None:
    pen.rectangle((left, top, left + ink.width + 2, top + ink.height + 1), fill=colour_of(label))
    pen.bitmap((int(left) + 1, int(top) + 1), ink, "black")
