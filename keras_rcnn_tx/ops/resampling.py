"""Stretching and shrinking a map, by a different amount for each image of a batch.

Shapes: B images, maps of H × W × C, results of h × w × C. Pairs are (down, across).
"""

from keras import ops

from keras_rcnn_tx.backend import Tensor


def resample(
    maps: Tensor, size: tuple[Tensor, Tensor], start: Tensor, step: Tensor, extent: Tensor
) -> Tensor:
    """Return `size` cells of `maps`, each `step` [B, 2] cells wide, from the corner `start` [B, 2].

    Only the first `extent` [B, 2] cells are read, and the outermost stand for all beyond. Each new
    cell is a mean under a triangle, as in Pillow's bilinear resizing, so shrinking does not alias.

    >>> row, one = ops.array([[[[0.0], [4.0]]]]), ops.ones((1, 2))
    >>> doubled = resample(row, (1, 4), 0 * one, ops.array([[1, 0.5]]), ops.array([[1.0, 2.0]]))
    >>> ops.convert_to_numpy(doubled).ravel().tolist()
    [0.0, 1.0, 3.0, 4.0]
    """
    batch, height, width, channels = ops.shape(maps)
    down, across = (
        _weights(cells, size[axis], *(x[:, axis, None, None] for x in (start, step, extent)))
        for axis, cells in enumerate((height, width))
    )
    rows = down @ ops.reshape(ops.cast(maps, "float32"), (batch, height, width * channels))
    rows = ops.swapaxes(ops.reshape(rows, (batch, size[0], width, channels)), 1, 2)
    columns = across @ ops.reshape(rows, (batch, width, size[0] * channels))
    return ops.swapaxes(ops.reshape(columns, (batch, size[1], size[0], channels)), 1, 2)


def _weights(before: Tensor, after: Tensor, start: Tensor, step: Tensor, extent: Tensor) -> Tensor:
    """Return the share [B, after, before] of each old cell in each new one, along one axis."""
    old = ops.arange(before, dtype="float32")[None, None] + 0.5
    new = start + (ops.arange(after, dtype="float32")[None, :, None] + 0.5) * step
    distance = ops.abs(old - ops.minimum(ops.maximum(new, 0.5), extent - 0.5))
    weights = ops.relu(1 - distance / ops.maximum(step, 1.0)) * ops.cast(old < extent, "float32")
    return weights / ops.maximum(ops.sum(weights, axis=-1, keepdims=True), 1e-6)
