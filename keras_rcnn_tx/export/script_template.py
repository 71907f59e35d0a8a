"""Run the exported model beside this file. It needs Python 3.14 and NumPy, Pillow and its engine.

    python THIS_FILE IMAGE... [--min-score X]       # a detector
    python THIS_FILE < SOURCES > TRANSLATIONS       # a translator

In Python, `load()(images, min_score)` gives a `Detections` for each image, and `load()(lines)` gives
their translations.

The engine is onnxruntime, ai-edge-litert, ctranslate2 or TensorFlow. A translator also needs
SentencePiece, and selective search opencv-contrib-python-headless. HEIC files need pillow-heif, and
colour files of more than 8 bits need imagecodecs and tifffile.
"""

import importlib
import importlib.machinery
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

# An export fills these in. The modules are those of keras_rcnn_tx.runtime, whole and unchanged.
GRAPH = ""
PACKAGE = ""
MODULES: dict[str, str] = {}


class Importer:
    """Lets Python import `MODULES` as the package `PACKAGE`."""

    def __init__(self) -> None:
        self.sources = {f"{PACKAGE}/{path}": source for path, source in MODULES.items()}

    def find_spec(self, name: str, *_: Any) -> Any:
        for ending in (".py", "/__init__.py"):
            if (path := name.replace(".", "/") + ending) in self.sources:
                loader: Any = self
                return importlib.machinery.ModuleSpec(
                    name, loader, origin=path, is_package=ending != ".py"
                )
        return None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        path = module.__spec__.origin
        exec(compile(self.sources[path], path, "exec"), vars(module))


def _script() -> Any:
    if PACKAGE not in sys.modules:
        sys.meta_path.append(Importer())
    return importlib.import_module(f"{PACKAGE}.script")


def load(batch_size: int | None = None) -> Callable[..., Any]:
    return _script().as_function(Path(__file__).parent / GRAPH, batch_size)


if __name__ == "__main__":
    _script().main(Path(__file__).parent / GRAPH)
