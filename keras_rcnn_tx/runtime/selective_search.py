"""Selective search (Uijlings et al., 2013) through OpenCV, in a repeatable order and cached."""

import contextlib
import hashlib
import itertools
import math
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from .boxes import areas, overlaps
from .errors import InputError, import_extra
from .images.reading import ImageSource, read_image
from .machine import keras_home
from .settings import Settings
from .transform import Transform

#: Felzenszwalb's k for the first, fine segments, their blur, and their least number of pixels.
COARSENESS, BLUR, LEAST_SEGMENT = (50, 150), 0.8, 50
LEAST_SIDE = 4
#: A box that overlaps a better one by more than this goes to the end of the list.
NEAR_REPEAT_IOU = 0.7


@dataclass(frozen=True)
class SelectiveSearch(Settings):
    """Proposes up to `count` boxes [R, 4] for an image, best first, in the image's own pixels.

    The image is searched at an area of `side`² pixels. Boxes whose own side lies within
    `object_sides`, as shares of that, come first. Results are kept in Keras's folder, by the
    image's content.

    >>> scene = np.zeros((60, 60, 3), "uint8")
    >>> scene[20:40, 10:50] = 255
    >>> SelectiveSearch(count=2, side=60)(scene).shape
    (2, 4)
    """

    count: int = 2000
    side: int = 280
    object_sides: Sequence[float] = (0, 1)

    def __post_init__(self) -> None:
        if self.count < 1 or self.side < 16:
            raise InputError(f"{self} needs a count of 1 or more, and a side of 16 or more.")

    def __call__(self, source: ImageSource) -> np.ndarray:
        image = read_image(source)
        scale = self.side / math.sqrt(image.width * image.height)
        size = [max(round(side * scale), LEAST_SIDE) for side in image.size]
        boxes = _cached_search(np.asarray(image.resize(size, Image.Resampling.BILINEAR)))
        shares = np.sqrt(areas(boxes) / math.prod(size))
        unlikely = (shares < self.object_sides[0]) | (shares > self.object_sides[1])
        best = boxes[np.argsort(unlikely, kind="stable")[: self.count]]
        return Transform.resizing((size[1], size[0]), (image.height, image.width)).boxes(best)


def opencv() -> Any:
    # The plain OpenCV packages have `cv2`, but not this module.
    import_extra("cv2.ximgproc", "proposals", "Selective search")
    return import_extra("cv2", "proposals", "Selective search")


def _cached_search(pixels: np.ndarray) -> np.ndarray:
    settings = (pixels.shape, COARSENESS, BLUR, LEAST_SEGMENT, opencv().__version__)
    key = hashlib.sha256(repr(settings).encode() + pixels.tobytes()).digest()
    if rows := _in_cache("SELECT boxes FROM proposals WHERE key = ?", key):
        return np.frombuffer(rows[0][0], "float32").reshape(-1, 4)
    boxes = _ranked(_groupings(pixels))
    _in_cache("INSERT OR IGNORE INTO proposals VALUES (?, ?)", key, boxes.tobytes())
    return boxes


def _in_cache(statement: str, *values: bytes) -> list[Any]:
    """Run `statement` on the cache. One that is read-only, full or busy costs only time."""
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(keras_home() / "proposals.sqlite")) as cache,
        cache,
    ):
        cache.execute("CREATE TABLE IF NOT EXISTS proposals (key BLOB PRIMARY KEY, boxes BLOB)")
        return cache.execute(statement, values).fetchall()
    return []


def _groupings(pixels: np.ndarray) -> list[np.ndarray]:
    """Return the boxes of the regions that form as segments merge, for each way to segment."""
    cv2, groupings = opencv(), []
    kit = cv2.ximgproc.segmentation

    def likeness(*kinds: str) -> Any:
        parts = (getattr(kit, f"createSelectiveSearchSegmentationStrategy{k}")() for k in kinds)
        return kit.createSelectiveSearchSegmentationStrategyMultiple(*parts)

    for space, k in itertools.product((cv2.COLOR_RGB2HSV, cv2.COLOR_RGB2Lab), COARSENESS):
        search = kit.createSelectiveSearchSegmentation()
        search.addImage(cv2.cvtColor(pixels, space))
        search.addGraphSegmentation(kit.createGraphSegmentation(BLUR, k, LEAST_SEGMENT))
        search.addStrategy(likeness("Color", "Texture", "Fill", "Size"))
        search.addStrategy(likeness("Fill", "Size"))
        corner, sides = np.hsplit(np.array(search.process(), "float32").reshape(-1, 4), 2)
        groupings.append(np.hstack([corner, corner + sides])[sides.min(axis=1) >= LEAST_SIDE])
    return groupings


def _ranked(groupings: list[np.ndarray]) -> np.ndarray:
    """Order boxes by how well the groupings agree on them. OpenCV's own order is random."""
    boxes = np.unique(np.concatenate(groupings), axis=0)
    agreement = sum(overlaps(boxes, found).max(axis=1, initial=0) for found in groupings)
    # Small segments recur more easily than objects do.
    boxes = boxes[np.argsort(-agreement * areas(boxes) ** 0.05, kind="stable")]
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    distinct = opencv().dnn.NMSBoxes(rectangles, range(len(boxes), 0, -1), 0, NEAR_REPEAT_IOU)
    return boxes[np.argsort(~np.isin(range(len(boxes)), distinct), kind="stable")]
