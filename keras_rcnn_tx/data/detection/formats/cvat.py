"""CVAT's own "CVAT for images": one XML file for a whole task or project."""

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from keras_rcnn_tx.data.detection.formats import shapes
from keras_rcnn_tx.data.detection.formats.record import (
    Annotations,
    Box,
    Record,
    number,
    recorded_size,
)
from keras_rcnn_tx.data.detection.splits import SPELLINGS
from keras_rcnn_tx.runtime.errors import InputError, listing

WITH_AREA = ("box", "polygon", "ellipse", "mask")


def add(root: Element, path: Path, found: Annotations) -> None:
    if root.find("track") is not None:
        raise InputError(f"{path} holds video tracks. Export it as 'CVAT for images'.")
    for image in root.iterfind("image"):
        name = image.get("name", "")
        where = f"{path}, image {name}"
        boxes = shapes.grouped((_group(s), _box(s, where)) for s in image if s.tag in WITH_AREA)
        if others := sorted({f"<{s.tag}>" for s in image if s.tag not in (*WITH_AREA, "tag")}):
            outcome = "" if boxes else ", and so is the image, which has no other shape"
            found.problems.append(f"{where}: each {listing(others)} is left out{outcome}.")
        if boxes or not others:
            size = recorded_size(image.get("height"), image.get("width"))
            split = SPELLINGS.get(image.get("subset", "").lower())
            found.records.append(Record(path, [name], boxes, size, split=split))


def _group(shape: Element) -> str | None:
    group = shape.get("group_id")
    return None if group == "0" else group


def _box(shape: Element, where: str) -> Box:
    name = shape.get("label", "").strip()
    if not name:
        raise InputError(f"{where}: a <{shape.tag}> has no label. Give it one, or remove it.")

    def numbers(*keys: str) -> list[float]:
        cells = ",".join(shape.get(key, "") for key in keys).replace(";", ",").split(",")
        return [number(cell, where) for cell in cells]

    degrees = number(shape.get("rotation", 0), where)
    if shape.tag == "polygon":
        return shapes.polygon(name, numbers("points"))
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")[:4]
        return shapes.ellipse(name, x, y, across, down, degrees)
    if shape.tag == "mask":
        return _mask(name, numbers("left", "top", "width", "height", "rle"), where)
    return Box(name, shapes.around_turned(numbers("xtl", "ytl", "xbr", "ybr")[:4], degrees))


def _mask(name: str, values: list[float], where: str) -> Box:
    """Runs of background and of object take turns, row by row, inside a window of the image."""
    left, top, width, height, *lengths = map(int, values)
    # CVAT's first releases with masks wrote each side one pixel short.
    widths = {width * height: width, (width + 1) * (height + 1): width + 1}
    if widths.get(sum(lengths), 0) < 1 or min(lengths) < 0:
        raise InputError(
            f"{where}: a <mask> of {width}×{height} has {sum(lengths)} pixels. Export it again."
        )
    pixels = np.repeat(np.arange(len(lengths)) % 2 > 0, lengths)
    return shapes.bitmap(name, pixels.reshape(-1, widths[sum(lengths)]), left, top)
