"""Label Studio's own JSON: a list of tasks, whose boxes are in per cent of the image's sides."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from keras_rcnn_tx.data.formats.record import Annotations, Box, Record, enclosing, number
from keras_rcnn_tx.data.images import SUFFIXES
from keras_rcnn_tx.errors import InputError


def is_export(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and {"data", "annotations"} <= first.keys()


def add(tasks: list[dict[str, Any]], path: Path, found: Annotations) -> None:
    for index, task in enumerate(tasks, 1):
        where = f"{path}, task {task.get('id', index)}"
        done = [entry for entry in task["annotations"] if not entry.get("was_cancelled")]
        if len(done) != 1:
            fault = (
                f"{len(done)} annotations, of which the last counts" if done else "no annotation"
            )
            found.problems.append(f"{where} has {fault}.")
        if not done:
            continue
        record = Record(path, _references(task["data"], where), relative=True)
        for result in done[-1]["result"]:
            value = result.get("value", {})
            if names := value.get("rectanglelabels") or value.get("polygonlabels"):
                height, width = (
                    number(result[f"original_{s}"], where) for s in ("height", "width")
                )
                record.size = height, width
                record.boxes.append(Box(names[0].strip(), _corners(value, width / height, where)))
            elif {"x", "width"} <= value.keys() or "points" in value:
                raise InputError(f"{where} has a shape without RectangleLabels. Export as COCO.")
        found.records.append(record)


def _references(data: dict[str, Any], where: str) -> list[str]:
    for address in data.values():
        name = unquote(str(address).rpartition("?d=")[2].partition("?")[0])
        if Path(name).suffix.lower() in SUFFIXES:
            # An upload gets eight characters in front of its name.
            return [name, re.sub(r"^[0-9a-f]{8}-", "", Path(name).name)]
    raise InputError(f"{where} names no image file.")


def _corners(value: dict[str, Any], aspect: float, where: str) -> tuple[float, ...]:
    if "points" in value:
        return enclosing([number(v, where) / 100 for point in value["points"] for v in point])
    x, y, width, height = (number(value[key], where) / 100 for key in ("x", "y", "width", "height"))
    # A box turns about its first corner, in units that are alike both ways.
    x, width = x * aspect, width * aspect
    points = (x, y, x + width, y, x + width, y + height, x, y + height)
    left, top, right, bottom = enclosing(points, number(value.get("rotation", 0), where), (x, y))
    return left / aspect, top, right / aspect, bottom
