"""Choosing and gathering a fixed number of items from each row of a batch.

Shapes: B rows, N items, K chosen items. An index of -1 is an empty place.
"""

from keras import ops

from keras_rcnn_tx.backend import Tensor, take_rows

EXCLUDED = float("-inf")


def top_indices(scores: Tensor, count: int) -> Tensor:
    """Return the indices [B, count] of the highest `scores` [B, N], the lowest index in a tie.

    Items that score `EXCLUDED` are never chosen.
    """
    known = scores.shape[1] if isinstance(scores.shape[1], int) else 0
    if known < count:
        scores = ops.pad(scores, [(0, 0), (0, count - known)], constant_values=EXCLUDED)
    best, indices = ops.top_k(scores, count)
    return ops.where(best > EXCLUDED, ops.cast(indices, "int32"), -1)


def gather(items: Tensor, indices: Tensor) -> Tensor:
    """Return `items` [B, N, ...] at `indices` [B, K]. An empty place reads the first item."""
    batch, count, *rest = ops.shape(items)
    starts = ops.arange(batch, dtype="int32")[:, None] * count
    return take_rows(ops.reshape(items, (batch * count, *rest)), starts + ops.maximum(indices, 0))
