"""Detections as label files, to seed a round of labelling or to hand to a scorer."""

import collections
import csv
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
import yaml
from PIL import Image

from keras_rcnn_tx.console import say
from keras_rcnn_tx.data.detection.coco_results import (
    Results,
    image_ids,
    write_data_set,
    write_results,
)
from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.data.detection.folders import is_image
from keras_rcnn_tx.data.detection.own_pictures import save_picture
from keras_rcnn_tx.data.tables import as_text_cell
from keras_rcnn_tx.files import replacing
from keras_rcnn_tx.runtime.arrays import Size
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.instances import Detections
from keras_rcnn_tx.runtime.keypoints import as_labels
from keras_rcnn_tx.runtime.masks import Cutout

FORMATS = ("coco", "yolo", "voc", "csv", "ids")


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
    as_data_set: bool = False,
) -> None:
    """Write what was `found` in each of `images` as it comes, skipping errors.

    `out` appears only once it is whole.
    "csv" and "coco" make one file, and "yolo", "voc" and "ids" a folder. "ids" are images
    in which each mask has a number. COCO results take the ids of
    images and categories from the data set `ids_from`. Without it, an image's id is its file's
    stem, and the categories are the model's `category_ids`. With `as_data_set`, a COCO file also
    lists the images and the categories, so that a labelling tool can open it.
    """
    if format not in FORMATS:
        raise InputError(f"The format is one of {listing(FORMATS)}, not {format!r}.")
    if as_data_set and (format != "coco" or ids_from is not None):
        raise InputError("--as-data-set is for the format coco, and gives its own ids.")
    out, paths = Path(out), [Path(os.path.abspath(image)) for image in images]  # noqa: PTH100
    check_unused(out)
    if format == "csv" and (odd := [p for p in paths if not _is_plain(str(p))]):
        raise InputError(
            f"A table cannot hold the name {str(odd[0])!a}. Rename the file, or write yolo or voc."
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    results: Results = (
        (p, f) for p, f in zip(paths, found, strict=True) if isinstance(f, Detections)
    )
    with replacing(out) as partial:
        results = _saying_what_is_lost(results, format)
        if as_data_set:
            write_data_set(partial, results, paths, category_ids)
        elif format == "coco":
            write_results(partial, results, image_ids(paths, ids_from), category_ids, ids_from)
        elif format == "csv":
            _write_csv(partial, _with_plain_classes(results, format))
        else:
            partial.mkdir()
            write = {"yolo": _write_yolo, "voc": _write_voc, "ids": _write_ids}[format]
            write(partial, _with_plain_classes(results, format), _label_stems(paths))


def _saying_what_is_lost(results: Results, format: str) -> Results:
    for number, (image, found) in enumerate(results):
        has_masks = found.cutouts is not None
        if format == "ids" and not has_masks:
            raise InputError(
                "Images of ids hold masks, and this model draws none. Train with --masks."
            )
        lost = {
            "masks": has_masks and format in ("voc", "csv"),
            "keypoints": found.keypoints is not None
            and format != "coco"
            and (has_masks or format != "yolo"),
            "classes": format == "ids" and len(found.class_names) > 1,
        }
        if not number and any(lost.values()):
            names = listing([name for name, is_lost in lost.items() if is_lost])
            say(f"note: {format} has no room here for the {names}. coco holds them.")
        yield image, found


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
            settings = yaml.safe_dump(_yolo_settings(found), allow_unicode=True, sort_keys=False)
            _new_file(out / "data.yaml").write_text(settings, "utf-8")
        rows = zip(found.labels, _yolo_rows(found), strict=True)
        lines = (
            " ".join([str(label), *(f"{v:.7f}" for v in row)]) + "\n"
            for label, row in rows
            if len(row)
        )
        _new_file(out / "labels" / f"{stems[image]}.txt").write_text("".join(lines))


def _yolo_settings(found: Detections) -> dict[str, Any]:
    settings: dict[str, Any] = {"names": dict(enumerate(found.class_names))}
    if found.cutouts is not None:
        return settings | {"task": "segment"}
    if skeleton := found.skeleton:
        settings["kpt_shape"] = [len(skeleton.names), 3]
        settings["kpt_names"] = {label: list(skeleton.names) for label in settings["names"]}
        settings |= {"flip_idx": list(skeleton.twins)} if skeleton.twins else {}
    return settings


def _yolo_rows(found: Detections) -> Iterable[np.ndarray]:
    sides = found.image_size[::-1]
    if found.cutouts is not None:
        return [(_polygon(cutout, found.image_size) / sides).ravel() for cutout in found.cutouts]
    near, far = np.hsplit(found.boxes / np.tile(sides, 2), 2)
    columns = [(near + far) / 2, far - near]
    if found.keypoints is not None:
        points = as_labels(found.keypoints) / (*sides, 1)
        columns.append(points.reshape(len(found), 3 * points.shape[1]))
    return np.hstack(columns)


def _polygon(cutout: Cutout, size: Size) -> np.ndarray:
    """Return one polygon [N, 2] around a mask. Bridges of no width lead to its holes and pieces."""
    import contourpy

    (rows, columns), pixels = cutout.pixels(size)
    rings: Any = contourpy.contour_generator(z=np.pad(pixels, 1).astype(float)).lines(0.5)
    path = np.zeros((0, 2))
    for ring in rings:
        ring = ring[:-1]  # It ends where it began.
        ring = ring[(np.roll(ring, 1, 0) + np.roll(ring, -1, 0) != 2 * ring).any(axis=1)]
        if len(path):
            at = np.linalg.norm(path - ring[0], axis=1).argmin()
            ring = np.vstack([path[: at + 1], ring, ring[:1], path[at:]])
        path = ring
    return path + np.array([columns.start, rows.start]) - 0.5


def _write_ids(out: Path, results: Results, stems: dict[Path, str]) -> None:
    """Where masks overlap, the better one has the pixel."""
    for image, found in results:
        ids = np.zeros(found.image_size, "uint16")
        for number, cutout in enumerate(() if found.cutouts is None else found.cutouts, 1):
            place, pixels = cutout.pixels(found.image_size)
            ids[place][pixels & (ids[place] == 0)] = number
        save_picture(Image.fromarray(ids), _new_file(out / f"{stems[image]}_masks.png"))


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
