"""One image's labels as a file states them, before the image has been found."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from keras_rcnn_tx.errors import InputError

#: The most MiB that a file may have, by its suffix. YAML is slow to parse, and only lists names.
MAX_MEBIBYTES = {".json": 2048, ".csv": 2048, ".tsv": 2048, ".xml": 512, ".yaml": 4, ".yml": 4}


class Box(NamedTuple):
    name: str
    corners: tuple[float, ...]  # xyxy
    ignore: bool = False
    crowd: bool = False
    area: float | None = None


@dataclass(slots=True)
class Record:
    source: Path
    references: list[str]  # what the image may be called, the most trusted name first
    boxes: list[Box] = field(default_factory=list)
    size: tuple[float, float] | None = None  # height, width, where they are recorded
    relative: bool = False  # whether corners are shares of the image's sides
    image_id: int | str | None = None
    split: str | None = None  # where the file states it
    by_sides: bool = False  # whether boxes were written as a corner, a width and a height


@dataclass
class Annotations:
    """What one reader found."""

    records: list[Record] = field(default_factory=list)
    classes: dict[str, int | None] = field(default_factory=dict)  # declared names, with their ids
    problems: list[str] = field(default_factory=list)


def number(value: Any, where: str) -> float:
    """Return `value` as a finite number, or say `where` it is not one."""
    try:
        if math.isfinite(result := float(value)):
            return result
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError(f"{where}: expected a number such as 12.5, but found {value!r:.40}.")


def flag(value: Any) -> bool:
    """Return whether a field such as `difficult` or `iscrowd` is set."""
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def recorded_size(height: Any, width: Any) -> tuple[float, float] | None:
    """Return the size that a file records, or None where it is blank or 0×0."""
    try:
        size = float(height), float(width)
    except TypeError, ValueError:
        return None
    return size if min(size) > 0 else None


def enclosing(
    points: Sequence[float], degrees: float = 0, pivot: tuple[float, float] = (0, 0)
) -> tuple[float, ...]:
    """Return the box around the points x, y, x, y…, once they are turned clockwise about `pivot`."""
    turn, centre = cmath.rect(1, math.radians(degrees)), complex(*pivot)
    turned = [
        centre + turn * (complex(*xy) - centre)
        for xy in zip(points[::2], points[1::2], strict=False)
    ]
    across, down = [p.real for p in turned] or [0], [p.imag for p in turned] or [0]
    return min(across), min(down), max(across), max(down)


def check_size(path: Path) -> Path:
    limit = MAX_MEBIBYTES.get(path.suffix.lower(), 64)
    if path.stat().st_size > limit << 20:
        raise InputError(f"{path} is larger than the limit of {limit} MiB. Split it into several.")
    return path


def contents(path: Path) -> bytes:
    return check_size(path).read_bytes()
