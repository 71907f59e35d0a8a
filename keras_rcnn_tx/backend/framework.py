"""Which framework Keras runs on, and its device."""

import functools
import os
import re
from typing import Any, NamedTuple

import keras

type Tensor = Any
type Shape = Any
NAME: str = keras.backend.backend()
#: Whether each new shape costs a compilation, which makes padding to few shapes worth while.
COMPILES = NAME != "torch"
#: What a GPU is taken to have where its allocator states no limit.
USUAL_MEMORY = 8 << 30

if NAME == "jax":
    import jax
elif NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "torch":
    import torch


class Gpu(NamedTuple):
    name: str
    has_bfloat16: bool
    memory: int  # the bytes that the backend may use on it
    is_card: bool = True  # A Mac's is part of its processor, and about ten times slower.


def gpu() -> Gpu | None:
    """Return the GPU that the backend computes on, if there is one."""
    return find_gpu()


@functools.cache
def find_gpu() -> Gpu | None:
    if NAME == "torch":
        return _torch_gpu()
    if NAME == "jax" and jax.default_backend() == "gpu":
        device = jax.devices()[0]
        is_old = str(getattr(device, "compute_capability", "")).startswith(("5.", "6.", "7."))
        memory = (device.memory_stats() or {}).get("bytes_limit") or USUAL_MEMORY
        return Gpu(device.device_kind, not is_old, memory)
    if NAME == "tensorflow" and (devices := tf.config.get_visible_devices("GPU")):
        details = tf.config.experimental.get_device_details(devices[0])
        name, capability = details.get("device_name", "GPU"), details.get("compute_capability", ())
        tf.config.list_logical_devices()  # This sets the GPUs up as the user configured them.
        # Only TensorFlow 1's API tells a device's limit.
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            limits = [
                d.memory_limit_bytes for d in session.list_devices() if d.device_type == "GPU"
            ]
        return Gpu(
            name, capability >= (8,), min(limits, default=0) or USUAL_MEMORY, name != "METAL"
        )
    return None


def _torch_gpu() -> Gpu | None:
    """Choose as Keras does: the device that is named, or else the first kind that is there."""
    kinds = {"mps": torch.backends.mps, "cuda": torch.cuda, "xpu": torch.xpu}
    found = next((kind for kind, module in kinds.items() if module.is_available()), "cpu")
    kind = os.environ.get("KERAS_TORCH_DEVICE", found).partition(":")[0]
    if kind == "mps":
        return Gpu("Apple GPU (MPS)", False, torch.mps.recommended_max_memory(), is_card=False)
    if kind not in kinds:
        return None
    card = kinds[kind].get_device_properties()
    return Gpu(card.name, kinds[kind].is_bf16_supported(False), card.total_memory)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation. Most have no class of their own."""
    words = r"MemoryError|resource.?exhausted|out of memory|can't allocate memory|ALLOC_FAILED"
    if re.search(words, f"{type(error).__name__} {error}", re.IGNORECASE):
        return True
    # Cleaning up after it may fail in turn.
    return error.__context__ is not None and is_out_of_memory(error.__context__)
