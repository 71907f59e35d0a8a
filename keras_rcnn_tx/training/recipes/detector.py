"""What the recipes of all detectors share. Each family's overrides what differs."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import keras

from keras_rcnn_tx import backend, devices, pretrained
from keras_rcnn_tx.data import Augmentation, DetectionBatches, DetectionData, Resize, Tiling
from keras_rcnn_tx.data.detection import sizing
from keras_rcnn_tx.data.detection.mirroring import UNPAIRED, against_mirroring
from keras_rcnn_tx.data.detection.sizing import WANTED_OBJECT_SIDE, crowding
from keras_rcnn_tx.evaluation import DetectionScore
from keras_rcnn_tx.models import Detector
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.training.budget import Budget, Schedule, warm_up_and_decay
from keras_rcnn_tx.training.memory import parts_that_fit
from keras_rcnn_tx.training.recipes.dinov2 import with_kept_views
from keras_rcnn_tx.training.run import Run
from keras_rcnn_tx.training.start import Setting

NEW_MODEL_RATE, FINE_TUNING_RATE = 4e-4, 1.5e-4
VALIDATION_CROPS = 96
#: What a step needs in 16 bits, as the presets "small" and "large" do.
BYTES_A_PIXEL = {"light": 700, "heavy": 2300}
#: So many whole images tell whether a run did harm, where its own validation cannot.
CHECK_IMAGES = 16
#: The short side to which the preset "small", which is for speed, shrinks images with large objects.
FAST_SIDE = 192


@dataclass
class DetectorRecipe:
    """The user's choices for `train_detector`, and how those that are left open are made."""

    kind: ClassVar[Any] = Detector
    eleven_point = False

    budget: Budget
    alternating: bool = False
    preset: str | None = None
    backbone: Any = None
    weights: Any = "imagenet"
    image_size: Any = None
    tiling: Tiling | bool | None = None
    batch_size: Any = None
    accumulate: int | None = None
    rate: Any = None
    augmentation: Augmentation | None = None
    seed: int = 0
    start_score: DetectionScore | None = None
    #: What the data decided, and why.
    reasons: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Refuse the choices that this family lacks."""
        if self.preset or self.alternating:
            raise InputError("Presets and alternating training are for a Faster R-CNN.")

    def new_model(self, data: DetectionData) -> Any:
        raise NotImplementedError

    def adapted(self, model: Any, data: DetectionData) -> Any:
        """Return `model` with the classes of `data`, at an image size that the time allows."""
        model = pretrained.with_classes(model, data.class_names, self.seed)
        # A size that the time affords stays, since the model has learned at it.
        if self.image_size or model.image_size[0] > self.affordable_size(data, math.inf)[0]:
            # Public checkpoints have heavy backbones, for which more steps are worth more than pixels.
            smaller = self.affordable_size(data, 0.75 * WANTED_OBJECT_SIDE)
            model.image_size = Resize.of(self.image_size or smaller).sides
        if not (self.tiling is None and model.tiling):
            model.tiling = self.tiles_for(data)
        model.category_ids = data.category_ids
        model.max_detections = max(model.max_detections, 2 * self.most_objects(model, data))
        return model

    def affordable_size(
        self, data: DetectionData, object_side: float = WANTED_OBJECT_SIDE
    ) -> tuple[int, int]:
        """Return the least image size at which every class has `object_side`, if time allows it."""
        if devices.has_card():
            return sizing.image_size_for(data, sizing.MOST_PIXELS, 480, object_side)
        least = FAST_SIDE if self.preset == "small" else sizing.LEAST_SIDE
        pixels = (
            sizing.CPU_PIXELS
            * (2 if backend.gpu() else 1)
            * math.sqrt((self.budget.minutes or 30) / 10)
        )
        return sizing.image_size_for(
            data, min(round(pixels), sizing.MOST_PIXELS), least, object_side
        )

    def tiles_for(self, data: DetectionData) -> Tiling | None:
        if self.tiling is True or (self.tiling is None and not self.image_size):
            size = self.image_size or self.affordable_size(data)
            return sizing.choose_tiling(data, size, always=bool(self.tiling))
        return self.tiling or None

    def most_objects(self, model: Detector, data: DetectionData) -> int:
        return crowding(data.subset(s.keeping(~s.ignore) for s in data), model.tiling)[0]

    def caps(self, data: DetectionData, most: int) -> dict[str, Any]:
        return {"category_ids": data.category_ids, "max_detections": max(100, 2 * most)}

    def settle(self, model: Any, data: DetectionData, is_new: bool) -> None:
        """Make the choices that depend on the model. A missing library should be named now."""
        usual = 8 if devices.has_card() else 4 if model.tiling else 2
        size = self.batch_size or usual * devices.planned_count()
        self.batch_size = size if model.tiling else min(size, len(data))
        self.rate = self.rate or (NEW_MODEL_RATE if is_new else FINE_TUNING_RATE)
        if self.augmentation is None:
            is_unpaired = model.details.skeleton and not (data.skeleton and data.skeleton.twins)
            objection = UNPAIRED if is_unpaired else against_mirroring(data, self.seed)
            self.augmentation = Augmentation(flip_horizontal=not objection)
            self.reasons["mirroring"] = (
                f"off, since {objection}" if objection else "on, since every class faces both ways"
            )

    def schedule(self) -> Schedule:
        return warm_up_and_decay(self.rate)

    def optimizer(self, model: Any, kind: Any = keras.optimizers.AdamW, **own: Any) -> Any:
        own["gradient_accumulation_steps"] = self.accumulate if (self.accumulate or 1) > 1 else None
        return kind(learning_rate=self.rate, weight_decay=0.05, global_clipnorm=10.0, **own)

    def describe(self, model: Any) -> dict[str, Any]:
        short, long = model.image_size
        return {
            "model": f"{type(model).__name__}, {model.count_params():,} weights, "
            f"{model.backbone.name} at strides {tuple(model.backbone.strides)}",
            "image size": model.tiling or f"short side {short}, long side up to {long}",
            "caps": f"{model.max_detections} detections",
        }

    def score_start(
        self, run: Run, model: Any, images: DetectionData, changed: list[Setting], few: bool
    ) -> None:
        """Score `model` with the settings that it came with, of which these have been `changed`."""
        if few or changed or model.tiling:
            labelled = images.subset(sample for sample in images if not sample.ignore.all())
            images = labelled.classes_in_turn(self.seed)[:CHECK_IMAGES]
        self.start_score = DetectionScore(images, self.eleven_point)
        run.score_start(self.start_score, changed)

    def train(self, run: Run, model: Any, data: DetectionData, validation: Any) -> None:
        self.fit(run, model, data, validation)

    def fit(
        self, run: Run, model: Any, data: DetectionData, validation: Any = None, until: float = 1
    ) -> None:
        """Train one stage, until this share of the minutes has passed."""
        model.compile(self.optimizer(model))
        if validation and model.tiling:
            validation = model.batches(validation, seed=self.seed).fixed_crops(VALIDATION_CROPS)
        score = None
        if validation and self.start_score and self.start_score.data.samples == validation.samples:
            score = self.start_score
        elif validation and validation.has_objects:
            score = DetectionScore(validation, self.eleven_point)
        batches = model.batches(data, True, self.batch_size, self.augmentation, self.seed)
        parts = parts_that_fit(model, self.batch_size, bytes_an_image(model, batches))
        with with_kept_views(model, batches, self.budget) as batches:
            run.fit(model, batches, self.schedule(), score, until, parts=parts)


def bytes_an_image(model: Detector, batches: DetectionBatches) -> float:
    """Return about how much memory a training step needs for each image of these `batches`."""
    pixels = max(math.prod(bucket.shape) for bucket in batches.buckets)
    is_light = model.backbone.count_params() < 12e6 and min(model.backbone.strides) > 4
    per_pixel = BYTES_A_PIXEL["light" if is_light else "heavy"]
    return pixels * per_pixel * (2 if model.compute_dtype == "float32" else 1)
