"""R-CNN's first step: each proposal becomes a small image of its own.

Shapes: B images of H × W × 3, R boxes in xyxy pixels.
"""

from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.canvas import IMAGENET_MEAN
from keras_rcnn_tx.ops.roi_align import roi_align
from keras_rcnn_tx.serialization import Float32Layer, register


@register
class RegionWarp(Float32Layer):
    """Stretches each box to `size` × `size` pixels, whatever its shape: [B, R, size, size, 3].

    On each side, the share `context` of the result shows what lies around the box; the paper has
    16 of 227 pixels. What lies outside the image takes ImageNet's mean colour.

    >>> warped = RegionWarp(4)(ops.full((1, 20, 30, 3), 9.0), ops.array([[[5.0, 5, 25, 15]]]))
    >>> tuple(warped.shape), round(float(warped[0, 0, 0, 0, 0]))
    ((1, 1, 4, 4, 3), 9)
    """

    def __init__(self, size: int = 224, context: float = 16 / 227, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if size < 1 or not 0 <= context < 0.5:
            raise ValueError(f"size must be positive and context in 0..0.5: {size}, {context}.")
        self.size = size
        self.context = context
        self.built = True

    def call(self, images: Tensor, boxes: Tensor) -> Tensor:
        images, boxes = ops.cast(images, "float32"), ops.cast(boxes, "float32")
        margin = (boxes[..., 2:] - boxes[..., :2]) * self.context / (1 - 2 * self.context)
        boxes = boxes + ops.concatenate([-margin, margin], axis=-1)
        mean = ops.convert_to_tensor(IMAGENET_MEAN, "float32")
        centred = ops.where(images > -1, images - mean, 0.0)
        # The far edges then fade alike, whether or not a batch's padding follows them.
        centred = ops.pad(centred, [(0, 0), (0, 1), (0, 1), (0, 0)])
        return roi_align([centred], boxes, (self.size, self.size), (1.0,)) + mean

    def compute_output_spec(self, images: Tensor, boxes: Tensor) -> Tensor:
        return keras.KerasTensor((*boxes.shape[:2], self.size, self.size, 3))
