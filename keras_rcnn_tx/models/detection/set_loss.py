"""DETR's set loss: each true box is matched to one query, and the other queries learn "no object".

Shapes: B images, Q queries, M true boxes, K classes. Boxes are xyxy shares of the image's sides.
"""

from typing import NamedTuple

from keras import ops

from keras_rcnn_tx.backend import Tensor, summed
from keras_rcnn_tx.ops import IGNORED, generalized_iou, hungarian, match_boxes
from keras_rcnn_tx.ops.boxes import to_centres
from keras_rcnn_tx.ops.indexing import gather
from keras_rcnn_tx.runtime.conventions import FILLER
from keras_rcnn_tx.serialization import register

BOX_WEIGHT, GIOU_WEIGHT, NO_OBJECT_WEIGHT = 5.0, 2.0, 0.1


class Matches(NamedTuple):
    """What each query predicted, beside the truth that it was matched to."""

    logits: Tensor  # [B, Q, K + 1], "no object" last
    boxes: Tensor  # [B, Q, 4]
    true_labels: Tensor  # [B, Q]: K is no object, and -1 a query on an ignored box
    true_boxes: Tensor  # [B, Q, 4]

    def per_object(self, values: Tensor) -> Tensor:
        """Return the matched queries' sum [B] of `values` [B, Q], over the mean number of objects."""
        matched = (self.true_labels >= 0) & (self.true_labels < self.logits.shape[-1] - 1)
        return _over_batch(self, values, ops.cast(matched, "float32"), at_least=1.0)


def match_queries(logits: Tensor, boxes: Tensor, targets: dict[str, Tensor]) -> Matches:
    """Match queries to `targets` at the least total cost, which weighs what the losses weigh."""
    labels, truth, fixed = targets["labels"], targets["boxes"], ops.stop_gradient(boxes)
    likelihood = gather(ops.swapaxes(ops.softmax(logits), 1, 2), labels)  # [B, M, Q]
    pairs = (truth[:, :, None], fixed[:, None])
    cost = BOX_WEIGHT * _distance(*pairs) - GIOU_WEIGHT * generalized_iou(*pairs) - likelihood
    owners = hungarian(cost, (labels >= 0) & ~targets["ignore"])

    unclear = ops.equal(match_boxes(fixed, truth, labels, targets["ignore"]), IGNORED)
    unclear = unclear | ops.any(labels <= FILLER, axis=1, keepdims=True)
    unmatched = ops.where(unclear, -1, logits.shape[-1] - 1)
    true_labels = ops.where(owners >= 0, gather(labels, owners), unmatched)
    return Matches(logits, boxes, true_labels, gather(truth, owners))


@register
def set_class_loss(matches: Matches) -> Tensor:
    """Cross-entropy, in which the many queries with no object weigh a tenth."""
    classes, labels = matches.logits.shape[-1], matches.true_labels
    truth = ops.one_hot(ops.maximum(labels, 0), classes, dtype="float32")
    weights = ops.where(labels < classes - 1, ops.cast(labels >= 0, "float32"), NO_OBJECT_WEIGHT)
    surprise = -ops.sum(truth * ops.log_softmax(matches.logits), axis=-1)
    return _over_batch(matches, surprise, weights, 1e-6)


@register
def set_box_loss(matches: Matches) -> Tensor:
    """The absolute error of each matched box's centre and sides."""
    return BOX_WEIGHT * matches.per_object(_distance(matches.boxes, matches.true_boxes))


@register
def set_giou_loss(matches: Matches) -> Tensor:
    """One minus the generalised IoU, which weighs small and large boxes alike."""
    return GIOU_WEIGHT * matches.per_object(1 - generalized_iou(matches.boxes, matches.true_boxes))


def _distance(boxes: Tensor, others: Tensor) -> Tensor:
    return ops.sum(ops.abs(to_centres(boxes) - to_centres(others)), axis=-1)


def _over_batch(matches: Matches, values: Tensor, weights: Tensor, at_least: float) -> Tensor:
    """Return a value for each image, whose mean is the weighted mean over the whole batch."""
    images = ops.sum(ops.cast(ops.any(matches.true_labels >= 0, axis=1), "float32"))
    totals = summed(ops.stack([images, ops.sum(weights)]))
    return ops.sum(values * weights, axis=1) * totals[0] / ops.maximum(totals[1], at_least)
