"""Ways to tell attention, which is blind to order, where each token stands.

Shapes: B sequences of T tokens, S keys, D channels, H heads.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.layers.initializers import normal
from keras_rcnn_tx.serialization import Layer, register


def sinusoids(positions: Tensor, width: int, interleaved: bool = True) -> Tensor:
    """Return [..., width]: sin(p / 10000^(2i / width)) at channel 2i, and its cosine at 2i + 1.

    Without `interleaved`, all sines come before all cosines.
    """
    channels = np.arange(width)
    if not interleaved:
        channels = np.concatenate([channels[::2], channels[1::2]])
    rates = (10000.0 ** (-2 * (channels // 2) / width)).astype("float32")
    angles = ops.cast(positions, "float32")[..., None] * ops.convert_to_tensor(rates)
    return ops.where(channels % 2 == 0, ops.sin(angles), ops.cos(angles))


@register
class PositionalEncoding(Layer):
    """Adds `sinusoids` to [B, T, D], for the positions from `offset` onward.

    >>> ops.convert_to_numpy(PositionalEncoding()(ops.zeros((1, 1, 3)))).tolist()
    [[[0.0, 1.0, 0.0]]]
    """

    def __init__(self, interleaved: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.interleaved = interleaved
        self.supports_masking = True
        self.built = True

    def call(self, inputs: Tensor, offset: Tensor = 0) -> Tensor:
        positions = ops.arange(ops.shape(inputs)[-2], dtype="int32") + offset
        table = sinusoids(positions, inputs.shape[-1], self.interleaved)
        return inputs + ops.cast(table, inputs.dtype)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape


@register
class RelativePositionBias(Layer):
    """T5's bias [1, H, T, S] on attention's scores, learned for each distance from query to key.

    Near distances have a bucket each; far ones share buckets that widen up to `max_distance`.

    >>> tuple(RelativePositionBias(num_heads=2)(ops.arange(3), ops.arange(5)).shape)
    (1, 2, 3, 5)
    """

    def __init__(
        self,
        num_heads: int,
        bidirectional: bool = True,
        buckets: int = 32,
        max_distance: int = 128,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.bidirectional = bidirectional
        self.buckets = buckets
        self.max_distance = max_distance
        self.embeddings = self.add_weight(
            (buckets, num_heads), normal(0.05), name="embeddings", autocast=False
        )
        self.built = True

    def call(self, query_positions: Tensor, key_positions: Tensor) -> Tensor:
        limit = self.max_distance
        offsets = ops.clip(key_positions[None] - query_positions[:, None], -limit, limit)
        by_offset = ops.take(self.embeddings, self._bucket_of_each_offset(), axis=0)
        return ops.transpose(ops.take(by_offset, offsets + limit, axis=0), (2, 0, 1))[None]

    def _bucket_of_each_offset(self) -> np.ndarray:
        offsets = np.arange(-self.max_distance, self.max_distance + 1)
        count = self.buckets // 2 if self.bidirectional else self.buckets
        distances = np.abs(offsets) if self.bidirectional else np.maximum(-offsets, 0)
        exact = count // 2
        share = np.log(np.maximum(distances, exact) / exact) / math.log(self.max_distance / exact)
        far = np.minimum(exact + (share * (count - exact) + 1e-6).astype(int), count - 1)
        ahead = count * (offsets > 0) * self.bidirectional
        return (np.where(distances < exact, distances, far) + ahead).astype("int32")

    def compute_output_spec(self, query_positions: Tensor, key_positions: Tensor) -> Tensor:
        return keras.KerasTensor((1, self.num_heads, *query_positions.shape, *key_positions.shape))
