"""Where an export may be written: in which format, and over which earlier files."""

import mmap
import re
from importlib.util import find_spec
from pathlib import Path

from keras_rcnn_tx.export.script import HEADER
from keras_rcnn_tx.runtime.errors import InputError, listing

#: The libraries that write each format, and run it.
FORMATS = {"onnx": ("tensorflow", "tf2onnx", "onnxruntime"), "tf_saved_model": ("tensorflow",)}
#: Both formats keep this name, by which an export is known as ours.
GRAPH_NAME = "written_by_keras_rcnn_tx"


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
        scripts, is_taken = [script_beside(path)], path.exists() and not _is_ours(path)
    else:
        scripts = [path / "detect.py", path / "translate.py"]
        is_export = _is_ours(path / "saved_model.pb")
        is_taken = path.is_file() or (not is_export and any(path.glob("*")))
    taken = [path] if is_taken else []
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


def script_beside(onnx: Path) -> Path:
    return onnx.with_name(f"{onnx.stem}_detect.py")
