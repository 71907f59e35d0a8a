"""The pictures that this package draws. They bear a mark, so that none is taken for a photo."""

import contextlib
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, PngImagePlugin

from keras_rcnn_tx.runtime.errors import import_extra

MARK = "keras-rcnn-tx"
#: Only files with such a name are opened to look for the mark.
_NAMES = re.compile(
    r"(.*\.boxes|curves|class-counts|box-sizes|samples|confusion|precision-recall|misses|false-alarms)"
    r"(-\d+)?\.(jpg|png|mp4)"
)


def save_picture(picture: Any, path: Path) -> None:
    """Write a Pillow image or a Matplotlib figure, with the mark as the name of its software."""
    if not isinstance(picture, Image.Image):
        picture.savefig(path, metadata={"Software": MARK})
        return
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[ExifTags.Base.Software] = MARK
    text.add_text("Software", MARK)
    picture.save(path, quality=90, exif=exif, pnginfo=text)


def is_own_picture(path: Path) -> bool:
    if not _NAMES.fullmatch(path.name):
        return False
    if path.suffix == ".mp4" and find_spec("av"):
        av = import_extra("av", "video", "A video")
        with contextlib.suppress(av.FFmpegError), av.open(str(path.absolute())) as video:
            return video.metadata.get("comment") == MARK
    else:
        with contextlib.suppress(OSError), Image.open(path) as image:
            return MARK in (image.info.get("Software"), image.getexif().get(ExifTags.Base.Software))
    return False
