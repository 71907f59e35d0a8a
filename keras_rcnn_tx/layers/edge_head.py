"""A second stage that looks for each edge of a box, where `BoxHead` must learn to compute it.

Shapes: B images, R regions of n × n × C features, K classes. Sides go left, top, right, bottom.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.layers.add_norm import Norm
from keras_rcnn_tx.layers.box_coder import REGION_CODER
from keras_rcnn_tx.layers.initializers import normal
from keras_rcnn_tx.layers.linear import Linear
from keras_rcnn_tx.ops.graph import fused_op
from keras_rcnn_tx.serialization import Layer, register

#: A region, in the units in which its bins are placed.
REGION = (-0.5, -0.5, 0.5, 0.5)
#: How far from the region's own edge the true one is expected, in those units.
SPREAD = 0.25


@register
class EdgeHead(Layer):
    """Classifies each region, and lets its bins vote on where each edge of the object lies.

    All bins share the weights that vote, so what one learns about an edge serves the others, and a
    few hundred steps place boxes well. Give it regions from a `RoIAlign` with the same `margin`:
    the outer bins vote, and only the inner ones are classified. It returns what a `BoxHead` with
    `shared_boxes` does.

    >>> logits, deltas = EdgeHead(num_classes=3)(keras.Input((10, 11, 11, 8)))
    >>> logits.shape, deltas.shape
    ((None, 10, 4), (None, 10, 1, 4))
    """

    shared_boxes = True

    def __init__(
        self,
        num_classes: int,
        units: Sequence[int] = (256, 256),
        channels: int = 64,
        margin: int = 2,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes
        self.units = tuple(units)
        self.channels = channels
        self.margin = margin
        dtype = self.dtype_policy
        self.hidden = [Linear(n, name=f"hidden_{i}", dtype=dtype) for i, n in enumerate(units)]
        self.classifier = Linear(1 + num_classes, stddev=0.01, name="classifier", dtype=dtype)
        self.narrow = Linear(channels, name="narrow", dtype=dtype)
        self.norm = Norm(rms=False, epsilon=1e-5, name="norm", dtype=dtype)
        self.mix = Linear(channels, name="mix", dtype=dtype)
        self.voter = Linear(8, stddev=0.01, name="voter", dtype=dtype)

    def build(self, regions_shape: Shape) -> None:
        *_, bins, _, depth = regions_shape
        width = (bins - 2 * self.margin) ** 2 * depth
        for layer in (*self.hidden, self.classifier):
            layer.build((None, width))
            width = layer.units
        self.narrow.build(regions_shape)
        for part in (self.norm, self.mix, self.voter):
            part.build((None, self.channels))
        self.places = self.add_weight((bins, bins, self.channels), normal(0.3), name="places")

    def call(self, regions: Tensor) -> tuple[Tensor, Tensor]:
        x = _inner_bins(regions, self.margin)
        for layer in self.hidden:
            x = ops.relu(layer(x))
        bins = ops.relu(ops.add(self.norm(self.narrow(regions)), self.places))
        votes = self.voter(bins + ops.relu(self.mix(bins)))
        return ops.cast(self.classifier(x), "float32"), _elected(votes, self.margin)[:, :, None]

    def compute_output_spec(self, regions: Tensor) -> tuple[Tensor, Tensor]:
        leading = regions.shape[:2]
        logits = keras.KerasTensor((*leading, self.classifier.units))
        return logits, keras.KerasTensor((*leading, 1, 4))


@fused_op
def _inner_bins(regions: Tensor, margin: int) -> Tensor:
    """Return each region less its margin as one vector. TensorFlow's own slice is slow backward."""
    inner = regions[:, :, margin : -margin or None, margin : -margin or None]
    return ops.reshape(inner, (*ops.shape(inner)[:2], math.prod(inner.shape[2:])))


@fused_op
def _elected(votes: Tensor, margin: int) -> Tensor:
    """Return deltas [B, R, 4] from each bin's weight and offset [B, R, n, n, 4 + 4] for each side."""
    bins = votes.shape[2]
    centres = (np.arange(bins, dtype="float32") + 0.5 - bins / 2) / (bins - 2 * margin)
    places = np.stack(np.meshgrid(centres, centres) * 2).reshape(4, -1)
    prior = -(((places - np.array(REGION, "float32")[:, None]) / SPREAD) ** 2) / 2
    votes = ops.reshape(ops.cast(votes, "float32"), (*ops.shape(votes)[:2], bins**2, 8))
    weights, offsets = ops.split(ops.swapaxes(votes, 2, 3), 2, axis=2)
    # The factors have the weights learn fast, and keep each offset near its own bin.
    shares = ops.softmax(ops.add(3 * weights, prior))
    edges = ops.sum(shares * ops.add(0.1 * offsets, places), axis=-1)
    return REGION_CODER.encode(edges, ops.array(REGION, "float32"))
