"""The libraries that run an export. Each gives its settings, and its graphs as functions of arrays."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .errors import InputError, import_extra

#: The settings are under this key in an ONNX file, and in this file in a SavedModel's folder.
SETTINGS_KEY, SETTINGS_FILE = "keras_rcnn_tx", "keras_rcnn_tx.json"
#: The constant in an ONNX graph below which detections are dropped.
FLOOR_CONSTANT = "min_score"

type Graph = Callable[..., dict[str, np.ndarray]]


class Onnx:
    """A detector in ONNX Runtime. Its one graph is opened with the floor at 0."""

    def __init__(self, path: Path) -> None:
        library = import_extra("onnxruntime", "onnxruntime", "An ONNX file")
        options = library.SessionOptions()
        # The session reads this memory, and does not keep it alive.
        self._floor = library.OrtValue.ortvalue_from_numpy(np.zeros((), "float32"))
        options.add_initializer(FLOOR_CONSTANT, self._floor)
        try:
            self._session = library.InferenceSession(
                path, options, library.get_available_providers()
            )
        except Exception as error:  # Its errors have no class in common.
            raise InputError(f"{path} is no whole ONNX file: {error}") from error
        self.settings = _parsed(
            path, self._session.get_modelmeta().custom_metadata_map.get(SETTINGS_KEY)
        )

    def graph(self, name: str) -> Graph:
        names = [output.name for output in self._session.get_outputs()]
        return lambda **inputs: dict(zip(names, self._session.run(names, inputs), strict=True))


class SavedModel:
    """A folder for TensorFlow, which has a function for each graph."""

    def __init__(self, path: Path) -> None:
        file = path / SETTINGS_FILE
        self.settings = _parsed(path, file.read_text("utf-8") if file.is_file() else None)
        library = import_extra("tensorflow", "tensorflow", "A SavedModel")
        try:
            self._saved = library.saved_model.load(path)
        except Exception as error:
            raise InputError(f"{path} is no whole SavedModel: {error}") from error

    def graph(self, name: str) -> Graph:
        def run(**inputs: np.ndarray) -> dict[str, np.ndarray]:
            # The weights live only as long as the whole object does.
            outputs = getattr(self._saved, name)(*inputs.values())
            return {key: value.numpy() for key, value in outputs.items()}

        return run


def engine_for(path: Path) -> type[Onnx | SavedModel] | None:
    """Return the engine that runs `path`, if that looks like an export."""
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        return Onnx
    return SavedModel if (path / "saved_model.pb").is_file() else None


def _parsed(path: Path, settings: str | None) -> dict[str, Any]:
    try:
        return json.loads(settings or "")
    except ValueError:
        raise InputError(
            f"{path} lacks the settings that keras-rcnn-tx 0.3.0 and later put in an export. "
            "Export the model again."
        ) from None
