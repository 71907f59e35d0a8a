"""The second stage of Fast and Faster R-CNN.

Shapes: B images, R regions of h × w × C features, K classes.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.layers.conv_block import ConvBlock
from keras_rcnn_tx.layers.dropout import new_dropout
from keras_rcnn_tx.layers.linear import Linear
from keras_rcnn_tx.serialization import Layer, register


@register
class BoxHead(Layer):
    """Classifies each region and refines its box.

    3×3 convolutions with batch norm (`conv_channels`) and `Linear` layers (`units`) lead to
    logits [B, R, 1 + K], background first, and deltas [B, R, K, 4]. With `shared_boxes` one set of
    deltas [B, R, 1, 4] serves every class, which learns faster from few examples.

    >>> logits, deltas = BoxHead(num_classes=3, units=[32])(keras.Input((10, 7, 7, 8)))
    >>> logits.shape, deltas.shape
    ((None, 10, 4), (None, 10, 3, 4))
    """

    def __init__(
        self,
        num_classes: int,
        units: Sequence[int] = (1024, 1024),
        conv_channels: Sequence[int] = (),
        shared_boxes: bool = False,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes
        self.units = tuple(units)
        self.conv_channels = tuple(conv_channels)
        self.shared_boxes = shared_boxes
        self.dropout = dropout
        dtype = self.dtype_policy
        self.drop = new_dropout(dropout, dtype=dtype)
        self.convolutions = [
            ConvBlock(n, 3, activation="relu", use_norm=True, name=f"conv_{i}", dtype=dtype)
            for i, n in enumerate(conv_channels)
        ]
        self.hidden = [Linear(n, name=f"hidden_{i}", dtype=dtype) for i, n in enumerate(units)]
        self.classifier = Linear(1 + num_classes, stddev=0.01, name="classifier", dtype=dtype)
        boxes = 1 if shared_boxes else num_classes
        self.regressor = Linear(4 * boxes, stddev=0.001, name="regressor", dtype=dtype)

    def build(self, input_shape: Shape) -> None:
        shape: Shape = (None, *input_shape[2:])
        for block in self.convolutions:
            block.build(shape)
            shape = block.compute_output_shape(shape)
        shape = (None, math.prod(shape[1:]))
        for layer in self.hidden:
            layer.build(shape)
            shape = layer.compute_output_shape(shape)
        self.classifier.build(shape)
        if not self.regressor.built:
            self.regressor.build(shape)

    def call(self, regions: Tensor) -> tuple[Tensor, Tensor]:
        _, hidden = self.features(regions)
        shape = (*ops.shape(hidden)[:2], self.regressor.units // 4, 4)
        deltas = ops.reshape(self.regressor(hidden), shape)
        return ops.cast(self.classifier(hidden), "float32"), ops.cast(deltas, "float32")

    def features(self, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Return each region's features [B, R, ·] before the `Linear` layers, and after them."""
        batch, count, *grid = ops.shape(regions)
        x = ops.reshape(regions, (batch * count, *grid))
        for block in self.convolutions:
            x = block(x)
        x = flat = ops.reshape(x, (batch, count, math.prod(x.shape[1:])))
        for layer in self.hidden:
            x = self.drop(ops.relu(layer(x)))
        return flat, x

    def compute_output_spec(self, regions: Tensor) -> tuple[Tensor, Tensor]:
        leading = regions.shape[:2]
        logits = keras.KerasTensor((*leading, self.classifier.units))
        return logits, keras.KerasTensor((*leading, self.regressor.units // 4, 4))
