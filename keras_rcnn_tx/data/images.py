"""Images from files and arrays, as upright RGB, and their resizing.

Sizes are (height, width).
"""

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps

from keras_rcnn_tx.backend import to_numpy
from keras_rcnn_tx.data.conventions import check_pixel_range
from keras_rcnn_tx.errors import InputError

ImageSource: TypeAlias = str | os.PathLike[str] | np.ndarray | Image.Image
Size: TypeAlias = tuple[int, int]
SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# Pillow warns from half its limit on, which survey cameras pass.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
_UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)


class UnreadableImage(InputError):
    """A file is missing, cut short, too large, or no image."""


def read_image(source: ImageSource) -> Image.Image:
    """Return a file, an array or a Pillow image as 8-bit RGB, turned as its EXIF tag says."""
    if isinstance(source, Image.Image):
        return _plain(source)
    if not isinstance(source, str | os.PathLike):
        return _plain(_from_array(to_numpy(source)))
    try:
        with Image.open(source) as image:
            return _plain(image)
    except _UNREADABLE as error:
        raise _unreadable(source, error) from error


def read_header(path: Path) -> tuple[Size, int]:
    """Return the size of an image as stored, and its EXIF orientation, without decoding it."""
    try:
        with Image.open(path) as image:
            # Pillow would decode a whole PNG to look for a tag behind its pixels.
            tagged = image.format != "PNG" or "exif" in image.info
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if tagged else 1
            if image.format == "TIFF":  # Pillow turns these itself, and reports the upright size.
                orientation = 1
            return (image.height, image.width), orientation if orientation in range(1, 9) else 1
    except _UNREADABLE as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Any, error: Exception) -> InputError:
    return UnreadableImage(
        f"Cannot read the image {path}: {getattr(error, 'strerror', None) or error}"
    )


def _plain(image: Image.Image) -> Image.Image:
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # It would copy an upright one.
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
        image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype("uint8"))
    elif image.mode == "F":
        image = _from_array(np.asarray(image))
    elif image.has_transparency_data:
        image = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    if not pixels.size or not (pixels.ndim == 2 or pixels.shape[2:] in ((3,), (4,))):
        raise InputError(
            f"An image must have the shape [H, W, 3], channels last, but got {pixels.shape}."
        )
    if pixels.dtype == np.uint16 and pixels.max() > 255:
        pixels = pixels / 257
    elif pixels.dtype == bool:
        pixels = pixels * 255
    if pixels.dtype != np.uint8:
        check_pixel_range(pixels)
        pixels = np.rint(pixels).clip(0, 255).astype("uint8")
    return Image.fromarray(pixels)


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
    def of(cls, image_size: int | Sequence[int], antialias: bool = True) -> "Resize":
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
