"""Starting the backend for a command that needs it, without its start-up notices."""

import atexit
import contextlib
import gc
import importlib
import logging
import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from importlib.machinery import PathFinder
from typing import Any

from keras_rcnn_tx.runtime.errors import import_extra
from keras_rcnn_tx.runtime.machine import reuse_freed_memory
from keras_rcnn_tx.startup import BACKENDS, choose_backend

#: What a framework logs on any healthy machine: lines below the level of errors, and those about a
#: GPU that is not there. `unused_gpu_notice` speaks up where there is one.
NOTICES = (
    rb"(?m)^([IW]\d{4} |WARNING: All log messages before absl|.*(cuInit|register cu\w+ factory)).*\n"
    rb"(=== Source Location Trace.*\n(\S+:\d+\n)*\n?|To enable the following instructions.*\n)?"
)
FILTER = (
    f"import re, sys; sys.stderr.buffer.write(re.sub({NOTICES!r}, b'', sys.stdin.buffer.read()))"
)
#: Keras imports these where it finds them, for features that no command uses.
KERAS_EXTRAS = ("matplotlib", "pandas", "scipy.signal", "sklearn")


def start(args: Namespace, needs_tensorflow: bool = False) -> None:
    """Import Keras and find the device. A process that is the command's own is tuned too."""
    if not args.owns_process or "keras" in sys.modules:
        return
    reuse_freed_memory()
    with _without_notices(), _lean_imports(needs_tensorflow):
        devices = importlib.import_module("keras_rcnn_tx.devices")
        if "minutes" in args:  # a training command
            importlib.import_module("keras_rcnn_tx.backend").join_processes()
        devices.keep_compiled_programs()
        devices.has_card()


@contextlib.contextmanager
def _lean_imports(needs_tensorflow: bool) -> Iterator[None]:
    """Spare the import of Keras seconds of work.

    It would import every framework that is installed, and more. The collector would search millions
    of lasting objects again and again.
    """
    choose_backend()
    needed = {os.environ["KERAS_BACKEND"], *["tensorflow"] * needs_tensorflow}
    hidden = {*BACKENDS, *KERAS_EXTRAS} - needed

    class Finder(PathFinder):
        @classmethod
        def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
            return None if name in hidden else super().find_spec(name, path, target)

    sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Some libraries report what is never freed as a leak.
        # Keras looks for TensorFlow again later. The rest come back, as torch does for its files.
        hidden &= {"tensorflow"}


def start_tensorflow(args: Namespace) -> None:
    """Import TensorFlow alone, to run a SavedModel."""
    if args.owns_process:
        with _without_notices():
            import_extra("tensorflow", "tensorflow", "A SavedModel").config.list_logical_devices()


@contextlib.contextmanager
def _without_notices() -> Iterator[None]:
    """Filter standard error, C++'s too. Another process does it, so that a crash keeps its last words."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # Each of our few shapes is traced on purpose.
    logging.getLogger("tensorflow").addFilter(lambda note: "retracing" not in str(note.msg))
    command = [sys.executable, "-I", "-S", "-c", FILTER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as sieve:
        assert sieve.stdin
        real = os.dup(2)
        os.dup2(sieve.stdin.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(real, 2)
            os.close(real)
