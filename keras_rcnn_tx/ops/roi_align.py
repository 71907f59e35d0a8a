"""RoIAlign: the mean of bilinear samples in each bin of a box.

Shapes: B images, R boxes, maps of H × W × C, h × w bins.
"""

import itertools
import math
from collections.abc import Sequence

from keras import ops

from keras_rcnn_tx.backend import Tensor, weighted_rows
from keras_rcnn_tx.ops.boxes import area, corners
from keras_rcnn_tx.ops.graph import fused_op


@fused_op
def roi_align(
    features: Sequence[Tensor],
    boxes: Tensor,
    output_size: tuple[int, int],
    spatial_scales: tuple[float, ...],
    sampling_ratio: int = 2,
    aligned: bool = True,
    canonical_size: float = 224,
    margin: int = 0,
) -> Tensor:
    """Return [B, R, h, w, C] for `boxes` [B, R, 4] from a list of maps, finest first.

    Each box reads one map: a box of `canonical_size` pixels reads stride 16, and one of half the
    size reads half the stride (equation 1 of the feature pyramid paper). The outer `margin`
    bins on each side lie outside the box.
    """
    boxes = ops.stop_gradient(ops.cast(boxes, "float32"))
    batch, channels = ops.shape(boxes)[0], features[0].shape[-1]
    heights = [ops.shape(level)[1] for level in features]
    widths = [ops.shape(level)[2] for level in features]
    cells = [height * width for height, width in zip(heights, widths, strict=True)]
    *starts, total = itertools.accumulate(cells, initial=0)
    rows = [ops.reshape(f, (batch, n, channels)) for f, n in zip(features, cells, strict=True)]
    table = ops.reshape(ops.concatenate(rows, axis=1), (batch * total, channels))

    octaves = ops.log2(ops.sqrt(ops.maximum(area(boxes), 1e-6)) / canonical_size) + 1e-6

    def of_level(values: Sequence[Tensor], dtype: str) -> Tensor:
        chosen = ops.zeros_like(octaves, dtype) + values[0]
        for value, scale in zip(values[1:], spatial_scales[1:], strict=True):
            chosen = ops.where(octaves >= -math.log2(16 * scale), value, chosen)
        return chosen[..., None]  # [B, R, 1]

    height, width = of_level(heights, "int32"), of_level(widths, "int32")
    start = of_level(starts, "int32") + ops.arange(batch, dtype="int32")[:, None, None] * total
    scaled = boxes * of_level(spatial_scales, "float32") - (0.5 if aligned else 0.0)
    left, top, right, bottom = (edge[..., None] for edge in corners(scaled))
    down = _taps(top, bottom, height, output_size[0], sampling_ratio, aligned, margin)
    across = _taps(left, right, width, output_size[1], sampling_ratio, aligned, margin)

    indices, weights = [], []
    for (y, y_weight), (x, x_weight) in itertools.product(down, across):
        indices.append((start + y * width)[..., :, None] + x[..., None, :])
        weights.append(y_weight[..., :, None] * x_weight[..., None, :])
    return weighted_rows(table, indices, weights)


def _taps(
    low: Tensor, high: Tensor, cells: Tensor, bins: int, samples: int, aligned: bool, margin: int
) -> list[tuple[Tensor, Tensor]]:
    """Return the cell and the weight, each [B, R, bins], of every tap along one axis."""
    step = (high - low if aligned else ops.maximum(high - low, 1.0)) / (bins - 2 * margin)
    last = ops.cast(cells - 1, "float32")
    taps = []
    for sample in range(samples):
        position = (
            low + (ops.arange(bins, dtype="float32") + ((sample + 0.5) / samples - margin)) * step
        )
        # A sample within one cell of the map reads its edge; one further out reads zero.
        near = (position >= -1) & (position <= last + 1)
        position = ops.where(near, ops.minimum(ops.relu(position), last), 0.0)
        weight, before = ops.cast(near, "float32") / samples, ops.floor(position)
        past = position - before
        taps.append((ops.cast(before, "int32"), weight * (1 - past)))
        taps.append((ops.cast(ops.minimum(before + 1, last), "int32"), weight * past))
    return taps
