"""What R-CNN, SPPNet and Fast R-CNN share: their proposals come from outside the network.

Shapes: B images, R proposals in xyxy pixels.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops
from PIL import Image

from keras_rcnn_tx import layers
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.console import say
from keras_rcnn_tx.data import (
    Augmentation,
    DetectionBatches,
    DetectionData,
    Sample,
    SelectiveSearch,
    read_image,
)
from keras_rcnn_tx.layers.stages import RegionStage, TargetAssigner
from keras_rcnn_tx.models.detection.region_detector import RegionDetector
from keras_rcnn_tx.ops import clip_boxes
from keras_rcnn_tx.runtime.conventions import checked_proposals
from keras_rcnn_tx.runtime.detect import prepared
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.images.reading import UnreadableImage


class ProposalDetector(RegionDetector):
    """A model from {"images", "proposals"} to detections. A proposal with no area is padding.

    `proposer` is any function from a Pillow image to its boxes [R, 4], by default
    `SelectiveSearch`. `detect` and `batches` call it, unless you give them proposals.
    """

    def __init__(
        self,
        graph: Callable[[Tensor], tuple[list[Tensor], Tensor]],
        stage: RegionStage,
        class_names: Sequence[str],
        /,
        *,
        proposer: Callable[[Image.Image], np.ndarray] | None = None,
        region_assigner: TargetAssigner | None = None,
        **kwargs: Any,
    ) -> None:
        inputs = {
            "images": keras.Input((None, None, 3), dtype="float32", name="images"),
            "proposals": keras.Input((None, 4), dtype="float32", name="proposals"),
        }
        features, size = graph(inputs["images"])
        kwargs["region_assigner"] = region_assigner or TargetAssigner(
            layers.Matcher(), layers.BalancedSampler(64, 0.25)
        )
        boxes = clip_boxes(inputs["proposals"], size)
        stage_inputs = (features, boxes, _presence(boxes))
        super().__init__(inputs, stage, stage_inputs, size, class_names, **kwargs)
        self.proposer = proposer or SelectiveSearch()

    @property
    def has_svms(self) -> bool:
        """Whether `fit` trains only the features, and `training.fit_svms` must follow it."""
        return isinstance(self.box_head, layers.SVMHead)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """`TaskModel.fit`. Any SVMs and their regression are set aside, since their features move."""
        if self.has_svms and self.box_head.one_versus_rest:
            self.box_head.one_versus_rest = False
            self.forget_compiled_functions()
        return super().fit(*args, **kwargs)

    def image_losses(
        self, inputs: Any, targets: dict[str, Tensor], training: bool | None
    ) -> dict[str, Tensor]:
        features = self.feature_maps(inputs["images"])
        size = self.get_layer("canvas")(inputs["images"])[1]
        boxes = clip_boxes(ops.cast(inputs["proposals"], "float32"), size)
        return self.region_losses(features, boxes, _presence(boxes), targets, training)

    def check_batch(self, inputs: Any, targets: Mapping[str, np.ndarray] | None) -> None:
        if not isinstance(inputs, Mapping) or set(inputs) != {"images", "proposals"}:
            raise InputError(
                f'{type(self).__name__} takes {{"images": [B, H, W, 3], "proposals": [B, R, 4]}}. '
                "model.batches and model.detect find the proposals for you."
            )
        super().check_batch(inputs["images"], targets)
        if len(inputs["proposals"]) != len(inputs["images"]):
            raise InputError("Each image needs its own row of proposals: [B, R, 4].")
        for boxes in inputs["proposals"]:
            checked_proposals(boxes)

    def with_proposals(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Yield each sample with the proposals that it has, or else with `proposer`'s."""

        def propose(sample: Sample) -> Sample:
            if sample.proposals is not None:
                return sample
            found = self.proposer(read_image(sample.image, self.stretch_deep))
            return replace(sample, proposals=checked_proposals(found))

        for sample in prepared(samples, propose, keep_errors=True):
            if isinstance(sample, UnreadableImage):
                say(f"note: {sample}. It is left out.")
            elif isinstance(sample, InputError):
                raise sample
            else:
                yield sample

    def batches(
        self,
        data: DetectionData,
        training: bool = False,
        batch_size: int = 2,
        augmentation: Augmentation | None = None,
        seed: int | None = None,
    ) -> DetectionBatches:
        """Like `Detector.batches`. Give your own proposals with `data.with_proposals`."""
        data = data.subset(self.with_proposals(data))
        return super().batches(data, training, batch_size, augmentation, seed)

    def _most_proposals(self, data: DetectionData) -> int:
        return max([1, *(len(s.proposals) for s in data if s.proposals is not None)])

    @property
    def tiling(self) -> None:
        return None

    @tiling.setter
    def tiling(self, tiling: Any) -> None:
        if tiling:
            raise InputError(f"{type(self).__name__} cannot work in tiles. Use a Faster R-CNN.")


def _presence(proposals: Tensor) -> Tensor:
    """Return scores [B, R] for `RegionStage`, which are negative for padding."""
    return ops.cast(ops.all(proposals[..., 2:] > proposals[..., :2], axis=-1), "float32") - 1
