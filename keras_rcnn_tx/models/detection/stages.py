"""How the two stages of an R-CNN turn their predictions into samples to learn from, or answers.

Shapes: B images, A anchors, R regions, S samples, K classes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers import BalancedSampler, BoxCoder, Matcher
from keras_rcnn_tx.models.detection.losses import Samples
from keras_rcnn_tx.ops.indexing import gather
from keras_rcnn_tx.ops.matching import IGNORED
from keras_rcnn_tx.serialization import Float32Layer, register


@register
class TargetAssigner(Float32Layer):
    """Matches candidate boxes to the truth and samples them.

    Returns the indices [B, S] of the sampled candidates, their true classes [B, S] (0 for
    background, -1 for an empty place) and the indices [B, S] of their true boxes.

    >>> box = ops.array([[[0.0, 0.0, 9.0, 9.0]]])
    >>> targets = {"boxes": box, "labels": ops.array([[4]]), "ignore": ops.array([[False]])}
    >>> assigner = TargetAssigner(Matcher(), BalancedSampler(2))
    >>> ops.convert_to_numpy(assigner(box, ops.array([[True]]), targets)[1]).tolist()
    [[5, -1]]
    """

    def __init__(self, matcher: Matcher, sampler: BalancedSampler, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.matcher = matcher
        self.sampler = sampler
        self.built = True

    def call(
        self, candidates: Tensor, usable: Tensor, targets: Any, training: bool | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        # Padding must not be any box's best candidate.
        candidates = ops.where(usable[..., None], candidates, 0.0)
        matched = self.matcher(candidates, targets["boxes"], targets["labels"], targets["ignore"])
        matched = ops.where(usable, matched, IGNORED)
        chosen = self.sampler(matched, training=training)
        matched = gather(matched, chosen)
        classes = ops.where(matched >= 0, gather(targets["labels"], matched) + 1, 0)
        return chosen, ops.where(chosen >= 0, classes, -1), matched


def anchor_samples(
    rpn: dict[str, Tensor], assigner: TargetAssigner, targets: Any, training: bool | None
) -> Samples:
    """Return the first stage's samples, from the outputs of an `RPN`."""
    chosen, classes, matched = assigner(rpn["anchors"], rpn["inside"], targets, training=training)
    anchors, logits, deltas = (gather(rpn[key], chosen) for key in ("anchors", "logits", "deltas"))
    truth = {key: gather(value, matched) for key, value in targets.items()}
    return Samples(anchors, logits, deltas, ops.minimum(classes, 1), truth, BoxCoder(), {})


@register
class RegionStage(Float32Layer):
    """Fast R-CNN: pools features for each proposal, classifies it and refines its box.

    Takes a list of maps, proposals [B, R, 4] and their scores [B, R], which are negative in empty
    places. Returns boxes [B, R, K or 1, 4] and probabilities [B, R, K].

    >>> from keras_rcnn_tx.layers import BoxHead, RoIPooling
    >>> stage = RegionStage(RoIPooling(2, 1 / 8), BoxHead(3, [8]))
    >>> stage([keras.Input((4, 6, 5))], keras.Input((9, 4)), keras.Input((9,)))[1].shape
    (None, 9, 3)
    """

    def __init__(
        self,
        roi_layer: keras.layers.Layer,
        box_head: keras.layers.Layer,
        box_coder: BoxCoder | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.roi_layer = roi_layer
        self.box_head = box_head
        self.box_coder = box_coder or BoxCoder((10, 10, 5, 5))
        self.built = True

    def call(self, features: Sequence[Tensor], proposals: Tensor, scores: Tensor) -> Any:
        logits, deltas = self.box_head(self.roi_layer(features, proposals))
        squash = ops.sigmoid if getattr(self.box_head, "one_versus_rest", False) else ops.softmax
        probabilities = squash(ops.cast(logits, "float32"))[..., 1:]
        boxes = self.box_coder.decode(deltas, proposals[:, :, None])
        return boxes, ops.where(scores[..., None] >= 0, probabilities, -1.0)

    def compute_output_spec(self, features: Any, proposals: Tensor, scores: Tensor) -> Any:
        logits, deltas = self.box_head(self.roi_layer(features, proposals))
        classes = logits.shape[-1] - 1
        return keras.KerasTensor(deltas.shape), keras.KerasTensor((*logits.shape[:2], classes))

    def samples(
        self,
        features: Sequence[Tensor],
        proposals: Tensor,
        scores: Tensor,
        assigner: TargetAssigner,
        targets: Any,
        branches: Mapping[str, keras.layers.Layer],
        training: bool | None,
    ) -> Samples:
        """Return this stage's samples. The true boxes join the proposals, so some are foreground."""
        candidates = ops.concatenate([proposals, targets["boxes"]], axis=1)
        usable = ops.concatenate([scores >= 0, targets["labels"] >= 0], axis=1)
        chosen, classes, matched = assigner(candidates, usable, targets, training=training)
        regions = gather(candidates, chosen)
        pooled = self.roi_layer(features, regions)
        logits, deltas = self.box_head(pooled)
        row = ops.clip(classes - 1, 0, deltas.shape[2] - 1)
        of_class = ops.one_hot(row, deltas.shape[2], dtype="float32")[..., None]
        deltas = ops.sum(ops.cast(deltas, "float32") * of_class, axis=2)
        truth = {key: gather(value, matched) for key, value in targets.items()}
        further = {name: ops.cast(branch(pooled), "float32") for name, branch in branches.items()}
        logits = ops.cast(logits, "float32")
        return Samples(regions, logits, deltas, classes, truth, self.box_coder, further)
