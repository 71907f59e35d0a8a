"""Resizing images, and padding them into batches of few shapes.

Sizes are (height, width).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from keras_rcnn_tx.data.images import Size
from keras_rcnn_tx.errors import InputError


def pad_images(images: Sequence[np.ndarray], canvas: Size) -> np.ndarray:
    """Return `images` as one batch [B, *canvas, 3], with -1 below them and to their right."""
    batch = np.full((len(images), *canvas, 3), -1, "float32")
    for row, pixels in zip(batch, images, strict=True):
        row[: pixels.shape[0], : pixels.shape[1]] = pixels
    return batch


def round_up(side: float) -> int:
    """Return the next multiple of 32, the coarsest stride of a backbone."""
    return 32 * math.ceil(side / 32)


@dataclass(frozen=True)
class Resize:
    """Scales an image until its short side is `short` or its long side is `long`.

    Without `antialias` it gives exactly torchvision's pixels, which its checkpoints expect.

    >>> Resize(240, 400).size((480, 640))
    (240, 320)
    """

    short: int
    long: int
    antialias: bool = True

    @classmethod
    def of(cls, image_size: int | Sequence[int], antialias: bool = True) -> Resize:
        """Read (short, long), or a short side alone, which allows a long side 5/3 of it."""
        sides = np.ravel(image_size).astype(int).tolist()
        if len(sides) == 1:
            sides.append(sides[0] * 5 // 3)
        if len(sides) != 2 or not 32 <= sides[0] <= sides[1]:
            raise InputError(
                f"The image size is (short side, long side), both 32 or more, not {image_size}."
            )
        return cls(sides[0], sides[1], antialias)

    @property
    def sides(self) -> tuple[int, int]:
        return self.short, self.long

    def scale(self, size: Size) -> float:
        return min(self.short / min(size), self.long / max(size))

    def size(self, size: Size) -> Size:
        slack = 1e-6 if self.antialias else 0  # torchvision rounds 799.99999 down
        height, width = (max(math.floor(side * self.scale(size) + slack), 1) for side in size)
        return height, width

    def canvas(self, size: Sequence[int]) -> Size:
        """Return the one of at most seven shapes that holds a resized image of `size`."""
        usual = (min(self.short * ratio, self.long) for ratio in (1, 4 / 3, 3 / 2, math.inf))
        steps = [round_up(side) for side in usual]
        height, width = (next(step for step in steps if step >= side) for side in size)
        return height, width

    def __call__(self, image: Image.Image) -> np.ndarray:
        height, width = self.size((image.height, image.width))
        if self.antialias or image.size == (width, height):
            return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
        return _interpolate(_interpolate(np.asarray(image), height, axis=0), width, axis=1)


def _interpolate(pixels: np.ndarray, count: int, axis: int) -> np.ndarray:
    """Return `count` linear samples along `axis`, each from its two nearest pixels alone."""
    last = pixels.shape[axis] - 1
    step = np.float32((last + 1) / count)
    positions = ((np.arange(count, dtype="float32") + 0.5) * step - 0.5).clip(0, last)
    before = positions.astype(int)
    past = (positions - before).astype("float32").reshape(-1, *[1] * (2 - axis))
    first, second = (pixels.take(at, axis) for at in (before, np.minimum(before + 1, last)))
    return first * (1 - past) + second * past
