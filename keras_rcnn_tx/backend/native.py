"""Kernels that torchvision or an export's engine has of its own. Each returns None where there is none.

Shapes: B images, N boxes in xyxy pixels.
"""

import functools
import importlib
from typing import Any

from keras_rcnn_tx.backend.compiling import ONE_IMAGE
from keras_rcnn_tx.backend.framework import NAME, Tensor

if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "torch":
    import torch

#: Up to so many labels are suppressed one after another, and more all at once.
FEW_LABELS = 8


@functools.cache
def _torchvision() -> Any:
    try:
        return importlib.import_module("torchvision.ops") if NAME == "torch" else None
    except ImportError, RuntimeError:  # It is missing, or was built for another torch.
        return None


def native_nms(
    boxes: Tensor, scores: Tensor, labels: Tensor, threshold: float, count: int
) -> Tensor | None:
    """Return what `ops.nms` does."""
    if ONE_IMAGE.get():
        return _engines_nms(boxes[0], scores[0], labels[0], threshold, count)[None]
    if NAME != "torch" or scores.device.type not in ("cpu", "cuda") or not _torchvision():
        return None
    kept = torch.full((len(scores), count), -1, dtype=torch.int32, device=scores.device)
    for row, own, score, kind in zip(kept, boxes.detach(), scores.detach(), labels, strict=True):
        found = _torchvisions_nms(own, score, kind, threshold, count)
        row[: len(found)] = found
    return kept


def _torchvisions_nms(
    boxes: Tensor, scores: Tensor, labels: Tensor, threshold: float, count: int
) -> Tensor:
    """Its time grows with N², so it gets the best boxes alone, and more only if too few survive."""
    usable = (scores > -torch.inf).nonzero()[:, 0]
    order, taken = usable[scores[usable].argsort(descending=True, stable=True)], 2 * count
    while True:
        own, kinds = boxes[order[:taken]], labels[order[:taken]]
        ranks = torch.arange(len(own), device=own.device)
        groups = [ranks[kinds == kind] for kind in kinds.unique()]
        if len(groups) > FEW_LABELS:  # Boxes of different labels are moved apart.
            groups, own = (
                [ranks],
                own.double() + kinds[:, None] * (own.max() - own.min() + 1).double(),
            )
        survivors = [g[_torchvision().nms(own[g], -g.to(own.dtype), threshold)] for g in groups]
        found = torch.cat([ranks[:0], *survivors]).sort().values
        if len(found) >= count or taken >= len(order):
            return order[found[:count]]
        taken *= 3


def _engines_nms(
    boxes: Tensor, scores: Tensor, labels: Tensor, threshold: float, count: int
) -> Tensor:
    # Each label gets its own square of a grid, which keeps the numbers small enough for float32.
    side, kinds = tf.reduce_max(boxes) - tf.reduce_min(boxes) + 1, tf.cast(labels, "float32")
    row = tf.floor(kinds / 16)
    apart = boxes + side * tf.stack([kinds - 16 * row, row] * 2, axis=-1)
    kept, found = tf.raw_ops.NonMaxSuppressionV4(
        boxes=apart,
        scores=scores,
        max_output_size=count,
        iou_threshold=threshold,
        score_threshold=-3e38,
        pad_to_max_output_size=True,
    )
    return tf.where(tf.range(count) < found, tf.reshape(kept, [count]), -1)


def native_roi_pool(
    features: Tensor, boxes: Tensor, bins: tuple[int, int], scale: float
) -> Tensor | None:
    """Return what `ops.roi_pool` does."""
    if NAME != "torch" or features.device.type not in ("cpu", "cuda") or not _torchvision():
        return None
    maps = features.permute(0, 3, 1, 2).float().contiguous()
    pooled = _torchvision().roi_pool(maps, list(boxes.detach().float()), tuple(bins), scale)
    return pooled.permute(0, 2, 3, 1).unflatten(0, boxes.shape[:2]).to(features.dtype)
