"""Primitives for which a framework's own form is faster than the one in `keras.ops`."""

import functools
from collections.abc import Sequence

from keras import ops

from keras_rcnn_tx.backend.framework import NAME, Tensor, gpu

if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "torch":
    import torch


def project(rows: Tensor, kernel: Tensor) -> Tensor:
    """Return `rows` [N, in] times the transpose of `kernel` [out, in], without copying it."""
    kernel = ops.cast(kernel, rows.dtype)
    if NAME == "tensorflow":
        return tf.matmul(rows, kernel, transpose_b=True)
    return rows @ kernel.T


def attention_is_fused() -> bool:
    """Return whether Keras's fused attention is faster here than the plain form.

    XLA fuses the plain form itself, and torch's CPU kernel is slow backward.
    """
    return NAME == "torch" and (gpu() is not None or not torch.is_grad_enabled())


def weighted_rows(table: Tensor, indices: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    """Return the sum over taps t of `weights[t][..., None] * table[indices[t]]`."""
    if NAME == "torch":
        rows = torch.nn.functional.embedding_bag(
            torch.stack(list(indices), -1).flatten(0, -2),
            table,
            per_sample_weights=torch.stack(list(weights), -1).flatten(0, -2).to(table.dtype),
            mode="sum",
        )
        return rows.unflatten(0, indices[0].shape)
    return portable_weighted_rows(table, indices, weights)


def portable_weighted_rows(
    table: Tensor, indices: Sequence[Tensor], weights: Sequence[Tensor]
) -> Tensor:
    """`weighted_rows` in `keras.ops`. XLA fuses separate gathers, but not one stacked gather."""
    terms = (
        take_rows(table, index) * ops.cast(weight, table.dtype)[..., None]
        for index, weight in zip(indices, weights, strict=True)
    )
    return functools.reduce(ops.add, terms)


def take_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]` for indices known to be in range, which spares a check of each."""
    if NAME == "jax":
        return table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
    if NAME == "tensorflow":
        return tf.gather(table, indices)
    return table.index_select(0, indices.flatten()).reshape(*indices.shape, *table.shape[1:])


def write_step(cache: Tensor, index: Tensor, update: Tensor) -> Tensor:
    """Return `cache` [B, H, L, d] with `update` [B, H, T, d] at `index`. It may change in place."""
    if NAME == "torch" and not torch.is_grad_enabled():
        # `ops.slice_update` would copy the whole cache at every step.
        cache.narrow(2, int(index), update.shape[2]).copy_(update)
        return cache
    return ops.slice_update(cache, [0, 0, index, 0], update)


def top_k_of_many(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`ops.top_k` in any order among ties, for which torch need not sort the whole row."""
    best, indices = torch.topk(scores, count) if NAME == "torch" else ops.top_k(scores, count)
    return best, ops.cast(indices, "int32")
