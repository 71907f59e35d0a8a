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
    (height, width), runs = map(int, code["size"]), _runs(code["counts"])
    if runs.sum() != height * width or runs.min(initial=0) < 0:
        raise ValueError(f"its runs do not add up to {width}×{height} pixels")
    ends = np.cumsum(runs)
    starts, stops = ends[:-1:2], ends[1::2]
    left, right = (starts[0] // height, -(-stops[-1] // height)) if len(stops) else (0, 0)
    return of_pixels(Cutout.of(_columns(runs, height, left, right), left), (height, width))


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
    window = np.concatenate([low, high])
    return Cutout(functools.partial(_filled, rings, *window.astype(int).tolist()), window)


def _filled(rings: list[np.ndarray], left: int, top: int, right: int, bottom: int) -> np.ndarray:
    """The polygons stay where they are, since moving them would change how their edges round."""
    from faster_coco_eval import mask

    code = mask.merge(mask.frPyObjects([ring.ravel().tolist() for ring in rings], bottom, right))
    return _columns(_runs(code["counts"]), bottom, left, right)[top:]


def _columns(runs: np.ndarray, height: int, left: int, right: int) -> np.ndarray:
    """Return the pixels of only these columns. Runs go down each column, and begin with background."""
    ends = np.cumsum(runs).clip(left * height, right * height)
    pixels = np.repeat(np.arange(len(runs)) % 2 > 0, np.diff(ends, prepend=left * height))
    return pixels.reshape(right - left, height).T


def _runs(counts: Any) -> np.ndarray:
    """Undo the packing of `Cutout.as_rle`."""
    if isinstance(counts, list):
        return np.array(counts, int)
    letters = (
        np.frombuffer(counts.encode() if isinstance(counts, str) else counts, "uint8").astype(int)
        - 48
    )
    lasts = np.flatnonzero(letters < 32)
    if not len(lasts):
        raise ValueError("it has no runs")
    firsts = np.append(0, lasts[:-1] + 1)
    places = np.arange(lasts[-1] + 1) - np.repeat(firsts, lasts - firsts + 1)
    runs = np.add.reduceat((letters[: len(places)] & 31) << 5 * places, firsts)
    runs -= (letters[lasts] >= 16) * (32 << 5 * places[lasts])
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])
    return runs
