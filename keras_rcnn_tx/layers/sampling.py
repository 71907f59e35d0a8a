"""Matching candidates to true boxes, and drawing a balanced sample of them.

Shapes: B images, N candidates (anchors or proposals), M true boxes, S samples.
"""

from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.matching import match_boxes, sample_balanced
from keras_rcnn_tx.serialization import Float32Layer, register


@register
class Matcher(Float32Layer):
    """`ops.match_boxes` with its thresholds: the index [B, N] of each candidate's true box.

    >>> box = ops.array([[[0.0, 0.0, 9.0, 9.0]]])
    >>> int(Matcher()(box, box, ops.array([[2]]))[0, 0])
    0
    """

    def __init__(
        self,
        foreground_iou: float = 0.5,
        background_iou: float = 0.5,
        keep_best: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.foreground_iou = foreground_iou
        self.background_iou = background_iou
        self.keep_best = keep_best
        self.built = True

    def call(
        self, candidates: Tensor, boxes: Tensor, labels: Tensor, ignore: Tensor | None = None
    ) -> Tensor:
        thresholds = (self.foreground_iou, self.background_iou, self.keep_best)
        return match_boxes(candidates, boxes, labels, ignore, *thresholds)


@register
class BalancedSampler(Float32Layer):
    """Draws `count` matched candidates, at most `foreground_share` of them foreground.

    Returns their indices [B, S], padded with -1. Outside training the draw is always the same, so
    that validation losses can be compared.

    >>> sample = BalancedSampler(count=3, foreground_share=0.5)(ops.array([[-2, -1, 0]]))
    >>> ops.convert_to_numpy(sample).tolist()
    [[2, 1, -1]]
    """

    def __init__(
        self,
        count: int = 256,
        foreground_share: float = 0.5,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.count = count
        self.foreground_share = foreground_share
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.built = True

    def call(self, matched: Tensor, training: bool | None = None) -> Tensor:
        if training:
            seed = self.seed_generator
            priority = keras.random.uniform(ops.shape(matched), dtype="float32", seed=seed)
        else:
            # Steps of the golden ratio spread evenly, and alike on every backend and in any batch.
            steps = ops.arange(ops.shape(matched)[1], dtype="float32") * 0.618034
            priority = ops.zeros_like(matched, "float32") + (steps - ops.floor(steps))
        return sample_balanced(matched, priority, self.count, self.foreground_share)

    def compute_output_spec(self, matched: Tensor, training: bool | None = None) -> Tensor:
        return keras.KerasTensor((matched.shape[0], self.count), "int32")
