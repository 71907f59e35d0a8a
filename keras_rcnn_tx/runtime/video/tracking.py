"""Lasting ids for the objects of a video, by ByteTrack (Zhang et al., 2022) from the library trackers."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..boxes import overlaps
from ..errors import import_extra
from .reading import Frame

#: ByteTrack follows an object through frames in which it scores only this share of the floor.
FAINT_SHARE = 0.4


def tracked(frames: Iterable[Frame], floors: np.ndarray, is_live: bool) -> Iterator[Frame]:
    """Yield `frames` with ids on those of their detections that reach their class's floor.

    An object gets its id when it is seen a second time. In a file, it has that id in its first frame too.
    """
    trackers = import_extra("trackers", "track", "Tracking")
    supervision = import_extra("supervision", "track", "Tracking")
    tracker = trackers.ByteTrackTracker(track_activation_threshold=0.5, high_conf_det_threshold=0.5)

    def with_ids(frame: Frame) -> Frame:
        found = frame.found
        is_sure, ids = found.scores >= floors[found.labels], np.full(len(found), -1)
        rows = {"row": np.arange(len(found))}
        seen = supervision.Detections(found.boxes, confidence=np.where(is_sure, 1, 0.25), data=rows)
        if len(followed := tracker.update(seen, timestamp=frame.time)):
            ids[followed.data["row"]] = followed.tracker_id
        return frame._replace(found=replace(found, tracks=ids)[is_sure])

    return map(with_ids, frames) if is_live else _backdated(map(with_ids, frames))


def _backdated(frames: Iterable[Frame]) -> Iterator[Frame]:
    before, newest = None, -1
    for frame in frames:
        found = frame.found
        if before:
            earlier = before.found
            for row in np.flatnonzero(found.tracks > newest):
                near = overlaps(found.boxes[row, None], earlier.boxes)[0] * (earlier.tracks < 0)
                if near.any():
                    earlier.tracks[near.argmax()] = found.tracks[row]
            yield before
        before, newest = frame, max(newest, found.tracks.max(initial=-1))
    if before:
        yield before


class Tally:
    """Counts a video's objects by class: each id once, as the class that it had most often."""

    def __init__(self) -> None:
        self.frames = 0
        self.detections: collections.Counter[str] = collections.Counter()
        self._names: dict[int, collections.Counter[str]] = collections.defaultdict(
            collections.Counter
        )

    def add(self, frame: Frame) -> None:
        found = frame.found
        self.frames += 1
        self.detections.update(found.names)
        for track, name in zip(
            () if found.tracks is None else found.tracks.tolist(), found.names, strict=False
        ):
            if track >= 0:
                self._names[track][name] += 1

    @property
    def objects(self) -> collections.Counter[str]:
        return collections.Counter(names.most_common(1)[0][0] for names in self._names.values())
