"""The mask and keypoint heads that a Faster R-CNN gets, unless it is given its own."""

from typing import Any

from keras_rcnn_tx import layers
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.keypoints import Skeleton


def detail_heads(
    form: str,
    classes: int,
    roi_layer: Any,
    masks: bool,
    skeleton: Skeleton | None,
    mask_head: Any,
    keypoint_head: Any,
) -> dict[str, layers.DetailHead]:
    """Return the heads by the names of their answers. They read the maps that `roi_layer` does."""
    heads = {"masks": mask_head, "keypoints": keypoint_head}
    if masks and not mask_head:
        heads["masks"] = (
            layers.MaskHead(roi_like(roi_layer, 14), classes, name="mask_head")
            if form == "paper"
            else layers.FineMaskHead(roi_like(roi_layer, 14), regions=16, name="mask_head")
        )
    if skeleton and not keypoint_head:
        size = (512, 8, 32) if form == "paper" else (64, 4, 16)
        heads["keypoints"] = new_keypoint_head(roi_layer, skeleton, *size)
    count = len(skeleton.names) if skeleton else 0
    if keypoint_head and keypoint_head.answer_shape[0] != count:
        raise InputError(
            f"The keypoint head finds {keypoint_head.answer_shape[0]} points, but keypoints= names {count}."
        )
    return {name: head for name, head in heads.items() if head}


def new_keypoint_head(
    roi_layer: Any, skeleton: Skeleton, channels: int, depth: int, regions: int
) -> layers.KeypointHead:
    sizes: dict[str, Any] = {"channels": channels, "depth": depth, "regions": regions}
    return layers.KeypointHead(
        roi_like(roi_layer, 14), len(skeleton.names), **sizes, name="keypoint_head"
    )


def roi_like(roi_layer: Any, bins: int) -> layers.RoIAlign:
    if not hasattr(roi_layer, "spatial_scale"):
        raise InputError("With a roi_layer of your own, pass a mask_head or a keypoint_head too.")
    size = getattr(roi_layer, "canonical_size", 224)
    return layers.RoIAlign(bins, roi_layer.spatial_scale, 1, canonical_size=size, name="roi_layer")
