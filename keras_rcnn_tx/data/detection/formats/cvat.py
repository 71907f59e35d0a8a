"""CVAT's own "CVAT for images": one XML file for a whole task or project."""

import itertools
from pathlib import Path
from xml.etree.ElementTree import Element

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
        boxes = [_box(shape, where) for shape in image if shape.tag in WITH_AREA]
        if others := sorted({f"<{s.tag}>" for s in image if s.tag not in (*WITH_AREA, "tag")}):
            outcome = "" if boxes else ", and so is the image, which has no other shape"
            found.problems.append(f"{where}: each {listing(others)} is left out{outcome}.")
        if boxes or not others:
            size = recorded_size(image.get("height"), image.get("width"))
            split = SPELLINGS.get(image.get("subset", "").lower())
            found.records.append(Record(path, [name], boxes, size, split=split))


def _box(shape: Element, where: str) -> Box:
    name = shape.get("label", "").strip()
    if not name:
        raise InputError(f"{where}: a <{shape.tag}> has no label. Give it one, or remove it.")

    def numbers(*keys: str) -> list[float]:
        cells = ",".join(shape.get(key, "") for key in keys).replace(";", ",").split(",")
        return [number(cell, where) for cell in cells]

    degrees = number(shape.get("rotation", 0), where)
    if shape.tag == "polygon":
        return Box(name, shapes.enclosing(numbers("points")))
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")[:4]
        return Box(name, shapes.around_ellipse(x, y, across, down, degrees))
    if shape.tag == "mask":
        return Box(name, _around_mask(numbers("left", "top", "width", "height", "rle"), where))
    return Box(name, shapes.around_turned(numbers("xtl", "ytl", "xbr", "ybr")[:4], degrees))


def _around_mask(values: list[float], where: str) -> tuple[float, ...]:
    """Runs of background and of object take turns, row by row, inside a window of the image."""
    left, top, width, height, *lengths = map(int, values)
    # CVAT's first releases with masks wrote each side one pixel short.
    widths = {width * height: width, (width + 1) * (height + 1): width + 1}
    if widths.get(sum(lengths), 0) < 1:
        raise InputError(
            f"{where}: a <mask> of {width}×{height} has {sum(lengths)} pixels. Export it again."
        )
    ends = list(itertools.accumulate(lengths))
    box = shapes.around_runs(zip(ends[::2], ends[1::2], strict=False), widths[sum(lengths)])
    return box[0] + left, box[1] + top, box[2] + left, box[3] + top
