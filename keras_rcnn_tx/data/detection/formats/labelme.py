"""LabelMe: one JSON file for each image, with its shapes."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_rcnn_tx.data.detection.formats import shapes
from keras_rcnn_tx.data.detection.formats.record import (
    Annotations,
    Box,
    Record,
    number,
    recorded_size,
)
from keras_rcnn_tx.runtime.errors import InputError, listing

#: LabelMe's own converters give these names a meaning. Neither is a class.
NO_CLASSES = ("__ignore__", "_background_")


def is_file(document: Any) -> bool:
    return isinstance(document, dict) and {"shapes", "imagePath"} <= document.keys()


def add(document: dict[str, Any], path: Path, found: Annotations) -> None:
    objects, left_out = [], []
    for index, shape in enumerate(document["shapes"], 1):
        where, name = f"{path}, shape {index}", str(shape.get("label") or "").strip()
        if not name:
            raise InputError(f"{where} has no label. Give it one, or remove it.")
        if name in NO_CLASSES:
            left_out.append(name)
        elif box := _object(name, shape, where):
            objects.append((shape.get("group_id"), box))
        else:
            left_out.append(shape["shape_type"])
    if left_out:
        outcome = "" if objects else ", and so is the image, which has no other shape"
        found.problems.append(
            f"{path}: each {listing(sorted(set(left_out)))} is left out{outcome}."
        )
    if objects or not left_out:
        size = recorded_size(document.get("imageHeight"), document.get("imageWidth"))
        # Renaming an image and its file leaves the path stale, so it comes last.
        names = [path.stem, str(document["imagePath"])]
        found.records.append(Record(path, names, shapes.grouped(objects), size))


def _object(name: str, shape: dict[str, Any], where: str) -> Box | None:
    values = [number(value, where) for point in shape["points"] for value in point]
    match shape.get("shape_type") or "polygon":
        case "polygon" | "rotation" | "oriented_rectangle":
            return shapes.polygon(name, values)
        case "rectangle":  # Its corners come in the order in which they were dragged.
            return shapes.rectangle(name, shapes.enclosing(values))
        case "circle":
            radius = math.dist(values[:2], values[2:4])
            return shapes.ellipse(name, values[0], values[1], radius, radius)
        case "mask":
            try:
                pixels = np.asarray(
                    Image.open(io.BytesIO(base64.b64decode(shape["mask"]))).convert("L")
                )
            except (OSError, ValueError) as error:
                raise InputError(
                    f"{where}: its mask is no PNG image. Save the file again."
                ) from error
            return shapes.bitmap(name, pixels, int(values[0]), int(values[1]))
    return None
