"""Pascal VOC: one XML file for each image."""

import math
from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from keras_rcnn_tx.data.detection.formats import cvat
from keras_rcnn_tx.data.detection.formats.record import (
    ANGLES,
    Annotations,
    Box,
    Record,
    contents,
    flag,
    is_turned,
    number,
    recorded_size,
    unused_angle,
)
from keras_rcnn_tx.data.detection.formats.shapes import around_turned, from_centre
from keras_rcnn_tx.runtime.errors import InputError


def read(paths: Iterable[Path]) -> Annotations:
    """Read those of the XML files that are VOC annotations, or CVAT's."""
    found = Annotations()
    for path in paths:
        try:
            root = ElementTree.fromstring(contents(path).lstrip())
        except (ParseError, ValueError, LookupError) as error:
            raise InputError(f"{path} is not plain, well-formed XML: {error}") from error
        if root.tag == "annotations":
            cvat.add(root, path, found)
            continue
        if root.tag != "annotation":
            found.problems.append(f"{path}: left out, as its root is not VOC's <annotation>.")
            continue
        angles = (root.iterfind(f"object/{at}{tag}") for at in ("", "bndbox/") for tag in ANGLES)
        if any(is_turned(angle.text) for elements in angles for angle in elements):
            found.problems.append(unused_angle(path))
        # Renaming an image and its annotation leaves <filename> stale, so it comes last.
        written = [(root.findtext(tag) or "").strip() for tag in ("path", "filename")]
        # Only direct children count: a person's <part>s have boxes of their own.
        objects = enumerate(root.findall("object"), 1)
        found.records.append(
            Record(
                path,
                [path.stem, *filter(None, written)],
                [_box(element, f"{path}, object {index}") for index, element in objects],
                recorded_size(root.findtext("size/height"), root.findtext("size/width")),
            )
        )
    return found


def _box(element: Element, where: str) -> Box:
    name = (element.findtext("name") or "").strip()
    if not name:
        raise InputError(f"{where} has no <name>. Give it a class or remove it.")

    def numbers(parent: str, *tags: str) -> list[float]:
        return [number(element.findtext(f"{parent}/{tag}"), f"{where}, <{tag}>") for tag in tags]

    # CVAT and Datumaro keep here what VOC has no tag for.
    attributes = {
        (entry.findtext("name") or "").strip(): entry.findtext("value")
        for entry in element.iterfind("attributes/attribute")
    }
    if element.find("bndbox") is None and element.find("robndbox") is not None:  # roLabelImg
        *box, radians = numbers("robndbox", "cx", "cy", "w", "h", "angle")
        corners = around_turned(from_centre(*box), math.degrees(radians))
    else:
        degrees = number(attributes.get("rotation") or 0, f"{where}, rotation")
        corners = around_turned(numbers("bndbox", "xmin", "ymin", "xmax", "ymax"), degrees)
    crowd = flag(attributes.get("is_crowd"))
    return Box(name, corners, crowd or flag(element.findtext("difficult")), crowd)
