"""COCO: one JSON file of images, annotations and categories."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.data.detection.formats import label_studio, labelme, outlines, via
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
from keras_rcnn_tx.data.detection.formats.shapes import around_turned, enclosing
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.keypoints import Skeleton, numbered

_COCOS_OWN = ("instances", "captions", "person_keypoints")


def read(paths: Sequence[Path]) -> Annotations:
    """Read those of the JSON files that are COCO's, Label Studio's, LabelMe's or VIA's."""
    found, others = Annotations(), []
    # COCO keeps captions and keypoints for the same images beside its boxes.
    instances = [path for path in paths if path.name.startswith("instances")]
    if instances and (unread := [p for p in paths if not p.name.startswith(_COCOS_OWN)]):
        found.problems.append(f"Left out beside instances*.json: {listing(unread, 5)}.")
    for path in instances or paths:
        text = contents(path)
        try:
            document = json.loads(text)
        except RecursionError as error:
            raise InputError(f"{path} is nested past the limit of 200 levels.") from error
        except ValueError as error:
            raise InputError(f"{path} is not valid UTF-8 JSON: {error}") from error
        is_coco = isinstance(document, dict) and "images" in document
        if is_coco and "annotations" not in document:
            found.problems.append(f"{path}: left out, as it has no 'annotations'.")
            continue
        try:
            if is_coco:
                _add(document, path, found)
            elif label_studio.is_export(document):
                label_studio.add(document, path, found)
            elif labelme.is_file(document):
                labelme.add(document, path, found)
            elif via.is_file(document):
                via.add(document, path, found)
            elif path.name != "notes.json":  # Label Studio's copy of classes.txt
                others.append(path)
        except KeyError as error:
            raise InputError(f"{path} has an entry without the field {error}.") from error
        except (TypeError, AttributeError, IndexError, ZeroDivisionError) as error:
            raise InputError(f"{path} does not have its format's structure: {error}") from error
    if others:
        found.problems.append(
            f"Left out, as JSON of neither COCO, Label Studio, LabelMe nor VIA: {listing(others, 5)}."
        )
    return found


def _add(document: dict[str, Any], path: Path, found: Annotations) -> None:
    names = _by_id(document["categories"], f"{path}: category")
    if nameless := [key for key, category in names.items() if category["name"] in (None, "")]:
        raise InputError(f"{path}: category {nameless[0]} has no name.")
    records = {
        key: Record(
            path,
            [image["file_name"].strip(), *filter(None, [str(image.get("path") or "")])],
            size=recorded_size(image.get("height"), image.get("width")),
            image_id=image["id"],
            by_sides=True,
        )
        for key, image in _by_id(document["images"], f"{path}: image").items()
    }
    used, skeletons = (
        set(),
        {key: _skeleton(c, f"{path}, category {key}") for key, c in names.items()},
    )
    for index, entry in enumerate(document["annotations"]):
        where = f"{path}, annotation {entry.get('id', index)}"
        for field, known in (("image_id", records), ("category_id", names)):
            if _key(entry[field]) not in known:
                raise InputError(f"{where}: the file lists no {field} {entry[field]!r}.")
        crowd, name = flag(entry.get("iscrowd")), str(names[_key(entry["category_id"])]["name"])
        area = number(entry["area"], where) if entry.get("area") else None
        ignore = crowd or flag(entry.get("ignore"))
        outline = _outline(entry.get("segmentation"), where)
        points = _keypoints(entry.get("keypoints"), skeletons[_key(entry["category_id"])], where)
        box = Box(name.strip(), _corners(entry, where), ignore, crowd, area, outline, *points)
        records[_key(entry["image_id"])].boxes.append(box)
        used.add(_key(entry["category_id"]))
    found.records += records.values()
    if any(is_turned(entry.get(key)) for entry in document["annotations"] for key in ANGLES):
        found.problems.append(unused_angle(path))

    # Roboflow lists the project itself as a category, and as the parent of the real ones.
    parents = {category.get("supercategory") for category in names.values()}
    for key in sorted(names, key=lambda key: (isinstance(key, str), key)):
        name = names[key]["name"]
        if key in used or name not in parents or names[key].get("supercategory") == name:
            found.classes.setdefault(str(name).strip(), key if isinstance(key, int) else None)


def _skeleton(category: dict[str, Any], where: str) -> Skeleton | None:
    if not category.get("keypoints"):
        return None
    names, links = (
        [str(name).strip() for name in category["keypoints"]],
        category.get("skeleton") or (),
    )
    # COCO counts the points of a link from 1, and some tools from 0.
    first = 0 if any(0 in link for link in links) else 1
    links = [[end - first for end in link] for link in links]
    try:
        return Skeleton(names, [link for link in links if max(link) < len(names)])
    except InputError as error:
        raise InputError(f"{where}: {error}") from error


def _keypoints(values: Any, skeleton: Skeleton | None, where: str) -> tuple[Any, Skeleton | None]:
    if not values:
        return None, None
    count = len(skeleton.names) if skeleton else len(values) // 3
    if len(values) != 3 * count:
        raise InputError(
            f"{where}: 'keypoints' must hold x, y and visibility for each of its category's "
            f"{count}, but has {len(values)} numbers."
        )
    return np.reshape([number(value, where) for value in values], (-1, 3)), skeleton or numbered(
        count
    )


def _outline(segmentation: Any, where: str) -> outlines.Outline | None:
    try:
        if isinstance(segmentation, dict):
            return outlines.of_run_lengths(segmentation) if segmentation else None
        is_flat = segmentation and not isinstance(segmentation[0], list)
        return outlines.of_polygons([segmentation] if is_flat else segmentation or [])
    except (ValueError, RuntimeError) as error:
        raise InputError(f"{where}: its 'segmentation' cannot be read: {error}.") from error


def _corners(entry: dict[str, Any], where: str) -> tuple[float, ...]:
    if not entry.get("bbox") and (outline := _outline(shape := entry.get("segmentation"), where)):
        if isinstance(shape, dict):
            return tuple(outline(shape["size"], 1).box.tolist())
        return enclosing(np.hstack(entry["segmentation"]).tolist())
    if len(entry.get("bbox") or ()) != 4:
        raise InputError(f"{where}: 'bbox' must be [x, y, width, height].")
    x, y, width, height = (number(value, where) for value in entry["bbox"])
    # CVAT writes a turned box as it was before the turn. The box of an outline is already around it.
    attributes, degrees = entry.get("attributes"), 0.0
    if isinstance(attributes, dict) and not entry.get("segmentation"):
        degrees = number(attributes.get("rotation") or 0, f"{where}, rotation")
    return around_turned((x, y, x + width, y + height), degrees)


def _key(value: Any) -> int | str:
    """Return an id so that 7, 7.0 and "7" are the same."""
    text = str(value).strip().removesuffix(".0")
    return int(text) if text.isdecimal() else text


def _by_id(entries: list[dict[str, Any]], what: str) -> dict[int | str, dict[str, Any]]:
    by_id: dict[int | str, dict[str, Any]] = {}
    for entry in entries:
        if by_id.setdefault(_key(entry["id"]), entry) != entry:
            raise InputError(f"{what} id {entry['id']} is used twice. Give each its own id.")
    return by_id
