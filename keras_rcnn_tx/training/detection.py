"""From labelled images to a trained, saved detector."""

import functools
import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras

from keras_rcnn_tx import backend, devices, pretrained
from keras_rcnn_tx.console import say, say_problems
from keras_rcnn_tx.data import (
    Augmentation,
    DetectionData,
    Resize,
    SelectiveSearch,
    Tiling,
)
from keras_rcnn_tx.data.loading import read_detection
from keras_rcnn_tx.data.selective_search import opencv
from keras_rcnn_tx.data.splits import NoSuchSplit
from keras_rcnn_tx.errors import InputError, listing
from keras_rcnn_tx.evaluation.detection import check_scorable
from keras_rcnn_tx.models import (
    DETR,
    RCNN,
    Detector,
    FasterRCNN,
    ProposalDetector,
    ResNet,
    SPPNet,
)
from keras_rcnn_tx.models.base import seeded
from keras_rcnn_tx.training import detection_plan as plan
from keras_rcnn_tx.training.budget import Budget, warm_up_and_decay
from keras_rcnn_tx.training.detection_stages import DetectorTraining
from keras_rcnn_tx.training.optimizers import LayerwiseAdamW
from keras_rcnn_tx.training.papers import RECIPES, Recipe
from keras_rcnn_tx.training.run import Run
from keras_rcnn_tx.training.saving import check_writable
from keras_rcnn_tx.training.svm import scikit_learn

FAMILIES = ("faster-rcnn", *plan.ON_PROPOSALS, "detr")
PRESETS = (*plan.PRESETS, *RECIPES)
PRETRAINED_DETR = "facebook/detr-resnet-50"
HELD_OUT_SHARE = 0.1
NEW_CLASSES_WEIGHT = 10.0
NEW_MODEL_RATE, FINE_TUNING_RATE, HEAD_ALONE_RATE = 4e-4, 1.5e-4, 1e-3


def load_training_splits(
    path: str | os.PathLike[str],
    split: str | None = None,
    images: str | os.PathLike[str] | None = None,
    exif: str = "upright",
) -> tuple[DetectionData, DetectionData | None]:
    """Return a data set's images to train on, and its validation images, if it has any.

    Without `split`, training takes the train split, or else all that is neither val nor test.
    """
    data = read_detection(path, split, images, exif)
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
            validation = read_detection(path, "val", images, exif)
        except NoSuchSplit:
            return data, None
    seen = {sample.image for sample in data}
    unseen = [
        s
        for s in validation
        if "val" in s.splits and "test" not in s.splits and s.image not in seen
    ]
    validation = validation.subset(unseen)
    return data, validation if validation.has_objects else None


def train_detector(
    data: DetectionData,
    validation: DetectionData | None = None,
    out: str | os.PathLike[str] | None = None,
    budget: Budget | None = None,
    *,
    model: Detector | str = "faster-rcnn",
    alternating: bool = False,
    preset: str | None = None,
    backbone: str | keras.Model | None = None,
    weights: Any = "imagenet",
    image_size: int | Sequence[int] | None = None,
    tiling: Tiling | bool | None = None,
    batch_size: int | None = None,
    accumulate: int | None = None,
    learning_rate: float | None = None,
    augmentation: Augmentation | None = None,
    precision: str | None = None,
    seed: int = 0,
) -> Detector:
    """Train a new model of one of the `FAMILIES`, or go on training `model`, and save it.

    Every setting that is left open is chosen from the data and the device, and printed. Without
    `validation`, a tenth of the images is held out. `alternating` trains a Faster R-CNN in the
    paper's four steps. One update sums the gradients of `accumulate` batches.
    """
    path, recipe = None if out is None else check_writable(out), RECIPES.get(preset or "")
    _check_choices(model, alternating, preset, backbone, weights, tiling)
    if not data.has_objects:
        raise InputError("The training images have no labelled objects.")
    if recipe:
        batch_size = batch_size or min(recipe.images, 2 * backend.replicas())
        accumulate = accumulate or max(recipe.images // batch_size, 1)
    budget = budget or Budget()
    if recipe and budget.is_default:
        budget = Budget(steps=recipe.steps * (accumulate or 1), started=budget.started)
    start = model if isinstance(model, Detector) else None
    data, validation, shown = _split(data, validation, budget, seed, start)
    came_with = {"image_size": start.image_size, "tiling": start.tiling} if start else {}
    chosen = {"image_size": image_size, "tiling": tiling}

    is_new = isinstance(model, str) and model != "detr"
    tiling = False if alternating else tiling
    with seeded(seed):
        if recipe:
            sized = {"image_size": image_size} if image_size else {}
            model = recipe.build(
                data.class_names, weights, category_ids=data.category_ids, seed=seed, **sized
            )
        elif isinstance(model, Detector) or model == "detr":
            model = _adapted(
                start or _first_detr(data, backbone, weights),
                data,
                budget,
                image_size,
                tiling,
                seed,
            )
        elif model in plan.ON_PROPOSALS:
            model = plan.plan_on_proposals(
                model, data, budget, image_size, backbone, weights=weights, seed=seed
            )
        else:
            size, tiling = _size_and_tiling(data, budget, image_size, tiling)
            preset = preset or ("large" if devices.has_card() else "small")
            model = plan.plan_faster_rcnn(data, size, preset, backbone, weights, tiling, seed=seed)
    model.set_precision(precision or devices.fastest_precision())
    _check_extras(model, data)

    usual = 8 if devices.has_card() else 4 if model.tiling else 2
    batch_size = batch_size or usual * backend.replicas()
    batch_size = batch_size if model.tiling else min(batch_size, len(data))
    rate = learning_rate or _usual_rate(model, recipe, is_new)
    augmentation = augmentation or (recipe.augmentation if recipe else Augmentation())
    optimizer = functools.partial(_optimizer, rate=rate, accumulate=accumulate or 1, recipe=recipe)
    model.compile(optimizer(model))
    settings = {
        "training": f"{len(data)} images of {listing(data.class_names)}"
        + ", in four alternating steps" * alternating,
        "validation": shown,
        **_describe(model),
        "augmentation": augmentation,
        "batch size": f"{batch_size}{f', {accumulate} batches an update' * ((accumulate or 1) > 1)}",
        "learning rate": rate,
        "seed": seed,
    }
    schedule = recipe.schedule(rate) if recipe else warm_up_and_decay(rate)
    with Run(model, budget, path, settings, data.contents()) as run:
        eleven_point = bool(recipe and recipe.eleven_point)
        stages = DetectorTraining(
            run, optimizer, schedule, batch_size, augmentation, seed, eleven_point
        )
        if start and set(start.class_names) & set(data.class_names):
            # With other classes it is another model, and a size that was asked for stays.
            kept = [name for name in came_with if model is start and chosen[name] is None]
            changed = [(model, n, came_with[n]) for n in kept if getattr(model, n) != came_with[n]]
            stages.score_start(model, data, validation, changed)
        if isinstance(model, ProposalDetector):
            stages.on_proposals(model, data, validation)
        elif isinstance(model, FasterRCNN) and alternating:
            for step in stages.alternately(model, data, validation):
                say(f"Finished step {step}.")
        else:
            stages.fit(model, data, validation)
    return model


def _check_choices(
    model: Any, alternating: bool, preset: str | None, backbone: Any, weights: Any, tiling: Any
) -> None:
    if preset not in (None, *PRESETS):
        raise InputError(f"There is no preset '{preset}'. Choose from {listing(PRESETS)}.")
    if not isinstance(model, Detector) and model not in FAMILIES:
        raise InputError(f"model is a detector or one of {listing(FAMILIES)}, not {model!r}.")
    if isinstance(model, Detector) and (preset or backbone or weights != "imagenet"):
        raise InputError("A model to start from has its own size, backbone and weights.")
    if (preset or alternating) and not (model == "faster-rcnn" or isinstance(model, FasterRCNN)):
        raise InputError("Presets and alternating training are for a Faster R-CNN.")
    if preset in RECIPES and (backbone or tiling):
        raise InputError(f"The recipe {preset} has its own backbone, and no tiles.")
    if tiling and (
        alternating or model in plan.ON_PROPOSALS or isinstance(model, ProposalDetector)
    ):
        raise InputError("Tiles are for DETR, and for a Faster R-CNN that trains in one step.")


def _check_extras(model: Detector, data: DetectionData) -> None:
    """Name a missing package now, and not after minutes of training."""
    if isinstance(model, ProposalDetector) and model.has_svms:
        scikit_learn()
    if isinstance(getattr(model, "proposer", None), SelectiveSearch) and data[0].proposals is None:
        opencv()


def _split(
    data: DetectionData,
    validation: DetectionData | None,
    budget: Budget,
    seed: int,
    start: Detector | None,
) -> tuple[DetectionData, DetectionData, str]:
    held_out = validation is None
    if validation is None:
        data, validation = data.hold_out(min(HELD_OUT_SHARE, 1000 / len(data)), seed)
    if start and start.trained_on:  # On those that trained it, the start could hardly be beaten.
        is_new = ~start.trained_on.holds(validation.fingerprints())
        new = validation.subset(itertools.compress(validation, is_new))
        validation = new if new.has_objects else validation
    # Each validation should take seconds, not the time that was meant for training.
    affordable = round((500 if devices.has_card() else 20) * max(budget.minutes or 50, 2))
    validation = validation.classes_in_turn(seed)[:affordable].readable()
    say_problems(data.problems)
    said = set(data.problems)
    say_problems([f"validation: {p}" for p in validation.problems if p not in said])
    if not validation.has_objects and (held_out or not validation):
        return data, validation[:0], "none: too few images"
    if unknown := check_scorable(validation, data.class_names)[1]:
        say(f"note: only the validation images have {listing(unknown)}; these score 0.")
    return data, validation, f"{len(validation)} images{', held out' * held_out}"


def _size_and_tiling(
    data: DetectionData, budget: Budget, image_size: Any, tiling: Tiling | bool | None
) -> tuple[Any, Tiling | None]:
    size = image_size or plan.choose_image_size(data, budget)
    if tiling is True or (tiling is None and not image_size):
        tiling = plan.choose_tiling(data, size, always=bool(tiling))
    return size, tiling or None


def _first_detr(data: DetectionData, backbone: Any, weights: Any) -> Detector:
    """DETR takes hundreds of epochs to learn to look, so it starts from COCO unless told not to."""
    if backbone is None and weights == "imagenet":
        return pretrained.load(PRETRAINED_DETR)
    return DETR(data.class_names, backbone or "resnet50", weights=weights, image_size=(800, 1333))


def _adapted(
    model: Detector, data: DetectionData, budget: Budget, image_size: Any, tiling: Any, seed: int
) -> Detector:
    """Return `model` with the classes of `data`, at an image size that the time allows."""
    new_classes = set(data.class_names) - set(model.class_names)
    model = pretrained.with_classes(model, data.class_names, seed)
    # A size that the time affords stays, since the model has learned at it.
    if image_size or model.image_size[0] > plan.choose_image_size(data, budget, math.inf)[0]:
        # Public checkpoints have heavy backbones, for which more steps are worth more than pixels.
        smaller = plan.choose_image_size(data, budget, 0.75 * plan.WANTED_OBJECT_SIDE)
        model.image_size = Resize.of(image_size or smaller).sides
    if not isinstance(model, ProposalDetector) and not (tiling is None and model.tiling):
        model.tiling = _size_and_tiling(data, budget, image_size, tiling)[1]
    most, _ = plan.crowding(data.subset(s.keeping(~s.ignore) for s in data), model.tiling)
    if isinstance(model, DETR):
        if most > model.queries:
            raise InputError(
                f"This DETR finds up to {model.queries} objects, but an image has {most}. Use a "
                "Faster R-CNN."
            )
        model.auxiliary_losses = True  # Six times the signal, for little more time.
        if new_classes:  # It finds boxes already, and their losses would drown out the classes'.
            model.class_loss_weight = NEW_CLASSES_WEIGHT
        if budget.minutes and not backend.gpu():  # A few epochs are too few to overfit in.
            model.dropout = 0.0
            trunk = model.backbone
            if isinstance(trunk, ResNet) and not trunk.get_layer("conv1").trainable:
                model.freeze("layer2_*")  # Its gradients are the dearest, and matter least.
    if isinstance(model, FasterRCNN):
        model.rpn.proposals = max(model.rpn.proposals, 3 * most)
        model.rpn.candidates = max(model.rpn.candidates, 12 * most)
    search = getattr(model, "proposer", None)
    if isinstance(search, SelectiveSearch) and search.object_sides != SelectiveSearch.object_sides:
        sides = plan.choose_search(data, budget, search.count).object_sides
        model.proposer = replace(search, object_sides=sides)
    model.category_ids = data.category_ids
    model.max_detections = max(model.max_detections, 2 * most)
    return model


def _usual_rate(model: Detector, recipe: Recipe | None, is_new: bool) -> float:
    if recipe:
        return recipe.learning_rate
    if isinstance(model, SPPNet) and not model.backbone.trainable:
        return HEAD_ALONE_RATE
    return NEW_MODEL_RATE if is_new else FINE_TUNING_RATE


def _optimizer(
    model: Detector, rate: float, accumulate: int, recipe: Recipe | None
) -> keras.optimizers.Optimizer:
    if recipe:
        return recipe.optimizer(rate, accumulate)
    settings: dict[str, Any] = {
        "learning_rate": rate,
        "weight_decay": 0.05,
        "global_clipnorm": 10.0,
    }
    settings["gradient_accumulation_steps"] = accumulate if accumulate > 1 else None
    if not isinstance(model, DETR):
        return keras.optimizers.AdamW(**settings)
    # As in the paper, the backbone learns slowly. New classes have far to go.
    factors = {weight.path: 0.2 for weight in model.backbone.trainable_weights}
    factors |= {weight.path: 20 for weight in model.head.classifier.weights}
    return LayerwiseAdamW(factors=factors, **settings)


def _describe(model: Detector) -> dict[str, Any]:
    short, long = model.image_size
    settings: dict[str, Any] = {
        "model": f"{type(model).__name__}, {model.count_params():,} weights, "
        f"{model.backbone.name} at strides {tuple(model.backbone.strides)}",
        "image size": model.tiling or f"short side {short}, long side up to {long}",
        "caps": f"{model.max_detections} detections",
    }
    if isinstance(model, FasterRCNN):
        anchors = model.rpn.anchors
        settings["anchors"] = (
            f"sizes {[list(level) for level in anchors.sizes]}, ratios {list(anchors.ratios)}"
        )
        settings["caps"] += f", {model.rpn.proposals} proposals"
    if isinstance(model, ProposalDetector):
        settings["proposals"] = getattr(model.proposer, "__name__", model.proposer)
    if isinstance(model, RCNN):
        settings["warp size"] = model.warp_size
    if isinstance(model, FasterRCNN | ProposalDetector):
        settings["caps"] += f", {model.region_assigner.sampler.count} sampled regions"
    return settings
