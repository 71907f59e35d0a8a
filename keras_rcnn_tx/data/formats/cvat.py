"""CVAT's own "CVAT for images": one XML file for a whole task or project."""

from pathlib import Path
from xml.etree.ElementTree import Element

from keras_rcnn_tx.data.formats.record import (
    Annotations,
    Box,
    Record,
    enclosing,
    number,
    recorded_size,
)
from keras_rcnn_tx.data.splits import SPELLINGS
from keras_rcnn_tx.errors import InputError


def add(root: Element, path: Path, found: Annotations) -> None:
    if root.find("track") is not None:
        raise InputError(f"{path} holds video tracks. Export it as 'CVAT for images'.")
    for image in root.iterfind("image"):
        name, boxes = image.get("name", ""), []
        for shape in image:
            if shape.tag in ("box", "polygon"):
                boxes.append(_box(shape, f"{path}, image {name}"))
            elif shape.tag != "tag":
                found.problems.append(f"{path}, image {name}: a <{shape.tag}> is left out.")
        size = recorded_size(image.get("height"), image.get("width"))
        split = SPELLINGS.get(image.get("subset", "").lower())
        found.records.append(Record(path, [name], boxes, size, split=split))


def _box(shape: Element, where: str) -> Box:
    name = shape.get("label", "").strip()
    if not name:
        raise InputError(f"{where}: a <{shape.tag}> has no label. Give it one, or remove it.")
    if shape.tag == "polygon":
        values = [number(v, where) for v in shape.get("points", "").replace(";", ",").split(",")]
        return Box(name, enclosing(values))
    left, top, right, bottom = (number(shape.get(k), where) for k in ("xtl", "ytl", "xbr", "ybr"))
    if not (degrees := number(shape.get("rotation", 0), where)):
        return Box(name, (left, top, right, bottom))
    points = (left, top, right, top, right, bottom, left, bottom)
    return Box(name, enclosing(points, degrees, ((left + right) / 2, (top + bottom) / 2)))
