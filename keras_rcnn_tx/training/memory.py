"""Fitting a batch into a device's memory, by taking it in parts whose gradients are added up."""

import gc
import math

import keras

from keras_rcnn_tx import backend
from keras_rcnn_tx.console import say
from keras_rcnn_tx.data.batches import Batches, Steps
from keras_rcnn_tx.models.base import TaskModel
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.training.supervisor import Supervisor

#: A weight, its gradient, two moments and their sum over the parts, in float32.
BYTES_A_WEIGHT = 20
#: The allocator and the kernels' work spaces need the rest.
USABLE_SHARE = 0.8


def parts_that_fit(model: TaskModel, rows: int, bytes_a_row: float) -> int:
    """Return the fewest even parts in which a batch of `rows` should fit the GPUs."""
    if not (gpu := backend.gpu()):
        return 1
    room = USABLE_SHARE * gpu.memory - BYTES_A_WEIGHT * model.count_params()
    return math.ceil(rows / backend.replicas() / max(room // bytes_a_row, 1))


def take_in_parts(model: TaskModel, before: int, parts: int) -> None:
    """Compile `model`, which took its batches in `before` parts, with a fresh optimizer for `parts`."""
    config = keras.optimizers.serialize(
        getattr(model.optimizer, "inner_optimizer", model.optimizer)
    )
    if backend.gradient_share() == 1:  # Under tf.distribute, each part has to be an update.
        batches = (config["config"]["gradient_accumulation_steps"] or 1) // before
        config["config"]["gradient_accumulation_steps"] = batches * parts
    model.compile(keras.optimizers.deserialize(config), jit_compile=model.jit_choice)


def fit_within_memory(model: TaskModel, batches: Batches, supervisor: Supervisor) -> None:
    """Train under `supervisor`. Whenever the memory runs out, go on with parts half as large."""
    progress = supervisor.progress
    rows = math.ceil(max(bucket.batch_size for bucket in batches.buckets) / backend.replicas())
    while True:
        try:
            steps = Steps(batches, progress.step, progress.parts)
            model.fit(steps, callbacks=[supervisor], shuffle=False, verbose=0)
            return
        except Exception as error:
            if not backend.is_out_of_memory(error):
                raise
            # The other processes are waiting for this one's gradients, and cannot be told.
            if progress.parts >= rows or backend.process()[1] > 1:
                raise InputError(
                    f"The memory ran out at step {progress.step + 1}. Free some, or choose a "
                    "smaller --batch-size, --image-size or --preset."
                ) from error
        gc.collect()  # The error held the failed step's tensors.
        supervisor.go_back()
        before, progress.parts = progress.parts, min(2 * progress.parts, rows)
        say(
            f"note: the memory ran out, so from step {progress.step + 1} each batch is taken in "
            f"{progress.parts} parts."
        )
        take_in_parts(model, before, progress.parts)
