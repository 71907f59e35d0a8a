"""What importing the package and starting a command load, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from keras_rcnn_tx import backend
from keras_rcnn_tx.data.synthetic import draw_scenes
from tests.label_files import write_scenes
from tools.save_released import FOLDER

ROOT = Path(__file__).parents[1]
HEAVY = {"keras", "tensorflow", "jax", "torch"}


def python(program, *arguments, status=0):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    plain = {k: v for k, v in os.environ.items() if not k.startswith("TF_")}
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=plain)
    assert done.returncode == status, done.stderr[-2000:]
    return done


def command(*arguments, status=0):
    """Return what the command printed. Its last line names the modules that it imported."""
    program = """
import atexit, sys
atexit.register(lambda: print(*sys.modules))
from keras_rcnn_tx.cli import main
sys.exit(main())
"""
    return python(program, *arguments, status=status)


def frameworks(done):
    return HEAVY & set(done.stdout.splitlines()[-1].split())


def test_help_and_inspect_import_no_framework(tmp_path):
    assert not frameworks(command("--help"))
    done = command("inspect", write_scenes(tmp_path, draw_scenes(3)), "--plots", tmp_path / "plots")
    assert "3 images" in done.stdout
    assert not frameworks(done)


def test_a_command_shows_its_error_and_none_of_the_frameworks_notices(tmp_path):
    (tmp_path / "m.keras").write_text("cut off")
    done = command("translate", tmp_path / "m.keras", status=2)
    assert frameworks(done) == {"keras", backend.NAME}
    [line] = done.stderr.splitlines()
    assert "is not a whole .keras file" in line


@pytest.mark.long
def test_detect_imports_no_framework_but_its_backend(tmp_path):
    Image.fromarray(draw_scenes(1)[0].image).save(tmp_path / "a.png")
    done = command("detect", FOLDER / "0.2.0-detr.keras", tmp_path / "a.png")
    assert frameworks(done) == {"keras", backend.NAME}
    assert "scipy.signal" not in done.stdout.split()  # Keras would spend over a second on it.


def test_errors_get_through_the_filter_even_if_the_process_dies():
    program = """
import os
from keras_rcnn_tx.cli import framework
with framework._without_notices():
    os.write(2, b"I0000 all is well\\nE0000 the driver is too old\\nF0000 no AVX\\n")
    os._exit(3)
"""
    assert python(program, status=3).stderr == "E0000 the driver is too old\nF0000 no AVX\n"


@pytest.mark.parametrize(
    "imports",
    [
        "import keras_rcnn_tx; import keras",
        pytest.param("import keras; import keras_rcnn_tx", marks=pytest.mark.long),
        pytest.param("from keras_rcnn_tx.layers import RPN; import keras", marks=pytest.mark.long),
        pytest.param(
            "from keras_rcnn_tx.data import CropBatches; import keras", marks=pytest.mark.long
        ),
    ],
)
def test_keras_opens_a_model_whatever_is_imported_first(imports):
    program = f"import sys; {imports}; print(type(keras.saving.load_model(sys.argv[1])).__name__)"
    # Its backbone is a Sequential, which must be built by the time the first model needs it.
    assert python(program, FOLDER / "0.2.0-faster-rcnn-paper.keras").stdout == "FasterRCNN\n"


@pytest.mark.long
def test_importing_the_package_changes_no_setting_of_another_library():
    python("""
import keras_rcnn_tx, keras, warnings
assert not any("Bomb" in str(rule) for rule in warnings.filters)
if keras.backend.backend() == "jax":
    import jax
    assert jax.config.jax_compilation_cache_dir is None
""")


def test_the_runtime_needs_only_numpy_pillow_and_sentencepiece():
    python("""
import importlib, pkgutil, sys

class Refusing:
    def find_spec(name, *_):
        allowed = {"keras_rcnn_tx", "numpy", "PIL", "sentencepiece", *sys.stdlib_module_names}
        if name.split(".")[0] not in allowed and not name.startswith("_sysconfig"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Refusing)
import numpy as np
from keras_rcnn_tx import runtime
for module in pkgutil.walk_packages(runtime.__path__, "keras_rcnn_tx.runtime."):
    importlib.import_module(module.name)

answers = {"boxes": [[[0.0, 0, 16, 8]]], "labels": [[0]], "confidence": [[0.9]], "num_detections": [1]}
graph = lambda floor, images: {name: np.array(value) for name, value in answers.items()}
half = runtime.images.resizing.Resize(32, 32)
pipeline = runtime.detect.DetectionPipeline(graph, ("a",), half, None, None, 0.5, False)
[found] = pipeline.stream([np.zeros((64, 64, 3), "uint8")], 0.5)
assert found.boxes.tolist() == [[0, 0, 32, 16]]

tokenizer = runtime.text.tokenizer.Tokenizer.train([("A dog runs.", "Ein Hund rennt.")])
echo = lambda sources: [[(ids, 0.0)] for ids in sources]
[[best]] = runtime.translate.TranslationPipeline(tokenizer, "", 99).translate(["A dog."], echo, print)
assert best.text == "A dog."
""")


def test_every_module_of_the_runtime_fits_in_an_exports_script():
    from keras_rcnn_tx.export.script import script_for

    names = {"__name__": "script"}
    exec(script_for("m.onnx"), names)
    root = ROOT / "keras_rcnn_tx/runtime"
    whole = {p.relative_to(root).as_posix(): p.read_text("utf-8") for p in root.rglob("*.py")}
    assert names["MODULES"] == whole
