"""Resizing images, and padding them into batches of few shapes.

Sizes are (height, width).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..arrays import Size, interpolated
from ..errors import InputError
from ..settings import Settings


def round_up(side: float) -> int:
    """Return the next multiple of 32, the coarsest stride of a backbone."""
    return 32 * math.ceil(side / 32)


@dataclass(frozen=True)
class Resize(Settings):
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


@dataclass(frozen=True)
class ProcessorResize(Resize):
    """Resizes as transformers' image processor for DETR does, to the pixel.

    The `rule` "edges" is that of `Resize`. "within" scales an image to fit a frame of `short` by
    `long`, which is `upright` or wide whatever the image is, and "stretch" fills that frame.
    "keep" leaves the size alone. `resample` is the number of one of Pillow's filters.

    >>> ProcessorResize(240, 400, rule="within").size((640, 480))
    (240, 180)
    """

    rule: str = "edges"
    upright: bool = False
    resample: int = Image.Resampling.BILINEAR.value

    def scale(self, size: Size) -> float:
        if self.rule == "edges":
            return super().scale(size)
        frame = size if self.rule == "keep" else self._frame()
        return min(frame[0] / size[0], frame[1] / size[1])

    def size(self, size: Size) -> Size:
        if self.rule == "stretch":
            return self._frame()
        if self.rule == "edges":
            least, most = sorted(size)
            short = min(self.short, self.long * least / most)
            if round(short) == least:
                return size[0], size[1]
            sides = [round(short), int(short * most / least)]
            height, width = sides if size[0] <= size[1] else sides[::-1]
        else:
            height, width = (int(side * self.scale(size)) for side in size)
        return max(height, 1), max(width, 1)

    def canvas(self, size: Sequence[int]) -> Size:
        if self.rule == "keep" or max(size) > self.long:
            return round_up(size[0]), round_up(size[1])
        return super().canvas(size)

    def __call__(self, image: Image.Image) -> np.ndarray:
        height, width = self.size((image.height, image.width))
        return np.asarray(image.resize((width, height), self.resample))

    def _frame(self) -> Size:
        return (self.long, self.short) if self.upright else (self.short, self.long)


def _interpolate(pixels: np.ndarray, count: int, axis: int) -> np.ndarray:
    """Return `count` linear samples along `axis`, each from its two nearest pixels alone."""
    step = np.float32(pixels.shape[axis] / count)
    return interpolated(pixels, (np.arange(count, dtype="float32") + 0.5) * step - 0.5, axis)
