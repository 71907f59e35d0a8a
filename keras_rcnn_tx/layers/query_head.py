"""DETR's head.

Shapes: B images, Q queries, K classes.
"""

from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.layers.initializers import normal
from keras_rcnn_tx.layers.linear import Linear
from keras_rcnn_tx.layers.stacks import Decoder
from keras_rcnn_tx.ops.boxes import box_limits, from_centres
from keras_rcnn_tx.serialization import Layer, register


@register
class QueryHead(Layer):
    """Decodes learned queries against the image, into a class and a box each.

    Takes the memory, its positions and its mask, and the images' sizes. Returns boxes [B, Q, 1, 4]
    in pixels and scores [B, Q, K], in which each query stands only for its likeliest class.
    """

    def __init__(self, decoder: Decoder, queries: int, num_classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.decoder = decoder
        self.queries = queries
        self.num_classes = num_classes

    def build(self, memory_shape: Shape) -> None:
        width = memory_shape[-1]
        self.embeddings = self.add_weight((self.queries, width), normal(1.0), name="embeddings")
        self.decoder.build(memory_shape, memory_shape)
        self.classifier = Linear(self.num_classes + 1, name="classifier")
        self.regressor = [Linear(n, name=f"regressor_{i}") for i, n in enumerate((width, width, 4))]
        for layer in (self.classifier, *self.regressor):
            layer.build(memory_shape)

    def predictions(
        self, memory: Tensor, positions: Tensor, inside: Tensor, every_block: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return logits [..., Q, K + 1], and boxes [..., Q, 4] as shares of the image's sides."""
        blank = ops.zeros((ops.shape(memory)[0], *self.embeddings.shape), memory.dtype)
        queries = blank + ops.cast(self.embeddings, memory.dtype)
        x = self.decoder(blank, memory, inside, queries, positions, every_block=every_block)
        hidden = ops.relu(self.regressor[1](ops.relu(self.regressor[0](x))))
        # In bfloat16 a share of an 800 px side would move in steps of several pixels.
        last = self.regressor[2]
        kernel, bias = (ops.cast(weight, "float32") for weight in (last.kernel, last.bias))
        centres = ops.sigmoid(ops.matmul(ops.cast(hidden, "float32"), ops.transpose(kernel)) + bias)
        return ops.cast(self.classifier(x), "float32"), from_centres(centres)

    def call(self, memory: Tensor, positions: Tensor, inside: Tensor, size: Tensor) -> Any:
        logits, boxes = self.predictions(memory, positions, inside)
        scores = ops.softmax(logits)[..., :-1]
        best = ops.top_k(scores, 1)[1][..., 0]  # Keras's argmax has no form in ONNX.
        likeliest = ops.one_hot(best, self.num_classes, dtype="float32") > 0
        return (boxes * box_limits(size))[:, :, None], ops.where(likeliest, scores, -1.0)

    def compute_mask(self, memory: Tensor, previous_mask: Tensor | None) -> None:
        return None  # No query is padding.

    def compute_output_spec(self, memory: Tensor, *args: Any, **kwargs: Any) -> Any:
        leading = (memory.shape[0], self.queries)
        return keras.KerasTensor((*leading, 1, 4)), keras.KerasTensor((*leading, self.num_classes))
