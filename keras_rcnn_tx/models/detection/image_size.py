"""Keeping `detect` at the size of the images that `fit` was given."""

from typing import Any

import numpy as np

from keras_rcnn_tx.runtime.arrays import true_sizes

#: So many images settle the size.
ENOUGH = 256
#: A size that the model has learned at stays, if the new images are within this factor of it.
NEAR = 1.25


class SeenSizes:
    """The sizes of the first images that a detector is trained on."""

    def __init__(self) -> None:
        self.sizes = np.zeros((0, 2), int)

    def add(self, inputs: Any) -> bool:
        """Note a batch, and return whether it was still wanted."""
        if len(self.sizes) >= ENOUGH:
            return False
        sizes = true_sizes(inputs["images"] if isinstance(inputs, dict) else inputs)
        self.sizes = np.vstack([self.sizes, sizes[sizes.all(axis=1)]])
        return len(self.sizes) > 0

    @property
    def image_size(self) -> tuple[int, int]:
        """The (short side, long side) that leaves most of these images as they are."""
        short = max(int(np.median(self.sizes.min(axis=1))), 32)
        long = int(np.percentile(self.sizes.max(axis=1), 95, method="lower"))
        return short, max(long, short)

    def suit(self, resize: Any) -> bool:
        """Return whether `resize` would change these images little."""
        before = self.sizes.tolist()
        ratios = np.median(np.divide([resize.size(size) for size in before], before), axis=0)
        return bool(np.all((ratios >= 1 / NEAR) & (ratios <= NEAR)))
