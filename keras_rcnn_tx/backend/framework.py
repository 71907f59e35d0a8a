"""Which framework Keras runs on, and its device."""

import functools
from typing import Any, NamedTuple

import keras
import numpy as np

type Tensor = Any
type Shape = Any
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


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Return a tensor of any framework, or a nested list, as an array."""
    return np.asarray(tensor.detach().cpu() if hasattr(tensor, "detach") else tensor)
