"""Fast R-CNN (Girshick, 2015) and its forerunner SPPNet (He et al., 2014).

Both run the CNN once an image, and cut each proposal out of its feature map.

    image → backbone → map → RoI layer (with the proposals) → box head → NMS → detections
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from keras_rcnn_tx import layers
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.stages import RegionStage
from keras_rcnn_tx.models.backbones import load_backbone
from keras_rcnn_tx.models.detection.detector import checked_class_names
from keras_rcnn_tx.models.detection.losses import class_loss, smooth_l1_box_loss
from keras_rcnn_tx.models.detection.proposal_detector import ProposalDetector
from keras_rcnn_tx.models.detection.region_detector import (
    Loss,
    chosen_maps,
    for_pooling,
    nearest_stride,
)
from keras_rcnn_tx.models.parts import seeded
from keras_rcnn_tx.serialization import register


@register
class FastRCNN(ProposalDetector):
    """One pass of the CNN, RoI pooling, and a softmax and box regression that train together.

    It reads the backbone's maps at `strides`, by default the one nearest 16, or all of them through
    a `pyramid`. For further keywords see `ProposalDetector` and its parents.

    >>> import numpy as np
    >>> model = FastRCNN(["cat"], weights=None, image_size=32)
    >>> image, boxes = np.zeros((30, 40, 3), "uint8"), [[0, 0, 20, 20]]
    >>> len(model.detect([image], min_score=0, proposals=[boxes])[0])
    1
    """

    def __init__(
        self,
        class_names: Sequence[str],
        backbone: str | keras.Model = "resnet18",
        *,
        weights: str | os.PathLike[str] | None = "imagenet",
        strides: Sequence[int] | None = None,
        pyramid: keras.layers.Layer | None = None,
        roi_layer: keras.layers.Layer | None = None,
        box_head: keras.layers.Layer | None = None,
        losses: Mapping[str, Loss | None] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        class_names = checked_class_names(class_names)
        with seeded(seed):
            trunk = load_backbone(backbone, weights, None if pyramid else strides or (16,))
            strides = tuple(
                strides or (trunk.strides if pyramid else [nearest_stride(trunk.strides)])
            )
            parts = self._parts(len(class_names), [1 / stride for stride in strides])
            canvas = layers.Canvas(max(trunk.strides), name="canvas")
            super().__init__(
                lambda images: _maps(images, canvas, trunk, pyramid, strides),
                RegionStage(roi_layer or parts[0], box_head or parts[1], name="region_stage"),
                class_names,
                losses={**parts[2], **(losses or {})},
                **{"name": "fast_rcnn", **kwargs},
            )
        self.backbone = trunk
        self.strides = strides
        self.pyramid = pyramid
        self.seed = seed

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        canvas = self.get_layer("canvas")
        return _maps(images, canvas, self.backbone, self.pyramid, self.strides)[0]

    @staticmethod
    def _parts(classes: int, scales: list[float]) -> tuple[Any, Any, Any]:
        """Return the default RoI layer, head and losses."""
        pool: Any = layers.RoIPooling if len(scales) == 1 else layers.RoIAlign
        return (
            pool(7, scales, name="roi_layer"),
            layers.BoxHead(classes, (256, 256), name="box_head"),
            {"class_loss": class_loss, "box_loss": smooth_l1_box_loss},
        )


@register
class SPPNet(FastRCNN):
    """One pass of the CNN, a pyramid of pooling grids over each proposal, and R-CNN's SVMs.

    As in the paper, a backbone that it loads with weights stays frozen, so that `fit` trains the
    fully connected layers alone. `training.fit_svms` then completes it.

    >>> SPPNet(["cat"], weights=None).roi_layer.levels
    (4, 2, 1)
    """

    def __init__(
        self,
        class_names: Sequence[str],
        backbone: str | keras.Model = "resnet18",
        *,
        weights: str | os.PathLike[str] | None = "imagenet",
        **kwargs: Any,
    ) -> None:
        kwargs = {"name": "sppnet", "nms_threshold": 0.3, **kwargs}
        super().__init__(class_names, backbone, weights=weights, **kwargs)
        if isinstance(backbone, str) and weights:
            self.backbone.trainable = False

    @staticmethod
    def _parts(classes: int, scales: list[float]) -> tuple[Any, Any, Any]:
        return (
            layers.SpatialPyramidPooling((4, 2, 1), scales[0], name="roi_layer"),
            layers.SVMHead(classes, (256, 256), name="box_head"),
            {"class_loss": class_loss},
        )


def _maps(
    images: Tensor, canvas: layers.Canvas, backbone: Any, pyramid: Any, strides: Sequence[int]
) -> tuple[list[Tensor], Tensor]:
    pixels, size, grown_size = canvas(images)
    features = chosen_maps(backbone(pixels), backbone.strides, grown_size, pyramid, strides)
    return for_pooling(features, grown_size, strides), size
