"""One table that turns ids into vectors, and vectors back into scores for ids."""

from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.linear import Linear
from keras_rcnn_tx.serialization import Layer, register


@register
class TokenEmbedding(Layer):
    """Gives ids [...] their rows [..., width] of a table, times `scale`, by default √width.

    With `reverse=True` it gives vectors, times `logit_scale`, their logits [..., vocab_size]. The
    table is the weight of that `Linear` layer, so the two directions cannot come untied. With
    `mask_zero`, the id 0 is padding, and a Keras mask tells the layers that follow.

    >>> embedding = TokenEmbedding(vocab_size=50, width=8)
    >>> tuple(embedding(embedding(ops.array([[3, 4]])), reverse=True).shape)
    (1, 2, 50)
    """

    def __init__(
        self,
        vocab_size: int,
        width: int,
        scale: float | None = None,
        logit_scale: float = 1.0,
        use_bias: bool = False,
        mask_zero: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.vocab_size = vocab_size
        self.width = width
        self.scale = width**0.5 if scale is None else scale
        self.logit_scale = logit_scale
        self.use_bias = use_bias
        self.mask_zero = mask_zero
        self.supports_masking = mask_zero
        self.table = Linear(
            vocab_size, use_bias, width**-0.5, name="table", dtype=self.dtype_policy
        )
        self.table.build((None, width))
        self.built = True

    def call(self, inputs: Tensor, reverse: bool = False) -> Tensor:
        if reverse:
            return self.table(inputs * self.logit_scale)
        rows = ops.take(self.table.kernel, ops.cast(inputs, "int32"), axis=0)
        return ops.cast(rows, self.compute_dtype) * self.scale

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        if not self.mask_zero:
            return None
        is_ids = "int" in keras.backend.standardize_dtype(inputs.dtype) or len(inputs.shape) < 3
        return ops.not_equal(inputs, 0) if is_ids else previous_mask

    def compute_output_spec(self, inputs: Tensor, reverse: bool = False) -> Tensor:
        shape = (*inputs.shape[:-1], self.vocab_size) if reverse else (*inputs.shape, self.width)
        return keras.KerasTensor(shape, self.compute_dtype)
