"""Layer normalisation as one compiled piece, where Keras's is a dozen passes over the tokens."""

from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.graph import fused_op


@fused_op
def normalize(inputs: Tensor, scale: Tensor, epsilon: float, shift: Tensor | None = None) -> Tensor:
    """Return `inputs` [..., D] at unit variance, in float32. Without a `shift` they are not centred."""
    x = ops.cast(inputs, "float32")
    if shift is None:
        return ops.cast(ops.rms_normalization(x, scale, -1, epsilon), inputs.dtype)
    return ops.cast(ops.layer_normalization(x, scale, shift, -1, epsilon), inputs.dtype)
