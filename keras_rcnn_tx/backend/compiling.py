"""Compiling functions, where the framework can."""

import contextlib
import contextvars
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_rcnn_tx.backend.framework import NAME, Tensor
from keras_rcnn_tx.backend.private import is_inside_xla
from keras_rcnn_tx.backend.replicas import local_value, replicas, summed
from keras_rcnn_tx.runtime.arrays import to_numpy
from keras_rcnn_tx.runtime.machine import keras_home

if NAME == "jax":
    import jax
elif NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "torch":
    import torch

    from keras_rcnn_tx.backend.replaying import replayed


#: On while a graph is traced for export, whose runtime may have no XLA.
EXPORTING = contextvars.ContextVar("exporting", default=False)
#: On while an export's graph is traced for one image at a time, and while that has no padding.
ONE_IMAGE = contextvars.ContextVar("one_image", default=False)
UNPADDED = contextvars.ContextVar("unpadded", default=False)
#: On in the steps of a model that was compiled with `jit_compile=False`.
XLA_REFUSED = contextvars.ContextVar("xla_refused", default=False)


def has_islands() -> bool:
    """Return whether TensorFlow is running or tracing ordinary ops, among which XLA can be called.

    In a graph that XLA compiles whole, a compiled function with a gradient would make its inputs
    constants, and so every batch would compile the graph again.
    """
    is_whole = NAME != "tensorflow" or is_inside_xla()
    return not (is_whole or EXPORTING.get() or XLA_REFUSED.get())


def fuse(function: Callable[..., Any], static: Sequence[str] = ()) -> Callable[..., Any]:
    """Compile `function` with XLA where the backend has it. `static` names its plain arguments.

    On the CPU, TensorFlow convolves fastest without XLA and gathers fastest with it, so a step
    there is an ordinary graph with these compiled islands in it.
    """
    if NAME == "jax":
        return jax.jit(function, static_argnames=tuple(static))
    if NAME == "tensorflow":
        island = tf.function(function, jit_compile=True, autograph=False)
        return lambda *args, **kwargs: (island if has_islands() else function)(*args, **kwargs)
    return function


def while_loop(
    condition: Callable[..., Tensor], body: Callable[..., Any], state: Any, replay: bool
) -> Any:
    """`ops.while_loop` without gradients. `replay` vouches that `body` makes the same calls each round."""
    return ops.while_loop(condition, replayed(body) if replay and NAME == "torch" else body, state)


def usable_jit_compile(jit_compile: Any) -> Any:
    """On torch it has no effect: torch.compile would compile again for every shape and loop count."""
    return False if NAME == "torch" else jit_compile


@contextlib.contextmanager
def fused_updates(optimizer: keras.optimizers.Optimizer) -> Iterator[None]:
    """On TensorFlow, clip over all replicas, or else make the update an island where XLA is allowed.

    That is one pass over each weight in place of a dozen.
    """
    # Replicas are threads, and the first of them has done it for all.
    is_traced = NAME == "tensorflow" and not tf.executing_eagerly()
    if not (is_traced and (has_islands() or tf.distribute.has_strategy())) or "apply" in vars(
        optimizer
    ):
        yield
        return
    plain = optimizer.apply

    def apply(gradients: Sequence[Tensor], variables: Sequence[keras.Variable]) -> None:
        if not optimizer.built:
            optimizer.build(variables)
        dense = [g if g is None else tf.convert_to_tensor(g) for g in gradients]
        if not tf.distribute.has_strategy():
            fuse(lambda values: plain(values, variables))(dense)
            return
        # Keras would clip each replica's gradients by themselves, and only then add them up.
        whole = summed([g for g in dense if g is not None])
        if limit := getattr(optimizer, "inner_optimizer", optimizer).global_clipnorm:
            whole, _ = tf.clip_by_global_norm(whole, optimizer.scale_loss(limit))
        shares = (gradient / replicas() for gradient in whole)
        plain([g if g is None else next(shares) for g in dense], variables)

    optimizer.apply = apply
    try:
        yield
    finally:
        del optimizer.apply


def inference_function(
    model: keras.Model, function: Callable[..., Any], xla: bool
) -> Callable[..., Any]:
    """Compile `function` of arrays, which reads the current weights of `model`, to give arrays.

    `xla` matters on TensorFlow alone: JAX always uses it and torch never does. So does the model's
    `run_eagerly`, which spares a few calls the seconds of compiling.
    """
    if NAME == "jax":
        variables = model.variables

        @jax.jit
        def stateless(values: list[Tensor], *arrays: Tensor) -> Any:
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return function(*arrays)

        def compiled(*arrays: Tensor) -> Any:
            return stateless(list(map(local_value, variables)), *arrays)
    elif NAME == "tensorflow":
        graph = tf.function(lambda *arrays: function(*arrays), jit_compile=xla, autograph=False)

        def compiled(*arrays: Tensor) -> Any:
            if not getattr(model, "run_eagerly", False):
                return graph(*arrays)
            with XLA_REFUSED.set(True):
                return function(*arrays)
    else:
        compiled = torch.no_grad()(function)

    def run(*arrays: np.ndarray) -> Any:
        outputs = compiled(*keras.tree.map_structure(ops.convert_to_tensor, arrays))
        return keras.tree.map_structure(to_numpy, outputs)

    return run


def keep_compiled_programs() -> None:
    """Have JAX keep what it compiles in Keras's folder, unless it has been told of another.

    It acts on the whole process, and spares the next one its compilations.
    """
    folder = keras_home() / "compiled"
    if (
        NAME == "jax"
        and jax.config.jax_compilation_cache_dir is None
        and os.access(folder.parent, os.W_OK)
    ):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        jax.config.update("jax_compilation_cache_max_size", 1 << 30)


class CompiledFunctions:
    """A model's inference functions, held where Keras neither tracks, saves nor copies them."""

    def __init__(self) -> None:
        self._by_key: dict[Any, Callable[..., Any]] = {}

    def get(self, model: keras.Model, key: Any, function: Callable[..., Any], xla: bool) -> Any:
        if key not in self._by_key:
            self._by_key[key] = inference_function(model, function, xla)
        return self._by_key[key]
