"""What has to happen before Keras is imported: note the time and choose a backend."""

import json
import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path

STARTED = time.monotonic()
BACKENDS = ("tensorflow", "jax", "torch")


def keras_home() -> Path:
    return Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()


def choose_backend() -> None:
    """Name an installed backend in `KERAS_BACKEND`, if it is unset and Keras's own is missing."""
    if "keras" in sys.modules or os.environ.get("KERAS_BACKEND"):
        return
    try:
        default = json.loads((keras_home() / "keras.json").read_bytes())["backend"]
    except OSError, ValueError, KeyError:
        default = BACKENDS[0]
    installed = next((name for name in (default, *BACKENDS) if find_spec(name)), None)
    if installed is None:
        raise ImportError("Keras needs a backend: pip install tensorflow, jax or torch.")
    os.environ["KERAS_BACKEND"] = installed


# TensorFlow's start-up notices would bury the commands' own progress on standard error.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
choose_backend()
