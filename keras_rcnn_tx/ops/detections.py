"""From scored boxes to a detector's answer.

Shapes: B images, R regions, K classes, D detections.
"""

from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.boxes import clip_boxes, has_sides
from keras_rcnn_tx.ops.graph import fused_op
from keras_rcnn_tx.ops.indexing import EXCLUDED, gather, top_indices
from keras_rcnn_tx.ops.suppression import nms


@fused_op
def select_detections(
    boxes: Tensor,
    scores: Tensor,
    image_size: Tensor,
    min_score: Tensor,
    nms_threshold: float | None,
    class_agnostic: bool,
    count: int,
) -> dict[str, Tensor]:
    """Return the best `count` of `boxes` [B, R, K or 1, 4] by `scores` [B, R, K], padded with -1."""
    batch, regions, classes = ops.shape(scores)
    boxes = ops.broadcast_to(boxes, (batch, regions, classes, 4))
    boxes = clip_boxes(ops.reshape(boxes, (batch, regions * classes, 4)), image_size)
    scores = ops.reshape(ops.cast(scores, "float32"), (batch, regions * classes))
    is_likely = scores >= ops.cast(min_score, "float32")
    scores = ops.where(is_likely & has_sides(boxes, 1e-2), scores, EXCLUDED)
    labels = (
        ops.zeros_like(scores, "int32") + ops.arange(regions * classes, dtype="int32") % classes
    )
    if nms_threshold is None:
        kept = top_indices(scores, count)
    else:
        kept = nms(boxes, scores, nms_threshold, count, None if class_agnostic else labels)
    found = kept >= 0
    return {
        "boxes": ops.where(found[..., None], gather(boxes, kept), -1.0),
        "labels": ops.where(found, gather(labels, kept), -1),
        "confidence": ops.where(found, gather(scores, kept), -1.0),
        "num_detections": ops.sum(ops.cast(found, "int32"), axis=1),
    }
