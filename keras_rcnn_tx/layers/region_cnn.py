"""R-CNN's way to describe a region: warp it, and run the whole CNN on it."""

from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.warp import RegionWarp
from keras_rcnn_tx.serialization import Float32Layer

#: Outside training, the CNN takes about this many warped pixels at a time, which bounds memory.
PIXELS_AT_A_TIME = 1 << 18


class RegionCNN(Float32Layer):
    """Stands where later models pool from a shared map: it gives each box a map of its own."""

    def __init__(self, warp: RegionWarp, backbone: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.warp = warp
        self.backbone = backbone
        self.grid = backbone(keras.Input((warp.size, warp.size, 3)))[-1].shape[1:]
        self.built = True

    def call(self, images: list[Tensor], boxes: Tensor, training: bool | None = None) -> Tensor:
        batch, count, _ = ops.shape(boxes)

        def features(some: Tensor) -> Tensor:
            side, number = self.warp.size, ops.shape(some)[1]
            crops = ops.reshape(self.warp(images[0], some), (batch * number, side, side, 3))
            return ops.reshape(self.backbone(crops)[-1], (batch, number, *self.grid))

        at_a_time = max(PIXELS_AT_A_TIME // self.warp.size**2, 1)
        if training or not isinstance(count, int) or count <= at_a_time:
            return features(boxes)
        turns = -(-count // at_a_time)
        boxes = ops.pad(boxes, [(0, 0), (0, turns * at_a_time - count), (0, 0)])
        parts = ops.moveaxis(ops.reshape(boxes, (batch, turns, at_a_time, 4)), 1, 0)
        maps = ops.moveaxis(ops.map(features, parts), 0, 1)
        return ops.reshape(maps, (batch, turns * at_a_time, *self.grid))[:, :count]

    def compute_output_spec(self, images: Any, boxes: Tensor, training: Any = None) -> Tensor:
        return keras.KerasTensor((*boxes.shape[:2], *self.grid), self.backbone.compute_dtype)
