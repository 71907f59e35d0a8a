"""Each tutorial, from an empty folder to its export, as a user would type it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.reference
SHORTER = "--steps 60 --preset small --image-size 96"
DOCS = Path(__file__).parents[2] / "docs"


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
            [*program, "-c", code.replace("--epochs 2", SHORTER)],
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
    names = [re.findall("circle|square|triangle", text) for text in (detected, exported)]
    assert names[0] == names[1] != []
    assert (tmp_path / "shapes.run/curves.png").is_file()


def test_the_translation_tutorial_ends_with_an_export_that_translates(tmp_path):
    *_, translated, _, exported = followed("tutorial-translation.md", tmp_path)
    assert translated == exported == "Wir haben zwei rote Sterne gesehen.\n"
