"""Data parallelism, on each framework's own engine.

JAX runs one program over the whole batch, in one process or in several. TensorFlow runs a replica on
each device of one machine, and adds their gradients. Torch runs a process on each device, and
averages theirs.
"""

import contextlib
import os
import pickle
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx.backend.framework import NAME, Tensor
from keras_rcnn_tx.runtime.errors import InputError

if NAME == "jax":
    import jax
    from jax.experimental import multihost_utils
elif NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "torch":
    import torch


def join_processes() -> None:
    """Join the processes that Keras's variables name. JAX must do that before it looks for devices."""
    if not os.environ.get("KERAS_DISTRIBUTION_JOB_ADDRESSES") or NAME == "torch":
        return
    if NAME == "tensorflow":
        raise InputError("TensorFlow trains on one machine. For several, use JAX or PyTorch.")
    if not jax.distributed.is_initialized():
        keras.distribution.initialize()


@contextlib.contextmanager
def data_parallel() -> Iterator[None]:
    """Spread the models that are made inside over every device that this process was given."""
    join_processes()
    with contextlib.ExitStack() as stack:
        if replicas() > 1:  # The caller has chosen already.
            pass
        elif NAME == "jax" and len(keras.distribution.list_devices()) > 1:
            stack.enter_context(keras.distribution.DataParallel(auto_shard_dataset=False).scope())
        elif NAME == "tensorflow":
            devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
            if len(devices) > 1:
                stack.enter_context(tf.distribute.MirroredStrategy(devices).scope())
        elif NAME == "torch" and int(os.environ.get("LOCAL_WORLD_SIZE", 0)):  # set by torchrun
            keras.distribution.initialize()
            stack.callback(torch.distributed.destroy_process_group)
        yield


def process() -> tuple[int, int]:
    """Return this process's number, from 0, and how many train together."""
    if NAME == "torch" and torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    if NAME == "jax" and keras.distribution.distribution():
        return jax.process_index(), jax.process_count()
    return 0, 1


def replicas() -> int:
    """Return how many devices share each batch."""
    if NAME == "tensorflow":
        return tf.distribute.get_strategy().num_replicas_in_sync
    if NAME == "jax" and (distribution := keras.distribution.distribution()):
        mesh = distribution.device_mesh
        return mesh.shape[list(mesh.axis_names).index(distribution.batch_dim_name)]
    return process()[1]


def batch_multiple() -> int:
    """Return the number that must divide the rows of a batch that this process feeds."""
    return replicas() // process()[1] if NAME == "jax" else 1


def gathered(value: Any) -> list[Any]:
    """Return every process's `value`. All of them must call it."""
    values = [value] * process()[1]
    if len(values) == 1:
        return values
    if NAME == "torch":
        torch.distributed.all_gather_object(values, value)
        return values
    own = np.frombuffer(pickle.dumps(value), "uint8")
    longest = int(gathered_numbers(len(own)).max())
    return list(
        map(pickle.loads, multihost_utils.process_allgather(np.pad(own, (0, longest - len(own)))))
    )


def gathered_numbers(number: float) -> np.ndarray:
    """Like `gathered`, as one small tensor, which is cheap enough for every step."""
    own, count = np.array([number], "float64"), process()[1]
    if count == 1:
        return own
    if NAME == "jax":  # It would round to 32 bits.
        return multihost_utils.process_allgather(own.view("uint32")).view("float64").ravel()
    mine = keras.ops.convert_to_tensor(own)
    every = [torch.empty_like(mine) for _ in range(count)]
    torch.distributed.all_gather(every, mine)
    return torch.cat(every).cpu().numpy()


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Let one process make variables, as Keras does to save. On JAX it would wait for the others."""
    distribution = keras.distribution.distribution()
    if NAME == "jax" and process()[1] > 1:
        keras.distribution.set_distribution(None)
    try:
        yield
    finally:
        keras.distribution.set_distribution(distribution)


def local_value(variable: keras.Variable) -> Tensor:
    """Return a JAX variable's value on this process's own device, to compute without the others."""
    return (
        variable.value
        if variable.value.is_fully_addressable
        else variable.value.addressable_data(0)
    )


def summed(values: Any) -> Any:
    """Return the sum over all replicas of a tensor, inside a step. It has no gradient."""
    if NAME == "tensorflow" and replicas() > 1 and (context := tf.distribute.get_replica_context()):
        return context.all_reduce("SUM", keras.tree.map_structure(tf.stop_gradient, values))
    if NAME == "torch" and process()[1] > 1:
        values = values.detach().clone()
        torch.distributed.all_reduce(values)
    return values


def loss_share(count: Tensor) -> Tensor:
    """Return the factor that makes a replica's mean over `count` items its part of the batch's."""
    if NAME == "jax" or replicas() == 1:
        return 1.0
    return count * process()[1] / keras.ops.maximum(summed(count), 1.0)


def gradient_share() -> float:
    """Return the part of an update that each replica hands to an optimizer, which adds them up."""
    return 1 / replicas() if NAME == "tensorflow" else 1.0


def accumulates_on_several() -> bool:
    """Return whether Keras can accumulate gradients on several devices."""
    return NAME != "tensorflow"


def survives_alone() -> bool:
    """Return whether a process can still set and save weights once another has died."""
    return NAME != "jax" or process()[1] == 1
