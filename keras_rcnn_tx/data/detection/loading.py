"""From a data set's files to `DetectionData`."""

import collections
import itertools
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.console import say_problems
from keras_rcnn_tx.data.detection import kept_index
from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.data.detection.formats import hub_objects
from keras_rcnn_tx.data.detection.formats.id_images import MEANINGS
from keras_rcnn_tx.data.detection.formats.record import Annotations, Record, plain_name
from keras_rcnn_tx.data.detection.in_portions import read_in_portions
from keras_rcnn_tx.data.detection.kept_index import KeptIndex
from keras_rcnn_tx.data.detection.layout import Layout
from keras_rcnn_tx.data.detection.placement import agreed, place_boxes, settle_sides_or_corners
from keras_rcnn_tx.data.detection.splits import SPELLINGS, NoSuchSplit, canonical
from keras_rcnn_tx.runtime.arrays import Size
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.images.reading import read_header
from keras_rcnn_tx.runtime.keypoints import joined_skeleton
from keras_rcnn_tx.runtime.machine import cores


class NoLabels(InputError):
    """A folder or a file holds no annotations of any known format."""


def load_detection(
    path: Any,
    split: str | None = None,
    images: str | os.PathLike[str] | None = None,
    exif: str = "upright",
    mask_values: str | None = None,
    box_format: str | None = None,
) -> DetectionData:
    """Read a data set in any format of `docs/data.md` from its folder or its annotation file.

    `path` may also be a Hugging Face `Dataset`. For that and for Parquet, `box_format` says whether
    boxes are "xyxy", "xywh" or "cxcywh", where they fit several of these.
    `split` picks the images of one split; without it, all are read. `images` is the folder of the
    images, where it is not near the annotations. `exif` says whether the boxes of a rotated photo
    were drawn on the "upright" view or on the pixels as "stored", where its recorded size does not
    tell. `mask_values` says whether mask images hold "instances" or "classes", where that is not
    plain. What was left out or mended is printed, and listed in the result's `problems`.
    """
    data = read_detection(path, split, images, exif, mask_values, box_format)
    say_problems(data.problems)
    return data


def read_detection(
    path: Any,
    split: str | None = None,
    images: str | os.PathLike[str] | None = None,
    exif: str = "upright",
    mask_values: str | None = None,
    box_format: str | None = None,
) -> DetectionData:
    """`load_detection`, for a caller that reports the problems itself."""
    if exif not in ("upright", "stored"):
        raise InputError(f"exif is 'upright' or 'stored', not {exif!r}.")
    if mask_values not in (None, *MEANINGS):
        raise InputError(f"mask_values is 'instances' or 'classes', not {mask_values!r}.")
    if box_format not in (None, *hub_objects.BOX_FORMATS):
        raise InputError(
            f"box_format is one of {listing(hub_objects.BOX_FORMATS)}, not {box_format!r}."
        )
    wanted, folder = split and canonical(split), Path(images).absolute() if images else None
    if tables := hub_objects.tables_in(path):
        table = hub_objects.read(tables, folder, box_format)
        by_image = {record.image or Path(): [record] for record in table.records}
        splits = {i: set(filter(None, [own[0].split])) for i, own in by_image.items()}
        return _placed(path, [table], by_image, splits, split, exif, table.problems)
    index = KeptIndex(str(Path(path).absolute()), wanted, str(folder), exif, mask_values)

    def read(layout: Layout) -> DetectionData:
        return _from_files(path, layout, split, exif, mask_values)

    if data := index.opened() or read_in_portions(Path(path), folder, wanted, index, read):
        return data
    layout = Layout(Path(path), folder)
    if len(layout.index.paths) < kept_index.MANY_IMAGES:
        return read(layout)
    index.watch(layout.places())
    whole = read(layout)
    return index.kept(lambda: [whole]) or whole


def _from_files(
    path: Any, layout: Layout, split: str | None, exif: str, mask_values: str | None
) -> DetectionData:
    found = layout.annotations(mask_values)
    records = [record for annotations in found for record in annotations.records]
    problems = [problem for annotations in found for problem in annotations.problems]
    problems += layout.problems
    if not records:
        raise NoLabels(
            f"{path} holds no Pascal VOC (.xml), COCO (.json), YOLO (.txt) or CSV annotations, "
            "and no masks such as masks/NAME.png. " + " ".join(problems[:3])
        )
    by_image, splits = _locate(records, layout, split and canonical(split), problems)
    layout.labelled = by_image.keys()
    return _placed(path, found, by_image, splits, split, exif, problems)


def _placed(
    path: Any,
    found: list[Annotations],
    by_image: dict[Path, list[Record]],
    splits: dict[Path, set[str]],
    split: str | None,
    exif: str,
    problems: list[str],
) -> DetectionData:
    """Return the images of one `split`, or all, with their objects on them."""
    wanted = split and canonical(split)
    chosen = [image for image in by_image if not wanted or wanted in splits[image]]
    if not chosen:
        known = sorted(set().union(*splits.values()))
        remedy = f"It has {listing(known)}." if known else "It has no splits, so name none."
        raise NoSuchSplit(f"{path} has no split '{split}'. {remedy}")
    names, category_ids = _classes(found, problems)

    skeleton = joined_skeleton(box.skeleton for a in found for r in a.records for box in r.boxes)

    headers = _headers(chosen, problems)
    settle_sides_or_corners(((r, *h) for i, h in headers.items() for r in by_image[i]), problems)

    samples, numbers = [], {name: label for label, name in enumerate(names)}
    for image, header in headers.items():
        record = agreed(by_image[image], image, *header, exif)
        placed, kept = place_boxes(record, *header, exif, skeleton, problems)
        boxes = [record.boxes[index] for index in kept]
        areas = [box.area for box in boxes if box.area is not None]
        samples.append(
            replace(
                placed,
                image=image,
                labels=np.array([numbers[plain_name(box.name)] for box in boxes], "int32"),
                ignore=np.array([box.ignore for box in boxes], bool),
                crowd=np.array([box.crowd for box in boxes], bool),
                areas=np.array(areas, "float32") if len(areas) == len(boxes) else None,
                splits=frozenset(splits[image]),
                image_id=record.image_id,
            )
        )
    return DetectionData(samples, names, category_ids, problems)


def _headers(images: list[Path], problems: list[str]) -> dict[Path, tuple[Size, int]]:
    """Threads hide the wait for a disk or a network."""

    def header(image: Path) -> Any:
        try:
            return read_header(image)
        except InputError as error:
            return f"{error}. It is left out."

    with ThreadPoolExecutor(cores()) as pool:
        chunks = pool.map(
            lambda own: list(map(header, own)), itertools.batched(images, 64, strict=False)
        )
        found = dict(zip(images, itertools.chain.from_iterable(chunks), strict=True))
    problems += [fault for fault in found.values() if isinstance(fault, str)]
    return {image: own for image, own in found.items() if not isinstance(own, str)}


def _classes(found: list[Annotations], problems: list[str]) -> tuple[list[str], list[int] | None]:
    """Return the declared names and then the others, and their ids if each has its own."""
    ids = {plain_name(name): key for a in reversed(found) for name, key in a.classes.items()}
    declared = dict.fromkeys(
        plain_name(name) for annotations in found for name in annotations.classes
    )
    used = {box.name for a in found for record in a.records for box in record.boxes}
    names = [*declared, *sorted(set(map(plain_name, used)) - set(declared))]
    alike = collections.defaultdict(list)
    for name in names:
        alike[re.sub(r"[\s_\u200c\u200d]", "", name.casefold())].append(name)
    # "a" and "A" may well be two classes, so only their owner can say.
    problems += [
        f"{listing([repr(name) for name in twins])} are separate classes. If they are one, spell them alike."
        for twins in alike.values()
        if len(twins) > 1
    ]
    numbered = [key for name in names if (key := ids.get(name)) is not None]
    return names, numbered if len(set(numbered)) == len(names) else None


def _locate(
    records: list[Record], layout: Layout, wanted: str | None, problems: list[str]
) -> tuple[dict[Path, list[Record]], dict[Path, set[str]]]:
    """Return each image's records and splits. Refuse, all at once, the images that are lost."""
    listed = layout.listed_splits(wanted, problems)

    def splits_of(record: Record, image: Path) -> set[str]:
        if image in layout.stated and (not wanted or wanted in SPELLINGS):
            return layout.stated[image]
        named = {record.split} if record.split else listed.get(image)
        named = named or layout.folder_splits(record.source, image, wanted)
        return layout.stated[image] | (named & {wanted}) if image in layout.stated else named

    by_image: dict[Path, list[Record]] = collections.defaultdict(list)
    splits: dict[Path, set[str]] = collections.defaultdict(set)
    lost = []
    for match in layout.match(records, problems):
        record = match.record
        if match.image:
            by_image[match.image].append(record)
            splits[match.image] |= splits_of(record, match.image)
        elif not wanted or layout.folder_splits(record.source, None, wanted) <= {wanted}:
            source = os.path.relpath(record.source, layout.root)
            lost.append(f"{record.references[-1]} (from {source}) {match.fault}")
    if lost:
        raise InputError(
            f"{len(lost)} labelled images cannot be found under {layout.image_root}. Name their "
            "folder with --images (images=), or remove their labels.\n  " + "\n  ".join(lost[:50])
        )
    if twice := sum(len(own) - 1 for own in by_image.values()):
        problems.append(f"{twice} records repeat another file's labels; each image counts once.")

    for image in _backgrounds(by_image, listed, layout, problems):
        by_image[image] = [Record(image, [image.name])]
        splits[image] = splits_of(by_image[image][0], image)
    if wanted == "trainval":
        splits = {i: s | {wanted} if s & {"train", "val"} else s for i, s in splits.items()}
    return dict(sorted(by_image.items())), splits


def _backgrounds(
    by_image: dict[Path, list[Record]],
    listed: dict[Path, set[str]],
    layout: Layout,
    problems: list[str],
) -> list[Path]:
    """Return the images without labels that are meant as background, and report the other ones."""
    kinds, yolo_splits = {}, set()
    for image, (record, *others) in by_image.items():
        kinds[image.parent] = record.has_own_file and record.source.suffix.lower()
        if any(r.source.suffix.lower() == ".txt" for r in (record, *others)):
            yolo_splits |= layout.stated.get(image, set())
    background, left_out = [], collections.defaultdict(list)
    images = dict.fromkeys([*layout.index.paths, *layout.named])
    for image in images if layout.is_whole_folder else ():
        if image in by_image or (image in layout.outside and image not in layout.stated):
            continue
        # YOLO has no file for an image without objects; in VOC only a split list vouches for one.
        kind, stated = kinds.get(image.parent), layout.stated.get(image, set())
        if layout.is_ruled(image) or image in layout.named:
            is_background = bool(stated & yolo_splits)
        else:
            is_background = kind == ".txt" or (kind == ".xml" and image in listed)
        if is_background:
            background.append(image)
        elif kind is not None or image in layout.named or image.is_relative_to(layout.root):
            left_out[image.parent].append(image.name)
    if background:
        names = [image.name for image in background]
        problems.append(f"No label file, so taken to show no objects: {listing(names, 5)}.")
    problems += [
        f"{folder}: no labels, so left out: {listing(n, 5)}." for folder, n in left_out.items()
    ]
    return background
