"""A convolution, by whichever method is fastest for its shapes on this backend.

Shapes: maps of B × H × W × C, and kernels of k × k × C × O.
"""

import keras
from keras import ops

from keras_rcnn_tx.backend import winograd
from keras_rcnn_tx.backend.framework import NAME, Tensor

if NAME == "torch":
    import torch


def convolve(
    inputs: Tensor, kernel: Tensor, strides: int, padding: str, bias: Tensor | None
) -> Tensor:
    """`ops.conv` with the channels last, plus a `bias` [O]."""
    if strides == 1 and padding == "same" and winograd.is_faster(inputs, kernel):
        outputs = winograd.convolve(inputs, kernel)
    elif NAME == "torch" and kernel.shape[0] % 2:
        # Keras would write a 1×1 convolution as a product, which is half as fast on AMD's processors.
        maps = ops.convert_to_tensor(inputs).permute(0, 3, 1, 2)
        weights = kernel.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        reach = kernel.shape[0] // 2 if padding == "same" else 0
        return torch.conv2d(maps, weights, bias, strides, reach).permute(0, 2, 3, 1)
    elif NAME == "jax" and strides == 1 and kernel.shape[:2] == (1, 1):
        outputs = inputs @ kernel[0, 0]  # XLA multiplies faster than it convolves.
    else:
        outputs = ops.conv(inputs, kernel, strides, padding, "channels_last")
    # `ops.add` writes an op that TensorFlow fuses with the convolution, and `+` does not.
    return outputs if bias is None else ops.add(outputs, bias)


def activated(outputs: Tensor, shortcut: Tensor | None, activation: str | None) -> Tensor:
    """Return the `activation` of `outputs` plus `shortcut`. It may overwrite `outputs`."""
    if NAME == "torch" and not torch.is_grad_enabled() and activation == "relu":
        return (outputs if shortcut is None else outputs.add_(shortcut)).relu_()
    return keras.activations.get(activation)(outputs if shortcut is None else outputs + shortcut)
