"""The loss of a translator.

Shapes: B sentences of T tokens, from a vocabulary of V.
"""

from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.graph import fused_op


@fused_op
def smoothed_cross_entropy(
    logits: Tensor, targets: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Return the loss [B, T] of `logits` [B, T, V], and whether each target has the top logit.

    The share `smoothing` of each target's probability is spread over the whole vocabulary.
    """
    logits = ops.cast(logits, "float32")
    top = ops.stop_gradient(ops.max(logits, axis=-1))
    log_total = top + ops.log(ops.sum(ops.exp(logits - top[..., None]), axis=-1))
    is_target = ops.equal(ops.arange(logits.shape[-1], dtype="int32"), targets[..., None])
    of_target = ops.sum(ops.where(is_target, logits, 0.0), axis=-1)
    loss = log_total - (1 - smoothing) * of_target - smoothing * ops.mean(logits, axis=-1)
    return loss, of_target >= top
