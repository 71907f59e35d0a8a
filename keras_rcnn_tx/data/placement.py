"""Placing a record's boxes on the upright image, and leaving out those that cannot be used."""

import collections
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from keras_rcnn_tx.data.formats.record import Record
from keras_rcnn_tx.data.images import Size
from keras_rcnn_tx.errors import InputError


def place_boxes(
    record: Record, stored: Size, orientation: int, exif: str, problems: list[str]
) -> tuple[Size, np.ndarray, list[int]]:
    """Return the upright size, the usable boxes [M, 4], and their places in `record.boxes`."""
    where = str(record.source)
    if record.references[0] != record.source.stem:
        where += f", image {record.references[0]}"
    upright = (stored[1], stored[0]) if orientation > 4 else stored
    on_stored = exif == "stored"
    if upright != stored and record.size in (upright, stored):
        on_stored = record.size == stored
    elif orientation > 1 and record.boxes:
        other = "upright" if on_stored else "stored"
        problems.append(
            f"{where}: the photo is rotated by its EXIF tag, and its boxes are taken to lie on the "
            f"{exif} view. If they do not, pass --exif {other}."
        )
    height, width = frame = stored if on_stored else upright
    if record.size and record.size != frame:
        problems.append(
            f"{where}: records the size {record.size[1]:g}×{record.size[0]:g}, but the image is "
            f"{width}×{height}. Its coordinates are read as written."
        )

    limits = np.array([width, height] * 2)
    written = np.array([box.corners for box in record.boxes], "float64").reshape(-1, 4)
    written = written * limits if record.relative else written
    if (backwards := (written[:, 2:] < written[:, :2]).any(axis=1)).any():
        raise InputError(
            f"{where}, box {backwards.argmax() + 1}: {written[backwards][0].tolist()} ends before "
            "it begins. Perhaps a width and a height stand where the far corner belongs."
        )
    if len(written) and written.max() <= 1 < min(frame) and np.any(written % 1):
        raise InputError(f"{where}: boxes must be in pixels, but these lie in 0..1.")
    boxes = written.clip(0, limits).astype("float32")

    kept: dict[tuple[object, ...], int] = {}
    for index, (box, cut, whole) in enumerate(
        zip(record.boxes, boxes.tolist(), written.tolist(), strict=True)
    ):
        fault = None
        if cut[2] <= cut[0] or cut[3] <= cut[1]:
            fault = "has no area inside the image, and is left out"
        elif kept.setdefault((box.name, *cut), index) != index:
            fault = "repeats an earlier box, and is left out"
        elif max(abs(a - b) for a, b in zip(cut, whole, strict=True)) > 0.1 * max(frame):
            fault = "reaches far outside the image, and is cut to it"
        if fault:
            problems.append(f"{where}: box {index + 1} ({box.name}) {fault}.")
    indices = list(kept.values())
    boxes = boxes[indices]
    return upright, _turned(boxes, stored, orientation) if on_stored else boxes, indices


def refuse_corners_as_sides(images: Iterable[tuple[Record, Size, int]]) -> None:
    """Refuse a file whose widths and heights overshoot the images, but would all do as far corners."""
    # For each file: its boxes, those that overshoot, and those that cannot be corners.
    tallies: dict[Path, np.ndarray] = collections.defaultdict(lambda: np.zeros(3, int))
    for record, stored, orientation in images:
        if not record.by_sides or not record.boxes:
            continue
        height, width = record.size or (stored[::-1] if orientation > 4 else stored)
        limits = np.array([1, 1] if record.relative else [width, height]) * 1.03
        near, far = np.hsplit(np.array([box.corners for box in record.boxes]), 2)
        not_corners = ((far - near < near) | (far - near > limits)).any(axis=1)
        tallies[record.source] += (len(near), (far > limits).any(axis=1).sum(), not_corners.sum())
    for source, (boxes, overshooting, not_corners) in tallies.items():
        if overshooting >= boxes / 5 and not not_corners:
            raise InputError(
                f"{source}: {overshooting} of {boxes} boxes reach outside their image, and all would "
                "fit as left, top, right, bottom. Write each as left, top, width, height."
            )


def _turned(boxes: np.ndarray, stored: Size, orientation: int) -> np.ndarray:
    """Move boxes from the stored pixels to the view that an EXIF `orientation` asks for."""
    height, width = stored
    left, top, right, bottom = boxes.T
    if orientation in (2, 3, 7, 8):
        left, right = width - right, width - left
    if orientation in (3, 4, 6, 7):
        top, bottom = height - bottom, height - top
    return np.stack(
        [top, left, bottom, right] if orientation > 4 else [left, top, right, bottom], 1
    )
