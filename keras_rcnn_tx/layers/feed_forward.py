"""The Transformer's position-wise feed-forward network."""

from typing import Any

import keras

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.layers.dropout import new_dropout
from keras_rcnn_tx.layers.linear import Linear
from keras_rcnn_tx.serialization import Layer, register


@register
class FeedForward(Layer):
    """Linear to `units`, an activation, and Linear back to the input's width.

    With `gated`, a second Linear multiplies the activation, as in T5 1.1. The activation
    "gelu_tanh" is GELU's approximation.

    >>> FeedForward(32)(keras.Input((5, 8))).shape
    (None, 5, 8)
    """

    def __init__(
        self,
        units: int,
        activation: str = "relu",
        dropout: float = 0.0,
        use_bias: bool = True,
        gated: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.activation = activation
        self.dropout = dropout
        self.use_bias = use_bias
        self.gated = gated
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        shared = {"use_bias": self.use_bias, "dtype": self.dtype_policy}
        self.expand = Linear(self.units, name="expand", **shared)
        self.expand.build(input_shape)
        if self.gated:
            self.gate = Linear(self.units, name="gate", **shared)
            self.gate.build(input_shape)
        self.drop = new_dropout(self.dropout, dtype=self.dtype_policy)
        self.contract = Linear(input_shape[-1], name="contract", **shared)
        self.contract.build((None, self.units))

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if self.activation == "gelu_tanh":
            hidden = keras.activations.gelu(self.expand(inputs), approximate=True)
        else:
            hidden = keras.activations.get(self.activation)(self.expand(inputs))
        if self.gated:
            hidden = hidden * self.gate(inputs)
        if training and self.dropout:
            hidden = self.drop(hidden, training=True)
        return self.contract(hidden)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
