"""Reference boxes of several sizes and shapes at every cell of a feature map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.anchors import anchor_grid
from keras_rcnn_tx.runtime.boxes import cell_anchors, spanning_sizes
from keras_rcnn_tx.serialization import Float32Layer, register


@register
class Anchors(Float32Layer):
    """Returns a list with the anchors [B, H·W·k, 4] of each map. The defaults are the paper's nine.

    `sizes` holds one tuple for each map, and `strides` the pixels between that map's cells.
    `ratios` are height / width. The "torchvision" `convention` rounds anchors, puts them on the
    cells' corners, and spaces them by `image_size // cells`, as its checkpoints expect.

    >>> [anchors] = Anchors([[8]], ratios=[1], strides=[16])([ops.ones((1, 1, 2, 5))])
    >>> ops.convert_to_numpy(anchors).tolist()
    [[[4.0, 4.0, 12.0, 12.0], [20.0, 4.0, 28.0, 12.0]]]
    """

    def __init__(
        self,
        sizes: Sequence[Sequence[float]] = ((128, 256, 512),),
        ratios: Sequence[float] = (0.5, 1, 2),
        strides: Sequence[int] = (16,),
        convention: str = "centred",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if len(sizes) != len(strides) or len({np.shape(level) for level in sizes} - {()}) != 1:
            raise ValueError(
                f"Anchors need one tuple of sizes for each of the strides {tuple(strides)}, all of "
                f"the same length, but got sizes={sizes}."
            )
        if convention not in ("centred", "torchvision"):
            raise ValueError(f"convention is 'centred' or 'torchvision', not {convention!r}.")
        self.sizes = tuple(tuple(level) for level in sizes)
        self.ratios = tuple(ratios)
        self.strides = tuple(strides)
        self.convention = convention
        self.built = True

    @classmethod
    def spanning(
        cls,
        smallest: float,
        largest: float,
        strides: Sequence[int],
        ratios: Sequence[float] = (0.5, 1, 2),
    ) -> Anchors:
        """Return anchors from `smallest` to `largest` pixels, at most about 1.6 times apart."""
        return cls(spanning_sizes(smallest, largest, len(strides)), ratios, strides)

    @property
    def per_cell(self) -> int:
        return len(self.sizes[0]) * len(self.ratios)

    def call(self, features: Sequence[Tensor], image_size: Tensor | None = None) -> list[Tensor]:
        if len(features) != len(self.strides):
            raise ValueError(
                f"These anchors are for {len(self.strides)} maps, of strides "
                f"{tuple(self.strides)}, but got {len(features)} maps."
            )
        grids = []
        for level, sizes, stride in zip(features, self.sizes, self.strides, strict=True):
            anchors, offset = cell_anchors(sizes, self.ratios), 0.5
            spacing = ops.full((ops.shape(level)[0], 2), stride, "int32")
            if self.convention == "torchvision":
                anchors, offset = anchors.round(), 0.0
                if image_size is not None:
                    spacing = image_size // ((image_size + stride - 1) // stride)
            grids.append(anchor_grid(level, anchors, spacing, offset))
        return grids
