"""Layer normalisation as one compiled piece, where Keras's is a dozen passes over the tokens."""

from keras import ops

from keras_rcnn_tx.backend import UNPADDED, Tensor
from keras_rcnn_tx.ops.graph import fused_op


@fused_op
def normalize(inputs: Tensor, scale: Tensor, epsilon: float, shift: Tensor | None = None) -> Tensor:
    """Return `inputs` [..., D] at unit variance, in float32. Without a `shift` they are not centred."""
    x = ops.cast(inputs, "float32")
    if shift is None:
        return ops.cast(ops.rms_normalization(x, scale, -1, epsilon), inputs.dtype)
    if UNPADDED.get():  # ONNX Runtime knows this very form, and runs it as one op.
        x = x - ops.mean(x, -1, keepdims=True)
        deviation = ops.sqrt(ops.mean(ops.power(x, 2.0), -1, keepdims=True) + epsilon)
        return ops.cast(x / deviation * scale + shift, inputs.dtype)
    return ops.cast(ops.layer_normalization(x, scale, shift, -1, epsilon), inputs.dtype)
