"""Keeping Keras out until it is needed, and registering this package's classes once it is in.

Keras opens a saved model only if its classes are registered, and importing them takes seconds. So
they are imported right after Keras is, whoever imports it.
"""

import contextvars
import importlib
import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from typing import Any

STARTED = time.monotonic()
BACKENDS = ("tensorflow", "jax", "torch")
#: On while Keras or one of our modules is half imported.
_IMPORTING = contextvars.ContextVar("importing", default=False)


def on_first_use(
    package: str, homes: Mapping[str, str | None]
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return a package's `__getattr__` and `__dir__`, for names that load Keras when asked for.

    `homes` has the submodule that defines each name, or None for a name that is a submodule.
    """

    def names() -> list[str]:
        return sorted({*vars(sys.modules[package]), *homes})

    def attribute(name: str) -> Any:
        if name == "__all__":
            return [name for name in names() if not name.startswith("_")]
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        importlib.import_module("keras")  # So the long wait comes at once, and not amid later work.
        module = importlib.import_module(f"{package}.{homes[name] or name}")
        return getattr(module, name) if homes[name] else module

    return attribute, names


def register_with_keras() -> None:
    if sys.modules.get("keras"):
        importlib.import_module("keras_rcnn_tx.models")
    else:
        sys.meta_path.insert(0, _Watcher)


class _Watcher:
    """Has `_Loader` run Keras and our modules, as Python's own finders find them."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "keras" and not name.startswith("keras_rcnn_tx."):
            return None
        specs = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not cls)
        spec = next(filter(None, specs), None)
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        if self.name == "keras":
            choose_backend()
        with _IMPORTING.set(True):
            super().exec_module(module)
        # The models wait for the outermost import, which may be of a module that they need.
        if sys.modules.get("keras") and not _IMPORTING.get() and _Watcher in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not _Watcher]
            register_with_keras()


def choose_backend() -> None:
    """Name an installed backend in `KERAS_BACKEND`, if it is unset and Keras's own is missing."""
    from keras_rcnn_tx.runtime.machine import keras_home

    if os.environ.get("KERAS_BACKEND"):
        return
    try:
        default = json.loads((keras_home() / "keras.json").read_bytes())["backend"]
    except OSError, ValueError, KeyError:
        default = BACKENDS[0]
    installed = next((name for name in (default, *BACKENDS) if find_spec(name)), None)
    if installed is None:
        raise ImportError("Keras needs a backend: pip install tensorflow, jax or torch.")
    os.environ["KERAS_BACKEND"] = installed
