"""Masks and keypoints as the targets of a batch.

Shapes: B images of H × W pixels, M objects, masks of n × n cells, K keypoints.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.data.ragged import is_list
from keras_rcnn_tx.runtime.arrays import to_numpy
from keras_rcnn_tx.runtime.conventions import check_keypoints
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.instances import Sample
from keras_rcnn_tx.runtime.keypoints import Skeleton
from keras_rcnn_tx.runtime.masks import Cutout


@dataclass(frozen=True)
class Details:
    """What a model learns beside boxes: masks of `mask_side` cells, and the points of a `skeleton`.

    The target "box_masks" [B, M, n, n] has each mask stretched over its own box, or -1 for an object
    without one. So a batch's size does not grow with that of its images.
    """

    mask_side: int | None = None
    skeleton: Skeleton | None = None

    def __bool__(self) -> bool:
        return bool(self.mask_side or self.skeleton)

    def of_data(self, data: DetectionData) -> DetectionData:
        """Return `data` with only these details, its keypoints in the skeleton's order."""
        if self.mask_side and data.has_objects and not data.has_masks:
            raise InputError("The model draws masks, but the data has boxes alone.")
        if self.skeleton:
            data = data.with_skeleton(self.skeleton)
        unwanted: dict[str, Any] = {} if self.mask_side else {"cutouts": None}
        unwanted |= {} if self.skeleton else {"keypoints": None}
        return data.subset(
            replace(s, **unwanted) if any(getattr(s, n) is not None for n in unwanted) else s
            for s in data
        )

    def of_sample(self, sample: Sample) -> dict[str, np.ndarray]:
        """Return the targets [M, ...] of one image."""
        targets = {}
        if self.mask_side:
            cutouts = [None] * len(sample.boxes) if sample.cutouts is None else sample.cutouts
            targets["box_masks"] = self._box_masks(cutouts, sample.boxes)
        if self.skeleton:
            assert sample.keypoints is not None
            xy = sample.keypoints[..., :2]
            is_shown = ((xy >= 0) & (xy <= sample.size[::-1])).all(axis=-1, keepdims=True)
            targets["keypoints"] = sample.keypoints * is_shown
        return targets

    def of_own(self, targets: Any) -> Any:
        """Return a user's `targets` with "box_masks" in place of whole "masks" [B, M, H, W]."""
        if not (
            self.mask_side and isinstance(targets, Mapping) and {"masks", "boxes"} <= set(targets)
        ):
            return targets
        images = []
        for masks, boxes in zip(targets["masks"], targets["boxes"], strict=True):
            masks, boxes = to_numpy(masks), to_numpy(boxes)
            if len(masks) != len(boxes) or (len(masks) and masks.ndim != 3):
                raise InputError(
                    f"{len(boxes)} boxes need masks [{len(boxes)}, H, W] of their image's size, but "
                    f"got {masks.shape}."
                )
            images.append(self._box_masks([Cutout.of(mask > 0.5) for mask in masks], boxes))
        others = {name: value for name, value in targets.items() if name != "masks"}
        return others | {"box_masks": images if is_list(targets["boxes"]) else np.stack(images)}

    def check(self, targets: Mapping[str, np.ndarray]) -> None:
        if self.mask_side and np.ndim(targets.get("box_masks", 0)) != 4:
            raise InputError('This model needs "masks" [B, M, H, W] among its targets.')
        if self.skeleton:
            check_keypoints(targets, len(self.skeleton.names))

    def _box_masks(self, cutouts: Any, boxes: np.ndarray) -> np.ndarray:
        size = (self.mask_side or 0,) * 2
        masks = np.full((len(boxes), *size), -1, "float32")
        for index, cutout in enumerate(cutouts):
            if cutout:
                masks[index] = cutout.sampled(boxes[index], size)
        return masks
