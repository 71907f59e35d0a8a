"""How Faster R-CNN is sized to its data, and trained in one step or in the paper's four."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from keras_rcnn_tx import devices, layers
from keras_rcnn_tx.console import say
from keras_rcnn_tx.data import DetectionData, Resize, Tiling
from keras_rcnn_tx.data.detection import sizing
from keras_rcnn_tx.data.detection.sizing import crowding
from keras_rcnn_tx.models import Detector, FasterRCNN, FastRCNN, TargetAssigner, load_backbone
from keras_rcnn_tx.models.detection.losses import giou_loss, overlap_class_loss
from keras_rcnn_tx.models.parts import named_layers
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.images.resizing import round_up
from keras_rcnn_tx.training.recipes import dinov2
from keras_rcnn_tx.training.recipes.detector import DetectorRecipe
from keras_rcnn_tx.training.run import Run

PRESETS = ("small", "large", "paper")
EDGE_HEAD_RATE = 9e-4
FEWEST_PROPOSALS = 40


class FasterRCNNRecipe(DetectorRecipe):
    kind = FasterRCNN

    def __post_init__(self) -> None:
        if self.alternating and self.tiling:
            raise InputError("Tiles are for DETR, and for a Faster R-CNN that trains in one step.")
        if self.alternating:
            self.tiling = False

    def new_model(self, data: DetectionData) -> FasterRCNN:
        """Return one of the `PRESETS`, with anchors and caps that suit `data`."""
        image_size, tiling = self.image_size or self.affordable_size(data), self.tiles_for(data)
        preset = self.preset or ("large" if devices.has_card() else "small")
        resize, large = tiling or Resize.of(image_size), preset == "large"
        backbone = self.backbone or self.backbone_for(data, large, tiling)
        large = large and (bool(self.preset) or backbone != "dinov2")
        most, crowd = crowding(data, tiling)
        kwargs: dict[str, Any] = self.caps(data, most) | {
            "image_size": image_size,
            "tiling": tiling,
            "seed": self.seed,
        }
        if preset == "paper":
            return FasterRCNN(
                data.class_names, backbone, weights=self.weights, form="paper", **kwargs
            )

        trunk = load_backbone(backbone, self.weights, sizing.choose_strides(data, resize, large))
        sizes, ratios = sizing.choose_anchors(data, resize, trunk.strides)
        channels, proposals = (256, 1000) if large else (96, 128)
        proposals = max(proposals, min(6 * most, 200 + 3 * most))
        # A training crop is a quarter of a tile.
        crowd, in_training = (crowd // 3, max(proposals // 3, 64)) if tiling else (crowd, None)
        regions = min(max(256 if large else 64, round_up(min(5 * crowd, 100 + 2 * crowd))), 1024)
        if large:
            kwargs["roi_layer"] = layers.RoIAlign(7, [1 / stride for stride in trunk.strides])
            kwargs["box_head"] = layers.BoxHead(len(data.class_names))
        else:
            kwargs["roi_layer"] = layers.RoIAlign(11, [1 / trunk.strides[0]], 1, margin=2)
            kwargs["box_head"] = layers.EdgeHead(len(data.class_names), name="box_head")
            kwargs["losses"] = {"class_loss": overlap_class_loss, "box_loss": giou_loss}
            kwargs["refinements"] = 1
        candidates = max(600, 4 * proposals)
        if self.preset == "small":  # The head takes most of `detect`'s time, on every proposal.
            in_training, proposals = in_training or proposals, max(FEWEST_PROPOSALS, 2 * most)
        sampler = layers.BalancedSampler(regions, 0.5)
        return FasterRCNN(
            data.class_names,
            trunk,
            pyramid=layers.FeaturePyramid(channels, name="pyramid"),
            rpn=layers.RPN(
                layers.Anchors(sizes, ratios, trunk.strides),
                channels,
                candidates=candidates,
                proposals=proposals,
                training_proposals=in_training,
                name="rpn",
            ),
            region_assigner=TargetAssigner(layers.Matcher(), sampler, 0 if large else regions // 2),
            **kwargs,
        )

    def backbone_for(self, data: DetectionData, large: bool, tiling: Tiling | None) -> str:
        """Return the backbone that the user's other choices call for, or else the data."""
        resnet = "resnet50" if large else "resnet18"
        if self.alternating or self.weights != "imagenet" or tiling:
            return resnet
        cnn = resnet if large or self.preset == "paper" else "mobilenetv3"
        if self.preset:
            return cnn
        share = dinov2.object_share(data)
        name = "dinov2" if share >= dinov2.LEAST_OBJECT_SHARE else cnn
        self.reasons["backbone"] = (
            f"{name}, since the smallest class's objects span {share:.0%} of an image's side; "
            f"dinov2 needs {dinov2.LEAST_OBJECT_SHARE:.0%}"
        )
        return name

    def adapted(self, model: FasterRCNN, data: DetectionData) -> FasterRCNN:
        model = super().adapted(model, data)
        most = self.most_objects(model, data)
        model.rpn.proposals = max(model.rpn.proposals, 3 * most)
        model.rpn.candidates = max(model.rpn.candidates, 12 * most)
        return model

    def settle(self, model: FasterRCNN, data: DetectionData, is_new: bool) -> None:
        if is_new and isinstance(model.box_head, layers.EdgeHead):
            self.rate = self.rate or EDGE_HEAD_RATE
        super().settle(model, data, is_new)

    def describe(self, model: FasterRCNN) -> dict[str, Any]:
        settings, anchors = super().describe(model), model.rpn.anchors
        settings["caps"] += (
            f", {model.rpn.proposals} proposals, {model.region_assigner.sampler.count} sampled regions"
        )
        for name, head in model.detail_heads.items():
            what = (
                "{}×{} cells".format(*head.answer_shape)
                if name == "masks"
                else listing(model.keypoints or [])
            )
            settings[name] = (
                f"{what}, by a {type(head).__name__} on {head.regions} regions an image"
            )
        sizes = [list(level) for level in anchors.sizes]
        return {**settings, "anchors": f"sizes {sizes}, ratios {list(anchors.ratios)}"}

    def train(self, run: Run, model: FasterRCNN, data: DetectionData, validation: Any) -> None:
        if not self.alternating:
            return self.fit(run, model, data, validation)
        for step in self.alternately(run, model, data, validation):
            say(f"Finished step {step}.")

    def alternately(
        self, run: Run, model: FasterRCNN, data: DetectionData, validation: Any = None
    ) -> Iterator[str]:
        """Take the four steps of the Faster R-CNN paper, and yield the name of each as it ends."""
        trunk = [part for part in (model.backbone, model.pyramid) if part is not None]
        from_imagenet = [part.get_weights() for part in trunk]
        proposer = _view(model, FasterRCNN, model.losses_of(first_stage=True))

        with _frozen(model, "box_head", *model.branches):
            self.fit(run, proposer, data, until=0.24)
        yield "1: the RPN, with convolutions of its own"

        # Once they have made their proposals, the RPN's convolutions have served their purpose.
        turns = data.classes_in_turn(self.seed).readable()
        pairs = zip(turns, proposer.propose(turns), strict=True)
        proposed = run.within(pairs, len(data), 0.32, "proposals")
        samples = [replace(sample, proposals=boxes) for sample, boxes in proposed]
        for part, weights in zip(trunk, from_imagenet, strict=True):
            part.set_weights(weights)
        second_stage = model.losses_of(first_stage=False)
        strides = model.rpn.anchors.strides
        self.fit(
            run,
            _view(model, FastRCNN, second_stage, strides=strides),
            data.subset(samples),
            until=0.7,
        )
        yield "2: Fast R-CNN on those proposals, afresh from ImageNet"

        shared = ["backbone"] if model.pyramid is None else ["backbone", "pyramid"]
        with _frozen(model, *shared, "box_head", *model.branches):
            self.fit(run, proposer, data, until=0.84)
        yield "3: the RPN alone, on the detector's convolutions"

        with _frozen(model, *shared, "rpn"):
            self.fit(run, _view(model, FasterRCNN, second_stage), data, validation)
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
