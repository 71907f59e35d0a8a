"""Shapes as objects: the upright box around each, and its mask.

Boxes are xyxy, and angles are degrees, clockwise on the screen.
"""

import cmath
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from keras_rcnn_tx.data.detection.formats import outlines
from keras_rcnn_tx.data.detection.formats.record import Box
from keras_rcnn_tx.runtime.masks import Cutout


def enclosing(
    points: Sequence[float], degrees: float = 0, pivot: tuple[float, float] = (0, 0)
) -> tuple[float, ...]:
    """Return the box around the points x, y, x, y…, once they are turned about `pivot`."""
    turn, centre = cmath.rect(1, math.radians(degrees)), complex(*pivot)
    turned = [
        centre + turn * (complex(*xy) - centre)
        for xy in zip(points[::2], points[1::2], strict=False)
    ]
    across, down = [p.real for p in turned] or [0], [p.imag for p in turned] or [0]
    return min(across), min(down), max(across), max(down)


def from_centre(x: float, y: float, width: float, height: float) -> tuple[float, ...]:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def around_turned(
    box: Sequence[float], degrees: float, pivot: tuple[float, float] | None = None
) -> tuple[float, ...]:
    """Return the box around `box`, once it is turned about `pivot`, or else about its centre."""
    left, top, right, bottom = box
    if not degrees:
        return left, top, right, bottom
    points = (left, top, right, top, right, bottom, left, bottom)
    return enclosing(points, degrees, pivot or ((left + right) / 2, (top + bottom) / 2))


def around_ellipse(
    x: float, y: float, across: float, down: float, degrees: float
) -> tuple[float, ...]:
    """Return the box around the ellipse about (x, y) with the radii `across` and `down`."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    width, height = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    return from_centre(x, y, 2 * width, 2 * height)


def polygon(name: str, points: Sequence[float]) -> Box:
    """Return the object inside the points x, y, x, y…"""
    return Box(
        name, enclosing(points), outline=outlines.of_polygons([points[: len(points) // 2 * 2]])
    )


def rectangle(name: str, box: Sequence[float]) -> Box:
    left, top, right, bottom = box
    return polygon(name, (left, top, right, top, right, bottom, left, bottom))


def ellipse(name: str, x: float, y: float, across: float, down: float, degrees: float = 0) -> Box:
    outline = outlines.of_polygons([outlines.ellipse_corners(x, y, across, down, degrees)])
    return Box(name, around_ellipse(x, y, across, down, degrees), outline=outline)


def bitmap(name: str, pixels: Any, left: int = 0, top: int = 0) -> Box:
    """Return the pixels that are not zero, whose corner lies at (`left`, `top`) of the image."""
    cutout = Cutout.of(pixels, left, top)
    return Box(name, tuple(cutout.box.tolist()), outline=outlines.of_pixels(cutout))


def in_shares(box: Box, size: tuple[int, int]) -> Box:
    """Return an object that lies on an image of `size`, in shares of that image's sides."""
    corners, outline = tuple(np.divide(box.corners, size[::-1] * 2).tolist()), box.outline
    return box._replace(
        corners=corners, outline=outline and outlines.of_pixels(outline(size, 1), size)
    )


def grouped(shapes: Iterable[tuple[Hashable, Box]]) -> list[Box]:
    """Join the masks of one class that share a group into one object. None is no group."""
    groups: dict[Hashable, list[Box]] = {}
    for index, (group, box) in enumerate(shapes):
        is_alone = group is None or box.outline is None
        groups.setdefault(index if is_alone else (group, box.name), []).append(box)
    return [pieces[0] if len(pieces) == 1 else _joined(pieces) for pieces in groups.values()]


def _joined(pieces: list[Box]) -> Box:
    corners = enclosing([edge for piece in pieces for edge in piece.corners])
    outline = outlines.of_pieces([piece.outline for piece in pieces if piece.outline])
    return pieces[0]._replace(corners=corners, outline=outline)
