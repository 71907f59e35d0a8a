"""A stream of batches on its way into Keras: each is prepared on the host, and shapes may change."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx.backend.framework import NAME
from keras_rcnn_tx.backend.private import batch_reader, mapped_reader
from keras_rcnn_tx.runtime.errors import InputError

if NAME == "tensorflow":
    import tensorflow as tf

type Prepare = Callable[[Any], Any]


def prepared_stream(batches: Any, first: Prepare, each: Prepare, shuffle: bool = False) -> Any:
    """Return `batches` for Keras, which then gets `each` of them. `first` gets one at once.

    On TensorFlow a `tf.data.Dataset` stays one, so there `each` can only look.
    """
    if NAME == "tensorflow" and isinstance(batches, tf.distribute.DistributedDataset):
        return batches
    if isinstance(batches, Iterator):
        batches = (tuple(batch) if isinstance(batch, list) else batch for batch in batches)
    is_indexed = isinstance(batches, keras.utils.PyDataset)
    source = batch_reader(batches, shuffle=shuffle and is_indexed and bool(batches.num_batches))
    if NAME == "tensorflow" and isinstance(batches, tf.data.Dataset):
        dataset = _watched(batches, each)
        first(next(source.get_numpy_iterator()))
        return _without_booleans(dataset)
    example = first(batches[0] if is_indexed else next(iter(source.get_numpy_iterator())))
    uniform = getattr(batches, "uniform", False)
    return mapped_reader(source, each, functools.partial(_as_dataset, example, uniform))


def _as_dataset(example: Any, uniform: bool, generator: Callable[[], Any]) -> Any:
    """Keras would fix every size that the first two batches share."""

    def spec(array: np.ndarray) -> Any:
        if uniform:
            return tf.TensorSpec(array.shape, array.dtype)
        last = array.shape[-1] if array.ndim > 2 else None  # colours, or a box's coordinates
        return tf.TensorSpec([*[None] * (array.ndim - 1), last], array.dtype)

    signature = keras.tree.map_structure(spec, example)
    dataset = tf.data.Dataset.from_generator(generator, output_signature=signature)
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread can hold up the exit by a minute.
    return _without_booleans(dataset).prefetch(2).with_options(options)


def _watched(dataset: Any, look: Prepare) -> Any:
    if not all(isinstance(spec, tf.TensorSpec) for spec in tf.nest.flatten(dataset.element_spec)):
        raise InputError("This data set has ragged tensors. Pad them, as padded_batch does.")

    def on_host(*arrays: np.ndarray) -> bool:
        look(tf.nest.pack_sequence_as(dataset.element_spec, arrays))
        return True

    def after_a_look(*batch: Any) -> Any:
        with tf.control_dependencies([tf.numpy_function(on_host, tf.nest.flatten(batch), "bool")]):
            return tf.nest.map_structure(tf.identity, batch)

    return dataset.map(tf.autograph.experimental.do_not_convert(after_a_look))


def _without_booleans(dataset: Any) -> Any:
    """Under a strategy Keras averages the first batch over the replicas, which booleans cannot be."""

    def number(x: Any) -> Any:
        return tf.cast(x, "int32") if x.dtype == "bool" else x

    shared = tf.distribute.has_strategy()
    return dataset.map(lambda *batch: tf.nest.map_structure(number, batch)) if shared else dataset
