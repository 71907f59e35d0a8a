"""COCO's average precision, through faster-coco-eval."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_rcnn_tx.data import Detections, Sample


def coco_curves(
    found: Sequence[Detections], truth: Sequence[Sample], classes: int, cap: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return precision [IoU, recall, class, size] and recall [IoU, class, size], -1 where undefined.

    IoUs run from 0.5 to 0.95. Sizes are all, small, medium and large. Each image counts up to
    `cap` detections of a class.
    """
    from faster_coco_eval import COCO, COCOeval_faster

    objects, results = [], []
    for image, (detections, sample) in enumerate(zip(found, truth, strict=True), 1):
        for index, entry in enumerate(_entries(image, sample.boxes, sample.labels)):
            entry["iscrowd"] = int(sample.crowd is not None and sample.crowd[index])
            if sample.areas is not None:
                entry["area"] = float(sample.areas[index])
            if sample.ignore[index] and not entry["iscrowd"]:
                entry["area"] = -1.0  # COCO's only way to ignore one object: a size out of range.
            objects.append(entry)
        entries = _entries(image, detections.boxes, detections.labels)
        results += [
            {**e, "score": s} for e, s in zip(entries, detections.scores.tolist(), strict=True)
        ]

    def index_of(entries: list[dict[str, Any]]) -> Any:
        return COCO(
            {
                "images": [{"id": image} for image in range(1, len(truth) + 1)],
                "categories": [{"id": label} for label in range(1, classes + 1)],
                "annotations": [{**entry, "id": key} for key, entry in enumerate(entries, 1)],
            }
        )

    evaluation = COCOeval_faster(index_of(objects), index_of(results), "bbox")
    evaluation.params.maxDets = [cap]
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["precision"][..., 0], evaluation.eval["recall"][..., 0]


def _entries(image: int, boxes: np.ndarray, labels: np.ndarray) -> list[dict[str, Any]]:
    return [
        {
            "image_id": image,
            "category_id": label + 1,
            "bbox": [left, top, right - left, bottom - top],
            "area": (right - left) * (bottom - top),
        }
        for (left, top, right, bottom), label in zip(boxes.tolist(), labels.tolist(), strict=True)
    ]
