"""Max pooling that is blind to the padding around an image."""

from typing import Any

from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.ops.anchors import zero_outside
from keras_rcnn_tx.serialization import Layer, register


@register
class MaxPool(Layer):
    """Halves a map [B, H, W, C] that has passed a ReLU, over the cells `inside` [B, H, W].

    Sides round up. Zeros can stand for padding, since no value is below them.

    >>> MaxPool(3)(ops.ones((1, 5, 8, 2)), ops.ones((1, 5, 8), "bool")).shape == (1, 3, 4, 2)
    True
    """

    def __init__(self, pool_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pool_size = pool_size
        self.built = True

    def call(self, inputs: Tensor, inside: Tensor, training: bool | None = None) -> Tensor:
        margin = ((self.pool_size - 1) // 2, self.pool_size // 2)
        inputs = zero_outside(inputs, inside, training)
        inputs = ops.pad(inputs, [(0, 0), margin, margin, (0, 0)])
        return ops.max_pool(inputs, self.pool_size, 2, "valid", "channels_last")

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        batch, *sides, channels = inputs_shape
        return (batch, *(side and -(-side // 2) for side in sides), channels)
