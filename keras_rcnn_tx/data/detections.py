"""What a detector found in one image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """Boxes, best first, in the pixels of the image as it was given.

    >>> found = Detections(np.ones((1, 4)), np.array([1]), np.array([0.9]), ("cat", "dog"), (8, 8))
    >>> len(found), found.names
    (1, ['dog'])
    """

    boxes: np.ndarray  # [N, 4], xyxy
    labels: np.ndarray  # [N], indices into class_names
    scores: np.ndarray  # [N]
    class_names: tuple[str, ...] = field(repr=False)
    image_size: tuple[int, int]  # height, width
    extras: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # a branch's [N, ...]

    @classmethod
    def joined(cls, parts: Sequence["Detections"]) -> "Detections":
        """Return one image's `parts`, one after another."""
        names = ("boxes", "labels", "scores")
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(p, name) for p in parts]) for name in names
        }
        extras = {key: np.concatenate([p.extras[key] for p in parts]) for key in parts[0].extras}
        return replace(parts[0], **columns, extras=extras)

    def keeping(self, rows: Any) -> "Detections":
        """Return those of the detections that `rows` indexes."""
        extras = {name: column[rows] for name, column in self.extras.items()}
        columns = {name: getattr(self, name)[rows] for name in ("boxes", "labels", "scores")}
        return replace(self, **columns, extras=extras)

    @property
    def names(self) -> list[str]:
        return [self.class_names[label] for label in self.labels]

    def rows(self) -> Iterator[tuple[list[float], str, float]]:
        """Yield each box, name and score, rounded for writing."""
        boxes, scores = self.boxes.astype(float).round(2), self.scores.astype(float).round(6)
        return zip(boxes.tolist(), self.names, scores.tolist(), strict=True)

    def __len__(self) -> int:
        return len(self.labels)
