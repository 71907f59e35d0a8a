"""What suits the device that the backend computes on. `keras_rcnn_tx.devices` offers it to users."""

import contextlib
import contextvars
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from keras_rcnn_tx import backend
from keras_rcnn_tx.console import console
from keras_rcnn_tx.runtime.machine import cores

#: How to give each backend an NVIDIA card on Linux, and what differs on Windows.
GPU_INSTALL = {
    "jax": 'run pip install ".[jax-cuda]" in the project\'s folder',
    "tensorflow": 'run pip install ".[tensorflow-cuda]" in the project\'s folder',
    "torch": "install the CUDA build of torch that pytorch.org names for your system and driver",
}
IN_WSL = "work in WSL2, since {} cannot use it on Windows itself, and there {}"
#: A run that is resumed keeps the plan of the devices that it began on.
PLANNED_COUNT = contextvars.ContextVar[int | None]("planned_count", default=None)


@contextlib.contextmanager
def all_devices() -> Iterator[None]:
    """Make and train models inside it to use every GPU, of every process that trains.

    Only the first process reports progress.
    """
    with backend.data_parallel():
        was_quiet, console.quiet = console.quiet, console.quiet or not is_first_process()
        try:
            yield
        finally:
            console.quiet = was_quiet


def is_first_process() -> bool:
    """Return whether this is the one process that should write files."""
    return backend.process()[0] == 0


def planned_count() -> int:
    """Return the number of devices that batches and models are sized for."""
    return PLANNED_COUNT.get() or backend.replicas()


def has_card() -> bool:
    """Return whether the backend computes on a graphics card, which a Mac's own GPU is not."""
    return bool((gpu := backend.gpu()) and gpu.is_card)


def describe() -> str:
    """Return the device's name, for people."""
    several = f"{backend.replicas()} devices on " if backend.replicas() > 1 else ""
    if gpu := backend.gpu():
        return several + gpu.name
    name = re.search(r"model name\s*: (.*)", _processor_facts())
    count = "1 core" if cores() == 1 else f"{cores()} cores"
    return f"{several}{name[1] if name else platform.machine()}, {count}"


def fastest_precision() -> str:
    """Return "mixed_bfloat16" where this device and backend gain by it, otherwise "float32"."""
    # XLA's CPU kernels compute bfloat16 by way of float32.
    on_a_cpu = backend.NAME != "jax" and processor_has_bfloat16()
    gains = gpu.has_bfloat16 if (gpu := backend.gpu()) else on_a_cpu
    return "mixed_bfloat16" if gains else "float32"


def processor_has_bfloat16() -> bool:
    return bool(re.search("(amx|avx512)_bf16", _processor_facts()))


def rough_flops() -> float:
    """Return the useful arithmetic a second that a plan may count on. It only ranks model sizes."""
    flops = 5e10 * min(cores(), 16)
    if backend.gpu():
        flops = (1e13 if has_card() else 1e12) * planned_count()
    return flops * (1.8 if backend.NAME == "tensorflow" and fastest_precision() != "float32" else 1)


def unused_gpu_notice() -> str | None:
    """Return what to tell a user whose NVIDIA card is present but unused."""
    tool = shutil.which("nvidia-smi")
    if tool is None or backend.gpu():
        return None
    query = [tool, "--query-gpu=name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    if answer.returncode or not answer.stdout.strip():
        return None
    remedy = GPU_INSTALL[backend.NAME]
    if platform.system() == "Windows" and backend.NAME != "torch":
        remedy = IN_WSL.format(backend.NAME, remedy)
    elif len(clashing := _cudnn_packages()) > 1:
        remedy = (
            f"make a new environment for {backend.NAME} alone, since {' and '.join(clashing)} have "
            f"overwritten each other's files here, and there {remedy}"
        )
    return (
        f"An {answer.stdout.splitlines()[0]} is present, but {backend.NAME} is computing on the "
        f"CPU. To use the card, {remedy}. Check CUDA_VISIBLE_DEVICES too."
    )


def _cudnn_packages() -> list[str]:
    names = {(package.name or "").replace("_", "-") for package in metadata.distributions()}
    return sorted(name for name in names if re.fullmatch(r"nvidia-cudnn-cu\d+", name))


def _processor_facts() -> str:
    facts = Path("/proc/cpuinfo")
    return facts.read_text() if facts.exists() else ""
