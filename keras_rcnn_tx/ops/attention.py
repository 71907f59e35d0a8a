"""Scaled dot-product attention.

Shapes: any leading axes, such as B sequences and H heads; T queries and S keys of width d.
A mask broadcasts to [..., T, S] and is True where a query may look.
"""

from keras import ops

from keras_rcnn_tx import backend
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.graph import fused_op, op

# Finite, so that a row of nothing else has a softmax, and a gradient.
HIDDEN = -1e30


@op
def attention_weights(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    """Return softmax(Q Kᵀ / √d + bias) [..., T, S] in float32. `scale` replaces 1 / √d."""
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = ops.cast(ops.matmul(query * scale, ops.swapaxes(key, -1, -2)), "float32")
    if bias is not None:
        scores = scores + ops.cast(bias, "float32")
    if mask is None:
        return ops.softmax(scores)
    mask = ops.cast(mask, "bool")
    return ops.softmax(ops.where(mask, scores, HIDDEN)) * sees_a_key(mask, "float32")


@fused_op
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    """Return softmax(Q Kᵀ / √d + bias) V [..., T, d]. A query that sees no key gives zeros.

    >>> float(scaled_dot_product_attention([[0.0]], [[1.0], [2.0]], [[10.0], [20.0]])[0, 0])
    15.0
    """
    if (
        not backend.attention_is_fused()
        or len(query.shape) != 4
        or value.shape[-1] != key.shape[-1]
    ):
        weights = attention_weights(query, key, mask, bias, scale)
        return ops.matmul(ops.cast(weights, value.dtype), value)
    seen = 1.0
    if mask is not None:
        mask = ops.cast(mask, "bool")
        seen = sees_a_key(mask, value.dtype)
        if bias is not None:  # The kernel takes one or the other.
            mask, bias = None, ops.where(mask, bias, HIDDEN)
    query, key, value = (ops.swapaxes(heads, 1, 2) for heads in (query, key, value))
    outputs = ops.dot_product_attention(query, key, value, bias, mask, scale, flash_attention=False)
    return ops.swapaxes(outputs, 1, 2) * seen


def sees_a_key(mask: Tensor, dtype: str) -> Tensor:
    """Return 1 [..., T, 1] for each query that may look somewhere, and 0 for the others."""
    return ops.cast(ops.any(mask, axis=-1, keepdims=True), dtype)


def causal_mask(queries: Tensor, keys: Tensor, offset: Tensor = 0) -> Tensor:
    """Return the mask [T, S] that hides later keys from queries at positions `offset` onward."""
    positions = ops.arange(queries, dtype="int32")[:, None] + offset
    return ops.arange(keys, dtype="int32")[None] <= positions
