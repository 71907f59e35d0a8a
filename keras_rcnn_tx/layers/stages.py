"""How the two stages of an R-CNN turn their predictions into samples to learn from, or answers.

Shapes: B images, A anchors, R regions, S samples, K classes.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.box_coder import REGION_CODER, BoxCoder
from keras_rcnn_tx.layers.sampling import BalancedSampler, Matcher
from keras_rcnn_tx.ops.boxes import corners
from keras_rcnn_tx.ops.indexing import gather
from keras_rcnn_tx.ops.matching import IGNORED
from keras_rcnn_tx.serialization import Float32Layer, register

#: A near miss has each edge moved by up to this share of the box's side.
FURTHEST_MISS = 0.35
#: This share of them are parts of their object instead, with one edge cut back by between so much.
#: A head's own answers are often such, and it would score them as wholes if it never met one.
PART_SHARE, LEAST_CUT, MOST_CUT = 0.25, 0.35, 0.75


class Samples(NamedTuple):
    """What one stage predicted for its sampled boxes, beside the truth."""

    references: Tensor  # [B, S, 4]: the anchors or proposals
    logits: Tensor  # [B, S, 1 + K], background first
    deltas: Tensor  # [B, S, 4], for the true class
    true_classes: Tensor  # [B, S]: 0 is background, and -1 an empty place
    targets: dict[str, Tensor]  # each target [B, S, ...] of the matched object, for the foreground
    coder: BoxCoder
    branches: dict[str, Tensor]  # each branch's output [B, S, ...]

    @property
    def true_boxes(self) -> Tensor:
        return self.targets["boxes"]

    @property
    def boxes(self) -> Tensor:
        """The predicted boxes [B, S, 4]."""
        return self.coder.decode(self.deltas, self.references)

    def first(self, count: int) -> Samples:
        """Return only the first `count` samples, where the foreground is."""
        tensors = {name: value for name, value in self._asdict().items() if name != "coder"}
        return self._replace(**keras.tree.map_structure(lambda x: x[:, :count], tensors))

    def average(self, values: Tensor, foreground_only: bool = False) -> Tensor:
        """Return the sum [B] of `values` [B, S] over the samples, divided by their number."""
        counted = self.true_classes >= (1 if foreground_only else 0)
        total = ops.sum(ops.where(counted, values, 0.0), axis=1)
        return total / ops.maximum(
            ops.sum(ops.cast(self.true_classes >= 0, "float32"), axis=1), 1.0
        )


@register
class TargetAssigner(Float32Layer):
    """Matches candidate boxes to the truth and samples them.

    Returns the indices [B, S] of the sampled candidates, their true classes [B, S] (0 for
    background, -1 for an empty place) and the indices [B, S] of their true boxes. A second stage also
    learns from `near_misses` copies of the true boxes, moved at random, since an RPN proposes few
    boxes on each object, and at first none.

    >>> box = ops.array([[[0.0, 0.0, 9.0, 9.0]]])
    >>> targets = {"boxes": box, "labels": ops.array([[4]]), "ignore": ops.array([[False]])}
    >>> assigner = TargetAssigner(Matcher(), BalancedSampler(2))
    >>> ops.convert_to_numpy(assigner(box, ops.array([[True]]), targets)[1]).tolist()
    [[5, -1]]
    """

    def __init__(
        self, matcher: Matcher, sampler: BalancedSampler, near_misses: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.near_misses = near_misses
        self.matcher = matcher
        self.sampler = sampler
        self.built = True

    def examples(self, targets: Any, training: bool | None) -> tuple[Tensor, Tensor]:
        """Return boxes [B, ·, 4] on the objects, and which are usable: the true ones and near misses."""
        boxes, present = targets["boxes"], targets["labels"] >= 0
        if not (training and self.near_misses):
            return boxes, present
        shape, seed = (ops.shape(boxes)[0], self.near_misses), self.sampler.seed_generator
        draws = keras.random.uniform((*shape, 8), dtype="float32", seed=seed)
        count = ops.sum(ops.cast(present, "float32"), axis=1, keepdims=True)
        chosen = ops.cast(draws[..., 0] * count, "int32")
        left, top, right, bottom = corners(near := gather(boxes, chosen))
        sides = ops.stack([right - left, bottom - top] * 2, axis=-1)
        moves = (2 * draws[..., 2:6] - 1) * (FURTHEST_MISS * draws[..., 1:2])
        edge = ops.one_hot(ops.cast(4 * draws[..., 6], "int32"), 4, dtype="float32")
        cut = (
            edge
            * ops.array([1, 1, -1, -1], "float32")
            * (LEAST_CUT + (MOST_CUT - LEAST_CUT) * draws[..., 1:2])
        )
        near = near + sides * ops.where(draws[..., 7:] < PART_SHARE, cut + moves / 8, moves)
        return ops.concatenate([boxes, near], 1), ops.concatenate(
            [present, gather(present, chosen)], 1
        )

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
    places. Returns boxes [B, R, K or 1, 4] and probabilities [B, R, K]. With `refinements`, the head
    looks so many more times, each time at the boxes that it has just given.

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
        refinements: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.roi_layer = roi_layer
        self.box_head = box_head
        self.box_coder = box_coder or REGION_CODER
        self.refinements = refinements
        self.built = True

    def call(self, features: Sequence[Tensor], proposals: Tensor, scores: Tensor) -> Any:
        logits, deltas = self.box_head(self.roi_layer(features, proposals))
        for _ in range(self.refinements):
            likeliest = ops.top_k(logits[..., 1:], 1)[1][..., 0]
            proposals = self.box_coder.decode(_of_class(deltas, likeliest), proposals)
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
        examples, present = assigner.examples(targets, training)
        candidates = ops.concatenate([proposals, examples], axis=1)
        usable = ops.concatenate([scores >= 0, present], axis=1)
        chosen, classes, matched = assigner(candidates, usable, targets, training=training)
        regions = gather(candidates, chosen)
        pooled = self.roi_layer(features, regions)
        logits, deltas = self.box_head(pooled)
        deltas = _of_class(deltas, classes - 1)
        truth = {key: gather(value, matched) for key, value in targets.items()}
        further = {name: ops.cast(branch(pooled), "float32") for name, branch in branches.items()}
        logits = ops.cast(logits, "float32")
        return Samples(regions, logits, deltas, classes, truth, self.box_coder, further)


def _of_class(deltas: Tensor, labels: Tensor) -> Tensor:
    """Return the deltas [B, R, 4] of each region's label, or those that all classes share."""
    deltas = ops.cast(deltas, "float32")
    if deltas.shape[2] == 1:
        return deltas[:, :, 0]
    chosen = ops.one_hot(ops.maximum(labels, 0), deltas.shape[2], dtype="float32")
    return ops.sum(deltas * chosen[..., None], axis=2)
