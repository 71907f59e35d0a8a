"""Putting a model's graph and its script in place, whichever backend the model is on."""

import inspect
import json
import mmap
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from keras_rcnn_tx import backend
from keras_rcnn_tx.backend.exporting import GRAPH_NAME, write_graph
from keras_rcnn_tx.console import say
from keras_rcnn_tx.errors import InputError, listing
from keras_rcnn_tx.models.exporting.standalone import HEADER, standalone

FORMATS = {"onnx": ("tensorflow", "tf2onnx"), "tf_saved_model": ("tensorflow",)}


class Plan(NamedTuple):
    """What a model wants exported."""

    graph: Callable[..., Any]
    specs: Mapping[str, Any]  # the (shape, dtype) of each of the graph's arguments
    script: ModuleType | None = None
    constants: Mapping[str, Any] = {}  # the script's
    files: Mapping[str, bytes] = {}


def export(
    model: Any, path: Any, format: str | None = None, verbose: bool | None = None, **options: Any
) -> None:
    """Write `model` in float32 to `path`: NAME.onnx with NAME_detect.py, or a SavedModel's folder.

    A translator takes the `options` `beam_size` and `prefix`. TensorFlow writes both formats, in a
    process of its own if the backend is another.
    """
    path = Path(path).resolve()
    is_onnx = check_destination(path, format)
    if unknown := options.keys() - inspect.signature(model.export_plan).parameters:
        raise InputError(f"The export of a {type(model).__name__} takes no {listing([*unknown])}.")
    plan = model.export_plan(**options)
    if is_onnx and "images" not in plan.specs:
        raise InputError(f"A translator exports as a SavedModel. Name a folder, not {path.name}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        written = Path(scratch, "new", path.name)
        written.parent.mkdir()
        if backend.NAME == "tensorflow":
            _write_in_float32(model, plan, written)
        else:
            _write_on_tensorflow(model, options, written, Path(scratch, "model.keras"))
        if plan.script:
            constants = {**plan.constants, "GRAPH": path.name if is_onnx else "."}
            name = f"{plan.script.__name__.rpartition('.')[2]}.py"
            script = _beside(written) if is_onnx else written / name
            script.write_text(standalone(plan.script, constants), "utf-8")
        for name, content in plan.files.items():
            (written / name).write_bytes(content)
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
            f"Wrote {path} and {_beside(path).name}."
            if is_onnx
            else f"Wrote the SavedModel {path}/."
        )


def check_destination(path: Path, format: str | None = None) -> bool:
    """Return whether `path` is for ONNX, if the libraries are there and no other file is in the way."""
    is_onnx = path.suffix.lower() == ".onnx"
    implied = "onnx" if is_onnx else "tf_saved_model"
    if format not in (None, implied):
        raise InputError(
            f'The formats are "onnx", for NAME.onnx, and "tf_saved_model", for a folder. '
            f"{format!r} for {path.name} is neither."
        )
    # A version, as in "v1.2", is no file type.
    is_file_name = re.fullmatch(r"\.(?!saved_?model$|v\d)[a-z]\w*", path.suffix.lower())
    if is_file_name and not (is_onnx or format or path.is_dir()):
        raise InputError(
            f"There is no export to {path.suffix}. Name NAME.onnx, or a folder without a suffix "
            "for a SavedModel."
        )
    if missing := [module for module in FORMATS[implied] if not find_spec(module)]:
        raise InputError(
            f"This export needs {listing(missing)}, whichever backend trained the model. In the "
            f'project\'s folder, run: pip install ".[{"onnx" if is_onnx else "tensorflow"}]"'
        )
    if is_onnx:
        scripts, taken = [_beside(path)], [path] * (path.exists() and not _is_ours(path))
    else:
        scripts = [path / "detect.py", path / "translate.py"]
        is_export = _is_ours(path / "saved_model.pb")
        taken = [path] * (path.is_file() or (not is_export and any(path.glob("*"))))
    taken += [s for s in scripts if s.exists() and not s.read_bytes().startswith(HEADER.encode())]
    if taken:
        raise InputError(
            f"{taken[0]} is there already, and is no earlier export that this package can vouch for. "
            "Remove it, or choose another name."
        )
    return is_onnx


def _is_ours(graph: Path) -> bool:
    if not graph.is_file() or not graph.stat().st_size:
        return False
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(GRAPH_NAME.encode()) >= 0


def _beside(onnx: Path) -> Path:
    return onnx.with_name(f"{onnx.stem}_detect.py")


def _write_in_float32(model: Any, plan: Plan, path: Path) -> None:
    policy = model.dtype_policy
    model.set_precision("float32")
    try:
        write_graph(model, plan.graph, plan.specs, path)
    finally:
        model.set_precision(policy)


def _write_on_tensorflow(model: Any, options: dict[str, Any], path: Path, saved: Path) -> None:
    model.save(saved)
    # A user's own layers are known to the other process only if it imports their modules too.
    kinds = {type(layer).__module__ for layer in model._flatten_layers()}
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
    _write_in_float32(model, model.export_plan(**options), Path(path))
