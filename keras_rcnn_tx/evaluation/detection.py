"""Scoring a detector."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_rcnn_tx.data import DetectionData, Detections, Sample
from keras_rcnn_tx.evaluation.coco_ap import coco_curves
from keras_rcnn_tx.evaluation.unseen import unseen
from keras_rcnn_tx.evaluation.voc_ap import rankings
from keras_rcnn_tx.runtime.arrays import true_sizes
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.masks import Cutout, as_column


def evaluate_detector(
    model: Any,
    data: DetectionData | Iterable[Any],
    min_score: float = 0.5,
    progress: Callable[[Iterable[Any]], Iterable[Any]] = iter,
) -> dict[str, Any]:
    """Return `score_detections` for the model's detections, with no score floor, on `data`.

    `data` may also be batches of `(images, targets)`, which are read once, in whatever order.
    """
    if isinstance(source := getattr(data, "data", None), DetectionData):  # a model's `batches`
        data = source
    if isinstance(data, DetectionData):
        check_scorable(data, model.class_names)
        unseen(model, data.fingerprints, "images", leave_out=False)
        found = list(progress(model.stream(data, min_score=0)))
        return score_detections(found, data, min_score)
    found, truth = [], []
    for batch in progress(data):
        images, targets = model.as_batch(*batch[:2])
        samples = list(_unbatched(images, targets, getattr(model, "skeleton", None)))
        found += model.detect(samples, min_score=0)
        truth += [replace(sample, image=np.empty(0)) for sample in samples]
    return score_detections(found, DetectionData(truth, list(model.class_names)), min_score)


def score_detections(
    found: Sequence[Detections], data: DetectionData, min_score: float = 0.5
) -> dict[str, Any]:
    """Return COCO's and VOC's measures of one `Detections` for each image of `data`.

    Classes match by name. "classes" has the measures of each class that has objects, with its
    precision and recall at `min_score` and an IoU of 0.5, and the floor that gives its best
    F1. A size with no objects gives None. Where both sides have masks or keypoints, there are also
    "mask_ap" or "keypoint_ap", each with its AP50 and AP75.
    """
    if len(found) != len(data):
        raise InputError(
            f"There are results for {len(found)} images, but {len(data)} are labelled."
        )
    names = data.class_names
    present, unknown = check_scorable(data, found[0].class_names if found else names)
    found = in_the_datas_classes(found, data)
    most = max(len(sample.labels) for sample in data)
    precision, recall = coco_curves(found, data.samples, len(names), _cap(100, most))
    ranked = rankings(found, data.samples, len(names))

    details = _detail_curves(found, data, most)

    classes = {}
    for k in present:
        at_floor = ranked[k].precision_and_recall(min_score)
        best_f1, best_floor = ranked[k].best_f1()
        classes[names[k]] = {
            "objects": ranked[k].objects,
            "ap": _mean(precision[:, :, k, 0]),
            "ap50": _mean(precision[0, :, k, 0]),
            "voc_ap": ranked[k].average_precision(),
            "precision": at_floor[0],
            "recall": at_floor[1],
            "best_f1": best_f1,
            "best_min_score": best_floor,
            **{f"{name}_ap": _mean(curve[:, :, k]) for name, curve in details.items()},
        }
    return {
        "images": len(data),
        "ap": _mean(precision[..., 0]),
        "ap50": _mean(precision[0, ..., 0]),
        "ap75": _mean(precision[5, ..., 0]),
        "ap_small": _mean(precision[..., 1]),
        "ap_medium": _mean(precision[..., 2]),
        "ap_large": _mean(precision[..., 3]),
        "ar": _mean(recall[..., 0]),
        "voc_ap": float(np.mean([ranked[k].average_precision() for k in present])),
        "voc07_ap": float(np.mean([ranked[k].average_precision(True) for k in present])),
        **{
            f"{name}_ap{suffix}": _mean(curve[rows])
            for name, curve in details.items()
            for suffix, rows in (("", slice(None)), ("50", 0), ("75", 5))
        },
        "classes": classes,
        "classes_unknown_to_model": unknown,
    }


def _detail_curves(
    found: Sequence[Detections], data: DetectionData, most: int
) -> dict[str, np.ndarray]:
    """Return the precision [IoU, recall, class] of the masks and of the keypoints, where there are any."""
    curves, classes = {}, len(data.class_names)
    if found[0].cutouts is not None and data.has_masks:
        curves["mask"] = coco_curves(found, data.samples, classes, _cap(100, most), "segm")
    if found[0].skeleton and data.skeleton:
        samples = data.with_skeleton(found[0].skeleton).samples
        curves["keypoint"] = coco_curves(found, samples, classes, _cap(20, most), "keypoints")
    return {name: precision[..., 0] for name, (precision, _) in curves.items()}


def _cap(usual: int, most_objects: int) -> int:
    return usual if most_objects <= usual else most_objects * 3 // 2


def check_scorable(data: DetectionData, known: Sequence[str]) -> tuple[list[int], list[str]]:
    """Return the labels that have objects, and the names of those that are not `known`."""
    present = sorted({label for s in data for label in s.labels[~s.ignore].tolist()})
    if not present:
        raise InputError("The images to score on have no labelled objects, so AP is undefined.")
    unknown = [data.class_names[k] for k in present if data.class_names[k] not in known]
    if len(unknown) == len(present):
        raise InputError(
            f"The classes of the images to score on ({listing(unknown)}) and the model's "
            f"({listing(known)}) have no name in common."
        )
    return present, unknown


def _mean(values: np.ndarray) -> float | None:
    return float(values[values > -1].mean()) if (values > -1).any() else None


def in_the_datas_classes(found: Sequence[Detections], data: DetectionData) -> list[Detections]:
    """Return the detections with the labels that `data` has for their names, and no others."""
    numbers, names = {n: k for k, n in enumerate(data.class_names)}, tuple(data.class_names)
    labels = (np.array([numbers.get(name, -1) for name in f.names], "int32") for f in found)
    pairs = zip(found, labels, strict=True)
    return [replace(f, labels=k, class_names=names).keeping(k >= 0) for f, k in pairs]


def _unbatched(inputs: Any, targets: dict[str, np.ndarray], skeleton: Any) -> Iterator[Sample]:
    ignore = targets.get("ignore", np.zeros_like(targets["labels"])).astype(bool)
    inputs = inputs if isinstance(inputs, dict) else {"images": inputs}
    for row, pixels in enumerate(inputs["images"]):
        [[height, width]] = true_sizes(pixels[None]).tolist()
        labels, boxes, cutouts = targets["labels"][row], targets["boxes"][row], None
        if "box_masks" in targets:
            pairs = zip(targets["box_masks"][row], boxes, strict=True)
            cutouts = as_column(
                Cutout.predicted(m, b, "exact") if m.min() >= 0 else None for m, b in pairs
            )
        yield Sample(
            pixels[:height, :width],
            (height, width),
            boxes,
            labels,
            ignore[row],
            proposals=inputs["proposals"][row] if "proposals" in inputs else None,
            cutouts=cutouts,
            keypoints=targets["keypoints"][row] if skeleton else None,
            skeleton=skeleton,
        ).keeping(labels >= 0)
