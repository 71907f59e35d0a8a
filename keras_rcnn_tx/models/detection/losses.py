"""The losses of the R-CNN family. Each takes a stage's samples and returns one value an image.

Shapes: B images, S sampled anchors or regions, K classes.
"""

from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.stages import Samples
from keras_rcnn_tx.ops.boxes import generalized_iou
from keras_rcnn_tx.serialization import register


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
    found = ops.cast(samples.true_classes > 0, "float32")
    misses = 2 * (1 - generalized_iou(samples.boxes, samples.true_boxes)) * found
    return ops.sum(misses, axis=1) / ops.maximum(ops.sum(found, axis=1), 1.0)


def _errors(samples: Samples) -> Tensor:
    return ops.abs(samples.deltas - samples.coder.encode(samples.true_boxes, samples.references))
