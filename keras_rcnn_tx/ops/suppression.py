"""Greedy non-maximum suppression with fixed shapes.

Shapes: B images, N boxes, K places in the output, T boxes in a tile.
"""

import numpy as np
from keras import ops

from keras_rcnn_tx.backend import Tensor, native_nms
from keras_rcnn_tx.ops.boxes import pairwise_iou
from keras_rcnn_tx.ops.graph import fused_op
from keras_rcnn_tx.ops.indexing import EXCLUDED, gather

TILE = 128


@fused_op
def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    labels: Tensor | None = None,
) -> Tensor:
    """Return the indices [B, max_output] of the boxes that survive, best first, padded with -1.

    A box [B, N, 4] is dropped when a kept box with a higher score [B, N] overlaps it by more than
    `iou_threshold`; in a tie the lowest index wins. With `labels` [B, N], only boxes of the same
    label compete. A score of -inf or NaN marks padding.

    Boxes are taken best first, a tile at a time, until the output is full. So memory does not grow
    with N², and the tail of a long list is never looked at.

    >>> boxes = [[[0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]]]
    >>> ops.convert_to_numpy(nms(boxes, [[0.8, 0.9, 0.7]], 0.5, 3)).tolist()
    [[1, 2, -1]]
    """
    scores = ops.cast(scores, "float32")
    labels = ops.zeros_like(scores, "int32") if labels is None else ops.cast(labels, "int32")
    boxes = ops.cast(boxes, "float32")
    if (kept := native_nms(boxes, scores, labels, iou_threshold, max_output)) is not None:
        return kept
    # One more box, of padding, lets N be 0 and gives reads past the end somewhere to land.
    boxes = ops.pad(boxes, [(0, 0), (0, 1), (0, 0)])
    labels = ops.pad(labels, [(0, 0), (0, 1)])
    scores = ops.pad(scores, [(0, 0), (0, 1)], constant_values=EXCLUDED)
    scores = ops.where(scores > EXCLUDED, scores, EXCLUDED)
    batch, total = ops.shape(scores)
    order = ops.cast(ops.top_k(scores, total)[1], "int32")
    available = _count(scores > EXCLUDED)
    threshold = _round_down_to_float32(iou_threshold)
    in_tile = ops.arange(TILE, dtype="int32")
    places = ops.arange(max_output, dtype="int32")[None]

    def clash(these: Tensor, those: Tensor) -> Tensor:
        overlapping = pairwise_iou(gather(boxes, these), gather(boxes, those)) > threshold
        alike = ops.equal(gather(labels, these)[:, :, None], gather(labels, those)[:, None, :])
        return overlapping & alike

    def unfinished(start: Tensor, kept: Tensor) -> Tensor:
        return ops.any((start < available) & (kept[:, -1:] < 0))

    def add_tile(start: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
        ranks = start + in_tile
        tile = ops.take(order, ops.minimum(ranks, total - 1), axis=1)  # [B, T]
        beaten = _any_row(clash(kept, tile) & (kept >= 0)[:, :, None])
        outranks = clash(tile, tile) & (in_tile[:, None] < in_tile[None, :])
        survives = _settle((ranks[None] < available) & ~beaten, outranks)
        # The j-th free place takes the tile's j-th survivor.
        wanted = places - _count(kept >= 0)
        seen = ops.cumsum(ops.cast(survives, "int32"), axis=1)
        position = ops.sum(ops.cast(seen[:, :, None] <= wanted[:, None, :], "int32"), axis=1)
        filled = (wanted >= 0) & (position < TILE)
        kept = ops.where(filled, gather(tile, ops.minimum(position, TILE - 1)), kept)
        return start + TILE, kept

    nothing = ops.zeros_like(scores[:, :1], "int32") - ops.ones_like(places)
    start = ops.convert_to_tensor(0, "int32")
    return ops.reshape(
        ops.while_loop(unfinished, add_tile, (start, nothing))[1], (batch, max_output)
    )


def _settle(candidates: Tensor, outranks: Tensor) -> Tensor:
    """Keep the `candidates` [B, T] that no kept box `outranks` [B, T, T], until nothing changes.

    After n rounds the first n boxes are right, so the fixed point is exactly greedy NMS.
    """

    def again(kept: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        survivors = candidates & ~_any_row(outranks & kept[:, :, None])
        return survivors, ops.any(ops.not_equal(survivors, kept))

    return ops.while_loop(lambda _, changed: changed, again, (candidates, ops.any(candidates)))[0]


def _any_row(flags: Tensor) -> Tensor:
    return ops.any(flags, axis=1)


def _count(flags: Tensor) -> Tensor:
    return ops.sum(ops.cast(flags, "int32"), axis=1, keepdims=True)


def _round_down_to_float32(value: float) -> float:
    """Return the float32 bound that a float32 exceeds exactly when it exceeds `value`."""
    nearest = np.float32(value)
    return float(nearest if float(nearest) <= value else np.nextafter(nearest, np.float32(-1)))
