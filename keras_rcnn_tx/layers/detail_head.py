"""What the mask and keypoint heads share, and how they are run on a detector's answers.

Shapes: B images, R regions, D detections.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx import backend
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.conv_block import ConvBlock
from keras_rcnn_tx.layers.roi import RoIAlign
from keras_rcnn_tx.layers.stages import Samples
from keras_rcnn_tx.ops.heatmaps import stacked
from keras_rcnn_tx.serialization import Float32Layer, register

#: A CPU takes the detections in chunks of at least so many, and in at most so many chunks.
LEAST_CHUNK, MOST_CHUNKS = 4, 25


class DetailHead(Float32Layer):
    """A head with its own `roi_layer` and `depth` 3×3 convolutions, for regions that hold an object.

    It is called on a list of maps, the images' pixels, boxes [B, R, 4] and their labels [B, R], and
    gives logits. `answers` makes of those what the model reports. Training runs it on up to
    `regions` regions of each image.
    """

    def __init__(
        self,
        roi_layer: RoIAlign,
        channels: int = 256,
        depth: int = 4,
        regions: int = 32,
        use_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.roi_layer = roi_layer
        self.channels = channels
        self.depth = depth
        self.regions = regions
        self.use_norm = use_norm
        self.convolutions = [
            ConvBlock(channels, 3, 1, "relu", use_norm, name=f"conv_{i}", dtype=self.dtype_policy)
            for i in range(depth)
        ]

    @property
    def bins(self) -> int:
        return self.roi_layer.output_size[0]

    @property
    def answer_shape(self) -> tuple[int, ...]:
        """The shape of `answers` for one region."""
        raise NotImplementedError

    def answers(self, logits: Tensor, boxes: Tensor) -> Tensor:
        raise NotImplementedError

    def build(self, features_shape: Sequence[Any]) -> None:
        self._build_convolutions(features_shape[0][-1])

    def _build_convolutions(self, depth: int) -> None:
        for block in self.convolutions:
            block.build((None, None, None, depth))
            depth = block.filters

    def _convolved(self, features: Sequence[Tensor], boxes: Tensor) -> Tensor:
        x = stacked(self.roi_layer(features, boxes))
        for block in self.convolutions:
            x = block(x)
        return x


def detail_samples(
    head: DetailHead, name: str, samples: Samples, features: Any, pixels: Tensor
) -> Samples:
    """Return the first of the box head's `samples`, with the logits of `head` as the branch `name`.

    Their references become the boxes that the box head gave, since `head` will be run on such.
    """
    samples = samples.first(head.regions)
    boxes, labels = ops.stop_gradient(samples.boxes), ops.maximum(samples.true_classes - 1, 0)
    logits = ops.cast(head(features, pixels, boxes, labels), "float32")
    return samples._replace(references=boxes, deltas=ops.zeros_like(boxes), branches={name: logits})


@register
class DetailStage(Float32Layer):
    """Gives a head's answers [B, D, ...] for the detections, and zeros for their padding.

    It takes them a few at a time, and stops where they end, so a head costs what was found.
    """

    def __init__(self, head: DetailHead, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.head = head

    def build(self, features_shape: Sequence[Any]) -> None:
        if not self.head.built:
            self.head.build(features_shape)

    def call(self, features: Any, pixels: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        count, shape = boxes.shape[1], self.head.answer_shape
        size = (
            count if backend.gpu() else min(max(math.ceil(count / MOST_CHUNKS), LEAST_CHUNK), count)
        )
        chunks = ops.arange(math.ceil(count / size), dtype="int32")

        def unfinished(chunk: Tensor, _: Tensor) -> Tensor:
            return ops.any((labels >= 0) & (ops.arange(count, dtype="int32") >= chunk * size))

        def add_chunk(chunk: Tensor, so_far: Tensor) -> tuple[Tensor, Tensor]:
            rows = ops.minimum(chunk * size + ops.arange(size, dtype="int32"), count - 1)
            own, classes = ops.take(boxes, rows, axis=1), ops.take(labels, rows, axis=1)
            new = self.head.answers(self.head(features, pixels, own, ops.maximum(classes, 0)), own)
            new = ops.reshape(new, (batch, 1, size * math.prod(shape)))
            return chunk + 1, ops.where(ops.equal(chunks, chunk)[None, :, None], new, so_far)

        batch = ops.shape(boxes)[0]
        nothing = ops.zeros((batch, chunks.shape[0], size * math.prod(shape)), "float32")
        _, found = ops.while_loop(
            unfinished, add_chunk, (ops.convert_to_tensor(0, "int32"), nothing)
        )
        found = ops.reshape(found, (batch, chunks.shape[0] * size, *shape))[:, :count]
        return ops.stop_gradient(found) * ops.cast(labels >= 0, "float32")[..., None, None]

    def compute_output_spec(
        self, features: Any, pixels: Tensor, boxes: Tensor, labels: Tensor
    ) -> Any:
        return keras.KerasTensor((*boxes.shape[:2], *self.head.answer_shape))
