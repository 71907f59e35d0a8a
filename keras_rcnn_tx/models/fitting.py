"""The arguments of `fit` and `evaluate`, checked and made ready for Keras and for the devices."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras

from keras_rcnn_tx import backend
from keras_rcnn_tx.data.batches import Batches, Steps
from keras_rcnn_tx.data.feed import ArrayBatches, Feed
from keras_rcnn_tx.errors import InputError

ARRAYS = ("x", "y", "sample_weight")
#: Of several processes, only the first runs these.
WRITING_CALLBACKS = (
    keras.callbacks.CSVLogger,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.TensorBoard,
)


def devices_of(model: keras.Model) -> Any:
    """Return the scope of the TensorFlow strategy that `model` was made under, if it has been left."""
    strategy = getattr(model, "distribute_strategy", None)
    if strategy and strategy.num_replicas_in_sync > backend.replicas():
        return strategy.scope()
    return contextlib.nullcontext()


def for_fit(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    if given.get("class_weight") is not None:
        raise ValueError("class_weight is not supported. Weigh examples with sample_weight.")
    if (held_out := given.get("validation_data")) is not None:
        parts = held_out if isinstance(held_out, tuple | list) else [held_out]
        size = given.get("validation_batch_size") or given.get("batch_size")
        ready = fed(model, dict(zip(ARRAYS, parts, strict=False), batch_size=size))
        given["validation_data"] = held_out if "y" in ready else ready["x"]
    if isinstance(callbacks := given.get("callbacks"), list | tuple):
        if backend.process()[0]:
            callbacks = [c for c in callbacks if not isinstance(c, WRITING_CALLBACKS)]
        # A score must be in the logs before a checkpoint or an early stop looks for it.
        given["callbacks"] = sorted(callbacks, key=lambda c: not hasattr(c, "scores"))
    given = fed(model, given, given.get("shuffle", True))
    is_tf_stream = "y" not in given and backend.NAME == "tensorflow"
    if is_tf_stream or getattr(given["x"], "is_shuffled", False):
        given["shuffle"] = False
    return given


def fed(model: Any, given: dict[str, Any], shuffle: bool = False) -> dict[str, Any]:
    """Check arrays whole, and a stream by its first batch. Return the arguments for Keras."""
    given = {name: value for name, value in given.items() if value is not None}
    x = given.get("x")
    if "y" in given:
        model.check_batch(*keras.tree.map_structure(backend.to_numpy, (x, given["y"])))
        if backend.replicas() == 1:
            return given
        if given.get("validation_split"):
            raise InputError("On several devices, pass validation_data, not validation_split.")
        arrays = tuple(given.pop(name) for name in ARRAYS if name in given)
        x = ArrayBatches(arrays, given.pop("batch_size", 32), shuffle)
    elif x is None or is_arrays(x) or hasattr(x, "samples") or hasattr(x, "sources"):
        raise InputError(
            "Training needs batches of inputs with their targets. Pass model.batches(data, "
            "training=True), or arrays as x and y."
        )
    elif not isinstance(x, Iterator):  # A look at a generator would use up its first batch.
        first = keras.tree.map_structure(backend.to_numpy, next(iter(x)))
        model.check_batch(*keras.utils.unpack_x_y_sample_weight(first)[:2])
    if isinstance(x, Batches | Steps):
        x = Feed(x, model.blank_targets)
    return {**given, "x": backend.any_shape_dataset(x)}


def is_arrays(x: Any) -> bool:
    return isinstance(x, dict | list | tuple) or hasattr(x, "shape")
