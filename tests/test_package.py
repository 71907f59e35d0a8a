import ast
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import keras
import pytest

import keras_rcnn_tx as krt
from tests.frameworks import BACKEND
from tools import write_api

ROOT = Path(krt.__file__).parent
RANKS = ["data", "ops", "layers", "models", "evaluation", "plots", "pretrained", "training", "cli"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", RANKS)
def test_imports_run_one_way(package):
    above = tuple(f"keras_rcnn_tx.{name}" for name in RANKS[RANKS.index(package) + 1 :])
    assert [
        name
        for path in (ROOT / package).rglob("*.py")
        for name in imports(path)
        if name.startswith(above)
    ] == []


def test_frameworks_are_imported_by_the_backend_alone_and_keras_src_by_one_file():
    def importing(*names):
        return {
            path.name
            for path in ROOT.rglob("*.py")
            for name in imports(path)
            if f"{name}.".startswith(names)
        }

    allowed = {"torch_file.py", *(path.name for path in (ROOT / "backend").glob("[!_]*.py"))}
    assert importing("jax.", "tensorflow.", "torch.") == allowed
    assert importing("keras.src.") == {"feeding.py"}


def test_no_model_inherits_from_keras_by_two_paths():
    """Keras could then not build it as the first model of a process."""
    for kind in vars(krt.models).values():
        if isinstance(kind, type) and issubclass(kind, keras.Model):
            assert sum(issubclass(base, keras.Model) for base in kind.__bases__) == 1


def test_an_installed_backend_is_chosen_when_none_is_named(tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "KERAS_BACKEND"} | {
        "KERAS_HOME": str(tmp_path)
    }
    program = [sys.executable, "-c", "import keras_rcnn_tx; print(keras_rcnn_tx.backend.NAME)"]
    chosen = subprocess.run(
        program, env=environment, capture_output=True, text=True, check=True, cwd=ROOT.parent
    )
    assert chosen.stdout.strip() == next(
        name for name in ("tensorflow", "jax", "torch") if find_spec(name)
    )


def test_the_core_never_imports_keras_cv():
    assert not any("keras_cv" in name for path in ROOT.rglob("*.py") for name in imports(path))


def test_the_api_reference_says_what_the_docstrings_do():
    assert write_api.PAGE.read_text("utf-8") == write_api.page(), "python -m tools.write_api"


@pytest.mark.gpu
def test_the_backend_computes_on_a_gpu():
    assert krt.backend.gpu(), f"{BACKEND} finds no GPU"
