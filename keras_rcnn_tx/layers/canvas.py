"""The first layers of a detector: they read each image's true size from its -1 padding.

Shapes: B images of H × W × 3, RGB in 0..255. Sizes are (height, width).
"""

from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import UNPADDED, Shape, Tensor
from keras_rcnn_tx.ops.anchors import cells_inside
from keras_rcnn_tx.ops.graph import fused_op
from keras_rcnn_tx.serialization import Float32Layer, register

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


@register
class Canvas(Float32Layer):
    """Grows each image to a multiple of `multiple` pixels, so that coarse maps line up with fine.

    The margin takes ImageNet's mean colour. Returns the images, their true sizes [B, 2] and their
    grown sizes [B, 2].

    >>> images, size, grown = Canvas(32)(ops.ones((1, 40, 20, 3)))
    >>> ops.convert_to_numpy(size).tolist(), ops.convert_to_numpy(grown).tolist()
    ([[40, 20]], [[64, 32]])
    """

    def __init__(self, multiple: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.multiple = multiple

    def call(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return _grow(images, self.multiple)

    def compute_output_spec(self, images: Tensor) -> tuple[Tensor, ...]:
        batch = images.shape[0]
        sizes = (keras.KerasTensor((batch, 2), "int32") for _ in range(2))
        return keras.KerasTensor((batch, None, None, 3)), *sizes


@register
class Normalize(Float32Layer):
    """Returns (pixels - mean) / std with the padding at zero, and where the image is [B, H, W].

    >>> pixels, inside = Normalize(mean=(100,) * 3, std=(50,) * 3)(ops.full((1, 1, 1, 3), 200))
    >>> float(pixels[0, 0, 0, 0])
    2.0
    """

    def __init__(
        self,
        mean: tuple[float, ...] = IMAGENET_MEAN,
        std: tuple[float, ...] = IMAGENET_STD,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.mean = tuple(mean)
        self.std = tuple(std)

    def call(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return _standardize(images, self.mean, self.std)

    def compute_output_spec(self, images: Tensor) -> tuple[Tensor, Tensor]:
        shape: Shape = images.shape
        return keras.KerasTensor(shape), keras.KerasTensor(shape[:-1], "bool")


@fused_op
def _grow(images: Tensor, multiple: int) -> tuple[Tensor, Tensor, Tensor]:
    images = ops.cast(images, "float32")
    if UNPADDED.get():
        return _with_margin(images, multiple)
    edges = (images[:, :, 0, 0], images[:, 0, :, 0])
    size = ops.stack([ops.sum(ops.cast(e > -1, "int32"), axis=1) for e in edges], axis=-1)
    if multiple == 1:
        return images, size, size
    grown = (size + multiple - 1) // multiple * multiple
    _, height, width, _ = ops.shape(images)
    images = ops.pad(images, [(0, 0), (0, -height % multiple), (0, -width % multiple), (0, 0)])
    mean = ops.convert_to_tensor(IMAGENET_MEAN, "float32")
    around = ops.where(cells_inside(images, grown, 1)[..., None], mean, -1.0)
    images = ops.where(cells_inside(images, size, 1)[..., None], images, around)
    return ops.reshape(images, (*ops.shape(images)[:3], 3)), size, grown


def _with_margin(images: Tensor, multiple: int) -> tuple[Tensor, Tensor, Tensor]:
    """`_grow` for one image without padding. An engine would take milliseconds to choose each pixel."""
    size = ops.stack(ops.shape(images)[1:3])[None]
    for axis in (2, 1):
        sides = list(ops.shape(images)[:3])
        sides[axis] = -sides[axis] % multiple
        margin = ops.broadcast_to(ops.convert_to_tensor(IMAGENET_MEAN, "float32"), (*sides, 3))
        images = ops.concatenate([images, margin], axis)
    return images, size, ops.stack(ops.shape(images)[1:3])[None]


@fused_op
def _standardize(
    images: Tensor, mean: tuple[float, ...], std: tuple[float, ...]
) -> tuple[Tensor, Tensor]:
    images = ops.cast(images, "float32")
    centre, unit = (ops.convert_to_tensor(list(values), "float32") for values in (mean, std))
    if UNPADDED.get():  # An engine is several times faster along whole rows than three at a time.
        batch, height, width, _ = shape = ops.shape(images)
        rows = ops.reshape(images, (batch, height, 3 * width))
        rows = (rows - ops.tile(centre, [width])) / ops.tile(unit, [width])
        return ops.reshape(rows, shape), ops.ones(shape[:3], "bool")
    inside = images[..., 0] > -1
    return ops.where(inside[..., None], (images - centre) / unit, 0.0), inside
