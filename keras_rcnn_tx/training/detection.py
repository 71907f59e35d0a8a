"""From labelled images to a trained, saved detector."""

import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx import backend, devices
from keras_rcnn_tx.data import Augmentation, DetectionData, load_detection
from keras_rcnn_tx.data.splits import NoSuchSplit
from keras_rcnn_tx.errors import InputError, listing
from keras_rcnn_tx.evaluation import DetectionScore
from keras_rcnn_tx.models import Detector, FasterRCNN
from keras_rcnn_tx.models.base import seeded
from keras_rcnn_tx.training.budget import Budget, warm_up_and_decay
from keras_rcnn_tx.training.detection_plan import PRESETS, choose_image_size, plan_faster_rcnn
from keras_rcnn_tx.training.run import train
from keras_rcnn_tx.training.saving import check_writable

HELD_OUT_SHARE = 0.1


def load_training_splits(
    path: str | os.PathLike[str],
    split: str | None = None,
    images: str | os.PathLike[str] | None = None,
    exif: str = "upright",
) -> tuple[DetectionData, DetectionData | None]:
    """Return a data set's images to train on, and its validation images, if it has any.

    Without `split`, training takes the train split, or else all that is neither val nor test.
    """
    data = load_detection(path, split, images, exif)
    if not split:
        untested = [sample for sample in data if "test" not in sample.splits]
        chosen = [s for s in untested if "train" in s.splits] or [
            s for s in untested if "val" not in s.splits
        ]
        if not chosen:
            raise InputError(
                f"{path} has no train split, only {listing(list(data.splits))}. To train on one "
                "of those, name it with --split."
            )
        data, validation = data.subset(chosen), data
    else:
        try:
            validation = load_detection(path, "val", images, exif)
        except NoSuchSplit:
            return data, None
    seen = {sample.image for sample in data}
    unseen = [
        s
        for s in validation
        if "val" in s.splits and "test" not in s.splits and s.image not in seen
    ]
    return data, validation.subset(unseen) if _has_objects(unseen) else None


def train_detector(
    data: DetectionData,
    validation: DetectionData | None = None,
    out: str | os.PathLike[str] | None = None,
    budget: Budget | None = None,
    *,
    model: Detector | None = None,
    preset: str | None = None,
    backbone: str | keras.Model | None = None,
    weights: Any = "imagenet",
    image_size: int | Sequence[int] | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    augmentation: Augmentation | None = None,
    precision: str | None = None,
    seed: int = 0,
) -> Detector:
    """Train `model`, or a Faster R-CNN planned for `data`, and save it to `out`.

    Every setting that is left open is chosen from the data and the device, and printed. Without
    `validation`, a tenth of the images is held out.
    """
    budget, path = budget or Budget(), None if out is None else check_writable(out)
    if preset not in (None, *PRESETS):
        raise InputError(f"There is no preset '{preset}'. Choose from {listing(PRESETS)}.")
    if not _has_objects(data.samples):
        raise InputError("The training images have no labelled objects.")
    held_out = validation is None
    if validation is None:
        data, validation = data.hold_out(min(HELD_OUT_SHARE, 1000 / len(data)), seed)
    # Each validation should take seconds, not the time that was meant for training.
    affordable = round((500 if backend.gpu() else 20) * max(budget.minutes or 50, 2))
    order = np.random.default_rng(seed).permutation(len(validation))[:affordable]
    validation = validation.subset(validation[index] for index in np.sort(order))

    if model is None:
        with seeded(seed):
            size = image_size or choose_image_size(data, budget)
            preset = preset or ("large" if backend.gpu() else "small")
            model = plan_faster_rcnn(data, size, preset, backbone, weights, seed=seed)
    model.set_precision(precision or devices.fastest_precision())
    batch_size = batch_size or min(8 if backend.gpu() else 2, len(data))
    learning_rate = learning_rate or 4e-4
    augmentation = augmentation or Augmentation()
    model.compile(keras.optimizers.AdamW(learning_rate, weight_decay=0.05, global_clipnorm=10.0))

    scored = _has_objects(validation.samples)
    settings = {
        "training": f"{len(data)} images of {listing(data.class_names)}",
        "validation": f"{len(validation)} images{', held out' * held_out}"
        if scored
        else "none: too few images",
        **_describe(model),
        "augmentation": augmentation,
        "batch size": batch_size,
        "learning rate": learning_rate,
        "seed": seed,
    }
    batches = model.batches(data, True, batch_size, augmentation, seed)
    score = DetectionScore(validation) if scored else None
    train(model, batches, budget, warm_up_and_decay(learning_rate), score, path, settings)
    return model


def _has_objects(samples: Sequence[Any]) -> bool:
    return any((~sample.ignore).any() for sample in samples)


def _describe(model: Detector) -> dict[str, Any]:
    short, long = model.image_size
    settings = {
        "model": f"{type(model).__name__}, {model.count_params():,} weights",
        "image size": f"short side {short}, long side up to {long}",
        "caps": f"{model.max_detections} detections",
    }
    if isinstance(model, FasterRCNN):
        anchors = model.rpn.anchors
        settings["model"] += f", {model.backbone.name} at strides {tuple(model.backbone.strides)}"
        settings["anchors"] = (
            f"sizes {[list(level) for level in anchors.sizes]}, ratios {list(anchors.ratios)}"
        )
        settings["caps"] += (
            f", {model.rpn.proposals} proposals, {model.region_assigner.sampler.count} sampled regions"
        )
    return settings
