"""The feature pyramid of Lin et al. (2017): fine maps that also know what coarse maps know.

Shapes: B images. Maps come finest first, each half the size of the one before.
"""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.layers.conv_block import ConvBlock
from keras_rcnn_tx.serialization import Layer, register


@register
class FeaturePyramid(Layer):
    """Gives every map `channels` channels, and adds to each the enlarged map above it.

    `extra_levels` subsampled maps follow the coarsest. `inside` holds, for each input map, the
    cells [B, H, W] that are not padding.

    >>> import keras
    >>> maps = [keras.Input((8, 12, 16)), keras.Input((4, 6, 32))]
    >>> [level.shape[1:] for level in FeaturePyramid(64, extra_levels=1)(maps)]
    [(8, 12, 64), (4, 6, 64), (2, 3, 64)]
    """

    def __init__(
        self, channels: int = 256, extra_levels: int = 0, use_norm: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.channels = channels
        self.extra_levels = extra_levels
        self.use_norm = use_norm

    def build(self, features_shape: Sequence[Shape]) -> None:
        def block(name: str, side: int, depth: int) -> ConvBlock:
            layer = ConvBlock(
                self.channels,
                side,
                use_norm=self.use_norm,
                stddev=(3 * depth * side**2) ** -0.5,
                name=name,
                dtype=self.dtype_policy,
            )
            layer.build((None, None, None, depth))
            return layer

        levels = range(len(features_shape))
        self.laterals = [block(f"lateral_{i}", 1, features_shape[i][-1]) for i in levels]
        self.smoothers = [block(f"smoother_{i}", 3, self.channels) for i in levels]

    def call(
        self, features: Sequence[Tensor], inside: Sequence[Tensor] | None = None
    ) -> list[Tensor]:
        outputs: list[Tensor] = []
        merged = None
        for level in reversed(range(len(features))):
            above = None if merged is None else _enlarge(merged, features[level])
            merged = self.laterals[level](features[level], shortcut=above)
            outputs.insert(0, self.smoothers[level](merged, inside[level] if inside else None))
        for _ in range(self.extra_levels):
            outputs.append(outputs[-1][:, ::2, ::2])
        return outputs

    def compute_output_shape(self, features_shape: Sequence[Shape]) -> list[Shape]:
        shapes = [(*shape[:3], self.channels) for shape in features_shape]
        for _ in range(self.extra_levels):
            batch, *sides, _ = shapes[-1]
            shapes.append((batch, *(side and -(-side // 2) for side in sides), self.channels))
        return shapes


def _enlarge(coarse: Tensor, fine: Tensor) -> Tensor:
    """Return `coarse` with each cell doubled both ways, at the size of `fine`."""
    _, height, width, _ = ops.shape(fine)
    for axis, cells in ((2, width), (1, height)):
        source = ops.minimum(ops.arange(cells, dtype="int32") // 2, ops.shape(coarse)[axis] - 1)
        coarse = ops.take(coarse, source, axis=axis)
    return coarse
