"""The VGG Image Annotator, versions 1 and 2: its exports as JSON and CSV, and its projects.

It records no image's size. Its regions have whatever attributes the user made up, or none.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_rcnn_tx.data.detection.formats import shapes
from keras_rcnn_tx.data.detection.formats.record import ONLY_CLASS, Annotations, Box, Record, number
from keras_rcnn_tx.data.tables import csv_rows
from keras_rcnn_tx.runtime.errors import InputError, listing

#: Of several attributes, the first of these holds the class.
CLASS_ATTRIBUTES = (
    "class",
    "classes",
    "label",
    "labels",
    "category",
    "type",
    "object",
    "objects",
    "name",
    "names",
)
_COLUMNS = ("filename", "region_shape_attributes", "region_attributes")


def is_file(document: Any) -> bool:
    entries = _entries(document)
    return bool(entries) and all(
        isinstance(e, dict) and {"filename", "regions"} <= e.keys() for e in entries
    )


def is_table(header: Sequence[str]) -> bool:
    return set(_COLUMNS) <= set(_names(header))


def _names(header: Sequence[str]) -> list[str]:
    return [name.strip().lstrip("#").lower() for name in header]


def add_table(path: Path, found: Annotations) -> None:
    (_, header), *rows = csv_rows(path, is_table)
    places = [_names(header).index(column) for column in _COLUMNS]
    entries: dict[str, Any] = {}
    for line, cells in rows:
        try:
            name, shape, attributes = (cells[place] for place in places)
            regions = entries.setdefault(name, {"filename": name, "regions": []})["regions"]
            if shape := json.loads(shape):
                regions.append(
                    {"shape_attributes": shape, "region_attributes": json.loads(attributes)}
                )
        except (ValueError, IndexError) as error:
            raise InputError(
                f"{path}, line {line}: not a row as VIA writes it ({error})."
            ) from error
    try:
        add(entries, path, found)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} has a region that is not as VIA writes it: {error!r}.") from error


def add(document: dict[str, Any], path: Path, found: Annotations) -> None:
    images = [(str(entry["filename"]), _regions(entry)) for entry in _entries(document)]
    attribute = _class_attribute(
        [r for _, regions in images for r in regions], path, found.problems
    )
    for image, regions in images:
        where, boxes, left_out = f"{path}, image {image}", [], set()
        for region in regions:
            name = _class_of(region, attribute, where) if attribute else ONLY_CLASS
            if box := _object(name, region["shape_attributes"], where):
                boxes.append(box)
            else:
                left_out.add(region["shape_attributes"]["name"])
        if left_out:
            outcome = "" if boxes else ", and so is the image, which has no other shape"
            found.problems.append(
                f"{where}: each {listing(sorted(left_out))} is left out{outcome}."
            )
        if boxes:
            found.records.append(Record(path, [image], boxes))
    # VIA lists every image that was opened, whether or not anyone looked for objects in it.
    if blank := [image for image, regions in images if not regions]:
        found.problems.append(
            f"{path}: no regions, so left out as unlabelled: {listing(blank, 5)}."
        )


def _entries(document: Any) -> list[Any]:
    images = document.get("_via_img_metadata", document) if isinstance(document, dict) else {}
    return list(images.values()) if isinstance(images, dict) else []


def _regions(entry: dict[str, Any]) -> list[dict[str, Any]]:
    regions = entry["regions"] or []  # a table in version 1, and a list in version 2
    return list(filter(None, regions.values() if isinstance(regions, dict) else regions))


def _values(region: dict[str, Any], attribute: str) -> list[str]:
    value = (region.get("region_attributes") or {}).get(attribute, "")
    ticked = [key for key, on in value.items() if on] if isinstance(value, dict) else [value]
    return [text for text in (str(v).strip() for v in ticked if v is not None) if text]


def _class_attribute(regions: list[dict[str, Any]], path: Path, problems: list[str]) -> str | None:
    stated = dict.fromkeys(key for r in regions for key in r.get("region_attributes") or ())
    used = [key for key in stated if any(_values(region, key) for region in regions)]
    likely = [key for name in CLASS_ATTRIBUTES for key in used if key.strip().lower() == name]
    if len(used) > 1 and not likely:
        raise InputError(
            f"{path}: its regions have the attributes {listing(used)}. Rename the one that holds the "
            "class to 'class'."
        )
    chosen = next(iter(likely or used), None)
    if len(used) > 1:
        others = listing([key for key in used if key != chosen])
        problems.append(f"{path}: '{chosen}' is read as the class, and {others} left out.")
    elif regions and not used:
        problems.append(f"{path} names no classes, so each region is an '{ONLY_CLASS}'.")
    return chosen


def _class_of(region: dict[str, Any], attribute: str, where: str) -> str:
    if len(names := _values(region, attribute)) != 1:
        raise InputError(
            f"{where}: a region has {len(names)} values of '{attribute}'. Give it one class."
        )
    return names[0]


def _object(name: str, shape: dict[str, Any], where: str) -> Box | None:
    def numbers(*keys: str) -> list[float]:
        return [number(shape[key], f"{where}, {key}") for key in keys]

    match shape["name"]:
        case "polygon":
            across, down = shape["all_points_x"], shape["all_points_y"]
            if len(across) != len(down):
                raise InputError(f"{where}: a polygon has {len(across)} x and {len(down)} y.")
            return shapes.polygon(
                name, [number(v, where) for xy in zip(across, down, strict=True) for v in xy]
            )
        case "rect":
            x, y, width, height = numbers("x", "y", "width", "height")
            return shapes.rectangle(name, (x, y, x + width, y + height))
        case "circle":
            return shapes.ellipse(name, *numbers("cx", "cy", "r", "r"))
        case "ellipse":
            x, y, across, down = numbers("cx", "cy", "rx", "ry")
            return shapes.ellipse(
                name, x, y, across, down, math.degrees(number(shape.get("theta", 0), where))
            )
    return None
