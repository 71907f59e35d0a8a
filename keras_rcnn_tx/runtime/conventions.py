"""Checks that arrays follow the conventions, made before a graph turns a slip into nonsense."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .errors import InputError

#: Every label of a row that only fills a batch, so that each device gets as many rows.
FILLER = -2


def is_in_pixel_range(pixels: np.ndarray) -> bool:
    """Return whether pixels are in 0..255, apart from -1 for padding, and are not normalised."""
    low, high = pixels.min(initial=0), pixels.max(initial=0)
    scaled = pixels.dtype.kind == "f" and 0 < high <= 1
    # Smooth resizing can overshoot a little.
    return not (
        scaled or not -1 <= low <= high <= 256 or (low < 0 and high < 16 and (pixels % 1).any())
    )


def check_pixel_range(pixels: np.ndarray) -> None:
    """Refuse pixels that are not in 0..255, apart from -1 for padding."""
    if not is_in_pixel_range(pixels):
        low, high = pixels.min(initial=0), pixels.max(initial=0)
        raise InputError(
            f"Pixels must lie in 0..255, but these span {low:.3g}..{high:.3g}. Pass them "
            f"{'times 255' if low >= 0 and high <= 1 else 'as they were before normalising'}."
        )


def check_images(images: np.ndarray) -> None:
    """Refuse anything but [B, H, W, 3] in 0..255."""
    if np.ndim(images) != 4 or images.shape[-1] != 3:
        raise InputError(
            f"Images must have the shape [B, H, W, 3], channels last, but got {np.shape(images)}."
        )
    check_pixel_range(images)


def check_targets(targets: Mapping[str, np.ndarray], shape: tuple[int, ...], classes: int) -> None:
    """Refuse targets that do not describe images of this `shape` with so many `classes`."""
    if not isinstance(targets, Mapping) or not {"boxes", "labels"} <= set(targets):
        raise InputError('Targets must be {"boxes": [B, M, 4], "labels": [B, M]}.')
    boxes, labels = np.asarray(targets["boxes"]), np.asarray(targets["labels"])
    if labels.ndim != 2 or boxes.shape != (shape[0], labels.shape[1], 4):
        raise InputError(
            f"{shape[0]} images need boxes [{shape[0]}, M, 4] and labels [{shape[0]}, M], padded "
            f"with the label -1, but got {boxes.shape} and {labels.shape}."
        )
    check_labels_and_boxes(labels, boxes, classes)
    sides = boxes[..., 2:] - boxes[..., :2]
    if (wrong := (labels >= 0) & (sides <= 0).any(-1)).any():
        raise InputError(
            f"Image {np.argwhere(wrong)[0, 0]} has the box {boxes[wrong][0].tolist()}, which has no "
            "area. Boxes are left, top, right, bottom, not corner and size."
        )
    if (labels >= 0).any() and boxes[labels >= 0].max() <= 1:
        raise InputError(
            "Boxes are in pixels, but these lie in 0..1. Multiply by the image's size."
        )


def check_labels_and_boxes(labels: np.ndarray, boxes: np.ndarray, classes: int) -> None:
    """Refuse the values that would spoil a model's weights."""
    if (wrong := ~np.isin(labels, np.arange(-1, classes))).any():
        raise InputError(
            f"Image {np.argwhere(wrong)[0, 0]} has the label {labels[wrong][0]}. Labels run from 0 "
            f"to {classes - 1}, with -1 for padding and none for background."
        )
    if (wrong := (labels >= 0) & ~np.isfinite(boxes).all(-1)).any():
        raise InputError(
            f"Image {np.argwhere(wrong)[0, 0]} has the box {boxes[wrong][0].tolist()}. Boxes must "
            "be finite numbers."
        )


def checked_proposals(proposals: Any) -> np.ndarray:
    """Return one image's proposals as float32 [R, 4], or refuse them."""
    boxes = np.asarray(proposals, "float32")
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise InputError(f"An image's proposals must have the shape [R, 4], not {boxes.shape}.")
    if (wrong := ~(np.isfinite(boxes).all(1) & (boxes[:, 2:] >= boxes[:, :2]).all(1))).any():
        raise InputError(
            f"The proposal {boxes[wrong][0].tolist()} ends before it begins. Proposals are left, "
            "top, right, bottom, not corner and size."
        )
    if 0 < boxes.max(initial=0) <= 1:
        raise InputError("Proposals are in pixels, but these lie in 0..1.")
    return boxes


def check_keypoints(targets: Mapping[str, np.ndarray], count: int) -> None:
    """Refuse targets that lack `count` keypoints for each box."""
    wanted, points = (*np.shape(targets["labels"]), count, 3), targets.get("keypoints")
    if points is None or points.shape != wanted or not np.isfinite(points).all():
        raise InputError(
            f'This model needs "keypoints" {list(wanted)} among its targets: finite x, y and '
            f"visibility, which is 0 for a point without a label. It got {getattr(points, 'shape', None)}."
        )
