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
from tests.label_files import write, write_outlines, write_scenes

pytestmark = pytest.mark.reference
ROOT = Path(__file__).parents[2]
# Each backend's own tests run the examples of extending.md, and the docstrings' in api.md.
PAGES = [p for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if p.stem != "extending"]


def examples(language):
    return {
        f"{page.stem} {number}": code
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL), 1
        )
    }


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
    shutil.copy(detector_file, "cells.keras")
    shutil.copy(translator_file, "en-de.keras")


@pytest.mark.parametrize("name", examples("python"))
def test_a_python_example_runs(name):
    names = {"__name__": "example"}
    exec(examples("python")[name].replace("epochs=5", "epochs=1"), names)
    assert names["model"].count_params() > 0


#: These take hours, or files that cannot be had in a test, so only their arguments are checked.
TOO_LARGE = re.compile(r"--preset|\.pth|val2017|demo")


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
                re.sub(r"--minutes \S+", "", line.partition("keras-rcnn-tx")[2]), True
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
