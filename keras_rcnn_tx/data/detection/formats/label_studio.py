"""Label Studio's JSON and JSON-MIN: a list of tasks, each with its images and their regions."""

import collections
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from keras_rcnn_tx.data.detection.folders import is_image
from keras_rcnn_tx.data.detection.formats.label_studio_shapes import (
    GEOMETRY,
    as_object,
    is_keypoint,
)
from keras_rcnn_tx.data.detection.formats.record import Annotations, Record, number
from keras_rcnn_tx.runtime.errors import InputError, listing

#: Answers about an image or a region, which mark no place of their own.
ANSWERS = {"choices", "text", "rating", "number", "taxonomy", "datetime", "selected", "ranker"}
type _Entry = dict[str, Any]


@dataclass
class _Region:
    """One shape, with all that was said about it."""

    result: _Entry
    labels: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)


def is_export(document: Any) -> bool:
    if not isinstance(document, list) or not all(isinstance(task, dict) for task in document):
        return False
    return any(_is_full(task) or "annotation_id" in task or _shapes_in(task) for task in document)


def add(document: list[_Entry], path: Path, found: Annotations) -> None:
    tasks = document if any(map(_is_full, document)) else _from_minimal(document)
    records: list[tuple[str | None, Record]] = []
    drawn_on: set[str | None] = {None}
    for index, task in enumerate(tasks, 1):
        where = f"{path}, task {task.get('id', index)}"
        entries = task.get("annotations") or task.get("completions") or []
        done = [e for e in entries if not (e.get("was_cancelled") or e.get("skipped"))]
        if len(done) != 1:
            fault = (
                f"{len(done)} annotations, of which the last counts" if done else "no annotation"
            )
            found.problems.append(f"{where} has {fault}.")
        if not done:
            continue
        images, regions = _images(task["data"], where), collections.defaultdict(list)
        for region in _regions(done[-1]["result"] or []):
            regions[_target(region.result, images, where)].append(region)
        drawn_on |= {key for key, _ in regions}
        for key, names in images.items():
            for place, name in enumerate(names):
                # An upload gets eight characters in front of its name.
                references = [name, re.sub(r"^[0-9a-f]{8}-", "", Path(name).name)]
                record = Record(path, references, relative=True)
                if _fill(record, regions[key, place], where, found.problems):
                    records.append((key if len(images) > 1 else None, record))
    # A project may show an image only for comparison, and that one is no negative.
    found.records += [record for key, record in records if key in drawn_on]
    if shown := sorted({str(key) for key, _ in records if key not in drawn_on}):
        found.problems.append(
            f"{path}: no task has a shape on its {listing(shown)}, so those images are left out."
        )


def _is_full(task: _Entry) -> bool:
    return isinstance(task.get("data"), dict) and bool({"annotations", "completions"} & task.keys())


def _shapes_in(row: _Entry) -> list[_Entry]:
    """Return a JSON-MIN row's shapes as full results. Their control's name stands for the image's."""
    return [
        {**value, "to_name": control, "value": value}
        for control, values in row.items()
        if isinstance(values, list)
        for value in values
        if isinstance(value, dict) and "original_width" in value
    ]


def _from_minimal(rows: list[_Entry]) -> list[_Entry]:
    """Return as tasks the rows of JSON-MIN, which has one for each annotation."""
    tasks: dict[object, _Entry] = {}
    for index, row in enumerate(rows, 1):
        key = row.get("id", index)
        task = tasks.setdefault(key, {"id": key, "data": row, "annotations": []})
        if (results := _shapes_in(row)) or row.get("annotation_id") or row.get("annotator"):
            age = str(row.get("created_at") or ""), row.get("annotation_id") or 0
            task["annotations"].append({"result": results, "age": age})
    for task in tasks.values():
        task["annotations"].sort(key=lambda annotation: annotation["age"])
    return list(tasks.values())


def _images(data: _Entry, where: str) -> dict[str, list[str]]:
    """Return the files that each of a task's fields names."""
    images = {}
    for key, value in data.items():
        addresses = value if isinstance(value, list) else [value]
        names = [unquote(str(a).rpartition("?d=")[2].partition("?")[0]) for a in addresses]
        if any(is_image(Path(name)) for name in names):
            images[key] = names
    if not images:
        raise InputError(f"{where} names no image file.")
    return images


def _regions(results: list[_Entry]) -> list[_Region]:
    """Join the results that speak of one shape: each control repeats the shape, under its id."""
    regions: dict[object, _Region] = {}
    by_id: dict[object, _Region] = {}
    for result in results:
        value, own_id = result.get("value") or {}, result.get("id")
        labels = [name for key in value if key.endswith("labels") for name in value[key] or ()]
        if shape := [(key, value[key]) for key in GEOMETRY if key in value]:
            # Without ids, as in JSON-MIN, a repeat is told by its place.
            image = result.get("item_index"), result.get("type") and result.get("to_name")
            region = regions.setdefault((own_id, image, repr(shape)), _Region(result))
        elif own_id is not None and own_id in by_id:
            region = by_id[own_id]
        elif value and not ANSWERS & value.keys():
            region = regions[len(regions)] = _Region(result)
        else:
            continue
        by_id[own_id] = region
        region.labels += labels
        region.choices += value.get("choices") or ()
    return list(regions.values())


def _target(result: _Entry, images: dict[str, list[str]], where: str) -> tuple[str, int]:
    """Return the field of the image that a result was drawn on, and its place in that field."""
    tag = str(result.get("source") or result.get("to_name", "")).removeprefix("$")
    keys = [tag] if tag in images else _fields_like(tag, list(images))
    if len(keys) != 1:
        raise InputError(
            f"{where} has the images {listing(list(images))}, and does not say which of them "
            f"'{tag}' is drawn on. Export as JSON, and give each <Image> the name of its field."
        )
    count = len(images[keys[0]])
    place = result.get("item_index", 0 if count == 1 else None)
    if not isinstance(place, int) or place not in range(count):
        raise InputError(
            f"{where} has {count} images, but a shape's item_index is {place}. Export as JSON, as "
            "JSON-MIN does not say which image a shape is on."
        )
    return keys[0], place


def _fields_like(tag: str, keys: list[str]) -> list[str]:
    """Return the fields that a tag may show. An export lacks the project's own table of them.

    >>> _fields_like("img-2", ["image1", "image2"]), _fields_like("img", ["image", "thumbnail"])
    (['image2'], ['image'])
    """

    def words(name: str) -> set[str]:
        found = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)
        return {{"img": "image"}.get(word.lower(), word.lower()) for word in found}

    if len(keys) == 1:
        return keys
    shared = set.intersection(*map(words, keys))
    same = [key for key in keys if words(key) == words(tag)]
    return same or [key for key in keys if (words(key) - shared) & words(tag)]


def _fill(record: Record, regions: list[_Region], where: str, problems: list[str]) -> bool:
    """Give `record` its boxes. Return False where objects on its image would pass for background."""
    where = f"{where}, {record.references[-1]}"
    marks = [region for region in regions if not is_keypoint(region.result["value"])]
    if len(marks) < len(regions):
        outcome = "" if marks else ", and so is the image, which has no other shape"
        problems.append(f"{where}: its keypoints are left out{outcome}.")
    for region in marks:
        result, box = region.result, None
        if result["value"].keys() & GEOMETRY:
            height, width = (number(result[f"original_{s}"], where) for s in ("height", "width"))
            record.size = height, width
            box = as_object(result["value"], record.size, where)
        if box is None:
            kind = result.get("type") or listing(list(result["value"]))
            problems.append(f"{where}: a shape ({kind}) cannot be read, so the image is left out.")
            return False
        names = list(dict.fromkeys(str(name).strip() for name in region.labels or region.choices))
        if not names:
            raise InputError(f"{where} has a shape without a label. Give it one, or remove it.")
        if len(names) > 1:
            problems.append(f"{where}: a shape has the labels {listing(names)}; the first counts.")
        record.boxes.append(box._replace(name=names[0]))
    return bool(marks) or not regions
