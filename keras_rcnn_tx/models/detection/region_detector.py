"""What the whole R-CNN family shares: features are pooled for boxes, and a head judges them.

Shapes: B images, R boxes in xyxy pixels.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx import layers
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.detail_head import DetailStage, detail_samples
from keras_rcnn_tx.layers.stages import RegionStage, Samples, TargetAssigner
from keras_rcnn_tx.models.detection.detector import Detector
from keras_rcnn_tx.ops.anchors import cells_inside, repeat_edges
from keras_rcnn_tx.runtime.detect import ANSWERS, each_image, prepared
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.images.reading import ImageSource

Loss = Callable[[Samples], Tensor]


class RegionDetector(Detector):
    """A detector whose last stage is a `RegionStage`.

    `losses` are functions of `Samples` by name; None stands for one that is switched off. Each of
    `branches` is a further layer on the pooled features [B, R, ...]. Losses find its output in
    `samples.branches`, and the model's answers hold its output for each detection.
    """

    def __init__(
        self,
        inputs: Any,
        stage: RegionStage,
        stage_inputs: tuple[list[Tensor], Tensor, Tensor],
        image_size: Tensor,
        class_names: Sequence[str],
        stage_outputs: tuple[Tensor, Tensor] | None = None,
        details: Callable[[Tensor, Tensor], dict[str, Tensor]] = lambda boxes, labels: {},
        /,
        *,
        region_assigner: TargetAssigner,
        losses: Mapping[str, Loss | None],
        branches: Mapping[str, keras.layers.Layer] | None = None,
        **kwargs: Any,
    ) -> None:
        boxes, scores = stage_outputs or stage(*stage_inputs)
        if scores.shape[-1] != len(class_names):
            raise InputError(
                f"The box head has {scores.shape[-1]} classes, but class_names has "
                f"{len(class_names)}."
            )
        branches = dict(branches or {})
        if taken := [name for name in branches if name in ANSWERS]:
            raise InputError(f"A branch cannot be named {listing(taken)}, as an answer is.")

        def describe(found: Tensor, labels: Tensor) -> dict[str, Tensor]:
            pooled = stage.roi_layer(stage_inputs[0], found) if branches else None
            answers = {name: branch(pooled) for name, branch in branches.items()}
            return answers | details(found, labels)

        names = [name for name, loss in losses.items() if loss]
        super().__init__(
            inputs, (boxes, scores, image_size), names, class_names, describe, **kwargs
        )
        self.region_assigner = region_assigner
        self.loss_functions = dict(losses)
        self.branches = branches

    @property
    def roi_layer(self) -> keras.layers.Layer:
        return self.get_layer("region_stage").roi_layer

    @property
    def box_head(self) -> keras.layers.Layer:
        return self.get_layer("region_stage").box_head

    @property
    def detail_heads(self) -> dict[str, layers.DetailHead]:
        """The heads that give the answers "masks" and "keypoints", where it has them."""
        return {stage.name: stage.head for stage in self.layers if isinstance(stage, DetailStage)}

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        """Return the maps that `roi_layer` reads, for a batch of images."""
        raise NotImplementedError

    def roi_features(
        self, images: Iterable[ImageSource], boxes: Iterable[np.ndarray]
    ) -> list[np.ndarray]:
        """Return the pooled features [R, ...] of each image's `boxes` [R, 4], in its own pixels."""

        def pool(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
            maps = self.feature_maps(inputs["images"])
            return {"pooled": keras.ops.cast(self.roi_layer(maps, inputs["proposals"]), "float32")}

        pairs = zip(each_image(images), boxes, strict=True)
        examples = prepared(pairs, lambda pair: self.example(*pair))
        return [
            outputs["pooled"][: len(example.proposals)]
            for example, outputs in self.run_graph("roi_features", pool, examples)
        ]

    def region_losses(
        self,
        features: list[Tensor],
        proposals: Tensor,
        scores: Tensor,
        targets: dict[str, Tensor],
        training: bool | None,
        pixels: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Return the second stage's losses. Those named after a head get its samples."""
        losses = self.losses_of(first_stage=False)
        if not losses:
            return {}
        samples = self.get_layer("region_stage").samples(
            features, proposals, scores, self.region_assigner, targets, self.branches, training
        )
        of_head = {
            answer.removesuffix("s"): detail_samples(head, answer, samples, features, pixels)
            for answer, head in self.detail_heads.items()
        }
        return {n: loss(of_head.get(n.partition("_")[0], samples)) for n, loss in losses.items()}

    def losses_of(self, first_stage: bool) -> dict[str, Loss]:
        """Return the losses that are on, of the RPN ("rpn_...") or of the regions."""
        named = self.loss_functions.items()
        return {n: loss for n, loss in named if loss and n.startswith("rpn_") == first_stage}

    def class_rows(self) -> list[tuple[layers.Linear, np.ndarray]]:
        head, classes = self.box_head, np.arange(len(self.class_names))[:, None]
        rows = [(head.classifier, 1 + classes)]
        if not head.shared_boxes:
            rows.append((head.regressor, 4 * classes + np.arange(4)))
        if isinstance(head, layers.SVMHead):
            rows.append((head.svms, classes))
        if isinstance(masks := self.detail_heads.get("masks"), layers.MaskHead):
            rows.append((masks.classifier, classes))
        return rows

    def config_for(self, class_names: Sequence[str]) -> dict[str, Any]:
        config = super().config_for(class_names)
        config["box_head"]["config"]["num_classes"] = len(class_names)
        if isinstance(self.detail_heads.get("masks"), layers.MaskHead):
            config["mask_head"]["config"]["num_classes"] = len(class_names)
        return config


def chosen_maps(
    maps: list[Tensor], given: Sequence[int], size: Tensor, pyramid: Any, wanted: Sequence[int]
) -> list[Tensor]:
    """Return the pyramid over a backbone's `maps` of the `given` strides, or else the `wanted` ones."""
    if pyramid is None:
        return [maps[given.index(stride)] for stride in wanted]
    inside = [cells_inside(level, size, stride) for level, stride in zip(maps, given, strict=True)]
    return pyramid(maps, inside)


def for_pooling(features: list[Tensor], size: Tensor, strides: Sequence[int]) -> list[Tensor]:
    return [repeat_edges(level, size, s) for level, s in zip(features, strides, strict=False)]


def nearest_stride(strides: Sequence[int], wanted: int = 16) -> int:
    return min(strides, key=lambda stride: abs(stride - wanted))
