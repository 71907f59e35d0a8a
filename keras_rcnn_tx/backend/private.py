"""Every use of another library's private API. Each is imported only when it is needed."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras


def all_layers(layer: keras.layers.Layer) -> list[Any]:
    """Return `layer` and all that lie inside it. Keras offers that for models alone."""
    return layer._flatten_layers()


def child_layers(layer: keras.layers.Layer) -> list[Any]:
    return layer._flatten_layers(include_self=False, recursive=False)


def batch_reader(batches: Any, shuffle: bool) -> Any:
    """Return Keras's own adapter for any kind of data set, with its shuffling, workers and epochs."""
    from keras.src.trainers.data_adapters import get_data_adapter

    return get_data_adapter(batches, shuffle=shuffle)


def mapped_reader(
    reader: Any, prepare: Callable[[Any], Any], as_dataset: Callable[..., Any]
) -> Any:
    """Return an adapter that gives `prepare` of each batch. TensorFlow gets `as_dataset` of those."""
    from keras.src.trainers.data_adapters.generator_data_adapter import GeneratorDataAdapter

    class Mapped(GeneratorDataAdapter):
        num_batches = property(lambda _: reader.num_batches)

        def __init__(self) -> None:
            self.generator = lambda: map(prepare, reader.get_numpy_iterator())
            self.on_epoch_begin, self.on_epoch_end = reader.on_epoch_begin, reader.on_epoch_end

        def get_tf_dataset(self) -> Any:
            return as_dataset(self.generator)

    return Mapped()


def weight_path(optimizer: keras.optimizers.Optimizer, variable: Any) -> str:
    """Return the path of a variable in `update_step`, where TensorFlow passes one that has none."""
    return optimizer._trainable_variables[optimizer._get_variable_index(variable)].path


class JointOptimizer(keras.optimizers.Optimizer):
    """An optimizer that sees all gradients at once, after clipping and accumulation."""

    def directions(self, gradients: dict[int, Any]) -> dict[int, Any]:
        """Return what `update_step` gets in place of each gradient, by its weight's number."""
        raise NotImplementedError

    def _backend_update_step(self, gradients: Any, variables: Any, rate: Any) -> None:
        numbers = list(map(self._get_variable_index, variables))
        directions = self.directions(dict(zip(numbers, gradients, strict=True)))
        super()._backend_update_step([directions[number] for number in numbers], variables, rate)


def is_inside_xla() -> bool:
    """Return whether TensorFlow is tracing a function that XLA will compile."""
    import tensorflow as tf

    return tf.__internal__.get_enclosing_xla_context() is not None


def xla_barrier(tensors: Sequence[Any]) -> list[Any]:
    from tensorflow.compiler.tf2xla.python import xla

    return list(xla.optimization_barrier(*tensors))


@contextlib.contextmanager
def only_onnx_passes(names: Sequence[str]) -> Iterator[None]:
    """Have tf2onnx run only these of its optimisations."""
    from unittest import mock

    from tf2onnx import optimizer

    passes = {name: optimizer._optimizers[name] for name in names}
    with mock.patch.dict(optimizer._optimizers, passes, clear=True):
        yield
