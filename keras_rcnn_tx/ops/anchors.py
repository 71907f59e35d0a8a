"""The grid of cells on a feature map, and the anchors at each cell.

Shapes: B images, maps of H × W cells, k anchors a cell. Sizes are (height, width) in pixels.
"""

from keras import ops

from keras_rcnn_tx.backend import UNPADDED, Tensor, branching_is_cheap, take_rows
from keras_rcnn_tx.ops.graph import fused_op, op


def anchor_grid(features: Tensor, anchors: Tensor, spacing: Tensor, offset: float) -> Tensor:
    """Return `anchors` [k, 4] repeated at every cell of `features`, as [B, H·W·k, 4].

    Cells lie `spacing` [B, 2] pixels apart, the first of them `offset` cells from the corner.
    """
    batch, height, width, _ = ops.shape(features)
    spacing = ops.cast(spacing, "float32")
    y = (ops.arange(height, dtype="float32") + offset)[None, :, None] * spacing[:, 0, None, None]
    x = (ops.arange(width, dtype="float32") + offset)[None, None, :] * spacing[:, 1, None, None]
    x, y = x + ops.zeros_like(y), y + ops.zeros_like(x)
    grid = ops.stack([x, y, x, y], axis=-1)[:, :, :, None] + ops.convert_to_tensor(anchors)
    return ops.reshape(grid, (batch, height * width * len(anchors), 4))


@op
def cells_inside(features: Tensor, image_size: Tensor, stride: int) -> Tensor:
    """Return which cells [B, H, W] of `features` begin inside images of `image_size` [B, 2]."""
    _, height, width, _ = ops.shape(features)
    image_size = ops.cast(image_size, "int32")
    rows = ops.arange(height, dtype="int32")[None] * stride < image_size[:, :1]
    columns = ops.arange(width, dtype="int32")[None] * stride < image_size[:, 1:]
    return rows[:, :, None] & columns[:, None, :]


@op
def repeat_edges(features: Tensor, image_size: Tensor, stride: int) -> Tensor:
    """Return [B, H + 1, W + 1, C], in which every cell past an image repeats the image's last.

    A box at the edge reads a little past it, and must not find a batch's padding there.
    """
    batch, height, width, channels = ops.shape(features)
    last = (ops.cast(image_size, "int32") - 1) // stride
    rows = ops.minimum(
        ops.arange(height + 1, dtype="int32")[None], ops.minimum(last[:, :1], height - 1)
    )
    columns = ops.minimum(
        ops.arange(width + 1, dtype="int32")[None], ops.minimum(last[:, 1:], width - 1)
    )
    rows = rows + ops.arange(batch, dtype="int32")[:, None] * height
    table = ops.reshape(features, (batch * height * width, channels))
    return take_rows(table, rows[:, :, None] * width + columns[:, None, :])


def zero_outside(features: Tensor, inside: Tensor, training: bool | None) -> Tensor:
    """Return `features` [B, H, W, C] with zeros in the cells that are not `inside` [B, H, W]."""

    def masked() -> Tensor:
        return features * ops.cast(inside, features.dtype)[..., None]

    if UNPADDED.get():
        return features
    if branching_is_cheap(training):
        return ops.cond(ops.all(inside), lambda: features, masked)
    return masked()


@fused_op
def subsample(features: Tensor, step: int) -> Tensor:
    """Return every `step`-th row and column of `features` [B, H, W, C]."""
    return features[:, ::step, ::step]
