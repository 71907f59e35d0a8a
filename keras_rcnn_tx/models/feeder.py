"""The arguments of `fit`, `evaluate` and `predict`, checked and made ready for Keras and the devices."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx import backend
from keras_rcnn_tx.data import DetectionData, ParallelText
from keras_rcnn_tx.data.batches import Batches, Steps
from keras_rcnn_tx.data.feed import ArrayBatches, Feed, filled_rows, with_blanks
from keras_rcnn_tx.runtime.errors import InputError

ARRAYS = ("x", "y", "sample_weight")
#: Of several processes, only the first runs these.
WRITING_CALLBACKS = (
    keras.callbacks.CSVLogger,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.TensorBoard,
)
NEEDS_TARGETS = (
    "Training needs batches of inputs with their targets. Pass model.batches(data, "
    "training=True), or arrays as x and y."
)


@contextlib.contextmanager
def feeding(model: Any) -> Iterator[Feeder]:
    """Yield the `Feeder` for one call of Keras, on the devices that `model` was made for."""
    feeder, strategy = Feeder(model), getattr(model, "distribute_strategy", None)
    has_left = strategy and strategy.num_replicas_in_sync > backend.replicas()
    try:
        with strategy.scope() if strategy and has_left else contextlib.nullcontext():
            yield feeder
    except Exception as error:
        if feeder.refusal in (None, error):
            raise
        raise feeder.refusal from None  # TensorFlow has wrapped it in an error of its own.


class Feeder:
    """Checks every batch of a user's own on the host, before a graph can turn a slip into NaN."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.refusal: Any = None

    def for_fit(self, given: dict[str, Any], watch: Callable[[Any], None]) -> dict[str, Any]:
        """Return the arguments for `fit`. `watch` is shown the inputs of a user's own batches."""
        if given.get("class_weight") is not None:
            raise ValueError("class_weight is not supported. Weigh examples with sample_weight.")
        if (held_out := given.get("validation_data")) is not None:
            parts = held_out if isinstance(held_out, tuple | list) else [held_out]
            size = given.get("validation_batch_size") or given.get("batch_size")
            ready = self.for_losses(dict(zip(ARRAYS, parts, strict=False), batch_size=size))
            arrays = tuple(ready[name] for name in ARRAYS if name in ready)
            given["validation_data"] = arrays if "y" in ready else ready["x"]
        if isinstance(callbacks := given.get("callbacks"), list | tuple):
            given["callbacks"] = usable_callbacks(callbacks)
        given = self.for_losses(given, given.get("shuffle", True), watch)
        return given if "y" in given else {**given, "shuffle": False}  # The stream sees to it.

    def for_losses(
        self, given: dict[str, Any], shuffle: bool = False, watch: Any = lambda inputs: None
    ) -> dict[str, Any]:
        """Return the arguments of `fit` or `evaluate`, with checked arrays or a checked stream."""
        given = {name: value for name, value in given.items() if value is not None}
        model, x = self.model, given.get("x")
        if "y" in given:
            given["x"], given["y"] = model.checked(x, given["y"])
            watch(given["x"])
            if "sample_weight" in given:
                given["sample_weight"] = model.as_weights(given["sample_weight"])
            if backend.replicas() == 1:
                return given
            if given.get("validation_split"):
                raise InputError("On several devices, pass validation_data, not validation_split.")
            arrays = tuple(given.pop(name) for name in ARRAYS if name in given)
            x = ArrayBatches(arrays, given.pop("batch_size", 32), shuffle)
        elif x is None or is_arrays(x) or isinstance(x, DetectionData | ParallelText):
            raise InputError(NEEDS_TARGETS)
        elif "sample_weight" in given or given.get("validation_split"):
            raise InputError(
                "sample_weight and validation_split are for arrays. A stream's batches hold their "
                "own weights, as (inputs, targets, weights)."
            )
        if not isinstance(x, Batches | Steps):
            return {**given, "x": self._own_stream(x, shuffle, watch)}

        def first(batch: Any) -> Any:
            if isinstance(x, Batches):
                model.check_batch(*x[0][:2])
            return batch

        feed = Feed(x, model.blank_targets)
        stream = backend.prepared_stream(feed, first, lambda b: b, shuffle and not feed.is_shuffled)
        return {**given, "x": stream}

    def _own_stream(self, batches: Any, shuffle: bool, watch: Callable[[Any], None]) -> Any:
        model, multiple = self.model, backend.batch_multiple()

        def prepare(batch: Any, is_first: bool = False) -> Any:
            inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(batch)
            if targets is None:
                raise InputError(NEEDS_TARGETS)
            batch = self._checked(inputs, targets, is_first)
            watch(batch[0])
            batch += () if weights is None else (model.as_weights(weights),)
            if multiple == 1:
                return batch
            return with_blanks(*_filled(batch, multiple), model.blank_targets)

        return backend.prepared_stream(batches, lambda b: prepare(b, True), prepare, shuffle)

    def predict(self, predict: Callable[..., Any], given: dict[str, Any]) -> Any:
        """Return the outputs of Keras's `predict`, less the rows that only filled a batch."""
        x, multiple = given["x"], backend.batch_multiple()
        if is_arrays(x):
            x, _ = self.model.checked(x, None)
            if multiple == 1:
                return predict(**{**given, "x": x})
            x = ArrayBatches((x,), given.get("batch_size") or 32, shuffle=False)
        real_rows: list[np.ndarray] = []

        def prepare(batch: Any, is_first: bool = False) -> Any:
            inputs, _ = self._checked(
                keras.utils.unpack_x_y_sample_weight(batch)[0], None, is_first
            )
            if multiple > 1 and not is_first:
                inputs, is_real = _filled(inputs, multiple)
                real_rows.append(is_real)
            return (inputs,)

        stream = backend.prepared_stream(x, lambda batch: prepare(batch, True), prepare)
        outputs = predict(**{**given, "x": stream})
        if not real_rows:
            return outputs
        is_real = np.concatenate(real_rows)
        return keras.tree.map_structure(lambda rows: rows[is_real[: len(rows)]], outputs)

    def _checked(self, inputs: Any, targets: Any, is_first: bool) -> tuple[Any, ...]:
        try:
            return self.model.checked(inputs, targets, conventions=is_first)
        except InputError as error:
            self.refusal = error
            raise


def usable_callbacks(callbacks: Any) -> list[Any]:
    if backend.process()[0]:
        callbacks = [c for c in callbacks if not isinstance(c, WRITING_CALLBACKS)]
    # A score must be in the logs before a checkpoint or an early stop looks for it.
    return sorted(callbacks, key=lambda c: not hasattr(c, "scores"))


def _filled(arrays: Any, multiple: int) -> tuple[Any, np.ndarray]:
    """Return `arrays` with their rows repeated up to a `multiple`, and which rows are real."""
    size = len(keras.tree.flatten(arrays)[0])
    rows = filled_rows(size, multiple)
    return keras.tree.map_structure(lambda array: array[rows % size], arrays), rows < size


def is_arrays(x: Any) -> bool:
    is_stream = isinstance(x, keras.utils.PyDataset)
    return not is_stream and (isinstance(x, dict | list | tuple) or hasattr(x, "shape"))
