"""What a detector found in one image."""

from dataclasses import dataclass, field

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

    @property
    def names(self) -> list[str]:
        return [self.class_names[label] for label in self.labels]

    def __len__(self) -> int:
        return len(self.labels)
