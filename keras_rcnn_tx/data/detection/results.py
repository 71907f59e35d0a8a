"""Detections as label files, to seed a round of labelling or to hand to a scorer."""

import collections
import csv
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
import yaml

from keras_rcnn_tx.console import say
from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.data.detection.folders import is_image
from keras_rcnn_tx.data.tables import as_text_cell
from keras_rcnn_tx.files import replacing
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.instances import Detections

FORMATS = ("coco", "yolo", "voc", "csv")
Results = Iterable[tuple[Path, Detections]]


def check_unused(out: Path) -> None:
    """Refuse to write where labels may already be."""
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise InputError(
            f"{out} exists, and labels are never overwritten. Remove it, or name another."
        )


def write_detections(
    out: str | os.PathLike[str],
    format: str,
    images: Sequence[str | os.PathLike[str]],
    found: Iterable[Detections | Exception],
    category_ids: Sequence[int] | None = None,
    ids_from: DetectionData | None = None,
) -> None:
    """Write what was `found` in each of `images` as it comes, skipping errors.

    `out` appears only once it is whole.
    "csv" and "coco" make one file, and "yolo" and "voc" a folder. COCO results take the ids of
    images and categories from the data set `ids_from`. Without it, an image's id is its file's
    stem, and the categories are the model's `category_ids`.
    """
    if format not in FORMATS:
        raise InputError(f"The format is one of {listing(FORMATS)}, not {format!r}.")
    out, paths = Path(out), [Path(os.path.abspath(image)) for image in images]  # noqa: PTH100
    check_unused(out)
    if format == "csv" and (odd := [p for p in paths if not _is_plain(str(p))]):
        raise InputError(
            f"A table cannot hold the name {str(odd[0])!a}. Rename the file, or write yolo or voc."
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    results = ((p, f) for p, f in zip(paths, found, strict=True) if isinstance(f, Detections))
    with replacing(out) as partial:
        if format == "coco":
            _write_coco(partial, results, _image_ids(paths, ids_from), category_ids, ids_from)
        elif format == "csv":
            _write_csv(partial, _with_plain_classes(results, format))
        else:
            partial.mkdir()
            write = _write_yolo if format == "yolo" else _write_voc
            write(partial, _with_plain_classes(results, format), _label_stems(paths))


def _is_plain(text: str) -> bool:
    """Return whether `text` has no controls, and no bytes from a name that is not UTF-8."""
    return not re.search("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", text)


def _with_plain_classes(results: Results, format: str) -> Results:
    for number, (image, found) in enumerate(results):
        names = () if number else found.class_names
        if odd := [name for name in names if not (_is_plain(name) and name.strip())]:
            raise InputError(
                f"The class name {odd[0]!a} would not read back from {format}. Change it in "
                "model.class_names, or write coco."
            )
        yield image, found


def _label_stems(paths: Sequence[Path]) -> dict[Path, str]:
    """Return each image's label file, less its suffix, in folders that mirror the images'."""
    root = os.path.commonpath([path.parent for path in paths] or [Path()])
    alike = collections.Counter(path.with_name(path.stem.lower()) for path in set(paths))

    def stem(path: Path) -> Path:
        short = path.with_suffix("")
        # Without its suffix, the name might be another image's, or that of YOLO's list of classes.
        is_clear = alike[path.with_name(path.stem.lower())] == 1 and not is_image(short)
        return short if is_clear and short.name.lower() != "classes" else path

    stems = {path: stem(path).relative_to(root) for path in paths}
    if hidden := [p for p, s in stems.items() if any(part.startswith(".") for part in s.parts)]:
        raise InputError(f"The labels of {hidden[0]} would be hidden. Rename it, or write csv.")
    return {path: str(stem) for path, stem in stems.items()}


def _new_file(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_yolo(out: Path, results: Results, stems: dict[Path, str]) -> None:
    for number, (image, found) in enumerate(results):
        if not number:
            names = {"names": dict(enumerate(found.class_names))}
            _new_file(out / "data.yaml").write_text(
                yaml.safe_dump(names, allow_unicode=True), "utf-8"
            )
        near, far = np.hsplit(found.boxes / np.tile(found.image_size[::-1], 2), 2)
        rows = np.column_stack([found.labels, (near + far) / 2, far - near])
        np.savetxt(_new_file(out / "labels" / f"{stems[image]}.txt"), rows, "%d" + " %.7f" * 4)


def _write_voc(out: Path, results: Results, stems: dict[Path, str]) -> None:
    def fill(parent: Element, **fields: Any) -> Element:
        for tag, value in fields.items():
            SubElement(parent, tag).text = str(value)
        return parent

    for image, found in results:
        # XML cannot hold every name, and the label file's own name finds the image too.
        places = {"filename": image.name, "path": str(image)}
        root = fill(Element("annotation"), **{k: v for k, v in places.items() if _is_plain(v)})
        fill(
            SubElement(root, "size"), width=found.image_size[1], height=found.image_size[0], depth=3
        )
        for (left, top, right, bottom), name, score in found.rows():
            entry = fill(SubElement(root, "object"), name=name, difficult=0, score=score)
            fill(SubElement(entry, "bndbox"), xmin=left, ymin=top, xmax=right, ymax=bottom)
        indent(root)
        ElementTree(root).write(_new_file(out / f"{stems[image]}.xml"), "utf-8")


def _write_csv(out: Path, results: Results) -> None:
    # The byte-order mark tells a spreadsheet that the names are UTF-8.
    with out.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file)
        table.writerow(
            ["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "score"]
        )
        for image, found in results:
            start = [as_text_cell(str(image)), *found.image_size[::-1]]
            rows = [[as_text_cell(name), *box, score] for box, name, score in found.rows()]
            table.writerows(start + row for row in rows or [[""] * 6])


def _image_ids(paths: Sequence[Path], data: DetectionData | None) -> Callable[[Path], Any]:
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


def _write_coco(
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
            for (left, top, right, bottom), name, score in found.rows():
                if name not in categories:
                    unknown[name] += 1
                    continue
                box = [left, top, round(right - left, 2), round(bottom - top, 2)]
                entry = {"image_id": image_id(image), "category_id": categories[name]}
                file.write(f"{separator}\n{json.dumps(entry | {'bbox': box, 'score': score})}")
                separator = ","
        file.write("[]\n" if separator == "[" else "\n]\n")
    if unknown:
        say(
            f"note: the data set has no id for {listing(list(unknown))}, so {unknown.total()} "
            "detections are left out."
        )
