"""A convolution, by whichever method is fastest for its shapes on this backend.

Shapes: maps of B × H × W × C, and kernels of k × k × C × O.
"""

import itertools

import keras
from keras import ops

from keras_rcnn_tx.backend import winograd
from keras_rcnn_tx.backend.framework import NAME, Tensor, gpu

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


def convolve_depthwise(
    inputs: Tensor, kernel: Tensor, strides: int, padding: str, bias: Tensor | None
) -> Tensor:
    """Like `convolve`, for each channel by itself, with a `kernel` [k, k, 1, C]."""
    if NAME == "jax" and not gpu():
        outputs = _sum_of_shifts(inputs, kernel, strides, padding)
    else:
        kernel = ops.transpose(kernel, (0, 1, 3, 2))
        outputs = ops.depthwise_conv(inputs, kernel, strides, padding, "channels_last")
    return outputs if bias is None else ops.add(outputs, bias)


def _sum_of_shifts(inputs: Tensor, kernel: Tensor, strides: int, padding: str) -> Tensor:
    """XLA fuses this into one pass. On a CPU, its own kernel takes one channel at a time."""
    side = kernel.shape[0]
    if padding == "same":
        inputs = ops.pad(inputs, [(0, 0), *[((side - 1) // 2, side // 2)] * 2, (0, 0)])
    down, across = (cells - side + 1 for cells in inputs.shape[1:3])
    return sum(
        inputs[:, y : y + down : strides, x : x + across : strides] * kernel[y, x, 0]
        for y, x in itertools.product(range(side), repeat=2)
    )


def activated(outputs: Tensor, shortcut: Tensor | None, activation: str | None) -> Tensor:
    """Return the `activation` of `outputs` plus `shortcut`. It may overwrite `outputs`."""
    if NAME == "torch" and not torch.is_grad_enabled() and activation == "relu":
        return (outputs if shortcut is None else outputs.add_(shortcut)).relu_()
    return keras.activations.get(activation)(outputs if shortcut is None else outputs + shortcut)
