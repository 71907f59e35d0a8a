"""Pascal VOC: one XML file for each image."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from keras_rcnn_tx.data.formats import cvat
from keras_rcnn_tx.data.formats.record import (
    Annotations,
    Box,
    Record,
    contents,
    flag,
    number,
    recorded_size,
)
from keras_rcnn_tx.errors import InputError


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
    tags = ("xmin", "ymin", "xmax", "ymax")
    corners = tuple(number(element.findtext(f"bndbox/{tag}"), f"{where}, <{tag}>") for tag in tags)
    return Box(name, corners, ignore=flag(element.findtext("difficult")))
