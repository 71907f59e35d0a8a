"""The mask and keypoint heads of a torchvision state dict."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_rcnn_tx import layers
from keras_rcnn_tx.runtime.keypoints import COCO_PERSON, Skeleton, numbered
from keras_rcnn_tx.weights.tensors import Checkpoint

#: A state dict has no names. Seventeen points are taken for COCO's, with its links.
PERSON = Skeleton(
    COCO_PERSON,
    [
        *(
            (15, 13),
            (13, 11),
            (16, 14),
            (14, 12),
            (11, 12),
            (5, 11),
            (6, 12),
            (5, 6),
            (5, 7),
            (6, 8),
        ),
        *((7, 9), (8, 10), (1, 2), (0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6)),
    ],
)
MASK_DOUBLER, MASK_CLASSIFIER = (
    f"roi_heads.mask_predictor.{n}" for n in ("conv5_mask", "mask_fcn_logits")
)
KEYPOINT_DOUBLER = "roi_heads.keypoint_predictor.kps_score_lowres"


def new_heads(checkpoint: Checkpoint, classes: int, strides: Sequence[int]) -> dict[str, Any]:
    """Return the arguments that give a `FasterRCNN` the heads that `checkpoint` has."""

    def settings(kind: str) -> dict[str, Any]:
        convolutions = _convolutions(checkpoint, kind)
        return {
            "roi_layer": layers.RoIAlign(14, [1 / stride for stride in strides], aligned=False),
            "convention": "torchvision",
            "channels": len(checkpoint[f"{convolutions[0]}.weight"]),
            "depth": len(convolutions),
            "name": f"{kind}_head",
        }

    heads: dict[str, Any] = {}
    if f"{MASK_DOUBLER}.weight" in checkpoint:
        heads["mask_head"] = layers.MaskHead(
            num_classes=classes,
            doubled_channels=len(checkpoint[f"{MASK_DOUBLER}.bias"]),
            use_norm="roi_heads.mask_head.0.1.weight" in checkpoint,
            **settings("mask"),
        )
    if f"{KEYPOINT_DOUBLER}.weight" in checkpoint:
        count = len(checkpoint[f"{KEYPOINT_DOUBLER}.bias"])
        heads["keypoint_head"] = layers.KeypointHead(count=count, **settings("keypoint"))
        heads["keypoints"] = PERSON if count == len(PERSON.names) else numbered(count)
    return heads


def fill(checkpoint: Checkpoint, model: Any) -> None:
    for kind, head in (("mask", model.mask_head), ("keypoint", model.keypoint_head)):
        for block, name in zip(
            head.convolutions if head else (), _convolutions(checkpoint, kind), strict=False
        ):
            checkpoint.fill_conv(block, name, f"{name[:-1]}1" if block.use_norm else None)
    if head := model.mask_head:
        kernel = checkpoint[name := f"{MASK_DOUBLER}.weight"]  # [in, out, 2, 2]
        checkpoint.assign(
            head.doubler.kernel, name, kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
        )
        _fill_bias(checkpoint, head.doubler, MASK_DOUBLER)
        for variable, kind in ((head.classifier.kernel, "weight"), (head.classifier.bias, "bias")):
            rows = checkpoint[name := f"{MASK_CLASSIFIER}.{kind}"][1:]  # Background has no mask.
            checkpoint.assign(variable, name, rows.reshape(rows.shape[:2]))
    if head := model.keypoint_head:
        name = f"{KEYPOINT_DOUBLER}.weight"
        checkpoint.assign(head.doubler.kernel, name, _as_plain_convolution(checkpoint[name]))
        _fill_bias(checkpoint, head.doubler, KEYPOINT_DOUBLER)


def _convolutions(checkpoint: Checkpoint, kind: str) -> list[str]:
    found = (
        re.fullmatch(rf"(roi_heads\.{kind}_head\.(\d+)(\.0)?)\.weight", n)
        for n in checkpoint.tensors
    )
    return [match[1] for match in sorted(filter(None, found), key=lambda match: int(match[2]))]


def _fill_bias(checkpoint: Checkpoint, doubler: Any, name: str) -> None:
    checkpoint.assign(doubler.bias, f"{name}.bias", np.tile(checkpoint[f"{name}.bias"], 4))


def _as_plain_convolution(kernel: np.ndarray) -> np.ndarray:
    """Return [3, 3, in, 4·out] for a transposed kernel [in, out, 4, 4] of stride 2 and padding 1.

    The output 2i + quarter reads the input i + offset through the tap quarter + 1 - 2·offset.
    """
    padded = np.pad(kernel, [(0, 0), (0, 0), (1, 1), (1, 1)])
    taps = (
        np.arange(2) + 2 - 2 * np.arange(-1, 2)[:, None]
    )  # [offset, quarter], counting the padding
    spread = padded[:, :, taps[:, None, :, None], taps[None, :, None, :]]  # [in, out, 3, 3, 2, 2]
    return spread.transpose(2, 3, 0, 4, 5, 1).reshape(3, 3, len(kernel), -1)
