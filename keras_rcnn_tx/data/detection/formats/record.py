"""One image's labels as a file states them, before the image has been found."""

import functools
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from keras_rcnn_tx.data.detection.formats.outlines import Outline
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.keypoints import Skeleton
from keras_rcnn_tx.runtime.text.lines import nfc

#: The most MiB that a file may have, by its suffix. YAML is slow to parse, and only lists names.
MAX_MEBIBYTES = {".json": 2048, ".csv": 2048, ".tsv": 2048, ".xml": 512, ".yaml": 4, ".yml": 4}
#: The class of objects whose file names none.
ONLY_CLASS = "object"
#: Fields that turn a box, by a unit and about a point that differ from tool to tool.
ANGLES = ("angle", "rotation", "theta")
# Soft hyphens, zero-width spaces and marks of direction. Joiners are part of a word's spelling.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")


class Box(NamedTuple):
    name: str
    corners: tuple[float, ...]  # xyxy
    ignore: bool = False
    crowd: bool = False
    area: float | None = None
    outline: Outline | None = None
    keypoints: Any = None  # [K, 3]: x and y in the units of `corners`, and visibility
    skeleton: Skeleton | None = None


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
    may_be_corners: bool = False  # whether the file leaves open that those are the far corner
    image: Path | None = None  # where the layout itself pairs the file with an image

    @property
    def has_own_file(self) -> bool:
        """Whether the source labels this image alone, and is named after it."""
        return self.source.suffix.lower() in (".txt", ".xml", ".json") and (
            self.references[0] == self.source.stem
        )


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


@functools.lru_cache(4096)
def plain_name(name: str) -> str:
    """Return a class's or a file's name so that those that look the same are the same.

    >>> plain_name("stop\\u00a0sign\\u200b")
    'stop sign'
    """
    return nfc(re.sub(r"\s", " ", _INVISIBLE.sub("", name))).strip() or name


def is_turned(angle: Any) -> bool:
    """Return whether one of the fields `ANGLES` holds anything but nothing or zero."""
    return bool(str(angle or "").strip(" -0.,"))


def unused_angle(path: Path) -> str:
    return (
        f"{path}: some boxes have an angle, which is left out, as its unit and pivot are unknown. "
        "If it turns them, write the upright box around each."
    )


def check_size(path: Path) -> Path:
    limit = MAX_MEBIBYTES.get(path.suffix.lower(), 64)
    if path.stat().st_size > limit << 20:
        raise InputError(f"{path} is larger than the limit of {limit} MiB. Split it into several.")
    return path


def contents(path: Path) -> bytes:
    return check_size(path).read_bytes()
