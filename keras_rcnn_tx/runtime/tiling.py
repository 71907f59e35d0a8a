"""Cutting a large image into overlapping tiles, and joining what is found in them.

Boxes and windows are xyxy, in the pixels of the whole image.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from .arrays import Size
from .boxes import areas, overlaps
from .errors import InputError
from .settings import Settings

#: Each level shows the image this many times smaller than the level before it.
LEVEL_STEP = 3
#: A box within this many of a tile's pixels of a seam may go on beyond it.
SEAM = 2


class Tile(NamedTuple):
    window: np.ndarray
    scale: float
    level: int

    def cut(self, image: Image.Image) -> Image.Image:
        size = np.maximum(np.rint((self.window[2:] - self.window[:2]) * self.scale), 1)
        return image.resize(
            size.astype(int).tolist(), Image.Resampling.BILINEAR, self.window.tolist()
        )


@dataclass(frozen=True)
class Tiling(Settings):
    """Tiles of `side` pixels that share `overlap` pixels, on an image enlarged by `scale`.

    An object of up to `overlap` pixels lies whole in some tile. For larger ones there are
    further levels of tiles, each on a smaller image, down to one that holds it all.

    >>> [tile.window.tolist() for tile in Tiling(side=100, overlap=20).tiles((50, 180))]
    [[0.0, 0.0, 100.0, 50.0], [80.0, 0.0, 180.0, 50.0], [0.0, 0.0, 180.0, 50.0]]
    """

    side: int = 512
    overlap: int = 96
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not (self.side >= 64 and 0 < self.overlap <= self.side / 2 and self.scale > 0):
            raise InputError(
                f"{self} needs a side of 64 or more, an overlap of up to half that, and a scale "
                "above 0."
            )

    def scales(self, size: Size) -> list[float]:
        """Return each level's scale for an image of `size`."""
        scales, whole = [self.scale], self.side / max(size)
        while scales[-1] > whole:
            scales.append(max(scales[-1] / LEVEL_STEP, whole))
        return scales

    def least_side(self, level: int) -> float:
        """Return the longer side, in its own pixels, below which a level leaves an object alone."""
        return 0.6 * self.overlap / LEVEL_STEP if level else 0

    def tiles(self, size: Size) -> Iterator[Tile]:
        for level, scale in enumerate(self.scales(size)):
            rows, columns = (self._spans(extent, scale) for extent in size)
            for (top, bottom), (left, right) in itertools.product(rows, columns):
                yield Tile(np.array([left, top, right, bottom], float), scale, level)

    def _spans(self, extent: int, scale: float) -> list[tuple[int, int]]:
        side, overlap = min(math.floor(self.side / scale + 1e-6), extent), self.overlap / scale
        count = 1 if side == extent else math.ceil((extent - overlap) / (side - overlap))
        starts = np.linspace(0, extent - side, count).round().astype(int).tolist()
        return [(start, start + side) for start in starts]

    def owns(self, tile: Tile, boxes: np.ndarray, size: Size) -> np.ndarray:
        """Return which of the `boxes` found in `tile` are large enough for it, and clear of seams."""
        is_seam = tile.window != (0, 0, *size[::-1])
        clearance = (boxes - tile.window) * (1, 1, -1, -1) * tile.scale
        longer = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) * tile.scale
        return ~(is_seam & (clearance < SEAM)).any(1) & (longer >= self.least_side(tile.level))


def distinct_boxes(
    tiles: Sequence[Tile],
    origins: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
    iou_threshold: float,
) -> np.ndarray:
    """Return the indices of the boxes that no other tile has found better, best first.

    `origins` numbers the tile of each box.
    """
    order = np.argsort(-scores, kind="stable")
    origins, boxes, labels, scores = (x[order] for x in (origins, boxes, labels, scores))
    kept = np.ones(len(order), bool)
    # Parts go first, so that a part never suppresses its whole.
    for of_parts, (number, tile) in itertools.product((True, False), enumerate(tiles)):
        seen = boxes.clip(np.tile(tile.window[:2], 2), np.tile(tile.window[2:], 2))
        own = np.flatnonzero(kept & (origins == number))
        others = np.flatnonzero(kept & (origins != number) & (areas(seen) > 0))
        if of_parts:
            others = others[areas(seen[others]) < 0.9 * areas(boxes[others])]
            better = (scores[others] >= scores[own, None] / 2) & (
                areas(boxes[others]) > areas(boxes[own, None])
            )
        else:
            better = others < own[:, None]
        same = overlaps(boxes[own], (seen if of_parts else boxes)[others]) > iou_threshold
        kept[own] = ~(same & better & (labels[own, None] == labels[others])).any(axis=1)
    return order[kept]
