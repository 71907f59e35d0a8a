"""The loss that trains an `RPN` in a model of your own.

Shapes: B images, M true boxes in xyxy pixels.
"""

from typing import Any

import keras
from keras import ops

from keras_rcnn_tx import layers
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.stages import TargetAssigner, anchor_samples
from keras_rcnn_tx.models.detection.losses import class_loss, l1_box_loss
from keras_rcnn_tx.ops.boxes import has_sides
from keras_rcnn_tx.serialization import Float32Layer, register


def paper_anchor_assigner() -> TargetAssigner:
    return TargetAssigner(
        layers.Matcher(0.7, 0.3, keep_best=True), layers.BalancedSampler(256, 0.5)
    )


@register
class RPNLoss(Float32Layer):
    """Takes an `RPN`'s outputs and the true boxes [B, M, 4], and adds their loss to the model's.

    Boxes without an area are padding. It returns each image's loss [B], so that it can be a model's
    output; compile that model with an optimizer alone.

    >>> outputs = layers.RPN(channels=8)(keras.Input((4, 6, 32)))
    >>> RPNLoss()(outputs, keras.Input((None, 4))).shape
    (None,)
    """

    def __init__(self, assigner: TargetAssigner | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.assigner = assigner or paper_anchor_assigner()
        self.built = True

    def call(
        self, outputs: dict[str, Tensor], boxes: Tensor, training: bool | None = None
    ) -> Tensor:
        boxes = ops.pad(ops.cast(boxes, "float32"), [(0, 0), (0, 1), (0, 0)])  # so that M may be 0
        labels = ops.cast(has_sides(boxes, 1e-3), "int32") - 1
        targets = {"boxes": boxes, "labels": labels, "ignore": labels > 0}
        samples = anchor_samples(outputs, self.assigner, targets, training)
        losses = class_loss(samples) + l1_box_loss(samples)
        self.add_loss(ops.mean(losses))
        return losses

    def compute_output_spec(
        self, outputs: Any, boxes: Tensor, training: bool | None = None
    ) -> Tensor:
        return keras.KerasTensor(boxes.shape[:1])
