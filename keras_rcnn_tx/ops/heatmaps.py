"""The small maps that the mask and keypoint heads draw over each region.

Shapes: B images, R regions in xyxy pixels, maps of n × n cells, K keypoints, N = B·R regions.
"""

from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.graph import fused_op
from keras_rcnn_tx.ops.resampling import resample

#: A peak is looked for on a grid of so many rows, and then within reach of the best places there.
COARSE_ROWS, CANDIDATES, REACH = 112, 16, 7
#: A keypoint's score is its probability of lying within this share of the box from the peak.
NEAR = 0.1


def stacked(maps: Tensor) -> Tensor:
    """Return `maps` [B, R, ...] as [N, ...], which a convolution takes."""
    return ops.reshape(maps, (-1, *maps.shape[2:]))


def unstacked(maps: Tensor, boxes: Tensor) -> Tensor:
    return ops.reshape(maps, (*ops.shape(boxes)[:2], *maps.shape[1:]))


def unfolded(maps: Tensor) -> Tensor:
    """Return [N, 2n, 2n, C] from [N, n, n, 4C]. After a convolution, that is a transposed one."""
    _, side, _, channels = maps.shape
    quarters = ops.reshape(maps, (-1, side, side, 2, channels // 2))
    return ops.reshape(ops.swapaxes(quarters, 2, 3), (-1, 2 * side, 2 * side, channels // 4))


def enlarged(maps: Tensor, side: int) -> Tensor:
    """Return `maps` [N, n, n, C] at `side` × `side` cells, by bilinear interpolation."""
    start = ops.zeros_like(maps[:, 0, :2, 0], "float32")
    larger = resample(
        maps, (side, side), start, start + maps.shape[1] / side, start + maps.shape[1]
    )
    return ops.reshape(larger, (-1, side, side, maps.shape[-1]))


@fused_op
def masks_on_regions(masks: Tensor, boxes: Tensor, regions: Tensor, side: int) -> Tensor:
    """Return `masks` [B, R, ·, ·], which span `boxes`, as they look in `regions`: [B, R, side, side]."""
    boxes, window, cells = stacked(boxes), stacked(regions), masks.shape[-1]
    unit = ops.maximum(boxes[:, 2:] - boxes[:, :2], 1e-3) / cells
    start, step = (
        (window[:, :2] - boxes[:, :2]) / unit,
        (window[:, 2:] - window[:, :2]) / unit / side,
    )
    start, step = ops.flip(start, -1), ops.flip(step, -1)
    seen = resample(
        stacked(masks)[..., None], (side, side), start, step, ops.zeros_like(start) + cells
    )
    centres = start[..., None] + step[..., None] * (ops.arange(side, dtype="float32") + 0.5)
    inside = ops.cast((centres >= 0) & (centres <= cells), "float32")
    seen = seen[..., 0] * inside[:, 0, :, None] * inside[:, 1, None, :]
    return ops.reshape(seen, (*ops.shape(regions)[:2], side, side))


@fused_op
def find_peaks(logits: Tensor, steps: Tensor) -> Tensor:
    """Return x and y as shares of the box, and a score: [N, K, 3] for `logits` [N, K, n, n].

    Each map is enlarged bicubically to `steps` [N, 2] columns and rows, and its highest cell wins.
    That is searched in two rounds, so that no shape depends on a box's size.

    >>> spike = ops.pad(ops.ones((1, 1, 1, 1)) * 50, [(0, 0), (0, 0), (0, 3), (2, 1)])
    >>> ops.convert_to_numpy(find_peaks(spike, [[4.0, 4.0]])).round(3).tolist()
    [[[0.625, 0.125, 1.0]]]
    """
    _, count, side, _ = logits.shape
    columns, rows = (steps[:, axis, None, None, None] for axis in (0, 1))

    def values(x: Tensor, y: Tensor) -> Tensor:
        """Return the maps on each candidate's grid of x and y, which are [N, K or 1, candidates, ·]."""
        across, down = _bicubic((x + 0.5) / columns, side), _bicubic((y + 0.5) / rows, side)
        return ops.matmul(ops.matmul(down, logits[:, :, None]), ops.swapaxes(across, -1, -2))

    def coarse(index: Tensor, total: Tensor) -> Tensor:
        return ops.floor((ops.cast(index, "float32") + 0.5) / COARSE_ROWS * total)

    every = ops.arange(COARSE_ROWS, dtype="int32")
    first = ops.reshape(
        values(coarse(every, columns), coarse(every, rows)), (-1, count, COARSE_ROWS**2)
    )
    best = ops.cast(ops.top_k(first, CANDIDATES)[1], "int32")[..., None]
    around, width = ops.arange(-REACH, REACH + 1, dtype="float32"), 2 * REACH + 1
    x = ops.minimum(ops.relu(coarse(best % COARSE_ROWS, columns) + around), columns - 1)
    y = ops.minimum(ops.relu(coarse(best // COARSE_ROWS, rows) + around), rows - 1)
    second = ops.reshape(values(x, y), (-1, count, CANDIDATES * width**2))
    # Keras's argmax has an op on TensorFlow that ONNX lacks.
    wins = ops.one_hot(ops.top_k(second, 1)[1][..., 0], second.shape[-1], dtype="float32")
    wins = ops.reshape(wins, (-1, count, CANDIDATES, width, width))
    x = ops.sum(ops.sum(wins, axis=3) * (x + 0.5) / columns, axis=(2, 3))[..., None]
    y = ops.sum(ops.sum(wins, axis=4) * (y + 0.5) / rows, axis=(2, 3))[..., None]

    chances = ops.softmax(ops.reshape(logits, (-1, count, side**2)))
    is_near = ops.reshape(
        squared_distances(x[..., 0], y[..., 0], side) <= NEAR**2, (-1, count, side**2)
    )
    score = ops.sum(chances * ops.cast(is_near, "float32"), axis=-1, keepdims=True)
    return ops.concatenate([x, y, score], axis=-1)


def squared_distances(x: Tensor, y: Tensor, side: int) -> Tensor:
    """Return how far [..., side, side] each cell of a unit square is from the points (x, y), squared."""
    centres = (ops.arange(side, dtype="float32") + 0.5) / side
    across, down = centres - x[..., None], centres - y[..., None]
    return (down * down)[..., :, None] + (across * across)[..., None, :]


def _bicubic(shares: Tensor, side: int) -> Tensor:
    """Return torch's weights [..., side] of the cells, whose ends stand for the two beyond them."""
    distance = ops.abs(shares[..., None] * side - 0.5 - ops.arange(-2, side + 2, dtype="float32"))
    near = (1.25 * distance - 2.25) * distance * distance + 1
    far = -0.75 * (distance - 1) * ops.square(ops.relu(2 - distance))
    weights = ops.where(distance <= 1, near, far)
    ends = [ops.sum(part, axis=-1, keepdims=True) for part in (weights[..., :3], weights[..., -3:])]
    return ops.concatenate([ends[0], weights[..., 3:-3], ends[1]], axis=-1)
