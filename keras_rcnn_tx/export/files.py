"""Putting a model's graph and its script in place, whichever backend the model is on."""

import inspect
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx import backend, runtime
from keras_rcnn_tx.backend.private import all_layers
from keras_rcnn_tx.console import say
from keras_rcnn_tx.export import ctranslate2_folder, litert_file, onnx_file, onnx_int8, saved_model
from keras_rcnn_tx.export.destination import FORMATS, check_destination, script_beside
from keras_rcnn_tx.export.plans import INT8_TOLERANCE, TOLERANCE, Plan, planner_of
from keras_rcnn_tx.export.script import script_for
from keras_rcnn_tx.models import Detector
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.exports import FORMAT_VERSION, as_json


def export(
    model: Any,
    path: Any,
    format: str | None = None,
    verbose: bool | None = None,
    int8: bool = False,
    calibrate: Any = None,
    **options: Any,
) -> None:
    """Write `model` to `path` in one of the `FORMATS`, with a script that runs it.

    It is float32, or else `int8`. An ONNX file then needs images to `calibrate` on: a data set, or a
    list. A translator takes the `options` `beam_size` and `prefix`. TensorFlow writes all formats
    but CTranslate2's, in a process of its own if the backend is another.
    """
    path = Path(path).resolve()
    format = check_destination(path, format)
    _check_options(model, format, int8, calibrate, options)
    is_file = bool(FORMATS[format].suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        written = Path(scratch, "new", path.name)
        written.parent.mkdir()
        if backend.NAME == "tensorflow" or format == "ctranslate2":
            _write_in_float32(model, options, written, format, int8)
        else:
            _write_on_tensorflow(
                model, [options, str(written), format, int8], Path(scratch, "model.keras")
            )
        if int8 and format == "onnx":
            onnx_int8.quantize(written, calibrate)
        elif calibrate is not None:
            onnx_int8.report(model, runtime.load(written), calibrate)
        if is_file or not path.exists():
            moves = {new: path.parent / new.name for new in written.parent.iterdir()}
        else:  # Whatever else the user keeps in the folder stays.
            moves = {new: path / new.name for new in written.iterdir()}
        for new, place in moves.items():
            if place.is_dir():
                shutil.copytree(new, place, dirs_exist_ok=True)
            else:
                new.replace(place)
    if verbose is not False:
        say(f"Wrote {path} and {script_beside(path).name}." if is_file else f"Wrote {path}/.")


def _check_options(
    model: Any, format: str, int8: bool, calibrate: Any, options: dict[str, Any]
) -> None:
    if unknown := options.keys() - inspect.signature(planner_of(model)).parameters:
        raise InputError(f"The export of a {type(model).__name__} takes no {listing([*unknown])}.")
    is_detector = isinstance(model, Detector)
    if FORMATS[format].suffix and not is_detector:
        raise InputError("A translator exports as a SavedModel or for CTranslate2. Name a folder.")
    if is_detector and format == "ctranslate2":
        raise InputError("CTranslate2 runs translators. For a detector, name NAME.onnx.")
    if format == "litert" and getattr(model, "proposer", None):
        raise InputError("LiteRT takes a model that makes its own proposals. Name NAME.onnx.")
    if int8 and format == "tf_saved_model":
        raise InputError("--int8 is for NAME.onnx, NAME.tflite and --format ctranslate2.")
    if int8 and format == "onnx" and calibrate is None:
        raise InputError(
            "An int8 ONNX file needs images like yours: add --calibrate DATA (calibrate=)."
        )
    if calibrate is not None and not (int8 and is_detector):
        raise InputError("--calibrate is for a detector with --int8.")


def _write_in_float32(
    model: Any, options: dict[str, Any], path: Path, format: str, int8: bool
) -> None:
    policy = model.dtype_policy
    model.set_precision("float32")
    try:
        _write(model, planner_of(model)(model, **options), path, format, int8)
    finally:
        model.set_precision(policy)


def _write(model: Any, plan: Plan, path: Path, format: str, int8: bool) -> None:
    """Write the graph, the settings and the script, and try them as a user would."""
    described = {"format": FORMAT_VERSION, "task": plan.task, "model": plan.settings}
    if format == "ctranslate2":
        agrees = ctranslate2_folder.write(model, plan, described, path, int8)
    else:
        settings, functions = json.dumps(described, default=as_json), saved_model.traced(plan)
        if format == "onnx":
            onnx_file.write(model, plan, settings, path)
        elif format == "litert":
            litert_file.write(model, plan, settings, path, int8)
        else:
            saved_model.write(model, functions, plan, settings, path)
        floor = [] if plan.floor is None else [np.float32(0)]
        trial = litert_file.trial_for(model, plan) if format == "litert" else plan.trial
        ours = {k: v.numpy() for k, v in functions["serve"](*trial.values(), *floor).items()}
        theirs = runtime.load(path).graph(**trial)
        agrees = plan.agree(
            ours, theirs, INT8_TOLERANCE if int8 and format == "litert" else TOLERANCE
        )
    if not agrees:
        raise InputError(
            f"The export {path.name} does not give the model's answers, so it was not kept."
        )
    if path.is_dir():
        (path / f"{plan.task}.py").write_text(script_for("."), "utf-8")
    else:
        script_beside(path).write_text(script_for(path.name), "utf-8")


def _write_on_tensorflow(model: Any, arguments: list[Any], saved: Path) -> None:
    model.save(saved)
    # A user's own layers are known to the other process only if it imports their modules too.
    kinds = {type(layer).__module__ for layer in all_layers(model)}
    modules = sorted(name for name in kinds if not name.startswith(("keras.", "__main__")))
    program = f"from {__name__} import _convert; _convert()"
    done = subprocess.run(
        [sys.executable, "-c", program],
        input=json.dumps([str(saved), modules, *arguments]),
        env=os.environ | {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise InputError(
            f"TensorFlow could not write the model: {done.stderr.strip()[-600:]}\nIf it has parts "
            "of your own, run the program that defines them with KERAS_BACKEND=tensorflow."
        )


def _convert() -> None:
    import keras

    saved, modules, options, path, format, int8 = json.load(sys.stdin)
    for name in modules:
        __import__(name)
    model = keras.saving.load_model(saved, compile=False)
    _write_in_float32(model, options, Path(path), format, int8)
