"""Convolution, batch norm and activation, blind to the padding around an image.

Shapes: B images, maps of H × W × C.
"""

import math
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor, activated, convolve, convolve_depthwise
from keras_rcnn_tx.backend.compiling import EXPORTING
from keras_rcnn_tx.layers.initializers import normal
from keras_rcnn_tx.ops.anchors import subsample, zero_outside
from keras_rcnn_tx.serialization import Layer, register


@register
class ConvBlock(Layer):
    """A convolution padded evenly on all sides, then a bias or batch norm, then an activation.

    Cells outside `inside` [B, H, W] are zeroed first, so an image in a padded batch meets the
    same zeros at its border as it would alone. Batch norm that is frozen, or not training, is
    folded into the kernel, unless that is the larger. The kernel starts He-normal, or normal with `stddev`.

    >>> ConvBlock(8, 3, strides=2)(keras.Input((9, 12, 3))).shape
    (None, 5, 6, 8)
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int = 1,
        strides: int = 1,
        activation: str | None = None,
        use_norm: bool = False,
        epsilon: float = 1e-5,
        depthwise: bool = False,
        stddev: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.kernel_size = kernel_size
        self.strides = strides
        self.activation = activation
        self.use_norm = use_norm
        self.epsilon = epsilon
        self.depthwise = depthwise
        self.stddev = stddev
        if use_norm:
            self.norm = keras.layers.BatchNormalization(
                momentum=0.9, epsilon=epsilon, name="norm", dtype=self.dtype_policy
            )

    def build(self, inputs_shape: Shape) -> None:
        depth = 1 if self.depthwise else inputs_shape[-1]
        stddev = self.stddev or (2 / (depth * self.kernel_size**2)) ** 0.5
        self.kernel = self.add_weight(
            (self.kernel_size, self.kernel_size, depth, self.filters),
            normal(stddev),
            name="kernel",
            autocast=False,
        )
        if self.use_norm:
            self.norm.build((None, None, None, self.filters))
        else:
            self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def call(
        self,
        inputs: Tensor,
        inside: Tensor | None = None,
        shortcut: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor:
        if inside is not None and self.kernel_size > 1:
            inputs = zero_outside(inputs, inside, training)
        if not self.use_norm:
            outputs = self._convolve(inputs, self.kernel, self.bias)
        elif training and self.norm.trainable:
            outputs = self.norm(self._convolve(inputs, self.kernel), training=True)
        else:
            scale = self.norm.gamma * ops.rsqrt(self.norm.moving_variance + self.epsilon)
            shift = self.norm.beta - self.norm.moving_mean * scale
            if self._is_kernel_larger(inputs):
                outputs = self._convolve(inputs, self.kernel)
                outputs = ops.cast(ops.cast(outputs, "float32") * scale + shift, inputs.dtype)
            else:
                outputs = self._convolve(inputs, self.kernel * scale, shift)
        return activated(outputs, shortcut, self.activation)

    def _is_kernel_larger(self, inputs: Tensor) -> bool:
        """On a small map it costs less to scale the outputs. An engine scales the kernel only once."""
        sides = inputs.shape[:3]
        if EXPORTING.get() or not all(isinstance(side, int) for side in sides):
            return False
        return 3 * math.prod(sides) / self.strides**2 < math.prod(self.kernel.shape[:3])

    def _convolve(self, inputs: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
        bias = None if bias is None else ops.cast(bias, inputs.dtype)
        kernel, padding, strides = ops.cast(kernel, inputs.dtype), "same", self.strides
        if strides > 1 and self.kernel_size == 1 and not EXPORTING.get():
            # oneDNN's backward pass of a narrow, strided 1×1 convolution writes out of bounds.
            inputs, strides = subsample(inputs, strides), 1
        elif strides > 1:
            # "same" pads one side only at stride 2, and which side depends on the size.
            reach, padding = self.kernel_size // 2, "valid"
            inputs = ops.pad(inputs, [(0, 0), (reach, reach), (reach, reach), (0, 0)])
        return (convolve_depthwise if self.depthwise else convolve)(
            inputs, kernel, strides, padding, bias
        )

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        batch, *sides, _ = inputs_shape
        return (batch, *(side and -(-side // self.strides) for side in sides), self.filters)
