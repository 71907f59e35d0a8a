"""What the script beside an export does, as a module and as a command."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .errors import InputError
from .exports import load
from .images.frames import Frames, place_as_json
from .text.lines import ArrivingLines


def as_function(path: Path, batch_size: int | None) -> Callable[..., Any]:
    model = load(path)

    def detect(images: Any, min_score: float | None = None, proposals: Any = None) -> Any:
        return model.detect(images, min_score, batch_size, proposals)

    def translate(lines: Any) -> Any:
        return model.translate(lines, batch_size=batch_size)

    return detect if model.task == "detect" else translate


def main(path: Path) -> None:
    try:
        model = load(path)
        _detect(model) if model.task == "detect" else _translate(model)
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


def _detect(model: Any) -> None:
    parser = argparse.ArgumentParser(description="Print the objects in each image as JSON.")
    parser.add_argument("images", nargs="+", metavar="IMAGE")
    parser.add_argument("--min-score", type=float, metavar="X")
    args = parser.parse_args()
    frames = Frames(args.images, model.stretch_deep)
    floors = dict(
        zip(model.class_names, model.floors(args.min_score, max(model.min_score, 0.5)), strict=True)
    )
    results = zip(frames.places, model.detect(frames, floors), strict=True)
    print(json.dumps([place_as_json(*place) | found.as_json() for place, found in results]))


def _translate(model: Any) -> None:
    argparse.ArgumentParser(description="Translate each line of standard input.").parse_args()
    for line in model.stream(ArrivingLines(sys.stdin.buffer, "standard input")):
        sys.stdout.buffer.write(f"{line}\n".encode())
        sys.stdout.buffer.flush()
