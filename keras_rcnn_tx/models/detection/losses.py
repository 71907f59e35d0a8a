"""The losses of the R-CNN family. Each takes a stage's samples and returns one value an image.

Shapes: B images, S sampled anchors or regions, K classes.
"""

from typing import NamedTuple

from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers import BoxCoder
from keras_rcnn_tx.serialization import register


class Samples(NamedTuple):
    """What one stage predicted for its sampled boxes, beside the truth."""

    references: Tensor  # [B, S, 4]: the anchors or proposals
    logits: Tensor  # [B, S, 1 + K], background first
    deltas: Tensor  # [B, S, 4], for the true class
    true_classes: Tensor  # [B, S]: 0 is background, and -1 an empty place
    targets: dict[str, Tensor]  # each target [B, S, ...] of the matched object, for the foreground
    coder: BoxCoder
    branches: dict[str, Tensor]  # each branch's output [B, S, ...]

    @property
    def true_boxes(self) -> Tensor:
        return self.targets["boxes"]

    @property
    def boxes(self) -> Tensor:
        """The predicted boxes [B, S, 4]."""
        return self.coder.decode(self.deltas, self.references)

    def average(self, values: Tensor, foreground_only: bool = False) -> Tensor:
        """Return the sum [B] of `values` [B, S] over the samples, divided by their number."""
        counted = self.true_classes >= (1 if foreground_only else 0)
        total = ops.sum(ops.where(counted, values, 0.0), axis=1)
        return total / ops.maximum(
            ops.sum(ops.cast(self.true_classes >= 0, "float32"), axis=1), 1.0
        )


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


def _errors(samples: Samples) -> Tensor:
    return ops.abs(samples.deltas - samples.coder.encode(samples.true_boxes, samples.references))
