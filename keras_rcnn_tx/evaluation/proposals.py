"""How many of the objects a list of proposals finds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_rcnn_tx.data import DetectionData
from keras_rcnn_tx.runtime.boxes import overlaps

COUNTS = (10, 30, 100, 300, 1000, 2000)


def proposal_recall(
    proposals: Sequence[Any],
    data: DetectionData,
    counts: Sequence[int] | None = None,
    iou_threshold: float = 0.5,
) -> dict[str, Any]:
    """Return the share of objects that the first n of their image's `proposals` overlap enough.

    "all" maps each n of `counts` to that share, and "classes" does so for each class. The mean of
    the classes' shares is the "ceiling" of AP50 for a detector that does not move its boxes.

    >>> from keras_rcnn_tx.data.synthetic import draw_scenes
    >>> scenes = draw_scenes(3)
    >>> proposal_recall([scene.boxes for scene in scenes], scenes, [4])["all"]
    {4: 1.0}
    """
    needed, labels = [], []
    for boxes, sample in zip(proposals, data, strict=True):
        objects = sample.keeping(~sample.ignore)
        found = overlaps(objects.boxes, np.reshape(boxes, (-1, 4))) >= iou_threshold
        ranks = np.where(found, np.arange(1, found.shape[1] + 1), np.inf)
        needed.append(ranks.min(axis=1, initial=np.inf))
        labels.append(objects.labels)
    ranks, classes = np.concatenate(needed), np.concatenate(labels)
    most = max(map(len, proposals))
    counts = counts or [*(count for count in COUNTS if count < most), most]

    def shares(of: np.ndarray) -> dict[int, float]:
        return {count: float((of <= count).sum() / max(len(of), 1)) for count in counts}

    each = {data.class_names[k]: shares(ranks[classes == k]) for k in np.unique(classes)}
    ceiling = {n: sum(row[n] for row in each.values()) / max(len(each), 1) for n in counts}
    return {"all": shares(ranks), "classes": each, "ceiling": ceiling}
