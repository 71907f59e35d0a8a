"""Starting the backend for a command that needs it, without its start-up notices."""

import contextlib
import importlib
import os
import re
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator

from keras_rcnn_tx.runtime.errors import import_extra

#: The lines that a framework logs on any healthy machine: below the level of errors, or about a GPU
#: that is not there. `unused_gpu_notice` speaks up where there is one.
NOTICE = re.compile(
    rb"^([IW]\d{4} |WARNING: All log messages before absl|\S+ \S+: [IW] )"
    rb"|cuInit|Unable to register cu\w+ factory|oneDNN custom operations|^To enable the following instr"
)


def start(args: Namespace) -> None:
    """Import Keras and find the device. A process that is the command's own is tuned too."""
    if not args.owns_process or "keras" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    with _without_notices():
        devices = importlib.import_module("keras_rcnn_tx.devices")
        devices.reuse_freed_memory()
        devices.keep_compiled_programs()
        devices.has_card()


def start_tensorflow(args: Namespace) -> None:
    """Import TensorFlow alone, to run a SavedModel."""
    if args.owns_process:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        with _without_notices():
            import_extra("tensorflow", "tensorflow", "A SavedModel").config.list_logical_devices()


@contextlib.contextmanager
def _without_notices() -> Iterator[None]:
    """Hold back all that is written to standard error, C++'s too, and then show the rest of it."""
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as real:
        os.dup2(held.fileno(), 2)
        has_started = False
        try:
            yield
            has_started = True
        finally:
            sys.stderr.flush()
            os.dup2(real.fileno(), 2)
            held.seek(0)
            real.writelines(line for line in held if not (has_started and NOTICE.search(line)))
