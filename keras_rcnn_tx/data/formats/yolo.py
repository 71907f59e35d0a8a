"""YOLO and Darknet: one text file for each image, and the class names in a file of their own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from keras_rcnn_tx.data.formats.record import (
    Annotations,
    Box,
    Record,
    check_size,
    contents,
    enclosing,
    number,
)
from keras_rcnn_tx.data.text import read_lines
from keras_rcnn_tx.errors import InputError, listing

#: How far past 0..1 an exporter's rounding, or a box drawn over the edge, may reach.
SLACK = 0.5


def is_name_list(path: Path) -> bool:
    return path.suffix == ".names" or path.name.lower() in ("classes.txt", "_darknet.labels")


def read_settings(path: Path) -> dict[str, Any]:
    """Return a `data.yaml` with every value as text, so that a class "no" or "010" stays so."""
    try:
        settings = yaml.load(contents(path), yaml.BaseLoader)
    except RecursionError as error:
        raise InputError(f"{path} is nested past the limit of 200 levels.") from error
    except yaml.YAMLError as error:
        raise InputError(
            f"{path} is not valid UTF-8 YAML: {' '.join(str(error).split())}"
        ) from error
    return settings if isinstance(settings, dict) else {}


def read(paths: Sequence[Path], name_files: Sequence[Path]) -> Annotations:
    """Read label files, with the class names from YAML or plain lists; YAML wins."""
    found = Annotations()
    if not paths:
        return found
    names = _class_names(name_files, found.problems)
    for path in paths:
        rows = ((n, line.split()) for n, line in enumerate(read_lines(check_size(path)), 1))
        boxes = [
            _box(row, names, f"{path}, line {n}") for n, row in rows if row and row[0][0] != "#"
        ]
        found.records.append(Record(path, [path.stem], boxes, relative=True))
    if names is None:
        found.problems.append("No data.yaml or classes.txt names the classes, so numbers do.")
        names = {int(box.name): box.name for record in found.records for box in record.boxes}
    found.classes = {names[key]: key for key in sorted(names)}
    return found


def _class_names(files: Sequence[Path], problems: list[str]) -> dict[int, str] | None:
    lists = [(path, _names_in(path)) for path in sorted(files, key=is_name_list)]
    lists = [(path, names) for path, names in lists if names]
    if not lists:
        return None
    first, chosen = lists[0]
    for path, names in lists[1:]:
        if names == chosen:
            continue
        if is_name_list(path) == is_name_list(first):
            raise InputError(
                f"{first} and {path} name different classes. Remove one, or pass the other."
            )
        problems.append(f"{path} lists {listing(list(names.values()))}; {first} differs, and wins.")
    return chosen


def _names_in(path: Path) -> dict[int, str]:
    if is_name_list(path):
        lines = "\n".join(read_lines(path)).rstrip().splitlines()
        if not all(line.strip() for line in lines):
            raise InputError(
                f"{path} has a blank line, which may or may not be a class. Remove it."
            )
        return dict(enumerate(line.strip() for line in lines))
    names = read_settings(path).get("names") or []
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if isinstance(names, str) or not all(isinstance(name, str) for _, name in pairs):
        raise InputError(f"{path}: 'names' must list the classes, as in [cat, dog].")
    return {int(number(key, f"{path}, 'names'")): name.strip() for key, name in pairs}


def _box(row: list[str], names: dict[int, str] | None, where: str) -> Box:
    label, *values = (number(value, where) for value in row)
    if len(values) in (4, 5):  # A fifth value is a detector's score.
        x, y, width, height = values = values[:4]
        corners: tuple[float, ...] = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif len(values) >= 6 and len(values) % 2 == 0:  # a polygon
        corners = enclosing(values)
    else:
        raise InputError(
            f"{where}: expected 'class x y width height', but found {len(row)} values."
        )
    if not -SLACK <= min(values) <= max(values) <= 1 + SLACK:
        raise InputError(
            f"{where}: YOLO values lie in 0..1, but found {' '.join(row[1:5])}. If these are "
            "pixels, divide them by the image's width and height."
        )
    if label % 1 or label < 0 or (names is not None and label not in names):
        known = f"the names cover {listing(sorted(names))}" if names else "classes count from 0"
        raise InputError(f"{where}: there is no class {row[0]}; {known}.")
    return Box(names[int(label)] if names else str(int(label)), corners)
