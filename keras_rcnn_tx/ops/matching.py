"""Which true box each candidate should learn, and which candidates a step learns from.

Shapes: B images, N candidates (anchors or proposals), M true boxes, S samples.
"""

from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.boxes import area, intersection, pairwise_iou, share
from keras_rcnn_tx.ops.graph import fused_op
from keras_rcnn_tx.ops.indexing import EXCLUDED, gather, top_indices
from keras_rcnn_tx.runtime.boxes import MOSTLY

BACKGROUND = -1
IGNORED = -2
#: Matching holds several tensors with a value for each pair of a candidate and a true box.
MOST_PAIRS = 2**24
#: The true boxes that are compared at once where the number of candidates is not known yet.
BOXES_A_CHUNK = 16


class _Nearest(NamedTuple):
    """What each candidate [B, N] has found among the true boxes."""

    index: Tensor
    overlap: Tensor
    foreground: Tensor
    touches_ignored: Tensor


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
    candidates, boxes = ops.stop_gradient(candidates), ops.stop_gradient(boxes)

    def compare(boxes: Tensor, present: Tensor, ignore: Tensor) -> _Nearest:
        overlap = pairwise_iou(boxes, candidates)  # [B, M, N]
        quality = ops.where((present & ~ignore)[:, :, None], overlap, -1.0)
        best = ops.max(quality, axis=1)
        foreground = best >= foreground_iou
        if keep_best:
            # The margin absorbs the rounding of an overlap that XLA computes twice.
            bar = ops.maximum(ops.max(quality, axis=2, keepdims=True) - 1e-6, 1e-6)
            foreground = foreground | ops.any(quality >= bar, axis=1)
        shared = intersection(boxes[:, :, None], candidates[:, None])
        inside = share(shared, area(candidates)[:, None])
        touches = ignore[:, :, None] & ((inside > MOSTLY) | (overlap >= background_iou))
        index = ops.cast(ops.argmax(quality, axis=1), "int32")
        return _Nearest(index, best, foreground, ops.any(touches, axis=1))

    nearest = _in_chunks(compare, candidates, boxes, present, ignore)
    unclear = (nearest.overlap >= background_iou) | nearest.touches_ignored
    return ops.where(nearest.foreground, nearest.index, ops.where(unclear, IGNORED, BACKGROUND))


def _in_chunks(
    compare: Callable[..., _Nearest],
    candidates: Tensor,
    boxes: Tensor,
    present: Tensor,
    ignore: Tensor,
) -> _Nearest:
    """Compare a few true boxes at a time, up to the last present one, so that memory is bounded."""
    batch, count = candidates.shape[:2]
    # While Keras works out shapes, a size may be None, or one of JAX's symbols.
    is_known = all(isinstance(side, int) and side for side in (batch, count))
    size = max(MOST_PAIRS // (batch * count), 1) if is_known else BOXES_A_CHUNK
    if isinstance(boxes.shape[1], int) and boxes.shape[1] <= size:
        return compare(boxes, present, ignore)
    total = ops.shape(boxes)[1]

    def unfinished(start: Tensor, _: _Nearest) -> Tensor:
        return ops.any(present & (ops.arange(total, dtype="int32") >= start))

    def add_chunk(start: Tensor, so_far: _Nearest) -> tuple[Tensor, _Nearest]:
        # Rows past the end repeat the last, which changes nothing.
        rows = ops.minimum(start + ops.arange(size, dtype="int32"), total - 1)
        new = compare(*(ops.take(x, rows, axis=1) for x in (boxes, present, ignore)))
        merged = _Nearest(
            ops.where(new.overlap > so_far.overlap, start + new.index, so_far.index),
            ops.maximum(new.overlap, so_far.overlap),
            new.foreground | so_far.foreground,
            new.touches_ignored | so_far.touches_ignored,
        )
        return start + size, merged

    zeros = ops.zeros_like(candidates[..., 0], "float32")
    nothing = _Nearest(ops.cast(zeros, "int32"), zeros - 1, zeros > 0, zeros > 0)
    return ops.while_loop(unfinished, add_chunk, (ops.convert_to_tensor(0, "int32"), nothing))[1]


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
