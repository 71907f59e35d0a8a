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
from keras_rcnn_tx.export import onnx_file, saved_model
from keras_rcnn_tx.export.destination import check_destination, script_beside
from keras_rcnn_tx.export.plans import Plan, planner_of
from keras_rcnn_tx.export.script import script_for
from keras_rcnn_tx.models import Detector
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.exports import FORMAT_VERSION, as_json


def export(
    model: Any, path: Any, format: str | None = None, verbose: bool | None = None, **options: Any
) -> None:
    """Write `model` in float32 to `path`: NAME.onnx with NAME_detect.py, or a SavedModel's folder.

    A translator takes the `options` `beam_size` and `prefix`. TensorFlow writes both formats, in a
    process of its own if the backend is another.
    """
    path = Path(path).resolve()
    is_onnx = check_destination(path, format)
    planner = planner_of(model)
    if unknown := options.keys() - inspect.signature(planner).parameters:
        raise InputError(f"The export of a {type(model).__name__} takes no {listing([*unknown])}.")
    if is_onnx and not isinstance(model, Detector):
        raise InputError(f"A translator exports as a SavedModel. Name a folder, not {path.name}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        written = Path(scratch, "new", path.name)
        written.parent.mkdir()
        if backend.NAME == "tensorflow":
            _write_in_float32(model, options, written)
        else:
            _write_on_tensorflow(model, options, written, Path(scratch, "model.keras"))
        if is_onnx or not path.exists():
            moves = {new: path.parent / new.name for new in written.parent.iterdir()}
        else:  # Whatever else the user keeps in the folder stays.
            moves = {new: path / new.name for new in written.iterdir()}
        for new, place in moves.items():
            if place.is_dir():
                shutil.copytree(new, place, dirs_exist_ok=True)
            else:
                new.replace(place)
    if verbose is not False:
        say(
            f"Wrote {path} and {script_beside(path).name}."
            if is_onnx
            else f"Wrote the SavedModel {path}/."
        )


def _write_in_float32(model: Any, options: dict[str, Any], path: Path) -> None:
    policy = model.dtype_policy
    model.set_precision("float32")
    try:
        _write(model, planner_of(model)(model, **options), path)
    finally:
        model.set_precision(policy)


def _write(model: Any, plan: Plan, path: Path) -> None:
    """Write the graph, the settings and the script, and try them as a user would."""
    described = {"format": FORMAT_VERSION, "task": plan.task, "model": plan.settings}
    settings, functions = json.dumps(described, default=as_json), saved_model.traced(plan)
    if path.suffix.lower() == ".onnx":
        onnx_file.write(functions["serve"], plan.floor, settings, path)
        script_beside(path).write_text(script_for(path.name), "utf-8")
    else:
        saved_model.write(model, functions, plan, settings, path)
        (path / f"{plan.task}.py").write_text(script_for("."), "utf-8")
    floor = [] if plan.floor is None else [np.float32(0)]
    ours = {k: v.numpy() for k, v in functions["serve"](*plan.trial.values(), *floor).items()}
    if not plan.agree(ours, runtime.load(path).graph(**plan.trial)):
        raise InputError(
            f"The export {path.name} does not give the model's answers, so it was not kept."
        )


def _write_on_tensorflow(model: Any, options: dict[str, Any], path: Path, saved: Path) -> None:
    model.save(saved)
    # A user's own layers are known to the other process only if it imports their modules too.
    kinds = {type(layer).__module__ for layer in all_layers(model)}
    modules = sorted(name for name in kinds if not name.startswith(("keras.", "__main__")))
    program = f"from {__name__} import _convert; _convert()"
    done = subprocess.run(
        [sys.executable, "-c", program],
        input=json.dumps([str(saved), str(path), options, modules]),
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

    saved, path, options, modules = json.load(sys.stdin)
    for name in modules:
        __import__(name)
    model = keras.saving.load_model(saved, compile=False)
    _write_in_float32(model, options, Path(path))
