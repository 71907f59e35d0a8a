"""One stage of a detector's training. A recipe says which stages there are."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from keras_rcnn_tx.data import Augmentation, CropBatches, DetectionBatches, DetectionData
from keras_rcnn_tx.evaluation import DetectionScore
from keras_rcnn_tx.models import (
    Detector,
)
from keras_rcnn_tx.training.budget import Schedule
from keras_rcnn_tx.training.memory import parts_that_fit
from keras_rcnn_tx.training.run import Run
from keras_rcnn_tx.training.start import Setting

VALIDATION_CROPS = 96
#: What a step needs in 16 bits, as the presets "small" and "large" do.
BYTES_A_PIXEL = {"light": 700, "heavy": 2300}
#: So many whole images tell whether a run did harm, where its own validation cannot.
CHECK_IMAGES = 16


@dataclass
class DetectorTraining:
    """The settings that all stages of a `Run` share."""

    run: Run
    optimizer: Callable[[Detector], keras.optimizers.Optimizer]
    schedule: Schedule
    batch_size: int = 2
    augmentation: Augmentation | None = None
    seed: int = 0
    eleven_point: bool = False
    start_score: DetectionScore | None = None

    def score_start(
        self,
        model: Detector,
        data: DetectionData,
        validation: DetectionData,
        changed: list[Setting],
        on_few: bool,
    ) -> None:
        """Score `model` with the settings that it came with, of which these have been `changed`."""
        if on_few or not validation:
            labelled = (validation or data).subset(
                s for s in validation or data if not s.ignore.all()
            )
            validation = labelled.classes_in_turn(self.seed)[:CHECK_IMAGES]
        self.start_score = DetectionScore(validation, self.eleven_point)
        self.run.score_start(self.start_score, changed)

    def fit(
        self, model: Detector, data: DetectionData, validation: Any = None, until: float = 1.0
    ) -> None:
        model.compile(self.optimizer(model))
        if validation and model.tiling:
            crops = model.batches(validation, seed=self.seed)
            assert isinstance(crops, CropBatches)
            validation = crops.fixed_crops(VALIDATION_CROPS)
        score = None
        if self.start_score and self.start_score.data.samples == getattr(
            validation, "samples", None
        ):
            score = self.start_score
        elif validation and validation.has_objects:
            score = DetectionScore(validation, self.eleven_point)
        batches = model.batches(data, True, self.batch_size, self.augmentation, self.seed)
        parts = parts_that_fit(model, self.batch_size, bytes_an_image(model, batches))
        self.run.fit(model, batches, self.schedule, score, until, parts=parts)


def bytes_an_image(model: Detector, batches: DetectionBatches) -> float:
    """Return about how much memory a training step needs for each image of these `batches`."""
    pixels = max(math.prod(bucket.shape) for bucket in batches.buckets)
    is_light = model.backbone.count_params() < 12e6 and min(model.backbone.strides) > 4
    per_pixel = BYTES_A_PIXEL["light" if is_light else "heavy"]
    return pixels * per_pixel * (2 if model.compute_dtype == "float32" else 1)
