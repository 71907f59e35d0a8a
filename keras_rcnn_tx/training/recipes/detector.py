"""What the recipes of all detectors share. Each family's overrides what differs."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import keras

from keras_rcnn_tx import backend, devices, pretrained
from keras_rcnn_tx.data import (
    Augmentation,
    DetectionData,
    Resize,
    Tiling,
)
from keras_rcnn_tx.data.detection import sizing
from keras_rcnn_tx.data.detection.sizing import WANTED_OBJECT_SIDE, crowding
from keras_rcnn_tx.models import (
    Detector,
)
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.training.budget import Budget, Schedule, warm_up_and_decay
from keras_rcnn_tx.training.detection_stages import DetectorTraining

NEW_MODEL_RATE, FINE_TUNING_RATE = 4e-4, 1.5e-4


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
    batch_size: int | None = None
    accumulate: int | None = None
    seed: int = 0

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
        pixels = (
            sizing.CPU_PIXELS
            * (2 if backend.gpu() else 1)
            * math.sqrt((self.budget.minutes or 30) / 10)
        )
        return sizing.image_size_for(
            data, min(round(pixels), sizing.MOST_PIXELS), object_side=object_side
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

    def check_libraries(self, model: Any, data: DetectionData) -> None:
        """Name a missing package now, and not after minutes of training."""

    def images_a_batch(self, model: Detector, data: DetectionData) -> int:
        usual = 8 if devices.has_card() else 4 if model.tiling else 2
        size = self.batch_size or usual * backend.replicas()
        return size if model.tiling else min(size, len(data))

    def learning_rate(self, model: Any, is_new: bool) -> float:
        return NEW_MODEL_RATE if is_new else FINE_TUNING_RATE

    def schedule(self, peak: float) -> Schedule:
        return warm_up_and_decay(peak)

    def augmentation(self) -> Augmentation:
        return Augmentation()

    def optimizer(self, model: Any, rate: float) -> keras.optimizers.Optimizer:
        return keras.optimizers.AdamW(**self.adamw_settings(rate))

    def adamw_settings(self, rate: float) -> dict[str, Any]:
        batches = self.accumulate if (self.accumulate or 1) > 1 else None
        return {
            "learning_rate": rate,
            "weight_decay": 0.05,
            "global_clipnorm": 10.0,
            "gradient_accumulation_steps": batches,
        }

    def describe(self, model: Any) -> dict[str, Any]:
        short, long = model.image_size
        return {
            "model": f"{type(model).__name__}, {model.count_params():,} weights, "
            f"{model.backbone.name} at strides {tuple(model.backbone.strides)}",
            "image size": model.tiling or f"short side {short}, long side up to {long}",
            "caps": f"{model.max_detections} detections",
        }

    def score_start(
        self,
        stages: DetectorTraining,
        model: Any,
        data: DetectionData,
        validation: DetectionData,
        changed: list[Any],
    ) -> None:
        stages.score_start(model, data, validation, changed, on_few=bool(changed or model.tiling))

    def train(
        self, stages: DetectorTraining, model: Any, data: DetectionData, validation: DetectionData
    ) -> None:
        stages.fit(model, data, validation)
