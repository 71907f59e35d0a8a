"""COCO's average precision of boxes, masks and keypoints, through faster-coco-eval."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_rcnn_tx.data import Detections, Sample
from keras_rcnn_tx.runtime.keypoints import COCO_PERSON
from keras_rcnn_tx.runtime.masks import Cutout

#: How far a keypoint may be off, in units of twice its object's side. COCO measured its own.
SIGMA = 0.1
PERSON_SIGMAS = (0.026, *np.repeat([0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089], 2))


def coco_curves(
    found: Sequence[Detections], truth: Sequence[Sample], classes: int, cap: int, kind: str = "bbox"
) -> tuple[np.ndarray, np.ndarray]:
    """Return precision [IoU, recall, class, size] and recall [IoU, class, size], -1 where undefined.

    `kind` is "bbox", "segm" or "keypoints". IoUs run from 0.5 to 0.95. Sizes begin with all, and
    for boxes go on with small, medium and large. Each image counts up to `cap` detections of a class.
    """
    from faster_coco_eval import COCO, COCOeval_faster

    objects, results = [], []
    for image, (detections, sample) in enumerate(zip(found, truth, strict=True), 1):
        objects += _objects(image, sample, kind)
        entries = _entries(image, detections, sample.size, kind)
        results += [
            {**e, "score": s} for e, s in zip(entries, detections.scores.tolist(), strict=True)
        ]

    def index_of(entries: list[dict[str, Any]]) -> Any:
        sizes = enumerate((sample.size for sample in truth), 1)
        return COCO(
            {
                "images": [{"id": key, "height": h, "width": w} for key, (h, w) in sizes],
                "categories": [{"id": label} for label in range(1, classes + 1)],
                "annotations": [{**entry, "id": key} for key, entry in enumerate(entries, 1)],
            }
        )

    sigmas = _sigmas(truth[0].skeleton) if kind == "keypoints" else None
    evaluation = COCOeval_faster(index_of(objects), index_of(results), kind, kpt_oks_sigmas=sigmas)
    evaluation.params.maxDets = [cap]
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["precision"][..., 0], evaluation.eval["recall"][..., 0]


def _objects(image: int, sample: Sample, kind: str) -> list[dict[str, Any]]:
    entries = _entries(image, sample, sample.size, kind)
    for index, entry in enumerate(entries):
        cutout = None if sample.cutouts is None else sample.cutouts[index]
        entry["iscrowd"] = int(sample.crowd is not None and sample.crowd[index])
        if sample.areas is not None:
            entry["area"] = float(sample.areas[index])
        if kind == "keypoints":  # An object without any is ignored.
            entry["num_keypoints"] = sum(v > 0 for v in entry["keypoints"][2::3]) * (
                not sample.ignore[index]
            )
        elif (sample.ignore[index] or (kind == "segm" and not cutout)) and not entry["iscrowd"]:
            entry["area"] = -1.0  # COCO's only way to ignore one object: a size out of range.
    return entries


def _entries(image: int, objects: Any, size: tuple[int, int], kind: str) -> list[dict[str, Any]]:
    entries = []
    for index, (left, top, right, bottom) in enumerate(objects.boxes.tolist()):
        entry = {
            "image_id": image,
            "category_id": int(objects.labels[index]) + 1,
            "bbox": [left, top, right - left, bottom - top],
            "area": (right - left) * (bottom - top),
        }
        if kind == "segm":
            cutout = None if objects.cutouts is None else objects.cutouts[index]
            whole_box = Cutout(lambda: np.ones((1, 1)), objects.boxes[index])
            entry["segmentation"] = (cutout or whole_box).as_rle(size)
        elif kind == "keypoints":
            entry["keypoints"] = objects.keypoints[index].ravel().tolist()
        entries.append(entry)
    return entries


def _sigmas(skeleton: Any) -> list[float]:
    known = dict(zip(COCO_PERSON, PERSON_SIGMAS, strict=True))
    is_person = set(skeleton.names) == set(known)
    return [float(known[name]) if is_person else SIGMA for name in skeleton.names]
