"""The heads that draw an object's mask inside its box.

Shapes: B images, R regions, N = B·R, masks of n × n cells, C channels.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.add_norm import Norm
from keras_rcnn_tx.layers.conv_block import ConvBlock
from keras_rcnn_tx.layers.detail_head import DetailHead
from keras_rcnn_tx.layers.initializers import normal
from keras_rcnn_tx.layers.linear import Linear
from keras_rcnn_tx.layers.roi import RoIAlign
from keras_rcnn_tx.ops.heatmaps import enlarged, stacked, unfolded, unstacked
from keras_rcnn_tx.serialization import register


class _MaskHead(DetailHead):
    """Gives logits [B, R, `side`, `side`], whose answers are probabilities."""

    side: int
    convention = "exact"

    @property
    def answer_shape(self) -> tuple[int, ...]:
        return self.side, self.side

    def answers(self, logits: Tensor, boxes: Tensor) -> Tensor:
        return ops.sigmoid(logits)

    def compute_output_spec(
        self, features: Any, pixels: Tensor, boxes: Tensor, labels: Tensor
    ) -> Any:
        return keras.KerasTensor((*boxes.shape[:2], *self.answer_shape))


@register
class MaskHead(_MaskHead):
    """The head of Mask R-CNN (He et al., 2017): convolutions, then a mask of twice their size.

    It has a mask for each of `num_classes`, and gives that of each region's label. With the
    `convention` "torchvision", `detect` lays masks on the image as that library does. For further
    keywords see `DetailHead`.

    >>> head, maps = MaskHead(RoIAlign(14, 1 / 8), 3, channels=8), [keras.Input((8, 8, 16))]
    >>> head(maps, keras.Input((64, 64, 3)), keras.Input((5, 4)), keras.Input((5,))).shape
    (None, 5, 28, 28)
    """

    def __init__(
        self,
        roi_layer: RoIAlign,
        num_classes: int,
        convention: str = "exact",
        doubled_channels: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(roi_layer, **kwargs)
        self.num_classes = num_classes
        self.convention = convention
        self.doubled_channels = doubled_channels or self.channels
        self.side = 2 * self.bins
        self.doubler = Linear(4 * self.doubled_channels, name="doubler", dtype=self.dtype_policy)
        self.classifier = Linear(
            num_classes, stddev=0.01, name="classifier", dtype=self.dtype_policy
        )

    def build(self, features_shape: Sequence[Any]) -> None:
        super().build(features_shape)
        self.doubler.build((None, self.channels))
        self.classifier.build((None, self.doubled_channels))

    def call(self, features: Any, pixels: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        x = unfolded(ops.relu(self.doubler(self._convolved(features, boxes))))
        chosen = ops.one_hot(ops.reshape(labels, (-1, 1, 1)), self.num_classes, dtype="float32")
        return unstacked(ops.sum(ops.cast(self.classifier(x), "float32") * chosen, axis=-1), boxes)


@register
class FineMaskHead(_MaskHead):
    """Draws a rough mask from the features, and finds its edges in the image's own pixels.

    A map of stride 8 knows what an object is, but not where it ends to the pixel. So the rough mask
    is enlarged to `side` cells, where two narrow convolutions of `fine_channels` also see the image.
    One mask serves all classes. For further keywords see `DetailHead`.

    >>> head, maps = FineMaskHead(RoIAlign(14, 1 / 8), side=56), [keras.Input((8, 8, 16))]
    >>> head(maps, keras.Input((64, 64, 3)), keras.Input((5, 4)), keras.Input((5,))).shape
    (None, 5, 56, 56)
    """

    def __init__(
        self,
        roi_layer: RoIAlign,
        side: int = 56,
        fine_channels: int = 8,
        channels: int = 48,
        depth: int = 3,
        **kwargs: Any,
    ) -> None:
        super().__init__(roi_layer, channels, depth, **kwargs)
        self.side = side
        self.fine_channels = fine_channels
        dtype = self.dtype_policy
        self.narrow = Linear(channels, name="narrow", dtype=dtype)
        self.norm = Norm(rms=False, epsilon=1e-5, name="norm", dtype=dtype)
        self.rough = Linear(1 + fine_channels, stddev=0.02, name="rough", dtype=dtype)
        self.crop = RoIAlign(side, 1.0, sampling_ratio=1, name="crop")
        self.look = ConvBlock(fine_channels, 3, activation="relu", name="look", dtype=dtype)
        self.mix = ConvBlock(fine_channels, 3, activation="relu", name="mix", dtype=dtype)
        self.fine = Linear(1, stddev=0.1, name="fine", dtype=dtype)

    def build(self, features_shape: Sequence[Any]) -> None:
        self.narrow.build(features_shape[0])
        self._build_convolutions(self.channels)
        for layer in (self.norm, self.rough):
            layer.build((None, self.channels))
        self.look.build((None, None, None, 3))
        for layer in (self.mix, self.fine):
            layer.build((None, None, None, self.fine_channels))
        self.places = self.add_weight(
            (self.bins, self.bins, self.channels), normal(0.3), name="places"
        )

    def call(self, features: Any, pixels: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        x = self.norm(self.narrow(stacked(self.roi_layer(features, boxes))))
        x = ops.add(x, ops.cast(self.places, x.dtype))
        for block in self.convolutions:
            x = x + block(x)
        rough = enlarged(self.rough(x), self.side)

        seen = stacked(self.crop([pixels], boxes))
        seen = seen - ops.mean(seen, axis=(1, 2), keepdims=True)
        # A dim object should look like a bright one, but noise on a flat one must stay faint.
        seen = seen / (ops.mean(ops.abs(seen), axis=(1, 2, 3), keepdims=True) + 4)
        fine = self.fine(self.mix(self.look(seen, shortcut=rough[..., 1:])))
        # The factor lets the few weights of the fine path reach sharp edges in a short run.
        return unstacked(rough[..., 0] + 4 * ops.cast(fine[..., 0], "float32"), boxes)
