"""From labelled images to a trained, saved detector."""

import math
import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx import backend, devices, pretrained
from keras_rcnn_tx.data import Augmentation, DetectionData, Resize, load_detection
from keras_rcnn_tx.data.splits import NoSuchSplit
from keras_rcnn_tx.errors import InputError, listing
from keras_rcnn_tx.evaluation import DetectionScore
from keras_rcnn_tx.models import DETR, Detector, FasterRCNN
from keras_rcnn_tx.models.base import seeded
from keras_rcnn_tx.training.budget import Budget, warm_up_and_decay
from keras_rcnn_tx.training.detection_plan import PRESETS, choose_image_size, plan_faster_rcnn
from keras_rcnn_tx.training.optimizers import LayerwiseAdamW
from keras_rcnn_tx.training.run import train
from keras_rcnn_tx.training.saving import check_writable

FAMILIES = ("faster-rcnn", "detr")
PRETRAINED_DETR = "facebook/detr-resnet-50"
HELD_OUT_SHARE = 0.1
NEW_MODEL_RATE, FINE_TUNING_RATE = 4e-4, 1.5e-4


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
    model: Detector | str = "faster-rcnn",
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
    """Train a "faster-rcnn" planned for `data`, or fine-tune "detr" or `model`, and save it.

    Every setting that is left open is chosen from the data and the device, and printed. Without
    `validation`, a tenth of the images is held out.
    """
    budget, path = budget or Budget(), None if out is None else check_writable(out)
    if preset not in (None, *PRESETS):
        raise InputError(f"There is no preset '{preset}'. Choose from {listing(PRESETS)}.")
    if isinstance(model, str) and (model not in FAMILIES or (preset and model == "detr")):
        raise InputError(f"model is a detector or one of {listing(FAMILIES)}; DETR has no presets.")
    if not _has_objects(data.samples):
        raise InputError("The training images have no labelled objects.")
    held_out = validation is None
    if validation is None:
        data, validation = data.hold_out(min(HELD_OUT_SHARE, 1000 / len(data)), seed)
    # Each validation should take seconds, not the time that was meant for training.
    affordable = round((500 if backend.gpu() else 20) * max(budget.minutes or 50, 2))
    order = np.random.default_rng(seed).permutation(len(validation))[:affordable]
    validation = validation.subset(validation[index] for index in np.sort(order)).readable()

    if isinstance(model, Detector) and (preset or backbone or weights != "imagenet"):
        raise InputError("A model to start from has its own size, backbone and weights.")
    usual_rate = NEW_MODEL_RATE if model == "faster-rcnn" else FINE_TUNING_RATE
    with seeded(seed):
        if model == "faster-rcnn":
            size = image_size or choose_image_size(data, budget)
            preset = preset or ("large" if backend.gpu() else "small")
            model = plan_faster_rcnn(data, size, preset, backbone, weights, seed=seed)
        else:
            start = _first_detr(data, backbone, weights) if isinstance(model, str) else model
            model = _adapted(start, data, budget, image_size, seed)
    model.set_precision(precision or devices.fastest_precision())
    batch_size = batch_size or min(8 if backend.gpu() else 2, len(data))
    learning_rate = learning_rate or usual_rate
    augmentation = augmentation or Augmentation()
    model.compile(_optimizer(model, learning_rate))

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


def _first_detr(data: DetectionData, backbone: Any, weights: Any) -> Detector:
    """DETR takes hundreds of epochs to learn to look, so it starts from COCO unless told not to."""
    if backbone is None and weights == "imagenet":
        return pretrained.load(PRETRAINED_DETR)
    return DETR(data.class_names, backbone or "resnet50", weights=weights, image_size=(800, 1333))


def _adapted(
    model: Detector, data: DetectionData, budget: Budget, image_size: Any, seed: int
) -> Detector:
    """Return `model` with the classes of `data`, at an image size that the time allows."""
    most = max(int((~sample.ignore).sum()) for sample in data)
    if isinstance(model, DETR) and most > model.queries:
        raise InputError(
            f"This DETR finds up to {model.queries} objects, but an image has {most}. Use a Faster R-CNN."
        )
    model = pretrained.with_classes(model, data.class_names, seed)
    if isinstance(model, DETR):
        model.auxiliary_losses = True  # Six times the signal, for little more time.
        if budget.minutes and not backend.gpu():  # A few epochs are too few to overfit in.
            model.dropout = 0.0
    model.category_ids = data.category_ids
    model.max_detections = max(model.max_detections, 2 * most)
    # A size that the time affords stays, since the model has learned at it.
    if image_size or model.image_size[0] > choose_image_size(data, budget, math.inf)[0]:
        model.image_size = Resize.of(image_size or choose_image_size(data, budget)).sides
    return model


def _optimizer(model: Detector, learning_rate: float) -> keras.optimizers.Optimizer:
    settings = {"learning_rate": learning_rate, "weight_decay": 0.05, "global_clipnorm": 10.0}
    if not isinstance(model, DETR):
        return keras.optimizers.AdamW(**settings)
    # As in the paper, the backbone learns slowly. New classes have far to go.
    factors = {weight.path: 0.2 for weight in model.backbone.trainable_weights}
    factors |= {weight.path: 20 for weight in model.head.classifier.weights}
    return LayerwiseAdamW(factors=factors, **settings)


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
