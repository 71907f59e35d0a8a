"""R-CNN (Girshick et al., 2014): a CNN looks at each proposal by itself.

    image and proposals → warp each → backbone → SVMs and box regression → NMS → detections

Shapes: B images, R proposals in xyxy pixels, maps of h × w × C.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from keras_rcnn_tx import layers
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.region_cnn import RegionCNN
from keras_rcnn_tx.layers.stages import RegionStage
from keras_rcnn_tx.models.backbones import load_backbone
from keras_rcnn_tx.models.detection.detector import checked_class_names
from keras_rcnn_tx.models.detection.losses import class_loss
from keras_rcnn_tx.models.detection.proposal_detector import ProposalDetector
from keras_rcnn_tx.models.detection.region_detector import Loss
from keras_rcnn_tx.models.parts import seeded
from keras_rcnn_tx.serialization import register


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
