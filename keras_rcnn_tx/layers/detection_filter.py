"""The last layer of every detector: a score floor, NMS for each class, and a cap.

Shapes: B images, R regions, K classes, D detections.
"""

import contextvars
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.detections import select_detections
from keras_rcnn_tx.serialization import Float32Layer, register

#: Stands in for `min_score` in one thread's call, so that the layer itself need not change.
FLOOR = contextvars.ContextVar[Tensor]("floor")


@register
class DetectionFilter(Float32Layer):
    """Takes boxes [B, R, K or 1, 4], scores [B, R, K] and image sizes [B, 2].

    Returns "boxes" [B, D, 4], "labels" [B, D] and "confidence" [B, D], best first and padded with
    -1, and "num_detections" [B]. An `nms_threshold` of None skips NMS.

    >>> twins = ops.array([[[[0.0, 0.0, 9.0, 9.0]], [[0.0, 0.0, 9.0, 8.0]]]])
    >>> found = DetectionFilter()(twins, ops.array([[[0.9], [0.8]]]), ops.array([[20, 20]]))
    >>> int(found["num_detections"][0])
    1
    """

    def __init__(
        self,
        min_score: float = 0.05,
        nms_threshold: float | None = 0.5,
        class_agnostic_nms: bool = False,
        max_detections: int = 100,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.min_score = min_score
        self.nms_threshold = nms_threshold
        self.class_agnostic_nms = class_agnostic_nms
        self.max_detections = max_detections
        self.built = True

    def call(self, boxes: Tensor, scores: Tensor, image_size: Tensor) -> dict[str, Tensor]:
        return select_detections(
            ops.stop_gradient(boxes),
            ops.stop_gradient(scores),
            image_size,
            FLOOR.get(self.min_score),
            self.nms_threshold,
            self.class_agnostic_nms,
            self.max_detections,
        )

    def compute_output_spec(self, boxes: Tensor, scores: Tensor, image_size: Tensor) -> Any:
        batch = boxes.shape[0]  # D is left open, since the cap may change later.
        return {
            "boxes": keras.KerasTensor((batch, None, 4)),
            "labels": keras.KerasTensor((batch, None), "int32"),
            "confidence": keras.KerasTensor((batch, None)),
            "num_detections": keras.KerasTensor((batch,), "int32"),
        }
