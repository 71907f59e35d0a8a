"""SPPNet's layer (He et al., 2014).

Shapes: B images, R boxes in xyxy pixels, maps of H × W × C.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.roi import RoIPooling
from keras_rcnn_tx.serialization import Float32Layer, register


@register
class SpatialPyramidPooling(Float32Layer):
    """Max-pools each box on an n × n grid for each n of `levels`. `RoIPooling` is one such level.

    Called like `RoIPooling`, it gives [B, R, Σn², C], whatever the size of the box.

    >>> ramp = ops.reshape(ops.arange(16.0), (1, 4, 4, 1))
    >>> pooled = SpatialPyramidPooling((2, 1))(ramp, ops.array([[[0.0, 0.0, 3.0, 3.0]]]))
    >>> ops.convert_to_numpy(pooled).squeeze().tolist()
    [5.0, 7.0, 13.0, 15.0, 15.0]
    """

    def __init__(
        self, levels: Sequence[int] = (6, 3, 2, 1), spatial_scale: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.levels = tuple(levels)
        self.spatial_scale = spatial_scale
        self.grids = [RoIPooling(n, spatial_scale, name=f"grid_{n}") for n in levels]
        self.built = True

    def call(self, features: Any, boxes: Tensor | None = None) -> Tensor:
        bins = []
        for grid, side in zip(self.grids, self.levels, strict=True):
            pooled = grid(features, boxes)
            bins.append(ops.reshape(pooled, (*ops.shape(pooled)[:2], side**2, pooled.shape[-1])))
        return ops.concatenate(bins, axis=2)

    def compute_output_spec(self, features: Any, boxes: Tensor | None = None) -> Tensor:
        one = self.grids[0].compute_output_spec(features, boxes)
        bins = sum(side**2 for side in self.levels)
        return keras.KerasTensor((*one.shape[:2], bins, one.shape[-1]), one.dtype)
