"""YOLO and Darknet: one text file for each image, and the class names in a file of their own."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_rcnn_tx.data.detection.formats.data_yaml import DataYaml
from keras_rcnn_tx.data.detection.formats.record import (
    Annotations,
    Box,
    Record,
    check_size,
    number,
    plain_name,
)
from keras_rcnn_tx.data.detection.formats.shapes import from_centre, polygon
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.keypoints import numbered
from keras_rcnn_tx.runtime.text.lines import read_lines

#: How far past 0..1 an exporter's rounding, or a box drawn over the edge, may reach.
SLACK = 0.5
#: So many different polygons do not all look like a box with keypoints by chance.
POSE_EVIDENCE = 5


def is_name_list(path: Path) -> bool:
    return path.suffix == ".names" or path.name.lower() in ("classes.txt", "_darknet.labels")


def unread(path: Path, image: Path | None = None) -> Record:
    """Return the record of a label file, still without its boxes."""
    return Record(path, [path.stem], relative=True, image=image)


def read(
    records: Sequence[Record], yamls: Sequence[DataYaml], name_lists: Sequence[Path]
) -> Annotations:
    """Fill `unread` records, with the class names from YAML or plain lists; YAML wins."""
    found = Annotations(list(records))
    if not records:
        return found
    names = _class_names(yamls, name_lists, found.problems)
    count, each = _keypoint_shape(records, yamls, found.problems)
    skeleton_of = functools.cache(
        lambda k: yamls[0].skeleton(k, count) if yamls else numbered(count)
    )
    for record in records:
        for where, row in _rows(record.source):
            box = _box(row, names, count * each, where)
            if count and len(row) >= 5 + count * each:
                points = _keypoints(np.reshape(row[5 : 5 + count * each], (count, each)))
                box = box._replace(keypoints=points, skeleton=skeleton_of(int(row[0])))
            record.boxes.append(box)
    if names is None:
        found.problems.append("No data.yaml or classes.txt names the classes, so numbers do.")
        names = {int(box.name): box.name for record in records for box in record.boxes}
    found.classes = {names[key]: key for key in sorted(names)}
    return found


def _rows(path: Path) -> Iterator[tuple[str, list[float]]]:
    for line_number, line in enumerate(read_lines(check_size(path)), 1):
        if (cells := line.split()) and cells[0][0] != "#":
            where = f"{path}, line {line_number}"
            yield where, [number(cell, where) for cell in cells]


def _class_names(
    yamls: Sequence[DataYaml], name_lists: Sequence[Path], problems: list[str]
) -> dict[int, str] | None:
    lists = [(y.file, y.names) for y in yamls] + [(path, _names_in(path)) for path in name_lists]
    lists = [(path, {k: plain_name(n) for k, n in names.items()}) for path, names in lists if names]
    if not lists:
        return None
    first, chosen = lists[0]
    for path, names in lists[1:]:
        if names == chosen:
            continue
        if is_name_list(path) == is_name_list(first):
            raise InputError(
                f"{first} and {path} name different classes. Remove one, or pass the other."
            )
        problems.append(f"{path} lists {listing(list(names.values()))}; {first} differs, and wins.")
    return chosen


def _names_in(path: Path) -> dict[int, str]:
    lines = "\n".join(read_lines(path)).rstrip().splitlines()
    if not all(line.strip() for line in lines):
        raise InputError(f"{path} has a blank line, which may or may not be a class. Remove it.")
    return dict(enumerate(lines))


def _keypoints(points: np.ndarray) -> np.ndarray:
    """Return [K, 3]. Without flags, a point at or before the image's corner has no label."""
    if points.shape[1] == 3:
        return points
    return np.column_stack([points, 2 * ((points.min(axis=1) >= 0) & (points.max(axis=1) > 0))])


def _keypoint_shape(
    records: Sequence[Record], yamls: Sequence[DataYaml], problems: list[str]
) -> tuple[int, int]:
    """Return the points after each row's box and their numbers, by `kpt_shape` or the rows' looks."""
    stated = {y.keypoint_shape for y in yamls}
    if len(stated) > 1:
        files = listing([y.file for y in yamls])
        raise InputError(f"{files} differ in their 'kpt_shape'. Pass the one that you mean.")
    if stated and (shape := stated.pop()) is not None:
        return shape
    rows = (row for record in records for row in _rows(record.source))
    return _guess_keypoint_values(rows, problems) // 3, 3


def _guess_keypoint_values(rows: Iterable[tuple[str, list[float]]], problems: list[str]) -> int:
    first, count, seen = "", 0, set()
    flagged, inside, odd_flags = True, True, False
    for where, (_, *values) in rows:
        box, rest = values[:4], values[4:]
        first, count = first or where, count or len(rest)
        flags = set(rest[2::3])
        flagged &= len(rest) % 3 == 0 and flags <= {0, 1, 2}
        # No polygon has an odd count of numbers, or a 2 among them.
        odd_flags |= len(rest) % 2 == 1 or 2 in flags
        inside = inside and len(rest) % 2 == 0 and _could_be_pose(box, rest)
        if len(rest) < 2 or len(rest) != count or not (flagged or inside):
            return 0
        seen.add(tuple(values))
    if flagged and (odd_flags or len(seen) >= POSE_EVIDENCE):
        return count
    doubt = (
        f"{first}: each row could be a polygon, or a box and its keypoints. Write in data.yaml "
        f"'kpt_shape: {[count // 3, 3] if flagged else [count // 2, 2]}' for keypoints, or "
        "'task: segment' for polygons."
    )
    if len(seen) >= POSE_EVIDENCE:
        raise InputError(doubt)
    if seen:
        problems.append(f"{doubt} They are read as polygons.")
    return 0


def _could_be_pose(box: list[float], points: list[float]) -> bool:
    """Return whether `box` lies in the image, and the points that are marked lie in the box."""
    if len(box) < 4:
        return False
    left, top, right, bottom = from_centre(*box)
    pairs = list(zip(points[::2], points[1::2], strict=True))
    if len(pairs) == 2:  # An oriented box's diagonals halve each other.
        one, other = ([box[n + k] + pairs[n // 2][k] for k in (0, 1)] for n in (0, 2))
        if math.dist(one, other) < 0.005:
            return False
    near = 0.02
    return (min(left, top) > -near and max(right, bottom) < 1 + near) and all(
        left - near < x < right + near and top - near < y < bottom + near
        for x, y in pairs
        if max(x, y) > 0
    )


def _box(row: list[float], names: dict[int, str] | None, extra: int, where: str) -> Box:
    label, *values = row
    if len(values) in (4, 5, 4 + extra, 5 + extra):  # One value more is a detector's score.
        values = values[:4]
        box = Box("", from_centre(*values))
    elif not extra and len(values) >= 6 and len(values) % 2 == 0:  # a polygon
        box = polygon("", values)
    else:
        expected = f" and the {extra} values of its keypoints" if extra else ""
        advice = " Keypoints need their 'kpt_shape' in data.yaml." if len(values) > 5 else ""
        raise InputError(
            f"{where}: expected 'class x y width height'{expected}, but found {len(row)} values."
            + advice
        )
    if not -SLACK <= min(values) <= max(values) <= 1 + SLACK:
        advice = " If they are keypoints, give 'kpt_shape' in data.yaml." if values[4:] else ""
        raise InputError(
            f"{where}: YOLO values lie in 0..1, but found {max(values, key=abs):g}. If these are "
            f"pixels, divide them by the image's width and height.{advice}"
        )
    if label % 1 or label < 0 or (names is not None and label not in names):
        known = f"the names cover {listing(sorted(names))}" if names else "classes count from 0"
        raise InputError(f"{where}: there is no class {label:g}; {known}.")
    return box._replace(name=names[int(label)] if names else str(int(label)))
