"""Images from files, bytes and arrays, as upright 8-bit RGB.

Sizes are (height, width).
"""

import contextlib
import io
import itertools
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from ..arrays import Size, to_numpy
from ..conventions import check_pixel_range
from ..errors import InputError
from .decoders import PillowDecoder, TiffDecoder, decoder_of
from .depth import divided, stretched

type ImageFile = str | os.PathLike[str] | bytes | IO[bytes]
type ImageSource = ImageFile | np.ndarray | Image.Image
#: The files that count as a data set's images. Pillow also reads icons, textures and the like.
SUFFIXES = {
    *(".apng", ".avif", ".bmp", ".dib", ".fits", ".gif", ".heic", ".heif", ".hif", ".j2c", ".j2k"),
    *(".jfif", ".jp2", ".jpe", ".jpeg", ".jpf", ".jpg", ".jpx", ".mpo", ".pbm", ".pcx"),
    *(".pgm", ".png", ".pnm", ".ppm", ".qoi", ".ras", ".sgi", ".tga", ".tif", ".tiff", ".webp"),
}
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImage(InputError):
    """A file is missing, cut short, too large, or no image."""


def read_image(source: ImageSource, stretch_deep: bool = True) -> Image.Image:
    """Return a path, bytes, an open file, an array or a Pillow image as upright 8-bit RGB.

    Pixels of more than 8 bits are spread over 0..255. Without `stretch_deep`, 65535 is white.
    """
    if isinstance(source, Image.Image):
        with reading(source):
            return upright(PillowDecoder(source), stretch_deep)
    if not is_file(source):
        return _from_array(to_numpy(source), stretch_deep)
    source = in_memory(source)
    with reading(source), opened(source) as decoder:
        image, has_frames = upright(decoder, stretch_deep), decoder.has_frames()
    if has_frames and len(frames_of(source, most=2)) > 1:
        warnings.warn(
            f"{_name(source)} has several frames, and only the first is read. To find objects in "
            "all, pass it to the detect command, or to a model as Frames([file]).",
            stacklevel=1,
        )
    return image


def read_header(path: Path) -> tuple[Size, int]:
    """Return the size of an image as stored, and its EXIF orientation, without decoding it."""
    with reading(path), opened(path) as decoder:
        return decoder.header()


def frames_of(source: Any, most: int | None = None) -> list[int]:
    """Return the numbers of a file's pages or frames, or none if it cannot be read."""
    frames: list[int] = []
    try:
        with reading(source), opened(source) as decoder:
            frames.extend(itertools.islice(decoder.frames(), most))
    except UnreadableImage:
        if frames:  # The next one is damaged, and reading it will say how.
            frames.append(frames[-1] + 1)
    return frames


def is_file(source: Any) -> bool:
    """Return whether `source` is a file's path, its bytes, or the open file."""
    kinds = str | os.PathLike | bytes | bytearray | memoryview
    return isinstance(source, kinds) or hasattr(source, "read")


def in_memory(source: Any) -> Any:
    """Return the content of an open file or a pipe under its name, or any other `source` as it is."""
    if isinstance(source, str | os.PathLike) and Path(source).is_fifo():
        with reading(source), Path(source).open("rb") as pipe:
            return in_memory(pipe)
    if not hasattr(source, "read"):
        return source
    with reading(source):
        if isinstance(source, io.TextIOBase):
            raise ValueError("it is open as text. Open it with 'rb'")
        with contextlib.suppress(AttributeError, OSError):  # A pipe or a download cannot rewind.
            source.seek(0)
        content = _Content(source.read())
    content.name = _name(source)
    return content


class _Content(bytes):
    name: str


@contextlib.contextmanager
def opened(source: Any) -> Iterator[PillowDecoder | TiffDecoder]:
    is_path = isinstance(source, str | os.PathLike)
    with Path(source).open("rb") if is_path else io.BytesIO(source) as file:
        yield decoder_of(file)


@contextlib.contextmanager
def reading(source: Any, part: str = "") -> Iterator[None]:
    """Report what goes wrong inside as an `UnreadableImage` that names `source`."""
    try:
        yield
    except Exception as error:  # Decoders raise errors of every type for a damaged file.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableImage(f"Cannot read the image {_name(source)}{part}: {reason}") from error


def upright(decoder: PillowDecoder | TiffDecoder, stretch_deep: bool) -> Image.Image:
    """Return the decoder's present frame as upright 8-bit RGB."""
    pixels, orientation = decoder.decode(stretch_deep)
    image = _rgb(pixels if isinstance(pixels, Image.Image) else _shallow(pixels, stretch_deep))
    if orientation in TURNS:
        image = image.transpose(TURNS[orientation])
    if orientation in TURNS or image is not pixels:
        # The metadata that asked for a turn must not ask again.
        image.info = {key: image.info[key] for key in ("dpi", "icc_profile") if key in image.info}
    return image


def _name(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return str(source)
    name = getattr(source, "filename", None) or getattr(source, "name", None)
    return str(name or f"given as {type(source).__name__}")


def _rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _shallow(pixels: np.ndarray, stretch_deep: bool, is_array: bool = False) -> Image.Image:
    pixels = np.atleast_3d(pixels).astype(pixels.dtype.newbyteorder("="), copy=False)
    if pixels.dtype == bool:
        pixels = pixels.astype("uint8") * 255
    elif pixels.dtype != np.uint8:
        pixels = stretched(pixels) if stretch_deep else divided(pixels, is_array)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _from_array(pixels: np.ndarray, stretch_deep: bool) -> Image.Image:
    if not pixels.size or not (pixels.ndim == 2 or pixels.shape[2:] in ((1,), (3,), (4,))):
        raise InputError(
            f"An image must have the shape [H, W, 3], channels last, but got {pixels.shape}."
        )
    if pixels.dtype.kind not in "biuf":  # such as bfloat16
        pixels = pixels.astype("float32")
    # Small floats in colour are a photo that was normalised for some other model.
    if pixels.dtype.kind == "f" and pixels.shape[2:] > (1,) and np.abs(pixels).max() < 16:
        check_pixel_range(pixels)
    return _rgb(_shallow(pixels, stretch_deep, is_array=True))
