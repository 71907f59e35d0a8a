"""Detections as COCO's JSON: a list of results for a scorer, or a whole data set for a labelling tool."""

import collections
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.console import say
from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.instances import Detections
from keras_rcnn_tx.runtime.keypoints import as_labels

type Results = Iterable[tuple[Path, Detections]]


def image_ids(paths: Sequence[Path], data: DetectionData | None) -> Callable[[Path], Any]:
    if data is None:
        if len({path.stem for path in paths}) < len(set(paths)):
            raise InputError(
                "Images share a name, so it cannot be their id. Pass --ids (ids_from=)."
            )
        numbers = {path: int(path.stem) for path in paths if path.stem.isdecimal()}
        is_distinct = len(set(numbers.values())) == len(numbers)  # 1.jpg and 001.jpg are not
        return lambda path: numbers.get(path, path.stem) if is_distinct else path.stem
    ids = {s.image.resolve(): s.image_id for s in data if isinstance(s.image, Path)}
    if unknown := [path for path in paths if ids.get(path.resolve()) is None]:
        raise InputError(f"The data set has no id for {listing(unknown)}.")
    return lambda path: ids[path.resolve()]


def write_results(
    out: Path,
    results: Results,
    image_id: Callable[[Path], Any],
    category_ids: Sequence[int] | None,
    data: DetectionData | None,
) -> None:
    unknown: collections.Counter[str] = collections.Counter()
    with out.open("w", encoding="utf-8") as file:
        separator = "["
        for image, found in results:
            names, ids = found.class_names, category_ids or range(len(found.class_names))
            if data is not None and data.category_ids:
                names, ids = tuple(data.class_names), data.category_ids
            categories = dict(zip(names, ids, strict=True))
            for name, shape in _shapes(found):
                if name not in categories:
                    unknown[name] += 1
                    continue
                entry = {"image_id": image_id(image), "category_id": categories[name]}
                file.write(f"{separator}\n{json.dumps(entry | shape)}")
                separator = ","
        file.write("[]\n" if separator == "[" else "\n]\n")
    if unknown:
        say(
            f"note: the data set has no id for {listing(list(unknown))}, so {unknown.total()} "
            "detections are left out."
        )


def write_data_set(
    out: Path, results: Results, paths: Sequence[Path], category_ids: Sequence[int] | None
) -> None:
    """Name each image from the folder that holds them all, which is how a labelling tool finds it."""
    root = os.path.commonpath([path.parent for path in paths] or [Path()])
    document: dict[str, list[Any]] = {"images": [], "annotations": [], "categories": []}
    for image_id, (image, found) in enumerate(results, 1):
        ids = dict(
            zip(
                found.class_names, category_ids or range(1, len(found.class_names) + 1), strict=True
            )
        )
        document["categories"] = [
            {"id": key, "name": name, **_skeleton(found)} for name, key in ids.items()
        ]
        height, width = found.image_size
        place = {"file_name": image.relative_to(root).as_posix(), "path": str(image)}
        document["images"].append({"id": image_id, **place, "height": height, "width": width})
        areas = found.areas
        for index, (name, shape) in enumerate(_shapes(found)):
            shape["area"] = (
                round(shape["bbox"][2] * shape["bbox"][3], 2)
                if areas is None
                else int(areas[index])
            )
            if found.keypoints is not None:
                points = as_labels(found.keypoints[index]).astype(float).round(2).tolist()
                shape["keypoints"] = [value for x, y, seen in points for value in (x, y, int(seen))]
                shape["num_keypoints"] = len(points)
            entry = {
                "id": len(document["annotations"]) + 1,
                "image_id": image_id,
                "category_id": ids[name],
            }
            document["annotations"].append(entry | shape | {"iscrowd": 0})
    out.write_text(json.dumps(document), "utf-8")


def _shapes(found: Detections) -> Iterator[tuple[str, dict[str, Any]]]:
    for row in found.as_json()["detections"]:
        left, top, right, bottom = row["box"]
        shape = {
            "bbox": [left, top, round(right - left, 2), round(bottom - top, 2)],
            "score": row["score"],
        }
        if "mask" in row:
            shape["segmentation"] = row["mask"]
        if "keypoints" in row:
            shape["keypoints"] = np.ravel(row["keypoints"]).tolist()
        yield row["label"], shape


def _skeleton(found: Detections) -> dict[str, Any]:
    if not found.skeleton:
        return {}
    links = [[end + 1 for end in link] for link in found.skeleton.links]
    return {"keypoints": list(found.skeleton.names), "skeleton": links}
