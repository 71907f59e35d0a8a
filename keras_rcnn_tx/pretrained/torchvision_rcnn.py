"""torchvision's Faster, Mask and Keypoint R-CNN on ResNet-50, v1 and v2, from a state dict."""

import numpy as np

from keras_rcnn_tx import layers
from keras_rcnn_tx.console import say
from keras_rcnn_tx.models import FasterRCNN, TargetAssigner
from keras_rcnn_tx.models.parts import named_layers
from keras_rcnn_tx.pretrained import resnet, torchvision_heads
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.weights.tensors import Checkpoint

#: The classes of COCO's ids 1 to 90. A dash is an id that was never labelled.
COCO_NAMES = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,-,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,-,"
    "backpack,umbrella,-,-,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,"
    "baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,-,wine glass,cup,fork,"
    "knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,"
    "couch,potted plant,bed,-,dining table,-,-,toilet,-,tv,laptop,mouse,remote,keyboard,cell phone,"
    "microwave,oven,toaster,sink,refrigerator,-,book,clock,vase,scissors,teddy bear,hair drier,"
    "toothbrush"
)
#: Wrappers such as DistributedDataParallel add prefixes, and older releases had fewer levels.
RENAMES = (
    (r"^(module\.|model\.|_orig_mod\.)+", ""),
    (r"(_blocks\.\d)\.(weight|bias)$", r"\1.0.\2"),
    (r"^rpn\.head\.conv\.(weight|bias)$", r"rpn.head.conv.0.0.\1"),
    (r"(mask_head\.)mask_fcn(\d)", lambda found: f"{found[1]}{int(found[2]) - 1}.0"),
)
STRIDES = (4, 8, 16, 32)


def load(checkpoint: Checkpoint, batch_norm_epsilon: float | None = None) -> FasterRCNN:
    checkpoint = checkpoint.renamed(RENAMES)
    if not any(name.startswith("roi_heads.box_predictor") for name in checkpoint.tensors):
        raise InputError(
            f"{checkpoint.source} is not a torchvision Faster R-CNN: its tensors are "
            f"{listing(list(checkpoint.tensors), 3)}."
        )
    v2 = "backbone.fpn.inner_blocks.0.1.weight" in checkpoint
    count = len(checkpoint["roi_heads.box_predictor.cls_score.bias"]) - 1
    names = [str(number) for number in range(1, count + 1)]
    if count == 90:
        names = [
            f"N/A {i}" if name == "-" else name for i, name in enumerate(COCO_NAMES.split(","), 1)
        ]
    heads = torchvision_heads.new_heads(checkpoint, count, STRIDES)
    if count == 1 and heads.get("keypoints") == torchvision_heads.PERSON:
        names = ["person"]
    if batch_norm_epsilon is None:
        batch_norm_epsilon = 1e-5 if v2 else _likely_epsilon(checkpoint)
    if not 0 <= batch_norm_epsilon < 1:
        raise InputError(f"Batch norm's epsilon is from 0 to below 1, not {batch_norm_epsilon}.")

    anchors = layers.Anchors(
        [[8 * s] for s in (*STRIDES, 64)], strides=(*STRIDES, 64), convention="torchvision"
    )
    model = FasterRCNN(
        names,
        resnet.load(checkpoint, "backbone.body.", STRIDES, epsilon=batch_norm_epsilon),
        pyramid=layers.FeaturePyramid(256, extra_levels=1, use_norm=v2, name="pyramid"),
        rpn=layers.RPN(anchors, depth=1 + v2, candidates=1000, proposals=1000, name="rpn"),
        roi_layer=layers.RoIAlign(7, [1 / stride for stride in STRIDES], aligned=False),
        box_head=layers.BoxHead(count, [1024], [256] * 4) if v2 else layers.BoxHead(count),
        region_assigner=TargetAssigner(layers.Matcher(), layers.BalancedSampler(512, 0.25)),
        image_size=(800, 1333),
        antialias=False,
        category_ids=range(1, count + 1),
        **heads,
    )
    for kind, blocks in (("inner", model.pyramid.laterals), ("layer", model.pyramid.smoothers)):
        for level, block in enumerate(blocks):
            at = f"backbone.fpn.{kind}_blocks.{level}"
            checkpoint.fill_conv(block, f"{at}.0", f"{at}.1" if v2 else None)
    _fill_rpn(checkpoint, model.rpn)
    _fill_box_head(checkpoint, model.box_head, ["5"] if v2 else ["fc6", "fc7"])
    torchvision_heads.fill(checkpoint, model)
    checkpoint.finish(model)
    for path, layer in named_layers(model):
        if path.endswith("/norm"):  # Fine-tuning's batches are too small for new statistics.
            layer.trainable = False
    return model


def _likely_epsilon(checkpoint: Checkpoint) -> float:
    """A state dict does not record it: torchvision sets 0 with v1's COCO weights, else 1e-5.

    A model that is tuned from those weights keeps the 0, whatever classes it is given.
    """
    body = "backbone.body"
    is_frozen = f"{body}.bn1.num_batches_tracked" not in checkpoint
    is_resnet50 = [f"{body}.layer3.{n}.conv3.weight" in checkpoint for n in (5, 6)] == [True, False]
    variances = (v for name, v in checkpoint.tensors.items() if name.endswith("running_var"))
    if not (is_frozen and is_resnet50 and all(variance.all() for variance in variances)):
        return 1e-5
    say(
        f"note: {checkpoint.source} does not record batch norm's epsilon. Taking 0, as in v1's COCO "
        "weights and all that is tuned from them. If training began from an ImageNet backbone "
        "alone, pass batch_norm_epsilon=1e-5 (--batch-norm-epsilon 1e-5)."
    )
    return 0.0


def _fill_rpn(checkpoint: Checkpoint, rpn: layers.RPN) -> None:
    for index, block in enumerate(rpn.hidden):
        checkpoint.fill_conv(block, f"rpn.head.conv.{index}.0")
    checkpoint.fill_conv(rpn.regressor, "rpn.head.bbox_pred")
    # The sigmoid of one logit l is the softmax of (0, l).
    for variable, name in (
        (rpn.scorer.kernel, "rpn.head.cls_logits.weight"),
        (rpn.scorer.bias, "rpn.head.cls_logits.bias"),
    ):
        logit = checkpoint[name].T
        pairs = np.stack([np.zeros_like(logit), logit], axis=-1)
        checkpoint.assign(variable, name, pairs.reshape(*logit.shape[:-1], -1))


def _fill_box_head(checkpoint: Checkpoint, head: layers.BoxHead, hidden_names: list[str]) -> None:
    for index, block in enumerate(head.convolutions):
        checkpoint.fill_conv(
            block, f"roi_heads.box_head.{index}.0", f"roi_heads.box_head.{index}.1"
        )
    for layer, name in zip(head.hidden, hidden_names, strict=True):
        checkpoint.fill(layer, f"roi_heads.box_head.{name}")
    # torch flattens a region channels first.
    first = f"roi_heads.box_head.{hidden_names[0]}.weight"
    by_cell = checkpoint[first].reshape(1024, 256, 49).swapaxes(1, 2)
    checkpoint.assign(head.hidden[0].kernel, first, by_cell.reshape(1024, -1))
    checkpoint.fill(head.classifier, "roi_heads.box_predictor.cls_score")
    for variable, kind in ((head.regressor.kernel, "weight"), (head.regressor.bias, "bias")):
        name = f"roi_heads.box_predictor.bbox_pred.{kind}"
        checkpoint.assign(variable, name, checkpoint[name][4:])  # Background has no box.
