"""The objects in one image: as they were labelled, and as a detector found them."""

import collections
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from .errors import InputError, import_extra, listing
from .images.drawing import draw_instances
from .images.reading import read_image
from .keypoints import Skeleton, moved_keypoints
from .masks import as_column, painted
from .transform import Transform

SHOWN_SIDE = 640


class Instances:
    """A dataclass whose `COLUMNS` and `extras` have one row for each object.

    `cutouts` holds the masks, each as a `Cutout` of its object's own size.
    """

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
        moved = {"boxes": transform.boxes(self.boxes)}
        if self.cutouts is not None:
            moved["cutouts"] = as_column(c and c.moved(transform) for c in self.cutouts)
        if self.keypoints is not None:
            moved["keypoints"] = moved_keypoints(self.keypoints, transform, self.skeleton)
        return replace(self, **moved)


@dataclass(frozen=True, eq=False, slots=True)
class Sample(Instances):
    """One image and its objects, in the pixels of the upright image."""

    COLUMNS = ("boxes", "labels", "ignore", "crowd", "areas", "cutouts", "keypoints")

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
    cutouts: np.ndarray | None = None  # [M]; None for an object without a mask
    keypoints: np.ndarray | None = None  # [M, K, 3]: x, y, and 0 unlabelled, 1 hidden or 2 visible
    skeleton: Skeleton | None = None

    @property
    def masks(self) -> np.ndarray | None:
        """Whole masks [M, H, W], which are made on demand."""
        return None if self.cutouts is None else painted(self.cutouts, self.size)

    @classmethod
    def unlabelled(cls, image: Any) -> Sample:
        nothing = np.zeros(0, "int32")
        return cls(image, (0, 0), np.zeros((0, 4), "float32"), nothing, nothing > 0)

    def moved(self, transform: Transform) -> Sample:
        """Return this with its objects and proposals on another view of the image."""
        proposals = None if self.proposals is None else transform.boxes(self.proposals)
        return replace(self._moved(transform), size=transform.size, proposals=proposals, areas=None)


@dataclass(frozen=True, eq=False)
class Detections(Instances):
    """Objects, best first, in the pixels of the image as it was given. Index it as an array.

    >>> found = Detections(np.ones((1, 4)), np.array([1]), np.array([0.9]), ("cat", "dog"), (8, 8))
    >>> len(found), found.names
    (1, ['dog'])
    >>> found[found.scores > 0.8].counts()
    {'dog': 1}
    """

    COLUMNS = ("boxes", "labels", "scores", "cutouts", "keypoints", "tracks")

    boxes: np.ndarray  # [N, 4], xyxy
    labels: np.ndarray  # [N], indices into class_names
    scores: np.ndarray  # [N]
    class_names: tuple[str, ...] = field(repr=False)
    image_size: tuple[int, int]  # height, width
    extras: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # a branch's [N, ...]
    picture: Any = field(default=None, repr=False)  # the image's path, or its pixels at any size
    cutouts: np.ndarray | None = field(default=None, repr=False)  # [N]
    keypoints: np.ndarray | None = field(default=None, repr=False)  # [N, K, 3]: x, y, score
    skeleton: Skeleton | None = field(default=None, repr=False)
    tracks: np.ndarray | None = field(default=None, repr=False)  # [N]: a video's ids, or else -1

    @classmethod
    def joined(cls, parts: Sequence[Detections]) -> Detections:
        """Return one image's `parts`, one after another."""
        names = [name for name in cls.COLUMNS if getattr(parts[0], name) is not None]
        columns: Any = {n: np.concatenate([getattr(p, n) for p in parts]) for n in names}
        extras = {key: np.concatenate([p.extras[key] for p in parts]) for key in parts[0].extras}
        return replace(parts[0], **columns, extras=extras)

    def moved(self, transform: Transform) -> Detections:
        """Return these detections on another view of the image."""
        return replace(self._moved(transform), image_size=transform.size)

    @property
    def names(self) -> list[str]:
        return [self.class_names[label] for label in self.labels]

    @property
    def masks(self) -> np.ndarray | None:
        """Whole masks [N, H, W], which are made on demand. For many, index first or use `cutouts`."""
        return None if self.cutouts is None else painted(self.cutouts, self.image_size)

    @property
    def areas(self) -> np.ndarray | None:
        """The pixels [N] in each mask."""
        if self.cutouts is None:
            return None
        return np.array([cutout.area(self.image_size) for cutout in self.cutouts], int)

    @property
    def captions(self) -> list[str]:
        ids = [-1] * len(self) if self.tracks is None else self.tracks.tolist()
        return [
            f"{name} {score:.2f}" if track < 0 else f"{name} #{track}"
            for name, score, track in zip(self.names, self.scores, ids, strict=True)
        ]

    def __getitem__(self, rows: Any) -> Detections:
        return self.keeping(np.atleast_1d(np.arange(len(self))[rows]))

    def of_classes(self, *names: str) -> Detections:
        """Return only the objects of these classes."""
        return self[np.isin(self.labels, labels_of(names, self.class_names))]

    def counts(self) -> dict[str, int]:
        """Return how many there are of each class that was found, the commonest first."""
        return dict(collections.Counter(self.names).most_common())

    def as_json(self) -> dict[str, Any]:
        rows = [{"box": box, "label": name, "score": score} for box, name, score in self.rows()]
        for index, row in enumerate(rows):
            if self.cutouts is not None:
                row["mask"] = self.cutouts[index].as_rle(self.image_size)
                row["area"] = self.cutouts[index].area(self.image_size)
            if self.keypoints is not None:
                row["keypoints"] = self.keypoints[index].astype(float).round(3).tolist()
            if self.tracks is not None and self.tracks[index] >= 0:
                row["track"] = int(self.tracks[index])
        return {"width": self.image_size[1], "height": self.image_size[0], "detections": rows}

    def to_supervision(self) -> Any:
        """Return these as `supervision.Detections`, with their class names and masks."""
        supervision = import_extra("supervision", "supervision", "This conversion")
        data = {**self.extras, "class_name": np.array(self.names, str)}
        data |= {} if self.keypoints is None else {"keypoints": self.keypoints}
        columns = (self.masks, self.scores, self.labels.astype(int), self.tracks)
        return supervision.Detections(self.boxes, *columns, data=data)

    def to_supervision_keypoints(self) -> Any:
        """Return the keypoints as `supervision.KeyPoints`."""
        supervision = import_extra("supervision", "supervision", "This conversion")
        if self.keypoints is None:
            raise InputError("These detections have no keypoints. Train with --keypoints.")
        return supervision.KeyPoints(
            self.keypoints[..., :2],
            self.labels.astype(int),
            self.keypoints[..., 2],
            data={"class_name": np.array(self.names, str)},
        )

    def draw(self, image: Any = None) -> Image.Image:
        """Return a picture of these on `image`, which is needed unless they were found in a file."""
        if image is None and self.picture is None:
            raise InputError("These were not found in a named file, so pass their image too.")
        image = read_image(self.picture if image is None else image)
        shown = self.moved(Transform.resizing(self.image_size, (image.height, image.width)))
        return draw_instances(image, shown, self.captions, self.class_names)

    def save(self, path: str | os.PathLike[str], image: Any = None) -> None:
        """Write the picture that `draw` gives. It never replaces the photo itself."""
        photos = [Path(p) for p in (image, self.picture) if isinstance(p, str | os.PathLike)]
        if any(photo.resolve() == Path(path).resolve() for photo in photos):
            raise InputError(f"{path} is the photo itself. Give its picture another name.")
        self.draw(image).save(path, quality=90)

    def _repr_png_(self) -> bytes | None:
        """Return the picture that a notebook shows."""
        if self.picture is None:
            return None
        zoom, png = SHOWN_SIDE / max(self.image_size), io.BytesIO()
        size = [max(round(side * zoom), 1) for side in self.image_size[::-1]]
        self.draw(read_image(self.picture).resize(size)).save(png, "PNG")
        return png.getvalue()

    def rows(self) -> Iterator[tuple[list[float], str, float]]:
        """Yield each box, name and score, rounded for writing."""
        boxes, scores = self.boxes.astype(float).round(2), self.scores.astype(float).round(6)
        return zip(boxes.tolist(), self.names, scores.tolist(), strict=True)

    def __len__(self) -> int:
        return len(self.labels)


def labels_of(names: Iterable[str], class_names: Sequence[str]) -> list[int]:
    """Return the number of each of `names`, or say which are no classes."""
    if unknown := [name for name in names if name not in class_names]:
        raise InputError(
            f"There is no class {listing(unknown)}. There are {listing(class_names, 30)}."
        )
    return [class_names.index(name) for name in names]
