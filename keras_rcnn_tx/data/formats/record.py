"""One image's labels as a file states them, before the image has been found."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from keras_rcnn_tx.errors import InputError

MAX_FILE_BYTES = 2 << 30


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
    except (TypeError, ValueError):
        pass
    raise InputError(f"{where}: expected a number such as 12.5, but found {value!r}.")


def flag(value: Any) -> bool:
    """Return whether a field such as `difficult` or `iscrowd` is set."""
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def recorded_size(height: Any, width: Any) -> tuple[float, float] | None:
    """Return the size that a file records, or None where it is blank or 0×0."""
    try:
        size = float(height), float(width)
    except (TypeError, ValueError):
        return None
    return size if min(size) > 0 else None


def contents(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of 2 GiB. Split it into several files.")
    return path.read_bytes()
