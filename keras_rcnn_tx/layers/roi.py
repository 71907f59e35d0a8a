"""Layers that cut a fixed grid of features out of a map for each box.

Shapes: B images, R boxes in xyxy pixels, maps of H × W × C, h × w bins.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.roi_align import roi_align
from keras_rcnn_tx.ops.roi_pool import roi_pool
from keras_rcnn_tx.serialization import Float32Layer, register


class _RoILayer(Float32Layer):
    """Called as `layer(features, boxes)` or `layer((features, boxes))`; gives [B, R, h, w, C]."""

    def __init__(
        self, output_size: int | Sequence[int] = 7, spatial_scale: Any = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.output_size = tuple(np.broadcast_to(output_size, 2).tolist())
        self.spatial_scale = tuple(spatial_scale) if np.ndim(spatial_scale) else spatial_scale
        if min(self.output_size) < 1 or np.min(spatial_scale) <= 0:
            raise ValueError(
                f"output_size and spatial_scale must be positive, but got {output_size} and "
                f"{spatial_scale}. spatial_scale is 1 / stride, such as 1 / 16."
            )
        self.built = True

    def _unpack(self, features: Any, boxes: Tensor | None) -> tuple[list[Tensor], Tensor]:
        if boxes is None:
            features, boxes = features
        maps = keras.tree.flatten(features)
        if len(boxes.shape) != 3 or boxes.shape[-1] != 4 or len(maps[0].shape) != 4:
            raise ValueError(
                f"{type(self).__name__} takes features [B, H, W, C] and boxes [B, R, 4], but got "
                f"{tuple(maps[0].shape)} and {tuple(boxes.shape)}."
            )
        return maps, boxes

    def compute_output_spec(self, features: Any, boxes: Tensor | None = None) -> Tensor:
        [first, *_], boxes = self._unpack(features, boxes)
        return keras.KerasTensor(
            (*boxes.shape[:2], *self.output_size, first.shape[-1]), first.dtype
        )


@register
class RoIPooling(_RoILayer):
    """Fast R-CNN's layer: rounds each box to whole cells and takes the maximum of each bin.

    >>> ramp = np.arange(16.0).reshape(1, 4, 4, 1)
    >>> pooled = RoIPooling(2, spatial_scale=1)(ramp, np.array([[[0.0, 0.0, 3.0, 3.0]]]))
    >>> keras.ops.convert_to_numpy(pooled).squeeze().tolist()
    [[5.0, 7.0], [13.0, 15.0]]
    """

    def call(self, features: Any, boxes: Tensor | None = None) -> Tensor:
        maps, boxes = self._unpack(features, boxes)
        if len(maps) != 1:
            raise ValueError(f"RoIPooling reads one map, but got {len(maps)}. Use RoIAlign.")
        return roi_pool(maps[0], boxes, self.output_size, np.ravel(self.spatial_scale).item())


@register
class RoIAlign(_RoILayer):
    """Mask R-CNN's layer: no rounding, and the mean of `sampling_ratio`² samples in each bin.

    It also takes a pyramid, finest map first. `spatial_scale` is then one number for each map that
    it should read, or the finest map's, halved for each further map. A box of `canonical_size`
    pixels reads the map of stride 16. A `margin` of so many bins on each side lies outside the box.

    >>> ramp = np.arange(16.0).reshape(1, 4, 4, 1)
    >>> pooled = RoIAlign(2, spatial_scale=1)(ramp, np.array([[[0.0, 0.0, 4.0, 4.0]]]))
    >>> keras.ops.convert_to_numpy(pooled).squeeze().tolist()
    [[2.5, 4.5], [10.5, 12.5]]
    """

    def __init__(
        self,
        output_size: int | Sequence[int] = 7,
        spatial_scale: float | Sequence[float] = 1.0,
        sampling_ratio: int = 2,
        aligned: bool = True,
        canonical_size: float = 224,
        margin: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_size, spatial_scale, **kwargs)
        if sampling_ratio < 1:
            raise ValueError(
                f"sampling_ratio must be 1 or more, not {sampling_ratio}: a number of samples that "
                "adapts to each box has no fixed shape."
            )
        if not 0 <= 2 * margin < min(self.output_size):
            raise ValueError(f"A margin of {margin} does not fit {self.output_size} bins.")
        self.margin = margin
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned
        self.canonical_size = canonical_size

    def call(self, features: Any, boxes: Tensor | None = None) -> Tensor:
        maps, boxes = self._unpack(features, boxes)
        scales = self.spatial_scale
        if not np.ndim(scales):
            scales = tuple(scales / 2**level for level in range(len(maps)))
        if len(scales) > len(maps):
            raise ValueError(f"RoIAlign has {len(scales)} scales, but got {len(maps)} maps.")
        settings = (self.sampling_ratio, self.aligned, self.canonical_size, self.margin)
        return roi_align(maps[: len(scales)], boxes, self.output_size, scales, *settings)
