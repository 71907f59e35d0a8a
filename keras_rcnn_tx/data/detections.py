"""What a detector found in one image."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_rcnn_tx.data.drawing import draw_boxes
from keras_rcnn_tx.data.images import read_image
from keras_rcnn_tx.errors import import_extra

SHOWN_SIDE = 640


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
    picture: Any = field(default=None, repr=False)  # the image's path, or its pixels at any size

    @classmethod
    def joined(cls, parts: Sequence[Detections]) -> Detections:
        """Return one image's `parts`, one after another."""
        names = ("boxes", "labels", "scores")
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(p, name) for p in parts]) for name in names
        }
        extras = {key: np.concatenate([p.extras[key] for p in parts]) for key in parts[0].extras}
        return replace(parts[0], **columns, extras=extras)

    def keeping(self, rows: Any) -> Detections:
        """Return those of the detections that `rows` indexes."""
        extras = {name: column[rows] for name, column in self.extras.items()}
        columns = {name: getattr(self, name)[rows] for name in ("boxes", "labels", "scores")}
        return replace(self, **columns, extras=extras)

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
