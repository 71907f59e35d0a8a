"""What an image file stores: its frames, their orientation, and their pixels at full depth.

Pillow reads nearly all. It keeps only 8 bits of a colour and lacks some kinds of TIFF, so
imagecodecs and tifffile read those. Sizes are (height, width).
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from ..errors import import_extra

#: The bits of a TIFF page's NewSubfileType that mark a smaller copy or a mask of another page.
COPY_OR_MASK = 0b101
#: Further frames of these are a photo's previews, depth maps or layers.
ONE_PICTURE = ("MPO", "PSD")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


def decoder_of(file: IO[bytes]) -> PillowDecoder | TiffDecoder:
    """Return the decoder that suits the content of `file`, whatever its name."""
    start = file.read(12)
    if start[4:8] == b"ftyp" and start[8:] in HEIF_BRANDS and b"avif" not in file.read(32):
        import_extra("pillow_heif", "heic", "HEIC").register_heif_opener()
    try:
        return PillowDecoder(Image.open(file))
    except UnidentifiedImageError:
        if start[:4] in TiffImagePlugin.PREFIXES:
            return TiffDecoder(file)
        raise ValueError("it is damaged, or in no format that Pillow reads") from None


class PillowDecoder:
    """A Pillow image, which may not be loaded yet."""

    def __init__(self, image: Any) -> None:
        self.image = image
        self.file: Any = getattr(image, "fp", None)

    def has_frames(self) -> bool:
        return self.image.format not in ONE_PICTURE and getattr(self.image, "is_animated", False)

    def frames(self) -> Iterator[int]:
        """Yield the numbers of the frames that are pictures in their own right."""
        yield 0
        if self.has_frames() and self.image.format == "TIFF":
            yield from self._further_pages()
        elif self.has_frames():
            yield from range(1, self.image.n_frames)

    def at(self, frame: int) -> PillowDecoder | TiffDecoder:
        """Return a decoder whose present frame is `frame`."""
        try:
            self.image.seek(frame)
        except SyntaxError:
            if self.image.format != "TIFF":
                raise
            return TiffDecoder(self.file).at(frame)
        return self

    def _further_pages(self) -> Iterator[int]:
        for frame in itertools.count(1):
            try:
                # A page whose pixels Pillow cannot decode still has its tags read.
                with contextlib.suppress(SyntaxError):
                    self.image.seek(frame)
            except EOFError:
                return
            if not self.image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & COPY_OR_MASK:
                yield frame

    def header(self) -> tuple[tuple[int, int], int]:
        """Return the size as stored, and the EXIF orientation."""
        orientation, size = self._orientation(), self.image.size[::-1]
        is_swapped = self.image.format == "TIFF" and orientation > 4
        return size[::-1] if is_swapped else size, orientation

    def decode(self, deep: bool) -> tuple[Image.Image | np.ndarray, int]:
        """Return the pixels and the orientation that they still need. Those over 8 bits are an array.

        Without `deep`, they are just as Pillow gives them.
        """
        image, orientation = self.image, self._orientation()
        tags = getattr(image, "tag_v2", {})
        if deep and getattr(image, "tile", None) and (pixels := self._deep_colours()) is not None:
            return pixels, orientation
        image.load()
        if image.format == "TIFF":  # Pillow turns these as it loads them.
            orientation = 1
        if not image.mode.startswith(("I", "F")):
            return image, orientation
        pixels = np.asarray(image)
        if deep and image.mode == "I" and tags and tags.get(TiffImagePlugin.SAMPLEFORMAT) != (2,):
            pixels = pixels.view("uint32")
        is_negative = deep and tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
        return _inverted(pixels) if is_negative else pixels, orientation

    def _deep_colours(self) -> np.ndarray | None:
        """Return the pixels of a file that is not yet loaded, if Pillow would lose some bits."""
        image, file = self.image, self.file
        codec, _, offset, arguments = image.tile[0]
        if image.format == "PPM" and codec == "ppm" and arguments[-1] > 255:
            file.seek(offset)
            shape = (image.height, image.width, len(image.getbands()))
            return np.frombuffer(file.read(2 * np.prod(shape)), ">u2").reshape(shape)
        if image.mode not in ("LA", "RGB", "RGBA"):
            return None
        if image.format == "TIFF" and max(image.tag_v2[TiffImagePlugin.BITSPERSAMPLE]) > 8:
            return TiffDecoder(file).at(image.tell()).decode(True)[0]
        is_deep_png = image.format == "PNG" and ";16" in arguments and not image.is_animated
        if not is_deep_png and image.format != "JPEG2000":
            return None
        file.seek(0)
        content = file.read()
        # A JPEG 2000 stream starts with these two markers, and 42 bytes on has its bits less one.
        if not is_deep_png and content[content.index(b"\xff\x4f\xff\x51") + 42] & 0x7F < 8:
            return None
        import imagecodecs

        return (
            imagecodecs.png_decode(content) if is_deep_png else imagecodecs.jpeg2k_decode(content)
        )

    def _orientation(self) -> int:
        tagged = self.image
        if tagged.format == "PNG" and tagged.tile:
            # Pillow would decode the whole file to reach the chunks behind its pixels.
            tagged = Image.Image()
            tagged.info = self.image.info | _png_metadata(self.file)
        try:
            return _known_orientation(tagged.getexif().get(ExifTags.Base.Orientation))
        except Exception:  # Viewers, too, show a photo with broken metadata as it is stored.
            return 1


class TiffDecoder:
    """Like `PillowDecoder`, for TIFFs of deep colours or of 16- and 64-bit floats."""

    def __init__(self, file: IO[bytes]) -> None:
        import tifffile

        self.pages: Any = tifffile.TiffFile(file, name="image", offset=0).pages
        if not self.pages:
            raise ValueError("it is damaged, and has no first page")
        self.page: Any = self.pages[0]

    def frames(self) -> Iterator[int]:
        pages = enumerate(self.pages)
        return (n for n, page in pages if n == 0 or not page.subfiletype & COPY_OR_MASK)

    def at(self, frame: int) -> TiffDecoder:
        self.page = self.pages[frame]
        return self

    def has_frames(self) -> bool:
        return self.pages.is_multipage

    def header(self) -> tuple[tuple[int, int], int]:
        page, limit = self.page, Image.MAX_IMAGE_PIXELS
        if limit and (count := page.imagelength * page.imagewidth) > 2 * limit:
            raise ValueError(f"its {count} pixels exceed the limit of {2 * limit} pixels")
        if page.photometric > 2 or page.imagedepth > 1 or not 0 < self._bands() <= 4:
            raise ValueError(
                f"it has {page.samplesperpixel} bands of {page.bitspersample} bits, which are "
                "neither grey nor RGB. Save one band, or three as RGB"
            )
        orientation = _known_orientation(page.tags.valueof(ExifTags.Base.Orientation))
        return (page.imagelength, page.imagewidth), orientation

    def decode(self, deep: bool) -> tuple[np.ndarray, int]:
        size, orientation = self.header()
        planes = self.page.asarray(squeeze=False)  # [planes, 1, H, W, bands of a plane]
        pixels = np.moveaxis(planes, 0, -1).reshape(*size, -1)[..., : self._bands()]
        return _inverted(pixels) if self.page.photometric == 0 else pixels, orientation

    def _bands(self) -> int:
        """Return how many bands make the picture, alpha included, or 0 if the file does not say."""
        page, is_rgb = self.page, self.page.photometric == 2
        has_alpha = any(page.extrasamples[:1]) or (is_rgb and not page.extrasamples)
        if is_rgb or has_alpha:
            return min((3 if is_rgb else 1) + has_alpha, page.samplesperpixel)
        return page.samplesperpixel if page.samplesperpixel in (1, 3) else 0


def _known_orientation(tag: Any) -> int:
    return int(tag) if tag in range(1, 9) else 1


def _inverted(pixels: np.ndarray) -> np.ndarray:
    return -pixels if pixels.dtype.kind == "f" else ~pixels


def _png_metadata(file: IO[bytes]) -> dict[Any, Any]:
    """Return what a PNG's EXIF and text chunks say, wherever they stand."""
    file.seek(8)
    chunks = PngImagePlugin.PngStream(file)
    # Decoding reports a file that is cut short.
    with contextlib.suppress(Exception):
        while (chunk := chunks.read())[0] != b"IEND":
            kind, start, length = chunk
            if kind in (b"eXIf", b"iTXt", b"tEXt", b"zTXt"):
                chunks.call(*chunk)
            file.seek(start + length + 4)
    return chunks.im_info
