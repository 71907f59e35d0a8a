"""Hugging Face's layout for detection: a row for each image, with a column `objects`."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.data import hub_tables
from keras_rcnn_tx.data.cache import kept_folder, key_of
from keras_rcnn_tx.data.detection.formats.record import (
    ONLY_CLASS,
    Annotations,
    Box,
    Record,
    flag,
    number,
)
from keras_rcnn_tx.data.detection.formats.shapes import from_centre
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.images.reading import read_header

BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
IMAGE_COLUMNS = ("image", "image_path", "file_name", "path")
BOX_FIELDS = ("bbox", "bboxes", "boxes", "box")
CLASS_FIELDS = (
    "category",
    "categories",
    "label",
    "labels",
    "class",
    "category_id",
    "class_id",
    "name",
)
OTHER_FIELDS = ("id", "bbox_id", "area", "iscrowd", "is_crowd")
#: Boxes may reach this much past their image, and so many images show which way they are written.
SLACK, EVIDENCE = 1.03, 2000


def tables_in(source: Any) -> list[Any]:
    """Return a `Dataset`, or those Parquet files at a path that are meant as labels."""
    if hub_tables.is_dataset(source):
        return [source]
    files = hub_tables.parquet_files(source)
    is_meant = files and (Path(source).is_file() or "objects" in hub_tables.features_of(files[0]))
    return files if is_meant else []


def read(tables: Sequence[Any], images: Path | None, box_format: str | None) -> Annotations:
    found = Annotations()
    for table in tables:
        _add(table, images, found)
    box_format = box_format or _box_format(found.records)
    is_relative = (
        max((max(box.corners) for r in found.records for box in r.boxes), default=2) <= 1.5
    )
    for record in found.records:
        record.boxes = [
            box._replace(corners=_as_corners(box.corners, box_format), area=None)
            for box in record.boxes
        ]
        record.relative = is_relative
    return found


def _add(table: Any, images: Path | None, found: Annotations) -> None:
    path = table if isinstance(table, Path) else Path("dataset")
    features = hub_tables.features_of(table)
    if "objects" not in features or not (column := _first(IMAGE_COLUMNS, features)):
        raise InputError(
            f"{path} needs the columns image and objects, but has {listing(list(features))}."
        )
    names, unused = _class_names(features["objects"]), set()
    found.classes |= {name: label for label, name in enumerate(names)}
    # Images that the table holds become files once, so that they need not stay in memory.
    unpacked = functools.cache(
        lambda: kept_folder(
            key_of(hub_tables.identity_of(table)), functools.partial(_unpack, table, column)
        )
    )
    for index, row in enumerate(hub_tables.rows_of(table, 64)):
        where, (content, name) = f"{path}, row {index + 1}", _image(row[column])
        if not (content or name):
            raise InputError(f"{where} has no image.")
        places = [folder / name for folder in (images, path.parent, path.parent.parent) if folder]
        image = (
            unpacked() / _file_name(index, name)
            if content
            else next(filter(Path.exists, places), places[0])
        )
        objects = list(_objects(row["objects"], where))
        unused |= {key for own in objects for key in own} - {
            *BOX_FIELDS,
            *CLASS_FIELDS,
            *OTHER_FIELDS,
        }
        split = hub_tables.split_of(path)
        boxes = [_box(own, names, where) for own in objects]
        found.records.append(
            Record(
                path,
                [name or f"row {index + 1}"],
                boxes,
                image_id=row.get("image_id"),
                split=split,
                image=image.absolute(),
            )
        )
    if unused:
        found.problems.append(f"{path}: the objects' {listing(sorted(unused))} is left out.")


def _first(names: Sequence[str], fields: Any) -> str | None:
    return next((name for name in names if name in fields), None)


def _image(cell: Any) -> tuple[bytes | None, str]:
    if isinstance(cell, dict):
        return cell.get("bytes"), cell.get("path") or ""
    return (cell, "") if isinstance(cell, bytes) else (None, cell or "")


def _file_name(index: int, name: str) -> str:
    return f"{index // 10_000}/{index}-{Path(name).name[-100:] or 'image'}"


def _unpack(table: Any, column: str, folder: Path) -> None:
    for index, row in enumerate(hub_tables.rows_of(table, 64)):
        content, name = _image(row[column])
        if content:
            (file := folder / _file_name(index, name)).parent.mkdir(exist_ok=True)
            file.write_bytes(content)


def _class_names(feature: Any) -> list[str]:
    """Return the names of the first `ClassLabel` under a field for classes, at any depth."""
    if isinstance(feature, list):
        return _class_names(feature[0]) if feature else []
    if not isinstance(feature, dict):
        return []
    inner = _first((*CLASS_FIELDS, "feature"), feature)
    return feature.get("names") or (_class_names(feature[inner]) if inner else [])


def _objects(cell: Any, where: str) -> Iterator[dict[str, Any]]:
    """They are a list of objects, or one list for each field."""
    if not isinstance(cell, dict):
        return iter(cell or ())
    columns = {name: values for name, values in cell.items() if values}
    if len({len(values) for values in columns.values()}) > 1:
        raise InputError(f"{where}: the objects' {listing(list(columns))} differ in their lengths.")
    return (dict(zip(columns, own, strict=True)) for own in zip(*columns.values(), strict=True))


def _box(fields: dict[str, Any], names: list[str], where: str) -> Box:
    values = fields.get(_first(BOX_FIELDS, fields) or "")
    if not isinstance(values, list) or len(values) != 4:
        raise InputError(f"{where}: each object needs a bbox of four numbers, not {values!r:.40}.")
    label = fields.get(_first(CLASS_FIELDS, fields) or "", ONLY_CLASS)
    if names and isinstance(label, int) and label not in range(len(names)):
        raise InputError(f"{where}: there is no class {label}, among {len(names)}.")
    name = names[label] if names and isinstance(label, int) else str(label)
    crowd = flag(fields.get("iscrowd") or fields.get("is_crowd"))
    return Box(
        name, tuple(number(value, where) for value in values), crowd, crowd, fields.get("area")
    )


def _as_corners(values: Any, box_format: str) -> tuple[Any, ...]:
    x, y, a, b = values
    return {"xyxy": (x, y, a, b), "xywh": (x, y, x + a, y + b), "cxcywh": from_centre(x, y, a, b)}[
        box_format
    ]


def _box_format(records: Sequence[Record]) -> str:
    """Return the one way to read the boxes in which nearly all lie in their images."""
    labelled = [record for record in records if record.boxes]
    rows = []
    for record in labelled[:: len(labelled) // EVIDENCE + 1]:
        with contextlib.suppress(InputError):
            size, orientation = read_header(record.image or Path())
            extent = size if orientation > 4 else size[::-1]
            rows += [(*box.corners, *extent, box.area or 0) for box in record.boxes]
    if not rows:
        return "xyxy"
    values, sides, areas = np.split(np.array(rows, float).T, [4, 6])
    sides = np.ones_like(sides) if values.max() <= 1.5 else sides
    fitting, by_area = [], []
    for name in BOX_FORMATS:
        near, far = np.split(np.array(_as_corners(values, name)), 2)
        if ((near >= (1 - SLACK) * sides) & (far <= SLACK * sides) & (far >= near)).all(
            axis=0
        ).mean() >= 0.98:
            fitting.append(name)
            by_area += [name] * bool(
                np.isclose((far - near).prod(axis=0), areas[0], rtol=0.02).mean() > 0.9
            )
    # Centres are only ever written as shares of the image.
    choices = [name for name in by_area or fitting if name != "cxcywh" or values.max() <= 1.5]
    if len(choices) != 1:
        raise InputError(
            f"{records[0].source} does not say how its boxes are written, and they fit "
            f"{listing(choices) or 'no way'}. Pass --box-format (box_format=): xyxy for two corners, "
            "xywh for a corner and the sides, or cxcywh for the centre and the sides."
        )
    return choices[0]
