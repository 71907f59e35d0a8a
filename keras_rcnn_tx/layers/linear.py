"""The fully connected layer, with its backward pass written out."""

import math
from typing import Any

from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor, project
from keras_rcnn_tx.layers.initializers import glorot_uniform, normal
from keras_rcnn_tx.serialization import Layer, register


@register
class Linear(Layer):
    """y = x Wᵀ + b over the last axis, with W [units, width] as in the papers and in torch.

    W starts Glorot-uniform, or normal with `stddev`; b starts at zero.

    >>> import numpy as np
    >>> layer = Linear(1)
    >>> layer.build((None, 2))
    >>> layer.set_weights([np.array([[5.0, 6.0]]), np.array([1.0])])
    >>> ops.convert_to_numpy(layer(np.array([[1.0, 2.0]]))).tolist()
    [[18.0]]
    """

    def __init__(
        self, units: int, use_bias: bool = True, stddev: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if units < 1:
            raise ValueError(f"Linear needs at least one unit, but got units={units}.")
        self.units = units
        self.use_bias = use_bias
        self.stddev = stddev
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        if input_shape[-1] is None:
            raise ValueError(f"Linear '{self.name}' needs a known width, but got {input_shape}.")
        start = glorot_uniform() if self.stddev is None else normal(self.stddev)
        self.kernel = self.add_weight((self.units, input_shape[-1]), start, name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias") if self.use_bias else None

    def call(self, inputs: Tensor) -> Tensor:
        self._check_width(inputs.shape)
        outputs = project(_as_rows(ops.cast(inputs, self.compute_dtype)), self.kernel)
        if self.bias is not None:
            outputs = ops.add(outputs, self.bias)
        return ops.reshape(outputs, (*ops.shape(inputs)[:-1], self.units))

    def backward(self, inputs: Tensor, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return (dX, dW, db) = (G W, Gᵀ X, ΣG) for the gradient G of a loss at the outputs."""
        inputs = ops.convert_to_tensor(inputs, self.variable_dtype)
        grad = ops.convert_to_tensor(grad, self.variable_dtype)
        if not self.built:
            self.build(inputs.shape)
        expected = self.compute_output_shape(inputs.shape)
        if tuple(grad.shape) != expected:
            raise ValueError(f"grad must have the outputs' shape {expected}, not {grad.shape}.")
        rows = _as_rows(grad)
        d_kernel = ops.matmul(ops.transpose(rows), _as_rows(inputs))
        return ops.matmul(grad, self.kernel), d_kernel, ops.sum(rows, axis=0)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self.built:
            self._check_width(input_shape)
        return (*input_shape[:-1], self.units)

    def _check_width(self, shape: Shape) -> None:
        if shape[-1] != self.kernel.shape[1]:
            raise ValueError(
                f"Linear '{self.name}' was built for inputs of width {self.kernel.shape[1]}, "
                f"but got width {shape[-1]} (shape {tuple(shape)})."
            )


def _as_rows(tensor: Tensor) -> Tensor:
    *leading, width = ops.shape(tensor)
    return ops.reshape(tensor, (math.prod(leading), width))
