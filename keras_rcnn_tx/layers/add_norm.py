"""The residual connection and normalisation around each part of a Transformer block."""

from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.layers.dropout import new_dropout
from keras_rcnn_tx.ops.normalization import normalize
from keras_rcnn_tx.serialization import Layer, register


class Norm(Layer):
    """Layer normalisation over the last axis. With `rms` it neither centres nor shifts."""

    def __init__(self, rms: bool, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rms = rms
        self.epsilon = epsilon
        self.supports_masking = True

    def build(self, inputs_shape: Shape) -> None:
        def weight(name: str, start: str) -> keras.Variable:
            return self.add_weight(inputs_shape[-1:], start, name=name, autocast=False)

        self.gamma = weight("gamma", "ones")
        self.beta = None if self.rms else weight("beta", "zeros")

    def call(self, inputs: Tensor) -> Tensor:
        return normalize(
            inputs, ops.copy(self.gamma), self.epsilon, None if self.rms else ops.copy(self.beta)
        )

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape


@register
class AddNorm(Layer):
    """Takes x and a sublayer's output, and returns norm(x + dropout(output)): the paper's Add & Norm.

    With `pre_norm` the norm moves to the sublayer's input, `before(x)`, and the sum is left as it
    is, which trains steadily at higher rates. With `rms` the norm neither centres nor shifts.

    >>> x, add_norm = keras.Input((5, 8)), AddNorm(dropout=0.1)
    >>> add_norm(x, keras.layers.Dense(8)(add_norm.before(x))).shape
    (None, 5, 8)
    """

    def __init__(
        self,
        dropout: float = 0.0,
        pre_norm: bool = False,
        rms: bool = False,
        epsilon: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dropout = dropout
        self.pre_norm = pre_norm
        self.rms = rms
        self.epsilon = epsilon
        self.supports_masking = True
        self.norm = self.new_norm("norm")
        self.drop = new_dropout(dropout, dtype=self.dtype_policy)

    def new_norm(self, name: str) -> keras.layers.Layer:
        """Return a normalisation of this layer's kind."""
        return Norm(self.rms, self.epsilon, name=name, dtype=self.dtype_policy)

    def build(self, inputs_shape: Shape) -> None:
        if not self.norm.built:
            self.norm.build(inputs_shape)

    def before(self, inputs: Tensor) -> Tensor:
        """Return what the sublayer should be given."""
        if not self.pre_norm:
            return inputs
        if keras.backend.is_keras_tensor(inputs):
            return self(inputs)  # so that a Functional model holds the norm's weights once
        return self.norm(inputs)

    def call(
        self, inputs: Tensor, update: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        if update is None:
            return self.norm(inputs)
        if training and self.dropout:
            update = self.drop(update, training=True)
        return inputs + update if self.pre_norm else self.norm(inputs + update)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape
