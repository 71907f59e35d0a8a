"""The Transformer's encoder and decoder blocks.

A block copies the settings of the parts it is given, so one set of parts can describe a stack.
`positions`, where given, are added to queries and keys but not to values, as in DETR.

Shapes: B sequences, T tokens, S tokens of the encoder's memory, D channels.
"""

from typing import Any

from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.layers.add_norm import AddNorm
from keras_rcnn_tx.layers.attention import Cache, MultiHeadAttention
from keras_rcnn_tx.layers.feed_forward import FeedForward
from keras_rcnn_tx.serialization import Layer, clone, register


def _placed(tokens: Tensor, positions: Tensor | None) -> Tensor:
    return tokens if positions is None else tokens + positions


class _Block(Layer):
    def __init__(
        self,
        attention: MultiHeadAttention,
        feed_forward: FeedForward,
        add_norm: AddNorm | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.attention = clone(attention, "attention")
        self.add_norm = clone(add_norm or AddNorm(), "attention_norm")
        self.feed_forward = clone(feed_forward, "feed_forward")
        self.feed_forward_norm = clone(self.add_norm, "feed_forward_norm")
        self.supports_masking = True

    def build(self, inputs_shape: Shape) -> None:
        self.attention.build(inputs_shape, inputs_shape)
        for layer in (self.add_norm, self.feed_forward, self.feed_forward_norm):
            layer.build(inputs_shape)

    def _attend_to_self(self, inputs: Tensor, positions: Tensor | None, **options: Any) -> Any:
        values = self.add_norm.before(inputs)
        placed = _placed(values, positions)
        if options.get("token_positions") is None:
            start = 0 if options.get("cache_index") is None else options["cache_index"]
            options["token_positions"] = ops.arange(ops.shape(inputs)[-2], dtype="int32") + start
        return self.attention(placed, values, placed, **options)

    def _feed_forward(self, inputs: Tensor) -> Tensor:
        update = self.feed_forward(self.feed_forward_norm.before(inputs))
        return self.feed_forward_norm(inputs, update)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape


@register
class EncoderBlock(_Block):
    """Self-attention, then the feed-forward network, each inside an Add & Norm.

    Padding comes as a Keras mask, or as `mask` [B, T]; `attention_mask` is [B, T, T].

    >>> import keras
    >>> block = EncoderBlock(MultiHeadAttention(2, 4), FeedForward(32), AddNorm(dropout=0.1))
    >>> block(keras.Input((5, 8))).shape
    (None, 5, 8)
    """

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        positions: Tensor | None = None,
        bias: Tensor | None = None,
        inputs_mask: Tensor | None = None,  # Keras's name for the mask among several tensors
        attention_mask: Tensor | None = None,
    ) -> Tensor:
        mask = inputs_mask if mask is None else mask
        update = self._attend_to_self(
            inputs, positions, value_mask=mask, attention_mask=attention_mask, bias=bias
        )
        return self._feed_forward(self.add_norm(inputs, update))


@register
class DecoderBlock(_Block):
    """Self-attention, attention to the encoder's `memory`, then the feed-forward network.

    Self-attention hides later tokens, unless `causal` is off. Given a `cache` from `start_cache`,
    it reads no `memory`, writes the new tokens at `cache_index`, and also returns the cache.

    >>> import keras
    >>> block = DecoderBlock(MultiHeadAttention(2, 4), FeedForward(32))
    >>> block(keras.Input((5, 8)), keras.Input((7, 8))).shape
    (None, 5, 8)
    """

    def __init__(self, *args: Any, causal: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.causal = causal
        self.cross_attention = clone(self.attention, "cross_attention")
        self.cross_norm = clone(self.add_norm, "cross_norm")

    def build(self, inputs_shape: Shape, memory_shape: Shape) -> None:  # type: ignore[override]
        super().build(inputs_shape)
        self.cross_attention.build(inputs_shape, memory_shape)
        self.cross_norm.build(inputs_shape)

    def start_cache(self, memory: Tensor, length: int) -> tuple[Cache, Cache]:
        """Return room for `length` tokens, and the memory's keys and values, which never change."""
        room = self.attention.empty_cache(ops.shape(memory)[0], length)
        return room, self.cross_attention.keys_and_values(memory)

    def call(
        self,
        inputs: Tensor,
        memory: Tensor,
        inputs_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        positions: Tensor | None = None,
        memory_positions: Tensor | None = None,
        bias: Tensor | None = None,
        cache: tuple[Cache, Cache] | None = None,
        cache_index: Tensor | None = None,
        token_positions: Tensor | None = None,
        cross_attention_mask: Tensor | None = None,
    ) -> Any:
        own, remembered = cache or (None, None)
        update = self._attend_to_self(
            inputs,
            positions,
            value_mask=inputs_mask,
            attention_mask=attention_mask,
            use_causal_mask=self.causal,
            bias=bias,
            cache=own,
            cache_index=cache_index,
            token_positions=token_positions,
        )
        if cache:
            update, own = update
        x = self.add_norm(inputs, update)

        queries = _placed(self.cross_norm.before(x), positions)
        keys = _placed(memory, memory_positions)
        update = self.cross_attention(
            queries,
            memory,
            keys,
            value_mask=memory_mask,
            attention_mask=cross_attention_mask,
            cache=remembered,
        )
        x = self._feed_forward(self.cross_norm(x, update[0] if cache else update))
        return (x, (own, remembered)) if cache else x
