"""MobileNetV3-Large (Howard et al., 2019), as timm builds it."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_rcnn_tx.backend import UNPADDED, Shape, Tensor
from keras_rcnn_tx.models.backbones.backbone import Blocks, ImageNetBackbone
from keras_rcnn_tx.serialization import Layer, register

#: For each block of each stage: kernel size, stride, and expanded, squeezed and output channels.
STAGES = (
    ((3, 2, 64, 0, 24), (3, 1, 72, 0, 24)),
    ((5, 2, 72, 24, 40), (5, 1, 120, 32, 40), (5, 1, 120, 32, 40)),
    ((3, 2, 240, 0, 80), (3, 1, 200, 0, 80), (3, 1, 184, 0, 80), (3, 1, 184, 0, 80)),
    ((3, 1, 480, 120, 112), (3, 1, 672, 168, 112)),
    ((5, 2, 672, 168, 160), (5, 1, 960, 240, 160), (5, 1, 960, 240, 160)),
)


@register
class MeanInside(Layer):
    """The mean [B, 1, 1, C] of a map over the cells `inside` [B, H, W] its image."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.built = True

    def call(self, inputs: Tensor, inside: Tensor) -> Tensor:
        if UNPADDED.get():
            return ops.mean(inputs, axis=(1, 2), keepdims=True)
        weights = ops.cast(inside, "float32")[..., None]
        total = ops.sum(ops.cast(inputs, "float32") * weights, axis=(1, 2), keepdims=True)
        return ops.cast(total / ops.sum(weights, axis=(1, 2), keepdims=True), inputs.dtype)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return (inputs_shape[0], 1, 1, inputs_shape[-1])


@register
class MobileNetV3(ImageNetBackbone):
    """Inverted residual blocks with squeeze-and-excitation, with random weights.

    >>> import keras
    >>> MobileNetV3(strides=(16,))(keras.Input((64, 96, 3)))[0].shape
    (None, 4, 6, 112)
    """

    # The depthwise kernels stay too. They hold few weights, whose gradients are slow to work out.
    early_blocks = r"conv_stem|blocks\.[01]\.|.*conv_dw"

    def __init__(self, strides: Sequence[int] | None = None, **kwargs: Any) -> None:
        def graph(x: Tensor, inside: Tensor, blocks: Blocks) -> dict[int, Tensor]:
            x, inside = blocks("conv_stem", "bn1", 16, 3, 2, "hard_silu")(x), inside[:, ::2, ::2]
            mixed = blocks(
                "blocks.0.0.conv_dw", "blocks.0.0.bn1", 16, 3, 1, "relu", depthwise=True
            )(x, inside)
            x = blocks("blocks.0.0.conv_pw", "blocks.0.0.bn2", 16)(mixed, shortcut=x)
            maps, stride = {}, 2
            for stage, rows in enumerate(STAGES, 1):
                act = "relu" if stage < 3 else "hard_silu"
                for index, (side, step, wide, squeezed, channels) in enumerate(rows):
                    at, shortcut = f"blocks.{stage}.{index}", x if x.shape[-1] == channels else None
                    x = blocks(f"{at}.conv_pw", f"{at}.bn1", wide, 1, 1, act)(x)
                    x = blocks(f"{at}.conv_dw", f"{at}.bn2", wide, side, step, act, depthwise=True)(
                        x, inside
                    )
                    inside, stride = inside[:, ::step, ::step], stride * step
                    if squeezed:
                        gate = MeanInside(name=f"mean_{stage}_{index}")(x, inside)
                        gate = blocks(f"{at}.se.conv_reduce", None, squeezed, 1, 1, "relu")(gate)
                        x = x * blocks(f"{at}.se.conv_expand", None, wide, 1, 1, "hard_sigmoid")(
                            gate
                        )
                    x = blocks(f"{at}.conv_pwl", f"{at}.bn3", channels)(x, shortcut=shortcut)
                maps[stride] = x
            return {
                **maps,
                32: blocks("blocks.6.0.conv", "blocks.6.0.bn1", 960, 1, 1, "hard_silu")(x),
            }

        super().__init__(graph, strides, **{"name": "mobilenetv3", **kwargs})
