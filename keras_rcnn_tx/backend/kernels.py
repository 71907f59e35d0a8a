"""Primitives for which a framework's own form is faster than the one in `keras.ops`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from keras_rcnn_tx.backend.compiling import EXPORTING, has_islands
from keras_rcnn_tx.backend.framework import NAME, Tensor, gpu
from keras_rcnn_tx.backend.private import is_inside_xla, xla_barrier

if NAME == "jax":
    import jax
elif NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "torch":
    import torch

#: A convolution first reorders its kernel, which so many rows repay.
MANY_ROWS = 512


def project(rows: Tensor, kernel: Tensor) -> Tensor:
    """Return `rows` [N, in] times the transpose of `kernel` [out, in], without copying it."""
    kernel = ops.cast(kernel, rows.dtype)
    if NAME == "tensorflow":
        return tf.matmul(rows, kernel, transpose_b=True)
    if NAME == "torch" and rows.is_cpu and rows.dtype == torch.float32:
        return _onednn_product(rows, kernel)
    return rows @ kernel.T


def _onednn_product(rows: Tensor, kernel: Tensor) -> Tensor:
    """Torch's usual float32 product runs at half of oneDNN's speed on AMD's processors."""
    if len(rows) >= MANY_ROWS:  # As a 1×1 convolution, it gains in both directions.
        column = rows[None, :, None].permute(0, 3, 1, 2)
        return torch.conv2d(column, kernel[:, :, None, None]).permute(0, 2, 3, 1).flatten(0, 2)
    is_large = len(rows) > 0 and kernel.numel() >= 512 * 512
    if is_large and not torch.is_grad_enabled() and torch.backends.mkldnn.is_available():
        return torch.nn.functional.linear(rows.to_mkldnn(), kernel).to_dense()
    return rows @ kernel.T


def attention_is_fused() -> bool:
    """Return whether Keras's fused attention is faster here than the plain form.

    XLA fuses the plain form itself, and torch's CPU kernel is slow backward.
    """
    return NAME == "torch" and (gpu() is not None or not torch.is_grad_enabled())


def batching_pays(dtype: str) -> bool:
    """Return whether a CPU gains more by a batch of images than the blanks that fill it cost."""
    return NAME != "tensorflow" or dtype != "float32"


def branching_is_cheap(training: bool | None) -> bool:
    """Return whether a branch costs less than a pass over a map.

    XLA fuses the pass, a GPU would wait for the host, and TensorFlow's branches train slowly.
    """
    return gpu() is None and (NAME == "torch" or (has_islands() and not training))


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
    return with_gradient(portable_weighted_rows, _weighted_rows_gradient)(
        table, list(indices), list(weights)
    )


def _weighted_rows_gradient(
    gradient: Tensor, _: Tensor, table: Tensor, indices: Any, weights: Any
) -> Tensor:
    """Add one tap at a time: automatic differentiation would hold them all at once."""
    gradient = ops.reshape(ops.cast(gradient, "float32"), (-1, table.shape[-1]))
    indices, weights = (ops.reshape(ops.stack(x), (len(x), -1, 1)) for x in (indices, weights))

    def add(tap: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        return tap + 1, ops.scatter_update(total, indices[tap], gradient * weights[tap], "add")

    start = ops.convert_to_tensor(0, "int32"), ops.zeros_like(table, "float32")
    return ops.cast(
        ops.while_loop(lambda tap, _: tap < indices.shape[0], add, start)[1], table.dtype
    )


def with_gradient(function: Callable[..., Tensor], gradient: Callable[..., Tensor]) -> Any:
    """Return `function(x, *others)`, whose gradient for x is `gradient(upstream, y, x, *others)`.

    y is its result. The others get none. Torch keeps its own, since `gradient` is only fast when
    compiled.
    """
    if NAME == "jax":
        custom = jax.custom_vjp(function)
        custom.defvjp(
            lambda *args: (y := function(*args), (y, *args)),
            lambda kept, upstream: (gradient(upstream, *kept), *[None] * (len(kept) - 2)),
        )
        return custom
    if NAME == "torch" or EXPORTING.get():
        return function

    def apply(x: Tensor, *others: Any) -> Tensor:
        def forward(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            y = function(x, *others)
            return y, lambda upstream: gradient(upstream, y, x, *others)

        return tf.custom_gradient(forward)(x)

    return apply


def materialized(tensors: list[Tensor]) -> list[Tensor]:
    """Have XLA write `tensors` out, where it would compute them again inside each reader."""
    if NAME == "tensorflow":
        return xla_barrier(tensors) if is_inside_xla() else tensors
    return jax.lax.optimization_barrier(tensors)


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
        places = torch.arange(update.shape[2], device=cache.device) + index
        return cache.index_copy_(2, places, update)
    return ops.slice_update(cache, [0, 0, index, 0], update)


def top_k_of_many(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`ops.top_k` in any order among ties, for which torch need not sort the whole row."""
    best, indices = torch.topk(scores, count) if NAME == "torch" else ops.top_k(scores, count)
    return best, ops.cast(indices, "int32")
