"""The methods by which a model and its export alike find objects."""

import collections
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .conventions import checked_proposals
from .detect import Source, each_image, image_count
from .errors import InputError
from .instances import Detections, Sample, labels_of
from .video.reading import Frame, Video
from .video.tracking import FAINT_SHARE, tracked

#: The lowest score to report: one for all classes, or one for each class that is named.
type MinScore = float | Mapping[str, float] | None


class Detecting:
    """`detect` and `stream`, for a model or an export that has a `pipeline` and a `min_score`."""

    task = "detect"
    class_min_scores: Mapping[str, float] | None = None

    def detect(
        self: Any,
        images: Source | Iterable[Source],
        min_score: MinScore = None,
        batch_size: int | None = None,
        proposals: Sequence[np.ndarray] | None = None,
    ) -> list[Detections]:
        """Return the objects in each image, in that image's own pixels.

        An image is a path, a file's bytes, an open file, a Pillow image, an array [H, W, 3] or
        [H, W], or a `Sample`. `min_score` is a number, or a dict with one for
        some classes, and defaults to the model's own. For R-CNN, SPPNet and
        Fast R-CNN, `proposals` may give boxes [R, 4] for each image, in its own pixels.
        """
        if proposals is not None:
            if not getattr(self, "proposer", None):
                raise InputError("This model makes its own proposals, and takes none.")
            images = _with_proposals(list(each_image(images)), proposals)
        return list(self.stream(images, min_score, batch_size))

    def stream(
        self: Any,
        images: Source | Iterable[Source],
        min_score: MinScore = None,
        batch_size: int | None = None,
        yield_errors: bool = False,
    ) -> Iterator[Any]:
        """Like `detect`, but reads `images` and yields their `Detections` as it goes.

        With `yield_errors`, an image that cannot be read yields its `InputError` and ends nothing.
        """
        floors = self.floors(min_score)
        batch_size = batch_size or self.batch_size_for(image_count(images))
        stream = self.pipeline(batch_size).stream(images, floors.min(), yield_errors)
        return (f if isinstance(f, InputError) else f[f.scores >= floors[f.labels]] for f in stream)

    def detect_video(
        self: Any,
        source: str | os.PathLike[str] | Video,
        min_score: MinScore = None,
        track: bool = False,
    ) -> Iterator[Frame]:
        """Yield each `Frame` of a video file, a camera or a stream, with what was `found` in it.

        With `track`, `found.tracks` has a lasting id for each object, or -1 for one seen only once.
        A damaged video yields the frames that it has, and then raises an error that says where.
        """
        video, floors = (
            source if isinstance(source, Video) else Video(source),
            self.floors(min_score),
        )
        least = dict(zip(self.class_names, floors * (FAINT_SHARE if track else 1), strict=True))
        waiting: collections.deque[Frame] = collections.deque()

        def images() -> Iterator[Any]:
            for frame in video:
                waiting.append(frame)
                yield frame.image

        if video.is_live:  # Reading ahead would wait for frames that are yet to come.
            found = (self.detect([image], least, 1)[0] for image in images())
        else:
            found = self.stream(images(), least)
        seen = (waiting.popleft()._replace(found=detections) for detections in found)
        yield from tracked(seen, floors, video.is_live) if track else seen
        if video.faults:
            raise InputError(" ".join(video.faults))

    def floors(self: Any, min_score: MinScore = None, usual: float | None = None) -> np.ndarray:
        """Return each class's lowest score: that of `min_score`, or else the model's own, or `usual`.

        Infinity leaves a class out.
        """
        floors = np.full(
            len(self.class_names), self.min_score if usual is None else usual, "float32"
        )
        for given in (self.class_min_scores, min_score):
            if isinstance(given, Mapping):
                floors[labels_of(list(given), self.class_names)] = list(given.values())
            elif given is not None:
                floors[:] = given
        if (wrong := ~((floors >= 0) & (floors <= 1) | np.isposinf(floors))).any():
            raise InputError(f"The lowest score must lie in 0..1, but got {floors[wrong][0]:g}.")
        return floors

    def batch_size_for(self, images: int = 0) -> int:
        return 1


def _with_proposals(images: list[Any], proposals: Sequence[Any]) -> list[Sample]:
    if len(images) != len(proposals):
        raise InputError(f"There are {len(images)} images, but proposals for {len(proposals)}.")
    return [
        replace(Sample.unlabelled(image), proposals=checked_proposals(boxes))
        for image, boxes in zip(images, proposals, strict=True)
    ]
