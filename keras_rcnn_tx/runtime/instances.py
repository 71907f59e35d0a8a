"""The objects in one image: as they were labelled, and as a detector found them."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from .errors import import_extra
from .images.drawing import draw_boxes
from .images.reading import read_image
from .transform import Transform

SHOWN_SIDE = 640


class Instances:
    """A dataclass whose `COLUMNS` and `extras` have one row for each object."""

    __slots__ = ()
    COLUMNS: ClassVar[tuple[str, ...]]

    def keeping(self: Any, rows: Any) -> Any:
        """Return only those objects that `rows` indexes."""
        columns = {name: getattr(self, name) for name in self.COLUMNS}
        kept = {name: column[rows] for name, column in columns.items() if column is not None}
        extras = self.extras and {name: column[rows] for name, column in self.extras.items()}
        return replace(self, **kept, extras=extras)

    def _moved(self: Any, transform: Transform) -> Any:
        """Move all that lies on the pixels."""
        return replace(self, boxes=transform.boxes(self.boxes))


@dataclass(frozen=True, eq=False, slots=True)
class Sample(Instances):
    """One image and its boxes, in the pixels of the upright image."""

    COLUMNS = ("boxes", "labels", "ignore", "crowd", "areas")

    image: Path | np.ndarray
    size: tuple[int, int]  # height, width
    boxes: np.ndarray  # [M, 4], xyxy
    labels: np.ndarray  # [M]
    ignore: np.ndarray  # [M]: crowd or difficult, so neither object nor background
    crowd: np.ndarray | None = None  # [M]: one box around many objects
    areas: np.ndarray | None = None  # [M]: where the file records them, for COCO's size classes
    splits: frozenset[str] = frozenset()
    image_id: int | str | None = None
    proposals: np.ndarray | None = None  # [R, 4], for the models that take them
    extras: Mapping[str, np.ndarray] | None = None  # further targets, each [M, ...]

    @classmethod
    def unlabelled(cls, image: Any) -> Sample:
        nothing = np.zeros(0, "int32")
        return cls(image, (0, 0), np.zeros((0, 4), "float32"), nothing, nothing > 0)

    def moved(self, transform: Transform) -> Sample:
        """Return this with its boxes and proposals on another view of the image."""
        proposals = None if self.proposals is None else transform.boxes(self.proposals)
        return replace(self._moved(transform), size=transform.size, proposals=proposals, areas=None)


@dataclass(frozen=True, eq=False)
class Detections(Instances):
    """Boxes, best first, in the pixels of the image as it was given.

    >>> found = Detections(np.ones((1, 4)), np.array([1]), np.array([0.9]), ("cat", "dog"), (8, 8))
    >>> len(found), found.names
    (1, ['dog'])
    """

    COLUMNS = ("boxes", "labels", "scores")

    boxes: np.ndarray  # [N, 4], xyxy
    labels: np.ndarray  # [N], indices into class_names
    scores: np.ndarray  # [N]
    class_names: tuple[str, ...] = field(repr=False)
    image_size: tuple[int, int]  # height, width
    extras: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # a branch's [N, ...]
    picture: Any = field(default=None, repr=False)  # the image's path, or its pixels at any size

    @classmethod
    def joined(cls, parts: Sequence[Detections]) -> Detections:
        """Return one image's `parts`, one after another."""
        columns: Any = {n: np.concatenate([getattr(p, n) for p in parts]) for n in cls.COLUMNS}
        extras = {key: np.concatenate([p.extras[key] for p in parts]) for key in parts[0].extras}
        return replace(parts[0], **columns, extras=extras)

    def moved(self, transform: Transform) -> Detections:
        """Return these detections on another view of the image."""
        return replace(self._moved(transform), image_size=transform.size)

    @property
    def names(self) -> list[str]:
        return [self.class_names[label] for label in self.labels]

    @property
    def captions(self) -> list[str]:
        return [f"{name} {score:.2f}" for name, score in zip(self.names, self.scores, strict=True)]

    def as_json(self) -> dict[str, Any]:
        rows = [{"box": box, "label": name, "score": score} for box, name, score in self.rows()]
        return {"width": self.image_size[1], "height": self.image_size[0], "detections": rows}

    def to_supervision(self) -> Any:
        """Return these as `supervision.Detections`, with their class names."""
        supervision = import_extra("supervision", "supervision", "This conversion")
        data = {**self.extras, "class_name": np.array(self.names, str)}
        return supervision.Detections(
            self.boxes, confidence=self.scores, class_id=self.labels.astype(int), data=data
        )

    def _repr_png_(self) -> bytes | None:
        """Return the picture that a notebook shows."""
        if self.picture is None:
            return None
        zoom, png = SHOWN_SIDE / max(self.image_size), io.BytesIO()
        size = [max(round(side * zoom), 1) for side in self.image_size[::-1]]
        image = read_image(self.picture).resize(size)
        draw_boxes(image, self.boxes * zoom, self.labels, self.captions).save(png, "PNG")
        return png.getvalue()

    def rows(self) -> Iterator[tuple[list[float], str, float]]:
        """Yield each box, name and score, rounded for writing."""
        boxes, scores = self.boxes.astype(float).round(2), self.scores.astype(float).round(6)
        return zip(boxes.tolist(), self.names, scores.tolist(), strict=True)

    def __len__(self) -> int:
        return len(self.labels)
