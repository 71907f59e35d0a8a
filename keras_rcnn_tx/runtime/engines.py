"""The libraries that run an export. Each gives its settings, and its graphs as functions of arrays."""

import json
import math
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import pad_images, true_sizes
from .errors import InputError, import_extra
from .machine import cores
from .text.scores import length_divisor

#: The settings are under this key in an ONNX file, and in this file in any other export.
SETTINGS_KEY, SETTINGS_FILE = "keras_rcnn_tx", "keras_rcnn_tx.json"
#: The constant in an ONNX graph below which detections are dropped.
FLOOR_CONSTANT = "min_score"
#: Sentences times beams in one of CTranslate2's batches.
CTRANSLATE2_ROWS = 64

type Graph = Callable[..., dict[str, np.ndarray]]


class Onnx:
    """A detector in ONNX Runtime. Its floor is set to 0, or to each call's if that is an input."""

    def __init__(self, path: Path) -> None:
        library = import_extra("onnxruntime", "onnxruntime", "An ONNX file")
        options = library.SessionOptions()
        options.log_severity_level = 3
        # The session reads this memory, and does not keep it alive.
        self._floor = library.OrtValue.ortvalue_from_numpy(np.zeros((), "float32"))
        options.add_initializer(FLOOR_CONSTANT, self._floor)
        options.intra_op_num_threads = cores()
        # Threads that spin between calls would take the cores from those that decode images.
        options.add_session_config_entry("session.force_spinning_stop", "1")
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
        takes_floor = bool(self._session.get_overridable_initializers())

        def run(min_score: Any = 0, **inputs: np.ndarray) -> dict[str, np.ndarray]:
            inputs |= {FLOOR_CONSTANT: np.array(min_score, "float32")} if takes_floor else {}
            return dict(zip(names, self._session.run(names, inputs), strict=True))

        return run


class LiteRT:
    """A detector for one image of a fixed size, with its settings in a zip archive at its end."""

    def __init__(self, path: Path) -> None:
        library = import_extra("ai_edge_litert.interpreter", "litert", "A .tflite file")
        try:
            with zipfile.ZipFile(path) as archive:
                settings = archive.read(SETTINGS_FILE).decode()
        except zipfile.BadZipFile, KeyError:
            settings = None
        self.settings = _parsed(path, settings)
        self._interpreter = library.Interpreter(str(path), num_threads=cores())
        self._run, self._lock = self._interpreter.get_signature_runner(), threading.Lock()

    def graph(self, name: str) -> Graph:
        _, height, width, _ = self._run.get_input_details()["images"]["shape"]

        def run(images: np.ndarray, min_score: Any = 0) -> dict[str, np.ndarray]:
            floor, answers = np.array(min_score, "float32"), []
            for image, size in zip(images, true_sizes(images), strict=True):
                if size[0] > height or size[1] > width:
                    raise InputError(f"This export takes images of up to {width}×{height} pixels.")
                with self._lock:
                    batch = pad_images([image[: size[0], : size[1]]], (height, width))
                    answers.append(self._run(images=batch, min_score=floor))
            return {key: np.concatenate([answer[key] for answer in answers]) for key in answers[0]}

        return run


class CTranslate2:
    """A folder for CTranslate2, whose vocabulary is our ids, written as text."""

    def __init__(self, path: Path) -> None:
        self.settings = _settings_in(path)
        self._library, self._path = import_extra("ctranslate2", "ctranslate2", "This export"), path
        self._translators: dict[bool, Any] = {}

    def translator(self, is_busy: bool = False) -> Any:
        """Many sentences go fastest as a batch for each core, and a few with all cores on each."""
        if is_busy not in self._translators:
            batches, threads = (cores(), 1) if is_busy else (1, min(cores(), 8))
            try:
                self._translators[is_busy] = self._library.Translator(
                    str(self._path), inter_threads=batches, intra_threads=threads
                )
            except (RuntimeError, ValueError) as error:
                raise InputError(f"{self._path} is no whole CTranslate2 model: {error}") from error
        return self._translators[is_busy]

    def search(self, sources: list[list[int]], beam_size: int, batch_size: int | None) -> list[Any]:
        rules = self.settings["search"]
        limits = [
            math.ceil(rules["length_ratio"] * len(ids)) + rules["spare_tokens"] for ids in sources
        ]
        is_busy = len(sources) * beam_size >= 8 * cores()
        share = math.ceil(len(sources) / cores()) if is_busy else len(sources)
        results = self.translator(is_busy).translate_batch(
            [list(map(str, ids)) for ids in sources],
            max_batch_size=batch_size or min(max(CTRANSLATE2_ROWS // beam_size, 8), share),
            beam_size=beam_size,
            # With a penalty it stops at the first `beam_size` endings, though a better beam goes on.
            # Without one it waits for the best beam, so the penalty is applied afterwards.
            length_penalty=0,
            num_hypotheses=beam_size,
            suppress_sequences=[[str(token)] for token in rules["never"]],
            max_input_length=0,
            max_decoding_length=min(max(limits), rules["positions"]),
            min_decoding_length=0,
            return_scores=beam_size > 1,
        )
        return [[self._best(*pair)] for pair in zip(results, limits, strict=True)]

    def _best(self, result: Any, limit: int) -> tuple[list[int], float]:
        weights = [self.settings["search"][name] for name in ("length_penalty", "length_offset")]
        scores = [
            total / length_divisor(len(tokens) + 1, *weights)  # Its tokens lack the end.
            for tokens, total in zip(result.hypotheses, result.scores or [0.0], strict=True)
        ]
        best = int(np.argmax(scores))
        return list(map(int, result.hypotheses[best][:limit])), scores[best]


class SavedModel:
    """A folder for TensorFlow, which has a function for each graph."""

    def __init__(self, path: Path) -> None:
        self.settings = _settings_in(path)
        library = import_extra("tensorflow", "tensorflow", "A SavedModel")
        try:
            self._saved = library.saved_model.load(path)
        except Exception as error:
            raise InputError(f"{path} is no whole SavedModel: {error}") from error

    def graph(self, name: str) -> Graph:
        def run(min_score: Any = 0, **inputs: np.ndarray) -> dict[str, np.ndarray]:
            # The weights live only as long as the whole object does.
            outputs = getattr(self._saved, name)(*inputs.values())
            return {key: value.numpy() for key, value in outputs.items()}

        return run


def engine_for(path: Path) -> Any:
    """Return the class of the engine that runs `path`, if that looks like an export."""
    if not path.is_dir():
        return {".onnx": Onnx, ".tflite": LiteRT}.get(path.suffix.lower())
    if (path / "saved_model.pb").is_file():
        return SavedModel
    return (
        CTranslate2 if (path / "model.bin").is_file() and (path / SETTINGS_FILE).is_file() else None
    )


def _settings_in(folder: Path) -> dict[str, Any]:
    file = folder / SETTINGS_FILE
    return _parsed(folder, file.read_text("utf-8") if file.is_file() else None)


def _parsed(path: Path, settings: str | None) -> dict[str, Any]:
    try:
        return json.loads(settings or "")
    except ValueError:
        raise InputError(
            f"{path} lacks the settings that keras-rcnn-tx 0.3.0 and later put in an export. "
            "Export the model again."
        ) from None
