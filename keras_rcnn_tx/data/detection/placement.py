"""Placing a record's boxes on the upright image, and leaving out those that cannot be used."""

import bisect
import collections
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_rcnn_tx.data.detection.formats.record import Box, Record, plain_name
from keras_rcnn_tx.runtime.arrays import Size
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.instances import Sample
from keras_rcnn_tx.runtime.keypoints import Skeleton
from keras_rcnn_tx.runtime.masks import as_column
from keras_rcnn_tx.runtime.transform import Transform

type _Row = tuple[str, list[float]]  # a class, and a box on the upright image


def place_boxes(
    record: Record,
    stored: Size,
    orientation: int,
    exif: str,
    skeleton: Skeleton | None,
    problems: list[str],
) -> tuple[Sample, list[int]]:
    """Return the usable objects on the upright image, without labels, and their places in `record.boxes`."""
    where = str(record.source)
    if record.references[0] != record.source.stem:
        where += f", image {record.references[0]}"
    upright = _upright(stored, orientation)
    on_stored, is_known = _view(record, stored, orientation, exif)
    if not is_known and record.boxes:
        other = "upright" if on_stored else "stored"
        problems.append(
            f"{where}: the photo is rotated by its EXIF tag, and its boxes are taken to lie on the "
            f"{exif} view. If they do not, pass --exif {other}."
        )
    height, width = frame = stored if on_stored else upright
    if record.size and record.size != frame:
        reading = "scaled to that" if record.relative else "read as written"
        problems.append(
            f"{where}: records the size {record.size[1]:g}×{record.size[0]:g}, but the image is "
            f"{width}×{height}. Its coordinates are {reading}."
        )

    limits = np.array([width, height] * 2)
    written = _pixels(record, frame)
    if (backwards := (written[:, 2:] < written[:, :2]).any(axis=1)).any():
        raise InputError(
            f"{where}, box {backwards.argmax() + 1}: {written[backwards][0].tolist()} ends before "
            "it begins. Perhaps a width and a height stand where the far corner belongs."
        )
    if len(written) and written.max() <= 1 < min(frame) and np.any(written % 1):
        raise InputError(f"{where}: boxes must be in pixels, but these lie in 0..1.")
    boxes = written.clip(0, limits).astype("float32")

    unit = frame[::-1] if record.relative else (1, 1)
    cutouts = as_column(box.outline and box.outline(frame, unit) for box in record.boxes)
    kept: dict[tuple[object, ...], int] = {}

    def details(index: int) -> str:
        return str((cutouts[index] and cutouts[index].as_rle(frame), record.boxes[index].keypoints))

    def is_repeat(index: int, *key: object) -> bool:
        """Two objects that cross may have one box, and then their masks or their points differ."""
        if (first := kept.setdefault(key, index)) == index:
            return False
        earlier, own = details(first), details(index)
        return earlier == own or kept.setdefault((*key, own), index) != index

    for index, (box, cut, whole) in enumerate(
        zip(record.boxes, boxes.tolist(), written.tolist(), strict=True)
    ):
        fault = None
        if cut[2] <= cut[0] or cut[3] <= cut[1]:
            fault = "has no area inside the image, and is left out"
        elif is_repeat(index, plain_name(box.name), *cut):
            fault = "repeats an earlier box, and is left out"
        elif max(abs(a - b) for a, b in zip(cut, whole, strict=True)) > 0.1 * max(frame):
            fault = "reaches far outside the image, and is cut to it"
        if fault:
            problems.append(f"{where}: box {index + 1} ({box.name}) {fault}.")
    sample = replace(
        Sample.unlabelled(None), size=frame, boxes=boxes[indices := list(kept.values())]
    )
    if any(cutouts):
        sample = replace(sample, cutouts=cutouts[indices])
    if skeleton:
        points = _keypoints([record.boxes[index] for index in indices], skeleton)
        sample = replace(
            sample, keypoints=points * np.array([*unit, 1], "float32"), skeleton=skeleton
        )
    return sample.moved(Transform.turning(stored, orientation)) if on_stored else sample, indices


def _keypoints(boxes: Sequence[Box], skeleton: Skeleton) -> np.ndarray:
    """Return [M, K, 3], in which the points that an object's class lacks have no label."""
    points = np.zeros((len(boxes), len(skeleton.names), 3), "float32")
    for row, box in zip(points, boxes, strict=True):
        if box.skeleton:
            row[skeleton.numbers_of(box.skeleton.names)] = box.keypoints
    return points


def agreed(
    records: Sequence[Record], image: Path, stored: Size, orientation: int, exif: str
) -> Record:
    """Return the one of an image's records that says most, if all agree on the boxes."""

    def rows(record: Record) -> list[_Row]:
        on_stored, _ = _view(record, stored, orientation, exif)
        height, width = frame = stored if on_stored else _upright(stored, orientation)
        boxes = _pixels(record, frame).clip(0, [width, height] * 2)
        boxes = Transform.turning(stored, orientation).boxes(boxes) if on_stored else boxes
        names = (plain_name(box.name) for box in record.boxes)
        return sorted(zip(names, boxes.tolist(), strict=True))

    # Formats round differently, and some count pixels from 1.
    slack = 2 + max(stored) / 1000
    first, *others = records
    ours = rows(first) if others else []
    for other in others:
        theirs = rows(other)
        if len(ours) != len(theirs):
            fault = f"they have {len(ours)} and {len(theirs)} boxes"
        elif lone := _unmatched(ours, theirs, slack) or _unmatched(theirs, ours, slack):
            fault = f"only one has a {lone[0]} at {[round(edge) for edge in lone[1]]}"
        else:
            continue
        raise InputError(
            f"{first.source} and {other.source} label {image.name} differently: {fault}. Pass the "
            "one file or folder that you mean, or remove the other record."
        )
    return max(records, key=_richness)


def _richness(record: Record) -> tuple[int, int]:
    details = sum(bool(box.outline) + bool(box.skeleton) for box in record.boxes)
    return details, sum(box.ignore for box in record.boxes)


def _unmatched(rows: list[_Row], others: list[_Row], slack: float) -> _Row | None:
    """Return a row that has none within `slack` pixels among the sorted `others`."""
    for name, box in rows:
        start, stop = (bisect.bisect(others, (name, [box[0] + way])) for way in (-slack, slack))
        gaps = (np.abs(np.subtract(box, other)).max() for _, other in others[start:stop])
        if not any(gap <= slack for gap in gaps):
            return name, box
    return None


def settle_sides_or_corners(
    images: Iterable[tuple[Record, Size, int]], problems: list[str]
) -> None:
    """Deal with each file whose widths and heights overshoot the images, but would do as corners.

    It is refused, unless it does not say which they are. Then they become corners.
    """
    # For each file: its boxes, those that overshoot, and those that cannot be corners.
    tallies: dict[Path, np.ndarray] = collections.defaultdict(lambda: np.zeros(3, int))
    undecided = collections.defaultdict(list)
    for record, stored, orientation in images:
        if not record.by_sides or not record.boxes:
            continue
        height, width = record.size or _upright(stored, orientation)
        limits = np.array([1, 1] if record.relative else [width, height]) * 1.03
        near, far = np.hsplit(np.array([box.corners for box in record.boxes]), 2)
        not_corners = ((far - near < near) | (far - near > limits)).any(axis=1)
        tallies[record.source] += (len(near), (far > limits).any(axis=1).sum(), not_corners.sum())
        if record.may_be_corners:
            undecided[record.source].append(record)
    for source, (boxes, overshooting, not_corners) in tallies.items():
        are_corners = overshooting >= boxes / 5 and not not_corners
        if source in undecided:
            for record in undecided[source] if are_corners else ():
                record.boxes = [_sides_as_corner(box) for box in record.boxes]
            reading = (
                "right, bottom, as they would reach outside the images otherwise"
                if are_corners
                else "width, height, though the last two could be the far corner"
            )
            problems.append(
                f"{source}: its boxes are read as left, top, {reading}. To settle it, name their "
                "column bbox_xywh or bbox_xyxy."
            )
        elif are_corners:
            raise InputError(
                f"{source}: {overshooting} of {boxes} boxes reach outside their image, and all would "
                "fit as left, top, right, bottom. Write each as left, top, width, height."
            )


def _sides_as_corner(box: Box) -> Box:
    left, top, right, bottom = box.corners
    return box._replace(corners=(left, top, right - left, bottom - top))


def _upright(stored: Size, orientation: int) -> Size:
    return (stored[1], stored[0]) if orientation > 4 else stored


def _view(record: Record, stored: Size, orientation: int, exif: str) -> tuple[bool, bool]:
    """Return whether the boxes lie on the stored pixels, and whether that is certain."""
    upright = _upright(stored, orientation)
    if upright != stored and record.size in (upright, stored):
        return record.size == stored, True
    return exif == "stored", orientation == 1


def _pixels(record: Record, frame: Size) -> np.ndarray:
    written = np.array([box.corners for box in record.boxes], "float64").reshape(-1, 4)
    return written * (frame[::-1] * 2) if record.relative else written
