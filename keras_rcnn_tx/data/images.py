"""Images from files and arrays, as upright RGB.

Sizes are (height, width).
"""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from keras_rcnn_tx.backend import to_numpy
from keras_rcnn_tx.data.conventions import check_pixel_range
from keras_rcnn_tx.errors import InputError

type ImageSource = str | os.PathLike[str] | np.ndarray | Image.Image
type Size = tuple[int, int]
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
