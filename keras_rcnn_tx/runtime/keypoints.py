"""The named points of an object, and which of them change places in a mirror."""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import InputError, listing
from .settings import Settings
from .transform import Transform

#: The person of COCO, whose points each have a tolerance of their own when they are scored.
COCO_PERSON = (
    "nose",
    *(
        f"{side}_{part}"
        for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side in ("left", "right")
    ),
)
#: A predicted point that scores less is not drawn, and is written as hidden.
LEAST_SEEN = 0.3
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


@dataclass(frozen=True)
class Skeleton(Settings):
    """The `names` of an object's keypoints, and the pairs of their numbers that `links` join.

    `twins` gives the point that each becomes in a mirror. Names with left and right imply it.

    >>> Skeleton(["nose", "left_eye", "right_eye"]).twins, Skeleton(["head", "tail"]).twins
    ((0, 2, 1), None)
    """

    names: Sequence[str]
    links: Sequence[Sequence[int]] = ()
    twins: Sequence[int] | None = None

    def __post_init__(self) -> None:
        names, numbers = tuple(map(str, self.names)), list(range(len(self.names)))
        if isinstance(self.names, str) or not names or len(set(names)) < len(names):
            raise InputError(f"Keypoints need a list of names that differ, not {self.names!r}.")
        links = tuple(tuple(map(int, link)) for link in self.links)
        if wrong := [link for link in links if len(link) != 2 or not set(link) <= set(numbers)]:
            raise InputError(
                f"A skeleton's links each join two keypoints, unlike {listing(wrong)}."
            )
        twins = _twins_by_name(names) if self.twins is None else tuple(map(int, self.twins))
        if twins and sorted(twins) != numbers:
            raise InputError(f"The mirror's order {list(twins)} must hold each keypoint once.")
        for name, value in (("names", names), ("links", links), ("twins", twins)):
            object.__setattr__(self, name, value)

    def numbers_of(self, names: Sequence[str]) -> list[int]:
        return [self.names.index(name) for name in names]


@functools.cache
def numbered(count: int) -> Skeleton:
    """Return keypoints that have no names but their numbers."""
    return Skeleton([str(number) for number in range(count)])


def joined_skeleton(skeletons: Iterable[Skeleton | None]) -> Skeleton | None:
    """Return one skeleton with the points of all, in which those of one name are one point."""
    parts = list(dict.fromkeys(filter(None, skeletons)))
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    links, twins = dict[Any, Any](), dict[Any, Any]()
    for part in parts:
        own = [names.index(name) for name in part.names]
        links |= dict.fromkeys(tuple(own[end] for end in link) for link in part.links)
        twins |= {own[k]: own[twin] for k, twin in enumerate(part.twins or ())}
    is_known = all(part.twins for part in parts) and len(set(twins.values())) == len(names)
    order = [twins[k] for k in range(len(names))] if is_known else None
    return Skeleton(names, list(links), order) if parts else None


def moved_keypoints(
    points: np.ndarray, transform: Transform, skeleton: Skeleton | None
) -> np.ndarray:
    """Return `points` [N, K, 3] on another view. In a mirror, a left eye becomes the right one."""
    points = np.concatenate(
        [transform.points(points[..., :2]), points[..., 2:]], -1, dtype="float32"
    )
    if transform.is_mirror and skeleton and skeleton.twins:
        return points[:, list(skeleton.twins)]
    return points


def as_labels(points: np.ndarray) -> np.ndarray:
    """Return predicted `points` [..., 3] with 2, for visible, or 1 in place of each score."""
    return np.concatenate([points[..., :2], 1 + (points[..., 2:] >= LEAST_SEEN)], axis=-1)


def _twins_by_name(names: Sequence[str]) -> tuple[int, ...] | None:
    """Names such as "corner 1" may hide a side, so only those that state some are trusted."""
    plain = [re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", n).lower() for n in names]
    mirrored = [_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], name) for name in plain]
    if mirrored == plain or sorted(mirrored) != sorted(set(plain)):
        return None
    return tuple(plain.index(name) for name in mirrored)
