"""The published recipes of Faster R-CNN. `docs/papers.md` gives the source of each setting."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_rcnn_tx import backend, layers
from keras_rcnn_tx.data import Augmentation, DetectionData
from keras_rcnn_tx.models import FasterRCNN, TargetAssigner, load_backbone
from keras_rcnn_tx.models.backbones import checkpoint_of
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.training.budget import Budget, Schedule
from keras_rcnn_tx.training.optimizers import SGDWithL2
from keras_rcnn_tx.training.recipes.faster_rcnn import FasterRCNNRecipe


class Paper(NamedTuple):
    """`steps` counts updates, each from `images` images. The rate falls tenfold at each of `drops`."""

    build: Callable[..., FasterRCNN]
    images: int
    steps: int
    learning_rate: float
    warm_up_steps: int
    drops: tuple[int, ...]
    weight_decay: float
    augmentation: Augmentation
    eleven_point: bool

    def schedule(self, peak: float) -> Schedule:
        """Return the recipe's rates, stretched over a run of any length."""

        def rate(step: int, done: float) -> float:
            update = done * self.steps
            warm = 0.001 + 0.999 * update / self.warm_up_steps if update < self.warm_up_steps else 1
            return peak * warm * 0.1 ** sum(update >= drop for drop in self.drops)

        return rate

    def optimizer(self, learning_rate: float, batches_an_update: int) -> Any:
        batches = batches_an_update if batches_an_update > 1 else None
        return SGDWithL2(
            learning_rate, momentum=0.9, l2=self.weight_decay, gradient_accumulation_steps=batches
        )


def vgg16_on_voc07(class_names: Sequence[str], weights: Any, **kwargs: Any) -> FasterRCNN:
    """Ren et al. (2015): conv5_3, nine anchors, RoI pooling, and VGG's own fc6 and fc7."""
    head = layers.BoxHead(len(class_names), (4096, 4096), dropout=0.5, name="box_head")
    rpn = layers.RPN(
        channels=512,
        training_candidates=12000,
        training_proposals=2000,
        train_on_border=False,
        name="rpn",
    )
    kwargs = {"image_size": (600, 1000), "nms_threshold": 0.3, **kwargs}
    model = FasterRCNN(
        class_names, "vgg16", weights=weights, form="paper", rpn=rpn, box_head=head, **kwargs
    )
    if weights is not None:
        checkpoint = checkpoint_of("vgg16", weights)
        for number, layer in enumerate(head.hidden, 1):
            name = f"pre_logits.fc{number}"  # timm holds them as convolutions
            kernel = np.moveaxis(checkpoint[f"{name}.weight"], 1, -1).reshape(layer.units, -1)
            checkpoint.assign(layer.kernel, f"{name}.weight", kernel)
            checkpoint.assign(layer.bias, f"{name}.bias")
    return model


def resnet50_fpn_on_coco(class_names: Sequence[str], weights: Any, **kwargs: Any) -> FasterRCNN:
    """Lin et al. (2017), as detectron2's R50-FPN 1x has it."""
    strides = (4, 8, 16, 32)
    # The recipe's rate suits a ResNet that was trained in the classic way.
    trunk = load_backbone("resnet50", CLASSIC_RESNET if weights == "imagenet" else weights, strides)
    anchors = layers.Anchors([[8 * s] for s in (*strides, 64)], strides=(*strides, 64))
    return FasterRCNN(
        class_names,
        trunk,
        pyramid=layers.FeaturePyramid(256, extra_levels=1, name="pyramid"),
        rpn=layers.RPN(
            anchors, 256, candidates=1000, proposals=1000, training_candidates=2000, name="rpn"
        ),
        roi_layer=layers.RoIAlign(7, [1 / stride for stride in strides], name="roi_layer"),
        box_head=layers.BoxHead(len(class_names), name="box_head"),
        region_assigner=TargetAssigner(layers.Matcher(), layers.BalancedSampler(512, 0.25)),
        **{"image_size": (800, 1333), **kwargs},
    )


CLASSIC_RESNET = "timm/resnet50.tv_in1k"
_FLIPS: dict[str, Any] = {
    "stretch": 1,
    "shift": 0,
    "light": 1,
    "flip_horizontal": True,
    "repeat_rare": False,
}
PAPERS = {
    "voc07-vgg16": Paper(
        vgg16_on_voc07,
        images=1,
        steps=80_000,
        learning_rate=1e-3,
        warm_up_steps=0,
        drops=(60_000,),
        weight_decay=5e-4,
        augmentation=Augmentation(zoom=1, **_FLIPS),
        eleven_point=True,
    ),
    "coco-r50-fpn": Paper(
        resnet50_fpn_on_coco,
        images=16,
        steps=90_000,
        learning_rate=0.02,
        warm_up_steps=1000,
        drops=(60_000, 80_000),
        weight_decay=1e-4,
        augmentation=Augmentation(zoom=(640 / 800, 1), **_FLIPS),
        eleven_point=False,
    ),
}


class PaperRecipe(FasterRCNNRecipe):
    """Follows the one of the `PAPERS` that `preset` names."""

    def __post_init__(self) -> None:
        if self.backbone or self.tiling:
            raise InputError(f"The recipe {self.preset} has its own backbone, and no tiles.")
        self.paper = paper = PAPERS[self.preset or ""]
        self.eleven_point = paper.eleven_point
        self.rate = self.rate or paper.learning_rate
        self.augmentation = self.augmentation or paper.augmentation
        self.batch_size = self.batch_size or min(paper.images, 2 * backend.replicas())
        self.accumulate = self.accumulate or max(paper.images // self.batch_size, 1)
        if self.budget.is_default:
            self.budget = Budget(steps=paper.steps * self.accumulate, started=self.budget.started)

    def new_model(self, data: DetectionData) -> FasterRCNN:
        sized = {"image_size": self.image_size} if self.image_size else {}
        return self.paper.build(
            data.class_names, self.weights, category_ids=data.category_ids, seed=self.seed, **sized
        )

    def schedule(self) -> Schedule:
        return self.paper.schedule(self.rate)

    def optimizer(self, model: Any, kind: Any = None, **own: Any) -> Any:
        return self.paper.optimizer(self.rate, self.accumulate or 1)
