"""Multi-head attention (Vaswani et al., 2017).

Shapes: B sequences, T queries, S keys, H heads of width d, a cache of L places.
"""

import contextlib
import contextvars
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor, write_step
from keras_rcnn_tx.layers.dropout import new_dropout
from keras_rcnn_tx.layers.linear import Linear
from keras_rcnn_tx.ops.attention import (
    attention_weights,
    causal_mask,
    scaled_dot_product_attention,
    sees_a_key,
)
from keras_rcnn_tx.serialization import Layer, register

type Cache = tuple[Tensor, Tensor]  # keys and values, each [B, H, L, d]
#: The layers that this thread is recording, each with its list.
_RECORDING = contextvars.ContextVar[tuple[Any, ...]]("recording", default=())


@register
class MultiHeadAttention(Layer):
    """Projects queries, keys and values to `num_heads` heads of `head_dim`, attends, and joins.

    The output is as wide as the query, or `output_dim`. `scale` replaces 1 / √head_dim.

    >>> x = ops.ones((1, 2, 4))
    >>> outputs, weights = MultiHeadAttention(8, 3)(x, x, return_attention_scores=True)
    >>> tuple(outputs.shape), tuple(weights.shape)
    ((1, 2, 4), (1, 8, 2, 2))
    """

    def __init__(
        self,
        num_heads: int,
        head_dim: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_dim: int | None = None,
        scale: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if num_heads < 1 or head_dim < 1:
            raise ValueError(f"num_heads and head_dim must be 1 or more: {num_heads}, {head_dim}.")
        self.num_heads = num_heads
        self.head_dim = head_dim
        self.dropout = dropout
        self.use_bias = use_bias
        self.output_dim = output_dim
        self.scale = scale
        self.supports_masking = True

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape = None) -> None:
        def linear(name: str, shape: Shape, units: int) -> Linear:
            layer = Linear(units, self.use_bias, name=name, dtype=self.dtype_policy)
            layer.build(shape)
            return layer

        width = self.num_heads * self.head_dim
        self.to_query = linear("query", query_shape, width)
        self.to_key = linear("key", key_shape or value_shape, width)
        self.to_value = linear("value", value_shape, width)
        self.to_output = linear("output", (None, width), self.output_dim or query_shape[-1])
        self.drop = new_dropout(self.dropout, dtype=self.dtype_policy)

    def call(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        use_causal_mask: bool = False,
        bias: Tensor | None = None,
        cache: Cache | None = None,
        cache_index: Tensor | None = None,
        token_positions: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Any:
        """Return outputs [B, T, width], then the weights [B, H, T, S] and the cache if in use.

        `key` defaults to `value`. Masks are True where a query may look: `value_mask` and
        `key_mask` [B, S] come from Keras by themselves, and `attention_mask` is [T, S], [B, T, S]
        or [B, H, T, S]. A query that sees no key gives zeros. `bias` is added to the scores.

        With a `cache` from `empty_cache`, the new keys and values are written at `cache_index`,
        and queries see the cache up to the last of them. A `cache` from `keys_and_values`, with
        no index, stands in for `key` and `value`. In self-attention, `token_positions` [T] go to
        `place`.
        """
        queries = self._split(self.to_query(query))
        if cache is not None and cache_index is None:
            keys, values = cache
        else:
            keys, values = self.keys_and_values(value, key)
            if token_positions is not None:
                queries, keys = (self.place(heads, token_positions) for heads in (queries, keys))
        padding = (value_mask, key_mask)
        if cache is not None and cache_index is not None:
            keys, values, is_written = _written(cache, cache_index, keys, values)
            padding = (is_written, None)
        mask = _mask(queries, keys, padding, attention_mask, use_causal_mask, cache_index)

        heads, weights = self._attend(
            queries, keys, values, mask, bias, return_attention_scores, training
        )
        results = [self._join(heads, mask)]
        if return_attention_scores:
            results.append(weights)
        if cache is not None:
            results.append((keys, values))
        return tuple(results) if len(results) > 1 else results[0]

    def _attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor,
        bias: Tensor,
        show: bool,
        training: bool | None,
    ) -> tuple[Tensor, Tensor]:
        """Return softmax(Q Kᵀ / √d) V [B, H, T, d], and the weights if anyone needs to see them."""
        recordings = [calls for layer, calls in _RECORDING.get() if layer is self]
        if not (show or recordings or (training and self.dropout)):
            return scaled_dot_product_attention(queries, keys, values, mask, bias, self.scale), None
        weights = attention_weights(queries, keys, mask, bias, self.scale)
        for calls in recordings:
            calls.append(weights)
        return ops.matmul(self.drop(weights, training=training), values), weights

    def _join(self, heads: Tensor, mask: Tensor | None) -> Tensor:
        """Return Concat(heads) Wᴼ [B, T, width]."""
        heads = ops.swapaxes(heads, -3, -2)
        outputs = self.to_output(
            ops.reshape(heads, (*ops.shape(heads)[:-2], self.num_heads * self.head_dim))
        )
        if mask is None or not self.use_bias:
            return outputs
        any_head = ops.any(mask, axis=-3) if len(mask.shape) > 2 else mask
        return outputs * sees_a_key(any_head, outputs.dtype)

    def place(self, heads: Tensor, positions: Tensor) -> Tensor:
        """Return queries or keys [B, H, T, d] as they are. Override it to encode their positions."""
        return heads

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Tensor]]:
        """Collect the weights of each eager call, wherever in a model this layer stands."""
        calls: list[Tensor] = []
        with _RECORDING.set((*_RECORDING.get(), (self, calls))):
            yield calls

    def keys_and_values(self, value: Tensor, key: Tensor | None = None) -> Cache:
        """Return the projected keys and values, each [B, H, S, d]."""
        keys = self.to_key(value if key is None else key)
        return self._split(keys), self._split(self.to_value(value))

    def empty_cache(self, batch: Tensor, length: int) -> Cache:
        shape = (batch, self.num_heads, length, self.head_dim)
        return ops.zeros(shape, self.compute_dtype), ops.zeros(shape, self.compute_dtype)

    def _split(self, projected: Tensor) -> Tensor:
        shape = (*ops.shape(projected)[:-1], self.num_heads, self.head_dim)
        return ops.swapaxes(ops.reshape(projected, shape), -3, -2)

    def compute_mask(self, query: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return previous_mask

    def compute_output_spec(self, query: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
        *batch, queries, width = query.shape
        outputs = keras.KerasTensor((*batch, queries, self.output_dim or width), self.compute_dtype)
        cache, extras = kwargs.get("cache"), []
        if kwargs.get("return_attention_scores"):
            keys = (cache[0] if cache else value).shape[-2]
            extras.append(keras.KerasTensor((*batch, self.num_heads, queries, keys)))
        if cache:
            extras.append(tuple(keras.KerasTensor(part.shape, part.dtype) for part in cache))
        return (outputs, *extras) if extras else outputs


def _written(cache: Cache, index: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
    """Return the cache with `keys` and `values` at `index`, and which places [1, L] are in use."""
    in_use = ops.arange(ops.shape(cache[0])[-2], dtype="int32")[None] < index + ops.shape(keys)[-2]
    return write_step(cache[0], index, keys), write_step(cache[1], index, values), in_use


def _mask(
    queries: Tensor,
    keys: Tensor,
    padding: Sequence[Tensor],
    given: Tensor,
    causal: bool,
    offset: Tensor,
) -> Tensor | None:
    """Return where each query may look, in a shape that broadcasts to [B, H, T, S]."""
    masks = [mask[..., None, None, :] for mask in padding if mask is not None]
    if given is not None:
        has_no_heads = len(given.shape) == len(queries.shape) - 1
        masks.append(given[..., None, :, :] if has_no_heads else given)
    if causal:
        masks.append(
            causal_mask(
                ops.shape(queries)[-2], ops.shape(keys)[-2], 0 if offset is None else offset
            )
        )
    return functools.reduce(ops.logical_and, masks) if masks else None
