"""Everything that is particular to one framework: compilation, devices and a few kernels."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
from keras import ops

Tensor: TypeAlias = Any
Shape: TypeAlias = Any
NAME: str = keras.backend.backend()
#: Whether each new shape costs a compilation, which makes padding to few shapes worth while.
COMPILES = NAME != "torch"

if NAME == "jax":
    import jax
elif NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "torch":
    import torch


class Gpu(NamedTuple):
    name: str
    has_bfloat16: bool


@functools.cache
def gpu() -> Gpu | None:
    """Return the GPU that the backend computes on, if there is one."""
    if NAME == "jax" and jax.default_backend() == "gpu":
        device = jax.devices()[0]
        capability = str(getattr(device, "compute_capability", ""))
        return Gpu(device.device_kind, not capability.startswith(("5.", "6.", "7.")))
    if NAME == "tensorflow" and (devices := tf.config.get_visible_devices("GPU")):
        details = tf.config.experimental.get_device_details(devices[0])
        return Gpu(details.get("device_name", "GPU"), details.get("compute_capability", ()) >= (8,))
    if NAME == "torch" and torch.cuda.is_available():
        return Gpu(torch.cuda.get_device_name(), torch.cuda.get_device_capability() >= (8,))
    return None


def fuse(function: Callable[..., Any], static: Sequence[str] = ()) -> Callable[..., Any]:
    """Compile `function` with XLA where the backend has it. `static` names its plain arguments.

    On the CPU, TensorFlow convolves fastest without XLA and gathers fastest with it, so a step
    there is an ordinary graph with these compiled islands in it.
    """
    if NAME == "jax":
        return jax.jit(function, static_argnames=tuple(static))
    if NAME == "tensorflow":
        return tf.function(function, jit_compile=True, autograph=False)
    return function


@contextlib.contextmanager
def fused_updates(optimizer: keras.optimizers.Optimizer) -> Iterator[None]:
    """Make the optimizer's update an XLA island: one pass over each weight in place of a dozen."""
    if NAME != "tensorflow" or tf.executing_eagerly() or tf.distribute.has_strategy():
        yield
        return
    plain = optimizer.apply

    def apply(gradients: Sequence[Tensor], variables: Sequence[keras.Variable]) -> None:
        if not optimizer.built:
            optimizer.build(variables)
        dense = [g if g is None else tf.convert_to_tensor(g) for g in gradients]
        fuse(lambda values: plain(values, variables))(dense)

    optimizer.apply = apply
    try:
        yield
    finally:
        del optimizer.apply


def inference_function(
    model: keras.Model, function: Callable[..., Any], xla: bool
) -> Callable[..., Any]:
    """Compile `function` of arrays, which reads the current weights of `model`, to give arrays.

    `xla` matters on TensorFlow alone: JAX always uses it and torch never does.
    """
    if NAME == "jax":
        variables = model.variables

        @jax.jit
        def stateless(values: list[Tensor], *arrays: Tensor) -> Any:
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return function(*arrays)

        def compiled(*arrays: Tensor) -> Any:
            return stateless([variable.value for variable in variables], *arrays)
    elif NAME == "tensorflow":
        compiled = tf.function(function, jit_compile=xla, autograph=False)
    else:
        compiled = torch.no_grad()(function)

    def run(*arrays: np.ndarray) -> Any:
        outputs = compiled(*keras.tree.map_structure(ops.convert_to_tensor, arrays))
        return keras.tree.map_structure(to_numpy, outputs)

    return run


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Return a tensor of any framework, or a nested list, as an array."""
    return np.asarray(tensor.detach().cpu() if hasattr(tensor, "detach") else tensor)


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


def any_shape_dataset(batches: Iterable[Any]) -> Any:
    """Return `batches` in a form whose shapes may change from one batch to the next.

    Only TensorFlow needs it: Keras fixes the signature there from the first two batches.
    """
    if NAME != "tensorflow" or isinstance(batches, tf.data.Dataset):
        return batches

    def arrays(batch: Any) -> Any:
        return keras.tree.map_structure(to_numpy, keras.tree.lists_to_tuples(batch))

    def spec(array: np.ndarray) -> Any:
        if getattr(batches, "uniform", False):
            return tf.TensorSpec(array.shape, array.dtype)
        last = array.shape[-1] if array.ndim > 2 else None  # colours, or a box's coordinates
        return tf.TensorSpec([*[None] * (array.ndim - 1), last], array.dtype)

    first = next(iter(batches))
    source = itertools.chain([first], batches) if isinstance(batches, Iterator) else batches

    def epoch() -> Iterator[Any]:
        getattr(batches, "on_epoch_begin", lambda: None)()
        yield from map(arrays, source)
        getattr(batches, "on_epoch_end", lambda: None)()

    signature = keras.tree.map_structure(spec, arrays(first))
    dataset = tf.data.Dataset.from_generator(epoch, output_signature=signature)
    with contextlib.suppress(TypeError):  # A generator has no length.
        length = len(batches)  # type: ignore[arg-type]
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(length))
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread can hold up the exit by a minute.
    return dataset.prefetch(2).with_options(options)
