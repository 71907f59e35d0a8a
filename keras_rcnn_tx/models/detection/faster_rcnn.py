"""Faster R-CNN (Ren et al., 2015), and with further heads Mask R-CNN (He et al., 2017).

    image → backbone → (pyramid) → maps → RPN → proposals           `_first_stage`
                                    │              │
                                    └─→ RoI layer ←┘ → box head     `RegionStage`
                                                          │
                                 detections ← NMS ← boxes and scores
                                      │
                    maps → RoIAlign → mask head, keypoint head       `DetailStage`

Training takes the same first stage, and samples the anchors and the proposals: see `image_losses`.

Shapes: B images. Boxes are xyxy pixels.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx import layers
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.data import Tiling
from keras_rcnn_tx.data.detection.details import Details
from keras_rcnn_tx.layers.detail_head import DetailStage
from keras_rcnn_tx.layers.stages import RegionStage, TargetAssigner, anchor_samples
from keras_rcnn_tx.models.backbones import load_backbone
from keras_rcnn_tx.models.detection.detail_heads import detail_heads
from keras_rcnn_tx.models.detection.detector import checked_class_names
from keras_rcnn_tx.models.detection.losses import (
    class_loss,
    keypoint_loss,
    l1_box_loss,
    mask_loss,
    smooth_l1_box_loss,
)
from keras_rcnn_tx.models.detection.region_detector import (
    Loss,
    RegionDetector,
    chosen_maps,
    for_pooling,
    nearest_stride,
)
from keras_rcnn_tx.models.detection.rpn_loss import paper_anchor_assigner
from keras_rcnn_tx.models.parts import seeded
from keras_rcnn_tx.runtime.detect import DetectionPipeline, Source, each_image, prepared
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.images.resizing import round_up
from keras_rcnn_tx.runtime.keypoints import Skeleton
from keras_rcnn_tx.runtime.settings import constructor_keywords
from keras_rcnn_tx.serialization import register

STRIDES = {"modern": (8, 16, 32), "paper": (16,)}


@register
class FasterRCNN(RegionDetector):
    """A backbone, a region proposal network, and Fast R-CNN on its proposals.

    The "modern" `form` has a feature pyramid and RoIAlign, and is sized to train on a CPU. The
    "paper" form has one map, nine anchors and RoI max pooling. The form supplies every part that
    you do not pass. For `backbone` and `weights` see `load_backbone`, and for further keywords
    see `RegionDetector` and `Detector`. With `refinements`, the box head looks so many more times,
    each time at the boxes that it has just given.

    With `masks` it also draws each object's mask. With `keypoints`, a list of names or a
    `Skeleton`, it finds those points. `mask_head` and `keypoint_head` replace the heads for these.

    `losses` replaces or adds functions of `Samples` by name. "rpn_class_loss" and "rpn_box_loss",
    and any name that starts with "rpn_", get the sampled anchors. "mask_loss", "keypoint_loss" and
    names that start alike get their head's regions. "class_loss", "box_loss" and the rest get the
    sampled regions.

    >>> model = FasterRCNN(["cat", "dog"], weights=None, image_size=64)
    >>> [found] = model.detect([np.zeros((30, 40, 3), "uint8")])
    >>> found.image_size
    (30, 40)
    """

    def __init__(
        self,
        class_names: Sequence[str],
        backbone: str | keras.Model = "resnet18",
        *,
        weights: str | os.PathLike[str] | None = "imagenet",
        form: str = "modern",
        pyramid: keras.layers.Layer | None = None,
        rpn: layers.RPN | None = None,
        roi_layer: keras.layers.Layer | None = None,
        box_head: keras.layers.Layer | None = None,
        anchor_assigner: TargetAssigner | None = None,
        region_assigner: TargetAssigner | None = None,
        refinements: int = 0,
        masks: bool = False,
        keypoints: Sequence[str] | Skeleton | None = None,
        mask_head: layers.DetailHead | None = None,
        keypoint_head: layers.DetailHead | None = None,
        losses: Mapping[str, Loss | None] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if form not in STRIDES:
            raise InputError(f"form is 'modern' or 'paper', not {form!r}.")
        class_names = checked_class_names(class_names)
        skeleton = keypoints if isinstance(keypoints, Skeleton | None) else Skeleton(keypoints)
        with seeded(seed):
            trunk = load_backbone(backbone, weights, STRIDES[form])
            defaults = _paper_parts if form == "paper" else _modern_parts
            parts = defaults(len(class_names), trunk.strides, pyramid)
            pyramid, rpn = pyramid or parts["pyramid"], rpn or parts["rpn"]
            roi_layer, box_head = roi_layer or parts["roi_layer"], box_head or parts["box_head"]
            anchor_assigner = anchor_assigner or paper_anchor_assigner()
            region_assigner = region_assigner or parts["region_assigner"]
            heads = detail_heads(
                form, len(class_names), roi_layer, masks, skeleton, mask_head, keypoint_head
            )
            box_loss = smooth_l1_box_loss if form == "paper" else l1_box_loss
            losses = {
                "rpn_class_loss": class_loss,
                "rpn_box_loss": box_loss,
                "class_loss": class_loss,
                "box_loss": box_loss,
                **({"mask_loss": mask_loss} if "masks" in heads else {}),
                **({"keypoint_loss": keypoint_loss} if skeleton else {}),
                **(losses or {}),
            }
            canvas = layers.Canvas(max(trunk.strides), name="canvas")
            stage = RegionStage(roi_layer, box_head, refinements=refinements, name="region_stage")

            images = keras.Input((None, None, 3), dtype="float32", name="images")
            features, proposed, size = _first_stage(images, canvas, trunk, pyramid, rpn)
            regions = (features, proposed["proposals"], proposed["scores"])
            boxes, scores = stage(*regions)
            seen = (features, _pixels(images, size)) if heads else ()
            super().__init__(
                images,
                stage,
                regions,
                size,
                class_names,
                (boxes, scores),
                lambda *found: {n: DetailStage(h, name=n)(*seen, *found) for n, h in heads.items()},
                region_assigner=region_assigner,
                losses=losses,
                **{"name": "faster_rcnn", **kwargs},
            )
        self.backbone = trunk
        self.form = form
        self.pyramid = pyramid
        self.rpn = rpn
        self.anchor_assigner = anchor_assigner
        self.skeleton = skeleton
        self.seed = seed

    @property
    def refinements(self) -> int:
        return self.get_layer("region_stage").refinements

    @property
    def mask_head(self) -> Any:
        return self.detail_heads.get("masks")

    @property
    def keypoint_head(self) -> Any:
        return self.detail_heads.get("keypoints")

    @property
    def masks(self) -> bool:
        return self.mask_head is not None

    @property
    def keypoints(self) -> list[str] | None:
        return list(self.skeleton.names) if self.skeleton else None

    @property
    def details(self) -> Details:
        return Details(self.mask_head.answer_shape[0] if self.masks else None, self.skeleton)

    def get_config(self) -> dict[str, Any]:
        skeleton = keras.saving.serialize_keras_object(self.skeleton)
        return {**super().get_config(), "keypoints": skeleton}

    def sharing_layers(self, **changes: Any) -> FasterRCNN:
        """Return a model with the very layers and settings of this one, but for these arguments."""
        names = set(constructor_keywords(type(self))) - {"weights", "dtype", "trainable", "losses"}
        own = {name: getattr(self, name) for name in names}
        own |= {
            "keypoints": self.skeleton,
            "losses": self.loss_functions,
            "dtype": self.dtype_policy,
        }
        return type(self)(**own | changes)

    def pipeline(self, batch_size: int = 1) -> DetectionPipeline:
        convention = getattr(self.mask_head, "convention", "exact") if self.masks else None
        pipeline = super().pipeline(batch_size)
        return replace(pipeline, mask_convention=convention, skeleton=self.skeleton)

    def image_losses(
        self, images: Tensor, targets: dict[str, Tensor], training: bool | None
    ) -> dict[str, Tensor]:
        features, proposed, size = _first_stage(images, *self._first_parts())
        losses = {}
        if functions := self.losses_of(first_stage=True):
            anchors = anchor_samples(proposed, self.anchor_assigner, targets, training)
            losses = {name: loss(anchors) for name, loss in functions.items()}
        regions = (features, proposed["proposals"], proposed["scores"])
        pixels = _pixels(images, size) if self.detail_heads else None
        return losses | self.region_losses(*regions, targets, training, pixels)

    def check_batch(self, inputs: Any, targets: Mapping[str, np.ndarray] | None) -> None:
        has_overview = isinstance(inputs, Mapping) and "overview" in inputs
        super().check_batch(inputs["images"] if has_overview else inputs, targets)

    def first_stage(self, images: Tensor) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Return the feature maps and the `RPN`'s outputs for a batch of images."""
        return _first_stage(images, *self._first_parts())[:2]

    def _first_parts(self) -> tuple[Any, ...]:
        return self.get_layer("canvas"), self.backbone, self.pyramid, self.rpn

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        return self.first_stage(images)[0]

    def propose(self, images: Source | Iterable[Source]) -> Iterator[np.ndarray]:
        """Yield the RPN's boxes [R, 4] for each whole image, best first, in its own pixels."""

        def propose(batch: Tensor) -> dict[str, Tensor]:
            proposed = self.first_stage(batch)[1]
            return {key: proposed[key] for key in ("proposals", "scores")}

        examples = prepared(each_image(images), self.example)
        for example, found in self.run_graph("propose", propose, examples):
            yield example.to_original.boxes(found["proposals"][found["scores"] >= 0])

    def _crop_side(self, tiling: Tiling) -> int:
        # Convolutions do not mind the size, and small crops show more objects for the same work.
        return round_up(max(tiling.side / 2, 2 * tiling.overlap))


def _first_stage(
    images: Tensor, canvas: layers.Canvas, backbone: Any, pyramid: Any, rpn: layers.RPN
) -> tuple[list[Tensor], dict[str, Tensor], Tensor]:
    """Return the maps to pool from, the RPN's outputs, and the images' sizes.

    `images` may be the inputs of `OverviewBatches`, which hold part of the backbone's work.
    """
    strides = rpn.anchors.strides
    known = dict(images) if isinstance(images, Mapping) else {"images": images}
    pixels, size, grown_size = canvas(known.pop("images"))
    maps = backbone.maps_from(pixels, **known) if known else backbone(pixels)
    features = chosen_maps(maps, backbone.strides, grown_size, pyramid, strides)
    proposed = rpn(features, size, grown_size)
    return for_pooling(features, grown_size, strides), proposed, size


def _pixels(images: Any, size: Tensor) -> Tensor:
    """Return the images as one more map to pool from."""
    return for_pooling([images["images"] if isinstance(images, Mapping) else images], size, [1])[0]


def _paper_parts(classes: int, strides: Sequence[int], pyramid: Any) -> dict[str, Any]:
    stride = nearest_stride(strides)
    anchors = layers.Anchors(strides=[stride], name="anchors")
    return {
        "pyramid": None,
        "rpn": layers.RPN(anchors, channels=512, name="rpn"),
        "roi_layer": layers.RoIPooling(7, 1 / stride, name="roi_layer"),
        "box_head": layers.BoxHead(classes, name="box_head"),
        "region_assigner": TargetAssigner(layers.Matcher(), layers.BalancedSampler(128, 0.25)),
    }


def _modern_parts(classes: int, strides: Sequence[int], pyramid: Any) -> dict[str, Any]:
    extra = range(1, 1 + getattr(pyramid, "extra_levels", 0))
    anchors = layers.Anchors.spanning(16, 400, [*strides, *(strides[-1] * 2**i for i in extra)])
    scales = [1 / stride for stride in strides]
    return {
        "pyramid": layers.FeaturePyramid(96, name="pyramid"),
        "rpn": layers.RPN(anchors, channels=96, candidates=500, proposals=200, name="rpn"),
        "roi_layer": layers.RoIAlign(7, scales, 1, canonical_size=112, name="roi_layer"),
        "box_head": layers.BoxHead(classes, (256, 256), shared_boxes=True, name="box_head"),
        "region_assigner": TargetAssigner(layers.Matcher(), layers.BalancedSampler(96, 0.5)),
    }
