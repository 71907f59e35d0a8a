"""VGG-16 (Simonyan and Zisserman, 2015), the backbone of the Faster R-CNN paper."""

from collections.abc import Sequence
from typing import Any

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers import MaxPool
from keras_rcnn_tx.models.backbones.backbone import Blocks, ImageNetBackbone
from keras_rcnn_tx.serialization import register

#: The channels of each stage, and the numbers of its convolutions among timm's `features`.
STAGES = (
    (64, (0, 2)),
    (128, (5, 7)),
    (256, (10, 12, 14)),
    (512, (17, 19, 21)),
    (512, (24, 26, 28)),
)


@register
class VGG16(ImageNetBackbone):
    """Thirteen 3×3 convolutions, with random weights. Stride 16 is the paper's conv5_3.

    >>> import keras
    >>> VGG16(strides=(16,))(keras.Input((64, 96, 3)))[0].shape
    (None, 4, 6, 512)
    """

    early_blocks = r"features\.[0-7]$"

    def __init__(self, strides: Sequence[int] | None = None, **kwargs: Any) -> None:
        def graph(x: Tensor, inside: Tensor, blocks: Blocks) -> dict[int, Tensor]:
            maps = {}
            for stage, (channels, numbers) in enumerate(STAGES):
                for number in numbers:
                    x = blocks(f"features.{number}", None, channels, 3, activation="relu")(
                        x, inside
                    )
                maps[2**stage] = x
                x, inside = MaxPool(2, name=f"pool{stage + 1}")(x, inside), inside[:, ::2, ::2]
            return {4: maps[4], 8: maps[8], 16: maps[16], 32: x}

        super().__init__(graph, strides, **{"name": "vgg16", **kwargs})
