"""Overlap between boxes on the host, where their numbers vary too much to compile for.

Shapes: N and M boxes, in xyxy pixels.
"""

import numpy as np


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
