"""The head that finds an object's named points inside its box.

Shapes: B images, R regions, K keypoints, maps of n × n cells.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.conv_block import ConvBlock
from keras_rcnn_tx.layers.detail_head import DetailHead
from keras_rcnn_tx.layers.roi import RoIAlign
from keras_rcnn_tx.ops.heatmaps import enlarged, find_peaks, stacked, unfolded, unstacked
from keras_rcnn_tx.serialization import register

#: A point is placed to within one of so many parts of its box's side.
STEPS = 448


@register
class KeypointHead(DetailHead):
    """The head of Keypoint R-CNN (He et al., 2017): for each of `count` points, a map of where it lies.

    It gives logits [B, R, K, n, n] at four times the size of its RoIAlign, and its answers are
    [B, R, K, 3]: x, y and a score in 0..1. With the `convention` "torchvision", they lie on that
    library's grid of about a pixel. For further keywords see `DetailHead`.

    >>> head, maps = KeypointHead(RoIAlign(14, 1 / 8), 2, channels=8), [keras.Input((8, 8, 16))]
    >>> head(maps, keras.Input((64, 64, 3)), keras.Input((5, 4)), keras.Input((5,))).shape
    (None, 5, 2, 56, 56)
    """

    def __init__(
        self, roi_layer: RoIAlign, count: int, convention: str = "exact", **kwargs: Any
    ) -> None:
        super().__init__(roi_layer, **kwargs)
        self.count = count
        self.convention = convention
        self.doubler = ConvBlock(4 * count, 3, stddev=0.01, name="doubler", dtype=self.dtype_policy)

    @property
    def answer_shape(self) -> tuple[int, ...]:
        return self.count, 3

    def build(self, features_shape: Sequence[Any]) -> None:
        super().build(features_shape)
        self.doubler.build((None, None, None, self.channels))

    def call(self, features: Any, pixels: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        maps = enlarged(unfolded(self.doubler(self._convolved(features, boxes))), 4 * self.bins)
        return unstacked(ops.transpose(maps, (0, 3, 1, 2)), boxes)

    def answers(self, logits: Tensor, boxes: Tensor) -> Tensor:
        own = stacked(boxes)
        sides = ops.maximum(own[:, 2:] - own[:, :2], 1.0)
        steps = (
            ops.ceil(sides) if self.convention == "torchvision" else ops.zeros_like(sides) + STEPS
        )
        peaks = find_peaks(stacked(logits), steps)
        points = own[:, None, :2] + peaks[..., :2] * sides[:, None]
        return unstacked(ops.concatenate([points, peaks[..., 2:]], axis=-1), boxes)

    def compute_output_spec(
        self, features: Any, pixels: Tensor, boxes: Tensor, labels: Tensor
    ) -> Any:
        return keras.KerasTensor((*boxes.shape[:2], self.count, 4 * self.bins, 4 * self.bins))
