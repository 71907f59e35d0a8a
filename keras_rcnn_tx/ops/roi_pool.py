"""RoI max pooling (Girshick, 2015): the maximum of each bin of a box, on whole cells.

Shapes: B images, R boxes, maps of H × W × C, h × w bins.
"""

import numpy as np
from keras import ops

from keras_rcnn_tx.backend import Tensor, native_roi_pool
from keras_rcnn_tx.backend.roi_table import table_maxima
from keras_rcnn_tx.ops.boxes import corners
from keras_rcnn_tx.ops.graph import fused_op, op

# Boxes of fewer cells a side than this have the same bins on every device.
EXACT_SPANS = 4096


@op
def roi_pool(
    features: Tensor, boxes: Tensor, output_size: tuple[int, int], spatial_scale: float
) -> Tensor:
    """Return [B, R, h, w, C] for `boxes` [B, R, 4]. A bin outside the map gives zeros."""
    if (pooled := native_roi_pool(features, boxes, output_size, spatial_scale)) is not None:
        return pooled
    rows, columns = bin_edges(ops.stop_gradient(boxes), output_size, spatial_scale)
    return table_maxima(features, rows, columns)  # `bin_maxima`, only faster


@fused_op
def bin_edges(boxes: Tensor, bins: tuple[int, int], scale: float) -> tuple[Tensor, Tensor]:
    """Return each bin's first cell and the one past its last: [B, R, h, 2] down, [B, R, w, 2] across."""
    scaled = ops.cast(boxes, "float32") * scale
    rounded = ops.sign(scaled) * ops.floor(ops.abs(scaled) + 0.5)  # halves go away from zero
    left, top, right, bottom = (edge[..., None] for edge in corners(rounded))
    return _divided(top, bottom, bins[0]), _divided(left, right, bins[1])


def bin_maxima(features: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return the maximum [B, R, h, w, C] of the cells in each bin. It looks at the whole map for each."""

    def holds(edges: Tensor, count: int) -> Tensor:
        cells = ops.arange(count, dtype="int32")
        return (edges[..., :1] <= cells) & (cells < edges[..., 1:])

    down, across = holds(rows, features.shape[1]), holds(columns, features.shape[2])
    in_bin = (
        down[:, :, :, None, :, None, None] & across[:, :, None, :, None, :, None]
    )  # [B, R, h, w, H, W, 1]
    maxima = ops.max(ops.where(in_bin, features[:, None, None, None], -np.inf), axis=(4, 5))
    return ops.where(ops.any(in_bin, axis=(4, 5)), maxima, 0.0)


def _divided(first: Tensor, last: Tensor, bins: int) -> Tensor:
    """Cut the cells from `first` to `last` into equal parts, each grown to whole cells."""
    span = ops.maximum(last - first + 1, 1.0)
    # XLA divides only nearly, on a GPU or by a constant, and an edge that should be whole would
    # cross a cell. So the quotients are looked up.
    quotients = ops.convert_to_tensor(np.arange(EXACT_SPANS, dtype="float32") / np.float32(bins))
    exact = ops.take(quotients, ops.clip(ops.cast(span, "int32"), 0, EXACT_SPANS - 1), axis=0)
    step = ops.where(span < EXACT_SPANS, exact, span / bins)
    edges = ops.convert_to_tensor(np.arange(bins + 1, dtype="float32")) * step
    whole = ops.stack([ops.floor(edges[..., :-1]), ops.ceil(edges[..., 1:])], axis=-1)
    return ops.cast(whole + first[..., None], "int32")
