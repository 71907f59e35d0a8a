"""A convolution, by whichever method is fastest for its shapes on this backend."""

from keras import ops

from keras_rcnn_tx.backend import winograd
from keras_rcnn_tx.backend.framework import NAME, Tensor


def convolve(inputs: Tensor, kernel: Tensor, strides: int, padding: str) -> Tensor:
    """`ops.conv` with the channels last."""
    if strides == 1 and padding == "same" and winograd.is_faster(inputs, kernel):
        return winograd.convolve(inputs, kernel)
    if NAME == "jax" and strides == 1 and kernel.shape[:2] == (1, 1):
        return inputs @ kernel[0, 0]  # XLA multiplies faster than it convolves.
    return ops.conv(inputs, kernel, strides, padding, "channels_last")
