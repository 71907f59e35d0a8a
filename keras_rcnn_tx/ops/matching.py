"""Which true box each candidate should learn, and which candidates a step learns from.

Shapes: B images, N candidates (anchors or proposals), M true boxes, S samples.
"""

from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.boxes import area, intersection, pairwise_iou, share
from keras_rcnn_tx.ops.graph import fused_op
from keras_rcnn_tx.ops.indexing import EXCLUDED, gather, top_indices

BACKGROUND = -1
IGNORED = -2


@fused_op
def match_boxes(
    candidates: Tensor,
    boxes: Tensor,
    labels: Tensor,
    ignore: Tensor | None = None,
    foreground_iou: float = 0.5,
    background_iou: float = 0.5,
    keep_best: bool = False,
) -> Tensor:
    """Return for each candidate [B, N] the index of its true box, `BACKGROUND` or `IGNORED`.

    A candidate between the two thresholds is ignored. So is one that would be background but
    overlaps, or lies mostly inside, a box marked in `ignore` [B, M]. With `keep_best`, the best
    candidates for each box are foreground however little they overlap it.

    >>> candidates = [[[0, 0, 10, 10], [0, 0, 10, 25], [50, 50, 60, 60]]]
    >>> matched = match_boxes(candidates, [[[0, 0, 10, 10]]], [[0]], background_iou=0.3)
    >>> ops.convert_to_numpy(matched).tolist()
    [[0, -2, -1]]
    """
    present = labels >= 0
    ignore = ops.zeros_like(present) if ignore is None else present & ops.cast(ignore, "bool")
    overlap = pairwise_iou(boxes, candidates)  # [B, M, N]
    quality = ops.where((present & ~ignore)[:, :, None], overlap, -1.0)
    best = ops.max(quality, axis=1)
    foreground = best >= foreground_iou
    if keep_best:
        # The margin absorbs the rounding of an overlap that XLA computes twice.
        bar = ops.maximum(ops.max(quality, axis=2, keepdims=True) - 1e-6, 1e-6)
        foreground = foreground | ops.any(quality >= bar, axis=1)

    inside = share(intersection(boxes[:, :, None], candidates[:, None]), area(candidates)[:, None])
    touches = ignore[:, :, None] & ((inside > 0.5) | (overlap >= background_iou))
    unclear = (best >= background_iou) | ops.any(touches, axis=1)
    nearest = ops.cast(ops.argmax(quality, axis=1), "int32")
    return ops.where(foreground, nearest, ops.where(unclear, IGNORED, BACKGROUND))


@fused_op
def sample_balanced(
    matched: Tensor, priority: Tensor, count: int, foreground_share: float
) -> Tensor:
    """Return the indices [B, count] of a sample of `matched` [B, N], padded with -1.

    Foreground comes first, up to its share, and background fills the rest. Within each kind the
    highest `priority` [B, N] is taken, so noise gives a random sample.
    """
    quota = max(int(count * foreground_share), 1)
    foreground = top_indices(ops.where(matched >= 0, priority, EXCLUDED), quota)
    background = top_indices(ops.where(ops.equal(matched, BACKGROUND), priority, EXCLUDED), count)
    both = ops.concatenate([foreground, background], axis=1)
    first = top_indices(ops.where(both >= 0, 0.0, EXCLUDED), count)
    return ops.where(first >= 0, gather(both, first), -1)
