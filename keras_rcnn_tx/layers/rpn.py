"""The region proposal network of Faster R-CNN.

Shapes: B images, A anchors over all maps, k anchors a cell, R proposals.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.layers.anchors import Anchors
from keras_rcnn_tx.layers.conv_block import ConvBlock
from keras_rcnn_tx.ops.anchors import cells_inside
from keras_rcnn_tx.ops.boxes import clip_boxes
from keras_rcnn_tx.ops.proposals import select_proposals
from keras_rcnn_tx.serialization import Float32Layer, register


@register
class RPN(Float32Layer):
    """Scores and moves every anchor, and proposes the best that survive NMS.

    `depth` 3×3 convolutions of `channels` feed two 1×1 convolutions, for 2k softmax scores
    (background, object) and 4k deltas. The best `candidates` of each map go into NMS, which keeps
    `proposals` boxes; training may have other numbers.

    `anchors` know the stride of their map: the image's pixels between two cells. Without them it takes
    the paper's nine, scaled to `stride`. That is 16, unless a Functional graph shows it to be another.

    Takes a map or a list of maps. In a padded batch it also takes `image_size` [B, 2], and
    `grown_size` if the maps cover more than that. Returns a dict of:

    - "proposals" [B, R, 4], best first, and "scores" [B, R]; empty places score -1
    - "anchors" [B, A, 4], "logits" [B, A, 2] and "deltas" [B, A, 4]
    - "inside" [B, A]: the anchors to learn from: none on padding, and without `train_on_border`
      none that cross the image's edge

    >>> outputs = RPN(channels=256, proposals=50)(keras.Input((4, 6, 32)))
    >>> outputs["proposals"].shape, outputs["logits"].shape
    ((None, 50, 4), (None, 216, 2))
    """

    def __init__(
        self,
        anchors: Anchors | None = None,
        channels: int = 256,
        depth: int = 1,
        candidates: int = 6000,
        proposals: int = 300,
        training_candidates: int | None = None,
        training_proposals: int | None = None,
        nms_threshold: float = 0.7,
        train_on_border: bool = True,
        stride: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if anchors and stride:
            raise ValueError("Anchors have their own strides, so pass either them or stride.")
        self.anchors = anchors or _paper_anchors(stride or 16)
        self.stride = None  # The anchors hold it.
        self._is_stride_open = not (anchors or stride)
        self.channels = channels
        self.depth = depth
        self.candidates = candidates
        self.proposals = proposals
        self.training_candidates = training_candidates
        self.training_proposals = training_proposals
        self.train_on_border = train_on_border
        self.nms_threshold = nms_threshold
        shared = {"stddev": 0.01, "dtype": self.dtype_policy}
        self.hidden = [
            ConvBlock(channels, 3, activation="relu", name=f"hidden_{i}", **shared)
            for i in range(depth)
        ]
        self.scorer = ConvBlock(2 * self.anchors.per_cell, name="scorer", **shared)
        self.regressor = ConvBlock(4 * self.anchors.per_cell, name="regressor", **shared)

    def __call__(self, features: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_stride_open or not (args or "image_size" in kwargs):
            self._settle_stride(_stride_in_graph(keras.tree.flatten(features)[0]))
        self._is_stride_open = False
        return super().__call__(features, *args, **kwargs)

    def _settle_stride(self, stride: int | None) -> None:
        if stride is None or stride == self.anchors.strides[0]:
            return
        if not self._is_stride_open:
            raise ValueError(
                f"This map has the stride {stride}, but the anchors are for {self.anchors.strides[0]}, so "
                f"their boxes would miss the image. Pass Anchors(strides=[{stride}])."
            )
        self.anchors.__dict__.update(sizes=_paper_anchors(stride).sizes, strides=(stride,))

    def build(self, features_shape: Shape) -> None:
        shape = features_shape[0] if keras.tree.is_nested(features_shape[0]) else features_shape
        for layer in self.hidden:
            layer.build(shape)
            shape = layer.compute_output_shape(shape)
        self.scorer.build(shape)
        self.regressor.build(shape)

    def call(
        self,
        features: Tensor | Sequence[Tensor],
        image_size: Tensor | None = None,
        grown_size: Tensor | None = None,
        training: bool | None = None,
    ) -> dict[str, Tensor]:
        maps = keras.tree.flatten(features)
        batch, *cells, _ = ops.shape(maps[0])
        if image_size is None:
            sides = [ops.full((batch,), side * self.anchors.strides[0], "int32") for side in cells]
            image_size = ops.stack(sides, axis=-1)
        grown_size = image_size if grown_size is None else grown_size

        anchors = self.anchors(maps, grown_size)
        logits, deltas, inside = [], [], []
        for level, stride, grid in zip(maps, self.anchors.strides, anchors, strict=True):
            cells_in = cells_inside(level, grown_size, stride)
            for layer in self.hidden:
                level = layer(level, cells_in)
            count = ops.shape(grid)[1]
            logits.append(ops.reshape(ops.cast(self.scorer(level), "float32"), (batch, count, 2)))
            deltas.append(
                ops.reshape(ops.cast(self.regressor(level), "float32"), (batch, count, 4))
            )
            each = ops.repeat(cells_in[..., None], self.anchors.per_cell, axis=-1)
            inside.append(ops.reshape(each, (batch, count)))

        proposals, scores = select_proposals(
            anchors,
            [ops.stop_gradient(level) for level in logits],
            [ops.stop_gradient(level) for level in deltas],
            inside,
            image_size,
            (training and self.training_candidates) or self.candidates,
            (training and self.training_proposals) or self.proposals,
            self.nms_threshold,
        )
        per_anchor = {"anchors": anchors, "logits": logits, "deltas": deltas, "inside": inside}
        joined = {name: ops.concatenate(levels, axis=1) for name, levels in per_anchor.items()}
        if not self.train_on_border:
            cut = ops.not_equal(clip_boxes(joined["anchors"], image_size), joined["anchors"])
            joined["inside"] = joined["inside"] & ~ops.any(cut, axis=-1)
        return {"proposals": proposals, "scores": scores, **joined}

    def compute_output_spec(self, features: Any, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        shapes = [level.shape for level in keras.tree.flatten(features)]
        batch, count = shapes[0][0], None
        if all(shape[1] and shape[2] for shape in shapes):
            count = sum(shape[1] * shape[2] for shape in shapes) * self.anchors.per_cell
        return {
            "proposals": keras.KerasTensor((batch, self.proposals, 4)),
            "scores": keras.KerasTensor((batch, self.proposals)),
            "anchors": keras.KerasTensor((batch, count, 4)),
            "logits": keras.KerasTensor((batch, count, 2)),
            "deltas": keras.KerasTensor((batch, count, 4)),
            "inside": keras.KerasTensor((batch, count), "bool"),
        }


def _paper_anchors(stride: int) -> Anchors:
    return Anchors([[8 * stride, 16 * stride, 32 * stride]], strides=[stride], name="anchors")


def _stride_in_graph(features: Any) -> int | None:
    """Return the stride of a map that a Functional graph makes from one image, and else None."""
    if not keras.backend.is_keras_tensor(features):
        return None
    sources = keras.utils.get_source_inputs(features)
    images = [
        x for x in sources if len(x.shape) == 4 and x.shape[-1] in (1, 3, 4) and x is not features
    ]
    if len(sources) != 1 or not images:
        return None
    side, cells = images[0].shape[1], features.shape[1]
    if side is None:
        probe = keras.KerasTensor((1, 512, images[0].shape[2] or 512, images[0].shape[3]))
        side, cells = 512, keras.Model(images[0], features).compute_output_spec(probe).shape[1]
    # Convolutions without padding take a few cells off, which changes no stride.
    return cells and (side // cells if side % cells == 0 else 2 ** round(math.log2(side / cells)))
