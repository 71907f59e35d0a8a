"""Boxes on the host, where their numbers vary too much to compile for.

Shapes: N and M boxes, in xyxy pixels.
"""

from collections.abc import Sequence

import numpy as np

from .arrays import Size

#: A box with more than this share of its area in an ignored box is ignored too.
MOSTLY = 0.5


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]).clip(0) * (boxes[..., 3] - boxes[..., 1]).clip(0)


def shared_areas(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the area [N, M] that each of `boxes` has in common with each of `others`."""
    width, height = (
        np.minimum.outer(boxes[:, far], others[:, far])
        - np.maximum.outer(boxes[:, near], others[:, near])
        for near, far in ((0, 2), (1, 3))
    )
    return width.clip(0) * height.clip(0)


def overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the intersection over union [N, M].

    >>> overlaps(np.array([[0, 0, 2, 2]]), np.array([[0, 0, 2, 4]])).tolist()
    [[0.5]]
    """
    shared = shared_areas(boxes, others)
    return shared / np.maximum(areas(boxes)[:, None] + areas(others) - shared, 1e-9)


def mostly_inside(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Return whether [N, M] more than half of each box lies in each of `regions`."""
    return shared_areas(boxes, regions) > MOSTLY * areas(boxes)[:, None]


def clipped(boxes: np.ndarray, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return `boxes` cut to an image of `size`, and the share [N] that is left of each."""
    inside = boxes.clip(0, np.tile(size[::-1], 2))
    return inside, areas(inside) / np.maximum(areas(boxes), 1e-9)


def cell_anchors(sizes: Sequence[float], ratios: Sequence[float]) -> np.ndarray:
    """Return [k, 4] boxes around the origin, of area size² and height / width = ratio.

    >>> cell_anchors([8], [4]).tolist()
    [[-2.0, -8.0, 2.0, 8.0]]
    """
    stretch = np.sqrt(np.asarray(ratios, "float32"))[:, None]
    sides = np.asarray(sizes, "float32")
    reach = np.stack([sides / stretch, sides * stretch], axis=-1).reshape(-1, 2) / 2
    return np.concatenate([-reach, reach], axis=-1)


def spanning_sizes(smallest: float, largest: float, levels: int) -> list[list[int]]:
    """Return equally many anchor sizes for each level, at most about 1.6 times apart."""
    per_level = int(np.ceil((np.log(largest / smallest) / np.log(1.6) + 1) / levels))
    sizes = np.geomspace(smallest, largest, per_level * levels).round().astype(int)
    return sizes.reshape(levels, per_level).tolist()
