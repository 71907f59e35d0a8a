"""Batches of changing shapes, for TensorFlow's `fit`."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx.backend.framework import NAME, to_numpy

if NAME == "tensorflow":
    import tensorflow as tf


def any_shape_dataset(batches: Iterable[Any]) -> Any:
    """Return `batches` in a form whose shapes may change from one batch to the next.

    Only TensorFlow needs it: Keras fixes the signature there from the first two batches.
    """
    if NAME != "tensorflow" or isinstance(batches, tf.distribute.DistributedDataset):
        return batches
    dataset = batches if isinstance(batches, tf.data.Dataset) else _from_batches(batches)

    def number(x: Any) -> Any:
        return tf.cast(x, "int32") if x.dtype == "bool" else x

    # Under a strategy Keras averages the first batch over the replicas, which booleans cannot be.
    shared = tf.distribute.has_strategy()
    return dataset.map(lambda *batch: tf.nest.map_structure(number, batch)) if shared else dataset


def _from_batches(batches: Iterable[Any]) -> Any:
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
