import ast
import os
import re
import subprocess
import sys
from importlib.util import find_spec, resolve_name
from pathlib import Path

import keras
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import arguments
from keras_rcnn_tx.export.destination import FORMATS
from keras_rcnn_tx.models.backbones import BACKBONES
from keras_rcnn_tx.models.translation import transformer
from tests.frameworks import BACKEND
from tools import write_api

ROOT = Path(krt.__file__).parent
#: Each part imports only those before it.
RANKS = [
    "runtime",
    "startup",
    "console",
    "files",
    "backend",
    "devices",
    "serialization",
    "ops",
    "data",
    "layers",
    "weights",
    "models",
    "evaluation",
    "plots",
    "pretrained",
    "export",
    "training",
    "keras_cv",
    "cli",
]


def imports(path):
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def sources():
    paths = (path.relative_to(ROOT) for path in ROOT.rglob("*.py"))
    return {path.as_posix(): list(imports(ROOT / path)) for path in paths}


def test_imports_run_one_way():
    def rank(part):
        return RANKS.index(part.removesuffix(".py"))

    upward = {
        (path, name)
        for path, names in sources().items()
        for name in names
        if not path.startswith("__") and name.startswith("keras_rcnn_tx.") and "__" not in name
        if rank(name.split(".")[1]) > rank(path.split("/")[0])
    }
    assert upward == {("models/base.py", "keras_rcnn_tx.export.export")}  # for `model.export`


def test_frameworks_are_imported_by_the_backend_and_by_the_files_that_are_theirs():
    importing = {
        path
        for path, names in sources().items()
        if any(name.split(".")[0] in ("jax", "tensorflow", "torch") for name in names)
    }
    elsewhere = {path for path in importing if not path.startswith("backend/")}
    assert elsewhere == {"weights/torch_file.py", "export/saved_model.py"}


def test_private_apis_are_used_in_one_file():
    private = re.compile(
        r"keras\.src|__internal__|tf2xla|\._(flatten_layers|get_variable|backend_|trainable_|optimizers)"
    )
    assert [p.name for p in ROOT.rglob("*.py") if private.search(p.read_text("utf-8"))] == [
        "private.py"
    ]


def test_layers_models_and_commands_never_ask_for_the_backends_name():
    asking = re.compile(r"backend\.NAME|import .*\bNAME\b|backend\.backend\(")
    paths = [p for part in ("ops", "layers", "models", "cli") for p in (ROOT / part).rglob("*.py")]
    assert [path for path in paths if asking.search(path.read_text("utf-8"))] == []


def test_the_commands_offer_what_the_package_has():
    recipes = krt.training.recipes
    assert ("dinov2", *BACKBONES) == arguments.BACKBONES
    assert tuple(FORMATS) == arguments.EXPORTS
    assert tuple(recipes.DETECTORS) == arguments.DETECTORS
    assert recipes.DETECTOR_PRESETS == arguments.DETECTOR_PRESETS
    assert tuple(recipes.TRANSLATORS) == arguments.TRANSLATORS
    assert tuple(transformer.PRESETS) == arguments.TRANSLATOR_PRESETS


def test_no_model_inherits_from_keras_by_two_paths():
    """Keras could then not build it as the first model of a process."""
    for kind in vars(krt.models).values():
        if isinstance(kind, type) and issubclass(kind, keras.Model):
            assert sum(issubclass(base, keras.Model) for base in kind.__bases__) == 1


@pytest.mark.long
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


def test_each_notebook_stores_its_pictures_small():
    notebooks = list(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
    assert notebooks
    for notebook in notebooks:
        assert '"image/png"' in notebook.read_text("utf-8"), notebook.name
        assert notebook.stat().st_size < 400_000, notebook.name
