"""How a Faster R-CNN gets mask and keypoint heads that suit its data."""

from typing import Any

import numpy as np

from keras_rcnn_tx import layers
from keras_rcnn_tx.console import say
from keras_rcnn_tx.data import DetectionData
from keras_rcnn_tx.data.detection.sizing import crowding, usual_side
from keras_rcnn_tx.models import FasterRCNN
from keras_rcnn_tx.models.detection.detail_heads import new_keypoint_head, roi_like
from keras_rcnn_tx.models.detection.losses import keypoint_loss, mask_loss
from keras_rcnn_tx.runtime.errors import InputError

#: For objects of up to so many pixels a side: the bins that are pooled, and the mask's cells.
MASK_SIZES = ((32, 8, 24), (56, 10, 40), (np.inf, 14, 56))
#: A step gives a mask head about so many cells of each image to learn from.
MASK_CELLS = 28_000


def check_details(
    recipe: Any, data: DetectionData, masks: bool, keypoints: bool, start: Any
) -> None:
    """Refuse what cannot be learned, and say what could be."""
    can_learn = issubclass(recipe.kind, FasterRCNN) and not recipe.alternating
    if (masks or keypoints) and not can_learn:
        raise InputError("Masks and keypoints are for a Faster R-CNN that trains in one step.")
    for name, is_wanted, is_there in (
        ("masks", masks, data.has_masks),
        ("keypoints", keypoints, data.skeleton),
    ):
        if is_wanted and not is_there:
            advice = " COCO keeps them in person_keypoints_*.json; name that file." * (
                name == "keypoints"
            )
            raise InputError(f"The training images have no {name}, only boxes.{advice}")
        if is_there and can_learn and not is_wanted and not getattr(start, name, None):
            say(f"note: the data has {name} too. To learn them, add --{name} ({name}=True).")


def with_details(model: Any, data: DetectionData, masks: bool, keypoints: bool, seed: int) -> Any:
    """Return a model with the very layers of `model`, and with the heads that are wanted.

    A head that it has stays, unless `data` has nothing for it to learn from.
    """
    if not isinstance(model, FasterRCNN):
        return model
    mask_head, keypoint_head, skeleton = model.mask_head, model.keypoint_head, model.skeleton
    if mask_head and not data.has_masks:
        say("note: the data has no masks, so the model loses its mask head.")
        mask_head = None
    if skeleton and not (data.skeleton and set(skeleton.names) <= set(data.skeleton.names)):
        say("note: the data lacks the model's keypoints, so the model loses their head.")
        keypoint_head = skeleton = None
    if masks and not mask_head:
        mask_head = _mask_head(model, data)
    if keypoints and not keypoint_head and (skeleton := data.skeleton):
        keypoint_head = _keypoint_head(model, skeleton)
    if (mask_head, keypoint_head) == (model.mask_head, model.keypoint_head):
        return model
    losses = dict(model.loss_functions)
    for head, name, loss in (
        (mask_head, "mask_loss", mask_loss),
        (keypoint_head, "keypoint_loss", keypoint_loss),
    ):
        losses[name] = losses.get(name, loss) if head else None
    heads = {"mask_head": mask_head, "keypoint_head": keypoint_head, "keypoints": skeleton}
    return model.sharing_layers(
        **heads,
        masks=False,
        losses={n: f for n, f in losses.items() if f or n in model.loss_functions},
    )


def _is_large(model: FasterRCNN) -> bool:
    return model.rpn.channels >= 256


def _mask_head(model: FasterRCNN, data: DetectionData) -> layers.DetailHead:
    if model.form == "paper":
        return layers.MaskHead(
            roi_like(model.roi_layer, 14), len(model.class_names), name="mask_head"
        )
    side = usual_side(data, model.tiling or model.resize)
    _, bins, cells = next(sizes for sizes in MASK_SIZES if side <= sizes[0])
    regions = int(np.clip(4 * crowding(data, model.tiling)[1], 8, MASK_CELLS / cells**2))
    sizes = (16, 128, 4) if _is_large(model) else (8, 48, 3)
    regions *= 4 if _is_large(model) else 1
    return layers.FineMaskHead(
        roi_like(model.roi_layer, bins), cells, *sizes, regions=regions, name="mask_head"
    )


def _keypoint_head(model: FasterRCNN, skeleton: Any) -> layers.DetailHead:
    channels = 64 if len(skeleton.names) <= 8 else 96
    return new_keypoint_head(
        model.roi_layer, skeleton, *((256, 8, 32) if _is_large(model) else (channels, 4, 12))
    )
