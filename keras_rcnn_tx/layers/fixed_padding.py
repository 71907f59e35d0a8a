"""Padding that a backbone sees, for a model that was trained with it.

Shapes: B images. Sizes are (height, width).
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.anchors import cells_inside
from keras_rcnn_tx.serialization import Float32Layer, register


@register
class FixedPadding(Float32Layer):
    """Grows each image to at least `size` with pixels of `colour`, below it and to its right.

    Takes images and their sizes [B, 2]. Returns the images, their grown sizes, and the extent in
    pixels of the cells of `stride` that transformers' DETR counts as lying on the image itself.
    """

    def __init__(
        self, size: Sequence[int], colour: Sequence[float], stride: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.size = tuple(size)
        self.colour = tuple(colour)
        self.stride = stride
        self.built = True

    def call(self, images: Tensor, image_size: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        lacking = [
            least - side for least, side in zip(self.size, ops.shape(images)[1:3], strict=True)
        ]
        below, right = ((n + abs(n)) // 2 for n in lacking)  # max(n, 0), for a tensor or a number
        images = ops.pad(images, [(0, 0), (0, below), (0, right), (0, 0)], constant_values=-1)
        grown = ops.maximum(image_size, ops.convert_to_tensor(list(self.size), "int32"))
        colour = ops.convert_to_tensor(list(self.colour), "float32")
        around = ops.where(cells_inside(images, grown, 1)[..., None], colour, -1.0)
        images = ops.where(images > -1, images, around)
        # Its mask is shrunk to the feature map by taking the nearest pixel.
        cells = (grown + self.stride - 1) // self.stride
        covered = (image_size * cells + grown - 1) // grown * self.stride
        return ops.reshape(images, (*ops.shape(images)[:3], 3)), grown, covered

    def compute_output_spec(self, images: Tensor, image_size: Tensor) -> tuple[Tensor, ...]:
        sizes = (keras.KerasTensor(image_size.shape, "int32") for _ in range(2))
        return keras.KerasTensor((images.shape[0], None, None, 3)), *sizes
