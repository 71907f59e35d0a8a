"""From labelled images to a trained, saved detector."""

import itertools
import os
from collections.abc import Sequence
from typing import Any

import keras

from keras_rcnn_tx import devices
from keras_rcnn_tx.console import say, say_problems
from keras_rcnn_tx.data import Augmentation, DetectionData, Tiling
from keras_rcnn_tx.data.detection.loading import read_detection
from keras_rcnn_tx.data.detection.splits import NoSuchSplit
from keras_rcnn_tx.evaluation.detection import check_scorable
from keras_rcnn_tx.models import Detector
from keras_rcnn_tx.models.parts import seeded
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.training import recipes
from keras_rcnn_tx.training.budget import Budget
from keras_rcnn_tx.training.checkpoints import planned_as_before
from keras_rcnn_tx.training.recipes.details import check_details, with_details
from keras_rcnn_tx.training.run import Run
from keras_rcnn_tx.training.saving import check_writable

HELD_OUT_SHARE = 0.1
#: A tenth of fewer images is too few to choose weights by, and the rest would miss them.
LEAST_TO_HOLD_OUT = 500


def load_training_splits(
    path: str | os.PathLike[str],
    split: str | None = None,
    images: str | os.PathLike[str] | None = None,
    exif: str = "upright",
    mask_values: str | None = None,
    box_format: str | None = None,
) -> tuple[DetectionData, DetectionData | None]:
    """Return a data set's images to train on, and its validation images, if it has any.

    Without `split`, training takes the train split, or else all that is neither val nor test.
    """
    data = read_detection(path, split, images, exif, mask_values, box_format)
    if not split:
        untested = data.subset(sample for sample in data if "test" not in sample.splits)
        chosen = data.subset(s for s in untested if "train" in s.splits) or data.subset(
            s for s in untested if "val" not in s.splits
        )
        if not chosen:
            raise InputError(
                f"{path} has no train split, only {listing(list(data.splits))}. To train on one "
                "of those, name it with --split."
            )
        data, validation = chosen, data
    else:
        try:
            validation = read_detection(path, "val", images, exif, mask_values, box_format)
        except NoSuchSplit:
            return data, None
    unseen = {s.image: s for s in validation if "val" in s.splits and "test" not in s.splits}
    for sample in data:
        unseen.pop(sample.image, None)
    validation = validation.subset(unseen.values())
    return data, validation if validation.has_objects else None


@planned_as_before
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
    masks: bool = False,
    keypoints: bool = False,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> Detector:
    """Train a new model of one of the families, or go on training `model`, and save it.

    The families are "faster-rcnn", "fast-rcnn", "sppnet", "rcnn" and "detr".
    Every setting that is left open is chosen from the data and the device, and printed. Without
    `validation`, a tenth of the images is held out, unless a new model has fewer than 500.
    `alternating` trains a Faster R-CNN in the paper's four steps. One update sums the gradients of
    `accumulate` batches. With `masks` or `keypoints`, a Faster R-CNN learns those of `data` too.
    Keras `callbacks`, such as TensorBoard, see an epoch for each pass over the data.
    """
    path = None if out is None else check_writable(out)
    start = model if isinstance(model, Detector) else None
    if start and (preset or backbone or weights != "imagenet"):
        raise InputError("A model to start from has its own size, backbone and weights.")
    architecture = (alternating, preset, backbone, weights, image_size, tiling)
    learning = (batch_size, accumulate, learning_rate, augmentation, seed)
    recipe = recipes.for_detector(model, preset)(budget or Budget(), *architecture, *learning)
    if not data.has_objects:
        raise InputError("The training images have no labelled objects.")
    check_details(recipe, data, masks, keypoints, start)
    data, validation, shown = _split(data, validation, recipe.budget, seed, start)
    came_with = {"image_size": start.image_size, "tiling": start.tiling} if start else {}
    chosen = {"image_size": image_size, "tiling": tiling}

    with seeded(seed):
        model = recipe.adapted(start, data) if start else recipe.new_model(data)
        model = with_details(model, data, masks, keypoints, seed)
    assert isinstance(model, Detector)
    model.set_precision(precision or devices.fastest_precision())
    if model.class_min_scores:
        say("note: the stored scores for each class suited the earlier weights, and are dropped.")
        model.class_min_scores = None
    recipe.settle(model, data, is_new=start is None)
    model.compile(recipe.optimizer(model))

    steps = ", in four alternating steps" if alternating else ""
    update = f", {recipe.accumulate} batches an update" if (recipe.accumulate or 1) > 1 else ""
    settings = {
        "training": f"{len(data)} images of {listing(data.class_names)}{steps}",
        "validation": shown,
        **recipe.describe(model),
        **recipe.reasons,
        "augmentation": recipe.augmentation,
        "batch size": f"{recipe.batch_size}{update}",
        "learning rate": recipe.rate,
        "seed": seed,
    }
    with Run(model, recipe.budget, path, settings, data.contents(), callbacks) as run:
        if start and set(start.class_names) & set(data.class_names):
            # With other classes it is another model, and a size that was asked for stays.
            kept = [name for name in came_with if model is start and chosen[name] is None]
            changed = [(model, n, came_with[n]) for n in kept if getattr(model, n) != came_with[n]]
            recipe.score_start(run, model, validation or data, changed, few=not validation)
        recipe.train(run, model, data, validation)
    return model


def _split(
    data: DetectionData,
    validation: DetectionData | None,
    budget: Budget,
    seed: int,
    start: Detector | None,
) -> tuple[DetectionData, DetectionData, str]:
    held_out = validation is None
    if held_out and not start and len(data) < LEAST_TO_HOLD_OUT:
        say_problems(data.problems)
        return data, data[:0], "none: all of so few images are needed. A val split gives a score"
    if validation is None:
        data, validation = data.hold_out(min(HELD_OUT_SHARE, 1000 / len(data)), seed)
    if start and start.trained_on:  # On those that trained it, the start could hardly be beaten.
        is_new = ~start.trained_on.holds(validation.fingerprints())
        new = validation.subset(itertools.compress(validation, is_new))
        validation = new if new.has_objects else validation
    # Each validation should take seconds, not the time that was meant for training.
    affordable = round((500 if devices.has_card() else 10) * max(budget.minutes or 50, 2))
    validation = validation.classes_in_turn(seed)[:affordable].readable()
    say_problems(data.problems)
    said = set(data.problems)
    say_problems([f"validation: {p}" for p in validation.problems if p not in said])
    if not validation.has_objects and (held_out or not validation):
        return data, validation[:0], "none: too few images"
    if unknown := check_scorable(validation, data.class_names)[1]:
        say(f"note: only the validation images have {listing(unknown)}; these score 0.")
    return data, validation, f"{len(validation)} images" + (", held out" if held_out else "")
