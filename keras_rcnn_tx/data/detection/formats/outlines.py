"""An object's mask as a file states it. It becomes pixels only when they are needed.

Polygons are filled by COCO's rule, so that scores equal those of its own tools.
"""

import cmath
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_rcnn_tx.runtime.arrays import Size
from keras_rcnn_tx.runtime.masks import Cutout
from keras_rcnn_tx.runtime.transform import Transform

#: Takes the image's size, and the pixels (x, y) in one of the file's units.
type Outline = Callable[[Size, Any], Cutout]
ELLIPSE_CORNERS = 128


def of_polygons(rings: Sequence[Any]) -> Outline | None:
    """Return the union of polygons, each of which lists x, y, x, y…"""
    corners = [np.array(ring, float).reshape(-1, 2) for ring in rings]
    if not all(np.isfinite(ring).all() for ring in corners):
        raise ValueError("a polygon has a corner that is no number")
    corners = [ring for ring in corners if len(ring) >= 3]
    return functools.partial(_placed_polygons, corners) if corners else None


def of_pixels(cutout: Cutout, size: Size | None = None) -> Outline:
    """Return a mask that is pixels already. If the `size` of its image is known, it follows that."""
    return lambda frame, unit: cutout.moved(Transform.resizing(size or frame, frame))


def of_run_lengths(code: dict[str, Any]) -> Outline:
    """Return COCO's run-length code, whose counts are a list or packed into text."""
    from faster_coco_eval import mask

    height, width = map(int, code["size"])
    if isinstance(code["counts"], list):
        if sum(code["counts"]) != height * width or min(code["counts"]) < 0:
            raise ValueError(f"its runs do not add up to {width}×{height} pixels")
        code = mask.frPyObjects(code, height, width)
    left, top, across, down = mask.toBbox(code)
    window = np.array([left, top, left + across, top + down])
    return of_pixels(Cutout(_DecodedOnce(code), window), (height, width))


def of_pieces(pieces: Sequence[Outline]) -> Outline:
    """Return one object that is made of all `pieces`."""

    def joined(frame: Size, unit: Any) -> Cutout:
        parts = [piece(frame, unit).pixels(frame) for piece in pieces]
        top, left = (min(place[axis].start for place, _ in parts) for axis in (0, 1))
        bottom, right = (max(place[axis].stop for place, _ in parts) for axis in (0, 1))
        whole = np.zeros((bottom - top, right - left), bool)
        for (rows, columns), pixels in parts:
            whole[rows.start - top :, columns.start - left :][: len(pixels), : pixels.shape[1]] |= (
                pixels
            )
        return Cutout.of(whole, left, top)

    return pieces[0] if len(pieces) == 1 else joined


def ellipse_corners(x: float, y: float, across: float, down: float, degrees: float) -> np.ndarray:
    """Return a polygon [N, 2] for the ellipse about (x, y) with the radii `across` and `down`."""
    angles = np.linspace(0, 2 * math.pi, ELLIPSE_CORNERS, endpoint=False)
    points = (across * np.cos(angles) + 1j * down * np.sin(angles)) * cmath.rect(
        1, math.radians(degrees)
    )
    return np.stack([x + points.real, y + points.imag], axis=1)


def _placed_polygons(rings: list[np.ndarray], frame: Size, unit: Any) -> Cutout:
    far = 10 * max(frame)  # Filling takes memory for every pixel of an edge.
    rings = [(ring * unit).clip(-far, far) for ring in rings]
    corners = np.concatenate(rings)
    low = np.floor(corners.min(axis=0)).clip(0, frame[::-1])
    high = np.ceil(corners.max(axis=0)).clip(0, frame[::-1])
    width, height = (high - low).astype(int).tolist()
    cells = functools.partial(_filled, [ring - low for ring in rings], height, width)
    return Cutout(cells, np.concatenate([low, high]))


def _filled(rings: list[np.ndarray], height: int, width: int) -> np.ndarray:
    from faster_coco_eval import mask

    return mask.decode(
        mask.merge(mask.frPyObjects([r.ravel().tolist() for r in rings], height, width))
    )


class _DecodedOnce:
    """A run-length code decodes to a whole image, so the part with the object is kept."""

    def __init__(self, code: dict[str, Any]) -> None:
        self._code = code

    @functools.cached_property
    def _cutout(self) -> Cutout:
        from faster_coco_eval import mask

        return Cutout.of(mask.decode(self._code))

    def __call__(self) -> np.ndarray:
        return self._cutout.cells()
