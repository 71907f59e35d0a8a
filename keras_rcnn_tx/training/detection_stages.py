"""The order in which each kind of detector learns, and the share of the time that each stage has."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import keras

from keras_rcnn_tx.console import say
from keras_rcnn_tx.data import Augmentation, CropBatches, DetectionData
from keras_rcnn_tx.evaluation import DetectionScore, proposal_recall, score_detections
from keras_rcnn_tx.models import (
    Detector,
    FasterRCNN,
    FastRCNN,
    ProposalDetector,
)
from keras_rcnn_tx.models.base import named_layers
from keras_rcnn_tx.training.budget import Schedule
from keras_rcnn_tx.training.detection_plan import bytes_an_image
from keras_rcnn_tx.training.memory import parts_that_fit
from keras_rcnn_tx.training.run import Run
from keras_rcnn_tx.training.start import Setting
from keras_rcnn_tx.training.svm import fit_svms

#: The shares of the minutes at which stages end.
SEARCH_ENDS, FINE_TUNING_ENDS, FEATURES_END, SVMS_END = 0.22, 0.6, 0.88, 0.94
VALIDATION_CROPS = 96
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
    ) -> None:
        """Score `model` with the settings that it came with, of which these have been `changed`."""
        if isinstance(model, ProposalDetector) and model.has_svms:
            changed = [
                *changed,
                (model.box_head, "one_versus_rest", model.box_head.one_versus_rest),
            ]
        if changed or model.tiling or isinstance(model, ProposalDetector) or not validation:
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

    def on_proposals(
        self, model: ProposalDetector, data: DetectionData, validation: DetectionData
    ) -> None:
        """Search for proposals, and train on as many images as there was time to search."""

        def searched(images: DetectionData, until: float, name: str) -> DetectionData:
            found = model.with_proposals(images.classes_in_turn(self.seed))
            return images.subset(self.run.within(found, len(images), until, f"{name} proposals"))

        validation = (
            searched(validation, SEARCH_ENDS / 3, "validation") if validation else validation
        )
        data = searched(data, SEARCH_ENDS, "training")
        recall = proposal_recall([sample.proposals for sample in data], data)
        say(f"recall by proposals: {', '.join(f'{n} {r:.2f}' for n, r in recall['all'].items())}")
        if not model.has_svms:
            return self.fit(model, data, validation)

        self.fit(model, data, until=FINE_TUNING_ENDS)
        cached = fit_svms(
            model,
            data,
            lambda images: self.run.within(images, len(data), FEATURES_END, "features"),
            self.run.deadline(SVMS_END),
        )
        say(
            f"Fitted the SVMs and the box regression, from {cached / 1e6:.0f} MB of cached features."
        )
        if validation and not self.start_score:
            answers = model.stream(validation, min_score=0)
            found = list(self.run.within(answers, len(validation), 0.99, "validation"))
            if (validation := validation[: len(found)]).has_objects:
                say(
                    "val_ap {ap:.3f}  val_ap50 {ap50:.3f}".format(
                        **score_detections(found, validation)
                    )
                )

    def alternately(
        self, model: FasterRCNN, data: DetectionData, validation: DetectionData | None = None
    ) -> Iterator[str]:
        """Take the four steps of the Faster R-CNN paper, and yield the name of each as it ends."""
        trunk = [part for part in (model.backbone, model.pyramid) if part is not None]
        from_imagenet = [part.get_weights() for part in trunk]
        proposer = _view(model, FasterRCNN, model.losses_of(first_stage=True))

        with _frozen(model, "box_head", *model.branches):
            self.fit(proposer, data, until=0.24)
        yield "1: the RPN, with convolutions of its own"

        # Once they have made their proposals, the RPN's convolutions have served their purpose.
        turns = data.classes_in_turn(self.seed).readable()
        pairs = zip(turns, proposer.propose(turns), strict=True)
        proposed = self.run.within(pairs, len(data), 0.32, "proposals")
        samples = [replace(sample, proposals=boxes) for sample, boxes in proposed]
        for part, weights in zip(trunk, from_imagenet, strict=True):
            part.set_weights(weights)
        second_stage = model.losses_of(first_stage=False)
        strides = model.rpn.anchors.strides
        self.fit(
            _view(model, FastRCNN, second_stage, strides=strides), data.subset(samples), until=0.7
        )
        yield "2: Fast R-CNN on those proposals, afresh from ImageNet"

        shared = ["backbone", *["pyramid"] * (len(trunk) - 1)]
        with _frozen(model, *shared, "box_head", *model.branches):
            self.fit(proposer, data, until=0.84)
        yield "3: the RPN alone, on the detector's convolutions"

        with _frozen(model, *shared, "rpn"):
            self.fit(_view(model, FasterRCNN, second_stage), data, validation)
        yield "4: the detector's own layers alone"


def _view(model: FasterRCNN, kind: Any, losses: dict[str, Any], **more: Any) -> Any:
    """Return a model of this `kind` that has the very layers of `model`, and only `losses`."""
    names = ["pyramid", "roi_layer", "box_head", "region_assigner", "branches", "image_size"]
    names += ["antialias", "nms_threshold", "max_detections"]
    names += ["form", "rpn", "anchor_assigner"] if kind is FasterRCNN else []
    return kind(
        model.class_names,
        model.backbone,
        losses=dict.fromkeys(model.loss_functions) | losses,
        dtype=model.dtype_policy,
        **{name: getattr(model, name) for name in names},
        **more,
    )


@contextlib.contextmanager
def _frozen(model: Detector, *parts: str) -> Iterator[None]:
    before = [(layer, layer.trainable) for _, layer in named_layers(model)]
    model.freeze(*parts)
    try:
        yield
    finally:
        for layer, trainable in before:  # Parents come first, so each child has the last word.
            layer.trainable = trainable
