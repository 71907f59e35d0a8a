"""From a data set's files to `DetectionData`."""

import collections
import os
import re
from pathlib import Path

import numpy as np

from keras_rcnn_tx.console import say_problems
from keras_rcnn_tx.data.detection_data import DetectionData, Sample
from keras_rcnn_tx.data.formats.record import Annotations, Record
from keras_rcnn_tx.data.images import read_header
from keras_rcnn_tx.data.layout import Layout
from keras_rcnn_tx.data.placement import place_boxes, refuse_corners_as_sides
from keras_rcnn_tx.data.splits import NoSuchSplit, canonical
from keras_rcnn_tx.data.text import nfc
from keras_rcnn_tx.errors import InputError, listing


def load_detection(
    path: str | os.PathLike[str],
    split: str | None = None,
    images: str | os.PathLike[str] | None = None,
    exif: str = "upright",
) -> DetectionData:
    """Read a data set in any format of `docs/data.md` from its folder or its annotation file.

    `split` picks the images of one split; without it, all are read. `images` is the folder of the
    images, where it is not near the annotations. `exif` says whether the boxes of a rotated photo
    were drawn on the "upright" view or on the pixels as "stored", where its recorded size does not
    tell. What was left out or mended is printed, and listed in the result's `problems`.
    """
    data = read_detection(path, split, images, exif)
    say_problems(data.problems)
    return data


def read_detection(
    path: str | os.PathLike[str],
    split: str | None = None,
    images: str | os.PathLike[str] | None = None,
    exif: str = "upright",
) -> DetectionData:
    """`load_detection`, for a caller that reports the problems itself."""
    if exif not in ("upright", "stored"):
        raise InputError(f"exif is 'upright' or 'stored', not {exif!r}.")
    layout = Layout(Path(path), Path(images) if images else None)
    found = layout.annotations()
    records = [record for annotations in found for record in annotations.records]
    problems = [problem for annotations in found for problem in annotations.problems]
    if not records:
        raise InputError(
            f"{path} holds no Pascal VOC (.xml), COCO (.json), YOLO (.txt) or CSV annotations. "
            + " ".join(problems[:3])
        )
    wanted = split and canonical(split)
    by_image, splits = _locate(records, layout, wanted, problems)

    chosen = [image for image in by_image if not wanted or wanted in splits[image]]
    if not chosen:
        known = sorted(set().union(*splits.values()))
        remedy = f"It has {listing(known)}." if known else "It has no splits, so name none."
        raise NoSuchSplit(f"{path} has no split '{split}'. {remedy}")
    names, category_ids = _classes(found, problems)

    headers = {}
    for image in chosen:
        try:
            headers[image] = read_header(image)
        except InputError as error:
            problems.append(f"{error}. It is left out.")
    refuse_corners_as_sides((by_image[image], *header) for image, header in headers.items())

    samples, numbers = [], {name: label for label, name in enumerate(names)}
    for image, header in headers.items():
        record = by_image[image]
        size, corners, kept = place_boxes(record, *header, exif, problems)
        boxes = [record.boxes[index] for index in kept]
        areas = [box.area for box in boxes if box.area is not None]
        samples.append(
            Sample(
                image,
                size,
                corners,
                labels=np.array([numbers[nfc(box.name)] for box in boxes], "int32"),
                ignore=np.array([box.ignore for box in boxes], bool),
                crowd=np.array([box.crowd for box in boxes], bool),
                areas=np.array(areas, "float32") if len(areas) == len(boxes) else None,
                splits=frozenset(splits[image]),
                image_id=record.image_id,
            )
        )
    return DetectionData(samples, names, category_ids, problems)


def _classes(found: list[Annotations], problems: list[str]) -> tuple[list[str], list[int] | None]:
    """Return the declared names and then the others, and their ids if each has its own."""
    ids = {nfc(name): key for a in reversed(found) for name, key in a.classes.items()}
    declared = dict.fromkeys(nfc(name) for annotations in found for name in annotations.classes)
    used = {box.name for a in found for record in a.records for box in record.boxes}
    names = [*declared, *sorted(set(map(nfc, used)) - set(declared))]
    alike = collections.defaultdict(list)
    for name in names:
        alike[re.sub(r"[\s_]", "", name.casefold())].append(name)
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
) -> tuple[dict[Path, Record], dict[Path, set[str]]]:
    """Return each image's record and splits. Refuse, all at once, the images that are lost."""
    listed: dict[Path, set[str]] = collections.defaultdict(set)
    for split, entries in layout.listed_splits(wanted).items():
        for name, source in entries:
            matches = layout.find(name, source)
            if len(matches) > 1:
                matches = [m for m in matches if layout.folder_splits(source, m, None) <= {split}]
            for image in matches:
                listed[image].add(split)
            if not matches and wanted in (None, split):
                problems.append(f"{source}: lists {name}, but there is no such image.")

    by_image: dict[Path, Record] = {}
    splits: dict[Path, set[str]] = collections.defaultdict(set)
    lost, twice = [], 0
    for record in records:
        attempts = (layout.find(name, record.source) for name in record.references)
        matches = next(filter(None, attempts), [])
        if len(matches) > 1 and len(record.references) > 1:
            matches = [m for m in matches if m.name == record.references[-1]] or matches
        if len(matches) != 1:
            if not wanted or layout.folder_splits(record.source, None, wanted) <= {wanted}:
                fault = f"could be {listing(matches, 3)}" if matches else "is missing"
                lost.append(f"{record.references[-1]} (from {record.source.name}) {fault}")
            continue
        [image] = matches
        stated = {record.split} if record.split else listed.get(image)
        splits[image] |= stated or layout.folder_splits(record.source, image, wanted)
        twice += image in by_image
        by_image[image] = _agreed(by_image.get(image, record), record, image)
    if lost:
        raise InputError(
            f"{len(lost)} labelled images cannot be found under {layout.image_root}. Name their "
            "folder with --images (images=), or remove their labels.\n  " + "\n  ".join(lost[:50])
        )
    if twice:
        problems.append(f"{twice} records repeat another file's labels; each image counts once.")

    for image, record in _unlabelled(by_image, listed, layout, problems).items():
        by_image[image] = record
        splits[image] = listed.get(image) or layout.folder_splits(record.source, image, wanted)
    if wanted == "trainval":
        splits = {i: s | {wanted} if s & {"train", "val"} else s for i, s in splits.items()}
    return dict(sorted(by_image.items())), splits


def _agreed(first: Record, second: Record, image: Path) -> Record:
    """Return the one of two records for an image that marks more boxes to ignore."""
    if sorted(b.name for b in first.boxes) != sorted(b.name for b in second.boxes):
        raise InputError(
            f"{first.source} and {second.source} label {image.name} differently. Pass the one "
            "file or folder that you mean, or remove the other record."
        )
    return max(first, second, key=lambda record: sum(box.ignore for box in record.boxes))


def _unlabelled(
    by_image: dict[Path, Record], listed: dict[Path, set[str]], layout: Layout, problems: list[str]
) -> dict[Path, Record]:
    """Return empty records for images that are meant as background, and report the other ones."""
    kinds = {image.parent: record.source.suffix.lower() for image, record in by_image.items()}
    background, left_out = {}, collections.defaultdict(list)
    for image in layout.index.paths if layout.is_whole_folder else ():
        if image in by_image:
            continue
        # YOLO has no file for an image without objects; in VOC only a split list vouches for one.
        kind = kinds.get(image.parent)
        if kind == ".txt" or (kind == ".xml" and image in listed):
            background[image] = Record(image, [image.name])
        elif kind or image.is_relative_to(layout.root):
            left_out[image.parent].append(image.name)
    if background:
        names = [image.name for image in background]
        problems.append(f"No label file, so taken to show no objects: {listing(names, 5)}.")
    problems += [
        f"{folder}: no labels, so left out: {listing(n, 5)}." for folder, n in left_out.items()
    ]
    return background
