"""The losses of the R-CNN family. Each takes a stage's samples and returns one value an image.

Shapes: B images, S sampled anchors or regions, K classes.
"""

from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.stages import Samples
from keras_rcnn_tx.ops.boxes import generalized_iou
from keras_rcnn_tx.ops.heatmaps import masks_on_regions, squared_distances
from keras_rcnn_tx.serialization import register

#: The standard deviation of a keypoint's truth, as a share of its region's side.
KEYPOINT_BLUR = 0.025


@register
def class_loss(samples: Samples) -> Tensor:
    """Softmax cross-entropy."""
    truth = ops.one_hot(
        ops.maximum(samples.true_classes, 0), samples.logits.shape[-1], dtype="float32"
    )
    return samples.average(-ops.sum(truth * ops.log_softmax(samples.logits), axis=-1))


@register
def l1_box_loss(samples: Samples) -> Tensor:
    """The absolute error of the foreground's deltas, which keeps pulling on boxes that are close."""
    return samples.average(ops.sum(_errors(samples), axis=-1), foreground_only=True)


@register
def smooth_l1_box_loss(samples: Samples) -> Tensor:
    """The papers' loss: like `l1_box_loss`, but quadratic for errors below 1."""
    errors = _errors(samples)
    smooth = ops.where(errors < 1, errors * errors / 2, errors - 0.5)
    return samples.average(ops.sum(smooth, axis=-1), foreground_only=True)


@register
def overlap_class_loss(samples: Samples) -> Tensor:
    """Like `class_loss`, but an object's score should be its box's overlap, so good boxes rank first."""
    overlap = ops.stop_gradient(ops.relu(generalized_iou(samples.boxes, samples.true_boxes)))
    overlap = ops.where(samples.true_classes > 0, overlap, 0.0)
    surprise = -ops.log_softmax(samples.logits)
    truth = ops.one_hot(ops.maximum(samples.true_classes, 0), surprise.shape[-1], dtype="float32")
    of_class = ops.sum(truth * surprise, axis=-1)
    return samples.average(overlap * of_class + (1 - overlap) * surprise[..., 0])


@register
def giou_loss(samples: Samples) -> Tensor:
    """Twice 1 - the generalised IoU, as a mean over the foreground, however little there is of it."""
    misses = 2 * (1 - generalized_iou(samples.boxes, samples.true_boxes))
    return _mean(misses, samples.true_classes > 0)


@register
def mask_loss(samples: Samples) -> Tensor:
    """Binary cross-entropy over each foreground region's cells, as a mean."""
    logits, masks = samples.branches["masks"], samples.targets["box_masks"]
    truth = masks_on_regions(masks, samples.true_boxes, samples.references, logits.shape[-1])
    errors = ops.mean(ops.softplus(logits) - truth * logits, axis=(2, 3))
    return _mean(errors, (samples.true_classes > 0) & (masks[:, :, 0, 0] >= 0))


@register
def keypoint_loss(samples: Samples) -> Tensor:
    """Softmax cross-entropy over the cells, for each labelled point inside a foreground region.

    The paper's truth is one cell. A small blur around it teaches the neighbours too.
    """
    logits, truth = samples.branches["keypoints"], samples.targets["keypoints"]
    corner, side = samples.references[:, :, None, :2], logits.shape[-1]
    sides = ops.maximum(samples.references[:, :, None, 2:] - corner, 1.0)
    shares = (ops.cast(truth[..., :2], "float32") - corner) / sides
    flat = (*ops.shape(logits)[:3], side * side)
    distances = ops.reshape(squared_distances(shares[..., 0], shares[..., 1], side), flat)
    blur = ops.softmax(-distances / (2 * KEYPOINT_BLUR**2))
    errors = -ops.sum(blur * ops.log_softmax(ops.reshape(logits, flat)), axis=-1)
    is_inside = ops.all((shares >= 0) & (shares <= 1), axis=-1)
    counted = is_inside & (truth[..., 2] > 0) & (samples.true_classes > 0)[..., None]
    return _mean(errors, counted, axis=(1, 2))


def _mean(values: Tensor, counted: Tensor, axis: int | tuple[int, ...] = 1) -> Tensor:
    total = ops.sum(ops.where(counted, values, 0.0), axis=axis)
    return total / ops.maximum(ops.sum(ops.cast(counted, "float32"), axis=axis), 1.0)


def _errors(samples: Samples) -> Tensor:
    return ops.abs(samples.deltas - samples.coder.encode(samples.true_boxes, samples.references))
