"""The encoder of the recurrent translator.

Shapes: B sentences, S tokens, D channels.
"""

from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.ops.indexing import gather
from keras_rcnn_tx.serialization import Layer, register


@register
class TwoWayLSTM(Layer):
    """Reads [B, S, D] both ways, as far as `is_text` [B, S] reaches.

    Returns what both directions know at each token [B, S, 2·units], and at their ends [B, 2·units].
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.onward = keras.layers.LSTM(units, return_sequences=True, name="onward")
        self.backward = keras.layers.LSTM(units, return_sequences=True, name="backward")

    def build(self, inputs_shape: Shape) -> None:
        self.onward.build(inputs_shape)
        self.backward.build(inputs_shape)

    def call(self, inputs: Tensor, is_text: Tensor) -> tuple[Tensor, Tensor]:
        # Each sentence is turned around in place, so both LSTMs meet its padding last.
        last = ops.sum(ops.cast(is_text, "int32"), axis=1, keepdims=True) - 1
        turned = last - ops.arange(ops.shape(inputs)[1], dtype="int32")
        onward, backward = self.onward(inputs), self.backward(gather(inputs, turned))
        ends = gather(ops.concatenate([onward, backward], axis=-1), last)[:, 0]
        return ops.concatenate([onward, gather(backward, turned)], axis=-1), ends

    def compute_output_shape(self, inputs_shape: Shape) -> tuple[Shape, Shape]:
        return (*inputs_shape[:2], 2 * self.units), (inputs_shape[0], 2 * self.units)
