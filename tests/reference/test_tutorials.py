"""Each tutorial, from an empty folder to its export, as a user would type it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.reference
DOCS = Path(__file__).parents[2] / "docs"


def shortened(code):
    """Train a smaller detector for less time. Its scores are lower, so show them all."""
    code = code.replace("--epochs 2", "--steps 60 --preset small --image-size 96")
    return re.sub(r"(keras-rcnn-tx detect .*)", r"\1 --min-score 0.05", code)


def followed(name, folder):
    """Run every step but the install, and return what each printed."""
    steps = re.findall(r"```(python|sh)\n(.*?)```", (DOCS / name).read_text("utf-8"), re.DOTALL)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    printed = []
    for language, code in steps:
        program = [sys.executable] if language == "python" else ["sh", "-e"]
        done = subprocess.run(
            [*program, "-c", shortened(code)],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
        )
        print(code, done.stderr, done.stdout, sep="\n")  # pytest shows it on a failure.
        assert done.returncode == 0
        printed.append(done.stdout)
    return printed


def test_the_detection_tutorial_ends_with_an_export_that_finds_the_same_objects(tmp_path):
    *_, detected, _, exported = followed("tutorial-detection.md", tmp_path)
    best = [text.splitlines()[1].split() for text in (detected, exported)]
    assert best[0][0] == best[1][0]
    assert list(map(float, best[0][1:])) == pytest.approx(list(map(float, best[1][1:])), abs=1)
    assert (tmp_path / "shapes.run/curves.png").is_file()


def test_the_translation_tutorial_ends_with_an_export_that_translates(tmp_path):
    *_, translated, _, exported = followed("tutorial-translation.md", tmp_path)
    assert translated == exported == "Wir haben zwei rote Sterne gesehen.\n"
