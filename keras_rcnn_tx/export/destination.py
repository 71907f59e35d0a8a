"""Where an export may be written: in which format, and over which earlier files."""

import mmap
import re
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from keras_rcnn_tx.export.script import HEADER
from keras_rcnn_tx.runtime.engines import SETTINGS_FILE
from keras_rcnn_tx.runtime.errors import InputError, listing


class Format(NamedTuple):
    suffix: str | None  # of its file, unless it is a folder
    graph_file: str  # in that folder
    extra: str
    libraries: tuple[str, ...]  # that write it and run it


FORMATS = {
    "onnx": Format(".onnx", "", "onnx", ("tensorflow", "tf2onnx", "onnxruntime")),
    "litert": Format(".tflite", "", "tensorflow,litert", ("tensorflow", "ai_edge_litert")),
    "tf_saved_model": Format(None, "saved_model.pb", "tensorflow", ("tensorflow",)),
    "ctranslate2": Format(None, SETTINGS_FILE, "ctranslate2", ("ctranslate2",)),
}
#: Every format keeps this name, by which an export is known as ours.
GRAPH_NAME = "written_by_keras_rcnn_tx"


def check_destination(path: Path, format: str | None = None) -> str:
    """Return the format for `path`, if its libraries are there and no other file is in the way."""
    suffix = path.suffix.lower()
    by_suffix = next((name for name, own in FORMATS.items() if own.suffix == suffix), None)
    name = format or by_suffix or "tf_saved_model"
    if name not in FORMATS or by_suffix != (name if FORMATS[name].suffix else None):
        raise InputError(
            'The formats are "onnx" for NAME.onnx, "litert" for NAME.tflite, and "tf_saved_model" and '
            f'"ctranslate2" for a folder. {format!r} for {path.name} is none of these.'
        )
    # A version, as in "v1.2", is no file type.
    is_file_name = re.fullmatch(r"\.(?!saved_?model$|v\d)[a-z]\w*", suffix)
    if is_file_name and not (by_suffix or format or path.is_dir()):
        raise InputError(
            f"There is no export to {path.suffix}. Name NAME.onnx, NAME.tflite, or a folder without a suffix."
        )
    if missing := [module for module in FORMATS[name].libraries if not find_spec(module)]:
        raise InputError(
            f"This export needs {listing(missing)}, whichever backend trained the model. In the "
            f'project\'s folder, run: pip install ".[{FORMATS[name].extra}]"'
        )
    if by_suffix:
        scripts, is_taken = [script_beside(path)], path.exists() and not _is_ours(path)
    else:
        scripts = [path / "detect.py", path / "translate.py"]
        is_export = _is_ours(path / FORMATS[name].graph_file)
        is_taken = path.is_file() or (not is_export and any(path.glob("*")))
    taken = [path] if is_taken else []
    taken += [s for s in scripts if s.exists() and not s.read_bytes().startswith(HEADER.encode())]
    if taken:
        raise InputError(
            f"{taken[0]} is there already, and is no earlier export that this package can vouch for. "
            "Remove it, or choose another name."
        )
    return name


def _is_ours(graph: Path) -> bool:
    if not graph.is_file() or not graph.stat().st_size:
        return False
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(GRAPH_NAME.encode()) >= 0


def script_beside(file: Path) -> Path:
    kind = "" if file.suffix.lower() == ".onnx" else f"_{file.suffix[1:]}"
    return file.with_name(f"{file.stem}{kind}_detect.py")
