"""A feature map as a sequence of tokens, with DETR's two-dimensional positional encoding.

Shapes: B images, maps of H × W cells, D channels.
"""

import math
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.positions import sinusoids
from keras_rcnn_tx.ops.anchors import cells_inside
from keras_rcnn_tx.serialization import Layer, register


@register
class ImageTokens(Layer):
    """Takes a map [B, H, W, D] of this `stride`, and the images' sizes [B, 2].

    Returns tokens [B, H·W, D], their positions [B, H·W, D] and which of them are not padding. Half
    of a position's channels encode its row and half its column, each as a share of the true image.

    >>> [x.shape for x in ImageTokens(32)(keras.Input((2, 3, 8)), keras.Input((2,)))]
    [(None, 6, 8), (None, 6, 8), (None, 6)]
    """

    def __init__(self, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stride = stride
        self.built = True

    def call(self, features: Tensor, image_size: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        batch, height, width, channels = ops.shape(features)
        cells = ops.ceil(ops.cast(image_size, "float32") / self.stride)

        def encoded(axis: int, count: Tensor, channels: int) -> Tensor:
            shares = (ops.arange(count, dtype="float32") + 1) / cells[:, axis, None]
            return sinusoids(2 * math.pi * shares, channels)

        rows = ops.repeat(encoded(0, height, channels // 2), width, axis=1)
        columns = ops.tile(encoded(1, width, channels - channels // 2), (1, height, 1))
        positions = ops.cast(ops.concatenate([rows, columns], axis=-1), features.dtype)
        inside = cells_inside(features, image_size, self.stride)
        shape = (batch, height * width, channels)
        return (
            ops.reshape(features, shape),
            ops.reshape(positions, shape),
            ops.reshape(inside, shape[:2]),
        )

    def compute_output_spec(self, features: Tensor, image_size: Tensor) -> tuple[Tensor, ...]:
        batch, height, width, channels = features.shape
        shape = (batch, height and width and height * width, channels)
        tokens, positions = (keras.KerasTensor(shape, self.compute_dtype) for _ in range(2))
        return tokens, positions, keras.KerasTensor(shape[:2], "bool")
