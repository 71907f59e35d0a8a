"""Every example of the README and the manual runs. A shell example gets small files and one step."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from keras_rcnn_tx.cli import main
from keras_rcnn_tx.cli.arguments import parser
from keras_rcnn_tx.data.synthetic import draw_scenes
from tests.documents import SAMPLES
from tests.films import film
from tests.label_files import write, write_outlines, write_scenes

pytestmark = pytest.mark.reference
ROOT = Path(__file__).parents[2]
# Each backend's own tests run extending.md and layers.md, and the docstrings' examples in api.md.
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if not page.stem.startswith(("extending", "layers", "tutorial"))
]


def examples(language):
    return {
        f"{page.stem} {number}": code
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL), 1
        )
    }


def run_python(name):
    names = {"__name__": "example"}
    exec(examples("python")[name].replace("epochs=5", "epochs=1"), names)
    return names


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, sentences, detector_file, translator_file):
    monkeypatch.chdir(tmp_path)
    scenes = draw_scenes(4)
    write_scenes(tmp_path / "photos", scenes)
    write_outlines(tmp_path / "outlines", draw_scenes(4, details=True))
    write(
        tmp_path,
        {
            "photos/train.txt": "00.png\n01.png\n",
            "a.jpg": None,
            "street.jpg": None,
            "new/a.jpg": None,
        },
    )
    for name in ("train", "test", "news"):
        write(
            tmp_path,
            {
                f"{name}.en": "\n".join(sentences.sources[:2]),
                f"{name}.de": "\n".join(sentences.targets[:2]),
            },
        )
    write(tmp_path, {"pairs.tsv": "".join(f"{a}\t{b}\n" for a, b in sentences[:9])})
    write(
        tmp_path,
        {"film.srt": SAMPLES[".srt"], "guide.md": SAMPLES[".md"], "terms.tsv": "dog\tHund"},
    )
    film(tmp_path / "clip.mp4", range(0, 200, 40))
    shutil.copy(detector_file, "cells.keras")
    shutil.copy(translator_file, "en-de.keras")


SERVER, RAY = "recipes 1", "recipes 2"


@pytest.mark.parametrize("name", sorted(examples("python").keys() - {SERVER, RAY}))
def test_a_python_example_runs(name):
    assert run_python(name)["model"].count_params() > 0


@pytest.fixture(scope="module")
def export(detector, tmp_path_factory):
    detector.export(path := tmp_path_factory.mktemp("export") / "cells.onnx")
    return path


def test_the_server_answers_a_photo_and_refuses_other_bytes(export, detector, scenes):
    from fastapi.testclient import TestClient

    shutil.copy(export, "cells.onnx")
    client, photo = TestClient(run_python(SERVER)["app"]), Path("photos/00.png")
    rows = client.post("/detect", content=photo.read_bytes()).json()["detections"]
    assert [row["label"] for row in rows] == detector.detect(photo, 0.5)[0].names != []
    assert client.post("/detect", content=b"photos/00.png").status_code == 400


@pytest.mark.parametrize("is_export", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_ray_runs_a_model_in_its_workers(is_export, export, detector, monkeypatch):
    import ray
    from pyarrow import parquet

    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    shutil.copy("photos/00.png", "new")
    code = examples("python")[RAY].replace(
        'runtime.load("cells.onnx")',
        f"runtime.load({str(export)!r})" if is_export else 'pretrained.load("cells.keras")',
    )
    with ray.init(
        address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1"
    ):
        exec(code, {"__name__": "__main__"})
    rows = parquet.read_table("counts").to_pylist()
    assert len(rows) == 2
    assert all(row["objects"] == len(detector.detect(row["path"], 0.5)[0]) for row in rows)


#: These take hours, or files that cannot be had in a test, so only their arguments are checked.
TOO_LARGE = re.compile(r"--preset|\.pth|val2017|demo|wmt")


@pytest.mark.parametrize("name", examples("sh"))
def test_a_shell_example_runs(name, monkeypatch, detector_file):
    shutil.copy(detector_file, "m.keras")
    for line in examples("sh")[name].replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["python"] and "tools" not in line:
            subprocess.run(
                shlex.quote(sys.executable) + line.removeprefix("python"), shell=True, check=True
            )
        elif "keras-rcnn-tx" in words:
            arguments = shlex.split(
                re.sub(r"--minutes \S+| > \S+", "", line.partition("keras-rcnn-tx")[2]), True
            )
            if TOO_LARGE.search(line):
                assert parser().parse_args(arguments).run
                continue
            if words[0] == "echo":
                Path("typed").write_text(words[1])
                arguments.insert(2, "typed")
            small = ["--image-size", "64"] * (arguments[0] == "train-detector")
            assert (
                main(arguments + ["--steps", "1", *small] * arguments[0].startswith("train")) == 0
            )
