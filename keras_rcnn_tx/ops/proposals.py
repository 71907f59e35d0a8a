"""From scored anchors to region proposals.

Shapes: B images, A anchors of one map, R proposals.
"""

from collections.abc import Sequence

from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.boxes import clip_boxes, decode_boxes, has_sides
from keras_rcnn_tx.ops.graph import fused_op
from keras_rcnn_tx.ops.indexing import EXCLUDED, gather, top_indices
from keras_rcnn_tx.ops.suppression import nms


@fused_op
def select_proposals(
    anchors: Sequence[Tensor],
    logits: Sequence[Tensor],
    deltas: Sequence[Tensor],
    inside: Sequence[Tensor],
    image_size: Tensor,
    candidates: int,
    count: int,
    nms_threshold: float,
) -> tuple[Tensor, Tensor]:
    """Return proposals [B, R, 4] and their probabilities [B, R], which are -1 in empty places.

    The lists hold one tensor [B, A, ...] for each map. Maps do not suppress one another.
    """
    boxes, odds, levels = [], [], []
    for level in range(len(anchors)):
        # The log-odds rank anchors as the softmax does, and never saturate into ties.
        log_odds = ops.where(inside[level], logits[level][..., 1] - logits[level][..., 0], EXCLUDED)
        best = top_indices(log_odds, min(candidates, log_odds.shape[1] or candidates))
        moved = decode_boxes(gather(deltas[level], best), gather(anchors[level], best))
        boxes.append(clip_boxes(moved, image_size))
        usable = (best >= 0) & has_sides(boxes[-1], 1e-3)
        odds.append(ops.where(usable, gather(log_odds, best), EXCLUDED))
        levels.append(ops.full_like(best, level))
    all_boxes, all_odds = ops.concatenate(boxes, axis=1), ops.concatenate(odds, axis=1)
    kept = nms(all_boxes, all_odds, nms_threshold, count, ops.concatenate(levels, axis=1))
    proposals = ops.where((kept >= 0)[..., None], gather(all_boxes, kept), 0.0)
    return proposals, ops.where(kept >= 0, ops.sigmoid(gather(all_odds, kept)), -1.0)
