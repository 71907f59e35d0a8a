"""R-CNN (Girshick et al., 2014): a CNN looks at each proposal by itself.

Shapes: B images, R proposals in xyxy pixels, maps of h × w × C.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx import layers
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.models.backbones import load_backbone
from keras_rcnn_tx.models.base import seeded
from keras_rcnn_tx.models.detection.detector import checked_class_names
from keras_rcnn_tx.models.detection.losses import class_loss
from keras_rcnn_tx.models.detection.proposal_detector import ProposalDetector
from keras_rcnn_tx.models.detection.region_detector import Loss
from keras_rcnn_tx.models.detection.stages import RegionStage
from keras_rcnn_tx.serialization import Float32Layer, register

#: Outside training, the CNN takes about this many warped pixels at a time, which bounds memory.
PIXELS_AT_A_TIME = 1 << 18


@register
class RCNN(ProposalDetector):
    """Warps each proposal to `warp_size` pixels, runs the CNN on it, and scores it with SVMs.

    `fit` is the paper's first stage, and `training.fit_svms` the other two. For further keywords
    see `ProposalDetector` and its parents.

    >>> RCNN(["cat"], weights=None, warp_size=32).roi_layer.warp.size
    32
    """

    def __init__(
        self,
        class_names: Sequence[str],
        backbone: str | keras.Model = "resnet18",
        *,
        weights: str | os.PathLike[str] | None = "imagenet",
        warp_size: int = 64,
        context: float = 16 / 227,
        box_head: keras.layers.Layer | None = None,
        losses: Mapping[str, Loss | None] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        class_names = checked_class_names(class_names)
        with seeded(seed):
            # A small warp has too few cells left at stride 32 to place a box by.
            coarse = warp_size >= 128 and backbone != "vgg16"
            trunk = load_backbone(backbone, weights, (32 if coarse else 16,))
            warp = layers.RegionWarp(warp_size, context, name="warp")
            box_head = box_head or layers.SVMHead(len(class_names), (256,), name="box_head")
            canvas = layers.Canvas(1, name="canvas")
            super().__init__(
                lambda images: ([images], canvas(images)[1]),
                RegionStage(
                    RegionCNN(warp, trunk, name="roi_layer"), box_head, name="region_stage"
                ),
                class_names,
                losses={"class_loss": class_loss, **(losses or {})},
                **{"name": "rcnn", "nms_threshold": 0.3, **kwargs},
            )
        self.backbone = trunk
        self.warp_size = warp_size
        self.context = context
        self.seed = seed

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        return [images]


class RegionCNN(Float32Layer):
    """Stands where later models pool from a shared map: it gives each box a map of its own."""

    def __init__(self, warp: layers.RegionWarp, backbone: keras.Model, **kwargs: Any) -> None:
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
