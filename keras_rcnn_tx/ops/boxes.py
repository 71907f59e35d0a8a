"""Box geometry and box coding, in float32.

Shapes: B images, N and M boxes. Boxes are xyxy pixels; sizes are (height, width).
"""

import math

from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.graph import op

# A delta may stretch a 16 px box to 1,000 px and no further, so that exp() cannot overflow.
MAX_LOG_STRETCH = math.log(1000 / 16)


def corners(boxes: Tensor) -> list[Tensor]:
    """Return left, top, right and bottom, each [...], of `boxes` [..., 4]."""
    return ops.unstack(ops.cast(boxes, "float32"), 4, axis=-1)


@op
def area(boxes: Tensor) -> Tensor:
    """Return the area [...] of `boxes` [..., 4]."""
    left, top, right, bottom = corners(boxes)
    return (right - left) * (bottom - top)


def intersection(boxes: Tensor, others: Tensor) -> Tensor:
    """Return the area [...] that `boxes` and `others`, broadcast together, share."""
    left, top, right, bottom = corners(boxes)
    other_left, other_top, other_right, other_bottom = corners(others)
    width = ops.minimum(right, other_right) - ops.maximum(left, other_left)
    height = ops.minimum(bottom, other_bottom) - ops.maximum(top, other_top)
    return ops.relu(width) * ops.relu(height)


def share(part: Tensor, whole: Tensor) -> Tensor:
    """Return `part / whole` for areas. Two padding boxes have no union: that gives 0, not NaN."""
    return part / ops.maximum(whole, 1e-12)


@op
def pairwise_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """Return the intersection over union [B, N, M] of `boxes` [B, N, 4] and `others` [B, M, 4].

    >>> float(pairwise_iou([[[0, 0, 2, 2]]], [[[0, 0, 2, 1]]])[0, 0, 0])
    0.5
    """
    boxes, others = boxes[..., :, None, :], others[..., None, :, :]
    shared = intersection(boxes, others)
    return share(shared, area(boxes) + area(others) - shared)


@op
def generalized_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """Return the IoU of broadcast boxes, less the empty share of the box around both."""
    boxes, others = ops.cast(boxes, "float32"), ops.cast(others, "float32")
    shared = intersection(boxes, others)
    union = area(boxes) + area(others) - shared
    span = ops.maximum(boxes[..., 2:], others[..., 2:]) - ops.minimum(
        boxes[..., :2], others[..., :2]
    )
    hull = span[..., 0] * span[..., 1]
    return share(shared, union) - share(hull - union, hull)


def to_centres(boxes: Tensor) -> Tensor:
    """Return xyxy `boxes` [..., 4] as centre x, centre y, width and height."""
    boxes = ops.cast(boxes, "float32")
    sides = boxes[..., 2:] - boxes[..., :2]
    return ops.concatenate([boxes[..., :2] + sides / 2, sides], axis=-1)


def from_centres(boxes: Tensor) -> Tensor:
    """Return `boxes` [..., 4] of centre x, centre y, width and height as xyxy."""
    centres, reach = boxes[..., :2], boxes[..., 2:] / 2
    return ops.concatenate([centres - reach, centres + reach], axis=-1)


def box_limits(image_size: Tensor) -> Tensor:
    """Return (width, height, width, height) [B, 1, 4] for `image_size` [B, 2]."""
    height, width = ops.unstack(ops.cast(image_size, "float32"), 2, axis=-1)
    return ops.stack([width, height, width, height], axis=-1)[:, None]


@op
def clip_boxes(boxes: Tensor, image_size: Tensor) -> Tensor:
    """Return `boxes` [B, N, 4] cut to images of `image_size` [B, 2]."""
    return ops.minimum(ops.relu(ops.cast(boxes, "float32")), box_limits(image_size))


def has_sides(boxes: Tensor, at_least: float) -> Tensor:
    """Return whether both sides of `boxes` [..., 4] reach `at_least` pixels."""
    left, top, right, bottom = corners(boxes)
    return ops.minimum(right - left, bottom - top) >= at_least


@op
def encode_boxes(
    boxes: Tensor, references: Tensor, scales: tuple[float, ...] = (1, 1, 1, 1)
) -> Tensor:
    """Return the deltas (tx, ty, tw, th) of the R-CNN papers that move `references` to `boxes`.

    >>> float(encode_boxes([[5, 0, 15, 10]], [[0, 0, 10, 10]])[0, 0])
    0.5
    """
    boxes, references = to_centres(boxes), to_centres(references)
    # Padding has no size; the floor keeps its deltas, and so every gradient, finite.
    sides, unit = ops.maximum(boxes[..., 2:], 1e-3), ops.maximum(references[..., 2:], 1e-3)
    deltas = [(boxes[..., :2] - references[..., :2]) / unit, ops.log(sides / unit)]
    return ops.concatenate(deltas, axis=-1) * ops.convert_to_tensor(scales, "float32")


@op
def decode_boxes(
    deltas: Tensor, references: Tensor, scales: tuple[float, ...] = (1, 1, 1, 1)
) -> Tensor:
    """Return `references` moved by `deltas`: the inverse of `encode_boxes`."""
    deltas = ops.cast(deltas, "float32") / ops.convert_to_tensor(scales, "float32")
    references = to_centres(references)
    centres = references[..., :2] + deltas[..., :2] * references[..., 2:]
    sides = references[..., 2:] * ops.exp(ops.minimum(deltas[..., 2:], MAX_LOG_STRETCH))
    return from_centres(ops.concatenate([centres, sides], axis=-1))
